"""Writing a job's JUnit file, and reading those of other test programs."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from cardrun.base.text import printable
from cardrun.model.results import Outcome, TestResult

# flakyFailure is Surefire's element for a failure that a retry made good.
_ELEMENTS = {"failed": "failure", "skipped": "skipped", "flaky": "flakyFailure"}


def write_junit(
    path: Path, job: str, results: Sequence[TestResult], properties: Mapping[str, str]
) -> None:
    outcomes = Counter(each.outcome for each in results)
    totals = {
        "name": job,
        "tests": str(len(results)),
        "failures": str(outcomes["failed"]),
        "errors": "0",
        "skipped": str(outcomes["skipped"]),
        "time": f"{sum(each.seconds for each in results):.3f}",
    }
    root = Element("testsuites", name=job)
    suite = SubElement(root, "testsuite", totals)
    _add_properties(suite, properties)
    for result in results:
        # Named as pytest names them, so that a service's history of a test carries on.
        head, bracket, parameters = _text(result.id).partition("[")
        file, *names = head.split("::")
        module = file.removesuffix(".py").replace("/", ".")
        case = SubElement(
            suite,
            "testcase",
            classname=".".join([module, *names[:-1]]),
            name=(names[-1] if names else file) + bracket + parameters,
            time=f"{result.seconds:.3f}",
        )
        flaky = {"flaky": "true"} if result.outcome == "flaky" else {}
        _add_properties(case, result.properties | flaky)
        if tag := _ELEMENTS.get(result.outcome):
            SubElement(case, tag, message=_text(result.message)).text = _text(result.detail)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def read_junit(path: Path, command: str) -> list[TestResult]:
    """The tests in a file of GoogleTest, CTest or the like. Raises ValueError if it is no XML."""
    try:
        cases = list(ElementTree.parse(path).iter("testcase"))
    except ElementTree.ParseError as error:
        raise ValueError(error) from None
    results: list[TestResult] = []
    seen: Counter[str] = Counter()
    for case in cases:
        names = dict.fromkeys(filter(None, (case.get("classname"), case.get("name"))))
        test_id, seconds = "::".join([command, *names]), float(case.get("time") or 0)
        seen[test_id] += 1
        test_id += f" ({seen[test_id]})" if seen[test_id] > 1 else ""
        failures = [each for each in case if each.tag in ("failure", "error")]
        skipped = case.find("skipped")
        # CTest calls a test whose program is missing skipped, though it fails the run for it.
        if skipped is not None and "Unable to find" in skipped.get("message", ""):
            failures.append(skipped)
        if failures:
            texts = [each.text or "" for each in (*failures, *case.findall("system-out"))]
            message = failures[0].get("message") or "failed"
            results.append(TestResult(test_id, Outcome.FAILED, seconds, message, "\n".join(texts)))
        elif skipped is not None or case.get("status") in ("notrun", "disabled"):
            reason = "disabled" if skipped is None else skipped.get("message") or skipped.text or ""
            results.append(TestResult(test_id, Outcome.SKIPPED, seconds, reason))
        else:
            results.append(TestResult(test_id, Outcome.PASSED, seconds))
    return results


def _add_properties(parent: Element, properties: Mapping[str, str]) -> None:
    if properties:
        holder = SubElement(parent, "properties")
        for name, value in properties.items():
            SubElement(holder, "property", name=_text(name), value=_text(value))


def _text(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "", printable(text))
