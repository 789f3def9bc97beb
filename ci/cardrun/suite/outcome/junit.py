"""Writing a job's JUnit file."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from cardrun.base.text import printable
from cardrun.model.results import Outcome, TestResult

_ELEMENT_FOR = {
    Outcome.FAILED: "failure",
    Outcome.SKIPPED: "skipped",
    # This is how Maven's Surefire writes a failure that a retry has made good.
    Outcome.FLAKY: "flakyFailure",
}


def write_junit(
    path: Path, job: str, tests: Sequence[TestResult], properties: Mapping[str, str]
) -> None:
    outcomes = Counter(test.outcome for test in tests)
    root = Element("testsuites", name=job)
    suite = SubElement(
        root,
        "testsuite",
        name=job,
        tests=str(len(tests)),
        failures=str(outcomes[Outcome.FAILED]),
        errors="0",
        skipped=str(outcomes[Outcome.SKIPPED]),
        time=f"{sum(test.seconds for test in tests):.3f}",
    )

    _add_properties(suite, properties)
    for test in tests:
        _add_test(suite, test)

    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _add_test(suite: Element, test: TestResult) -> None:
    classname, name = _junit_names(_xml_safe(test.id))
    case = SubElement(suite, "testcase", classname=classname, name=name, time=f"{test.seconds:.3f}")

    properties = dict(test.properties)
    if test.outcome is Outcome.FLAKY:
        properties["flaky"] = "true"
    _add_properties(case, properties)

    if test.outcome in _ELEMENT_FOR:
        element = SubElement(case, _ELEMENT_FOR[test.outcome], message=_xml_safe(test.message))
        element.text = _xml_safe(test.detail)


def _junit_names(test_id: str) -> tuple[str, str]:
    """Name a test as pytest does, so that a CI service's history of it carries on."""
    without_parameters, bracket, parameters = test_id.partition("[")
    file, *names = without_parameters.split("::")

    module = file.removesuffix(".py").replace("/", ".")
    function = names.pop() if names else file
    return ".".join([module, *names]), function + bracket + parameters


def _add_properties(parent: Element, properties: Mapping[str, str]) -> None:
    if not properties:
        return

    element = SubElement(parent, "properties")
    for name, value in properties.items():
        SubElement(element, "property", name=_xml_safe(name), value=_xml_safe(value))


def _xml_safe(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "", printable(text))
