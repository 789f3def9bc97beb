"""Reading the JUnit files of other test programs. Each has its own way to write them."""

import codecs
import math
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from cardrun.guest.testing.shorten import cut_middle
from cardrun.model.results import Outcome, TestResult
from cardrun.suite.outcome.details import MAX_DETAIL_LENGTH

_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*\?>")
_DECLARED_ENCODING = re.compile(rb"""\A\s*<\?xml[^>]*encoding=["']([\w.-]+)""")
# XML forbids these characters, also as references. Programs copy them from their tests' output.
_FORBIDDEN = re.compile(
    r"""[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]
        | &\#x0*(?:[0-8bcef]|1[0-9a-f]);
        | &\#0*(?:[0-8]|1[124-9]|2[0-9]|3[01]);
    """,
    re.VERBOSE | re.IGNORECASE,
)

_FAILURES = ("failure", "error")
# Surefire and nextest write these for the attempts of a test that failed every time.
_FAILED_RETRIES = ("rerunFailure", "rerunError")
# They write these for the failed attempts of a test that passed in the end.
_FAILURES_MADE_GOOD = ("flakyFailure", "flakyError")
# The attributes `status` and `result` of GoogleTest, CTest, doctest and Bazel.
_SKIP_WORDS = {"notrun", "disabled", "skipped", "suppressed", "filtered", "ignored"}
_FAILURE_WORDS = {"fail", "failed", "error", "timeout", "interrupted", "cancelled"}


def read_junit(path: Path, command: str, *, succeeded: bool) -> list[TestResult]:
    """`succeeded` tells whether the command exited with 0. Raises ValueError if it is not XML."""
    try:
        root = ElementTree.fromstring(_as_text(path.read_bytes()))
    except ElementTree.ParseError as error:
        raise ValueError(error) from error

    # A test may have a record for each of its attempts. The caller keeps the worst.
    tests = []
    seen = set()
    is_pytests = root.find(".//testsuite[@name='pytest']") is not None
    for case in root.iter("testcase"):
        test = _read_case(case, _id_of(case, command), succeeded=succeeded)

        # pytest-rerunfailures leaves an empty record for an attempt that has failed.
        if is_pytests and test.id in seen and test.outcome is Outcome.PASSED:
            test = replace(test, outcome=Outcome.FLAKY, message="It passed on a rerun.")
        seen.add(test.id)
        tests.append(test)
    return tests


def _as_text(content: bytes) -> str:
    """GoogleTest declares UTF-8, and then copies any bytes into the file."""
    encoding = "utf-8-sig"
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif declared := _DECLARED_ENCODING.match(content):
        encoding = declared[1].decode()

    try:
        text = content.decode(encoding, errors="replace")
    except LookupError:
        text = content.decode(errors="replace")
    return _FORBIDDEN.sub("", _DECLARATION.sub("", text))


def _id_of(case: Element, command: str) -> str:
    parts = [command]
    classname = case.get("classname")
    name = case.get("name")
    if classname:
        parts.append(classname)
    if name and name != classname:
        parts.append(name)
    return "::".join(parts)


def _read_case(case: Element, test_id: str, *, succeeded: bool) -> TestResult:
    seconds = _seconds(case.get("time", ""))
    words = {case.get("status", "").lower(), case.get("result", "").lower()}
    failures = _children(case, _FAILURES + _FAILED_RETRIES)
    skipped = case.find("skipped")

    # CTest writes a test whose program is missing as skipped, though it fails the run for it.
    if skipped is not None and "Unable to find" in skipped.get("message", ""):
        failures.append(skipped)
    # Catch2 writes a failure that it tolerates, as under [!mayfail], beside a <skipped>.
    elif skipped is not None and (succeeded or "!mayfail" in skipped.get("message", "")):
        failures = []

    if failures:
        message, detail = _describe(failures, case)
        return TestResult(test_id, Outcome.FAILED, seconds, message, detail)

    if skipped is not None:
        message = skipped.get("message") or skipped.text or ""
        return TestResult(test_id, Outcome.SKIPPED, seconds, message)
    if words & _FAILURE_WORDS:
        return TestResult(test_id, Outcome.FAILED, seconds, "failed")
    if words & _SKIP_WORDS:
        return TestResult(test_id, Outcome.SKIPPED, seconds, "disabled")

    made_good = _children(case, _FAILURES_MADE_GOOD)
    if made_good:
        message, detail = _describe(made_good, case)
        return TestResult(test_id, Outcome.FLAKY, seconds, message, detail)
    return TestResult(test_id, Outcome.PASSED, seconds)


def _children(case: Element, tags: tuple[str, ...]) -> list[Element]:
    return [child for child in case if child.tag in tags]


def _describe(failures: list[Element], case: Element) -> tuple[str, str]:
    """A test's message and detail. The failures and the output are cut apart, to keep both."""
    limit = MAX_DETAIL_LENGTH // 3
    parts = [cut_middle("\n".join("".join(failure.itertext()) for failure in failures), limit)]
    parts += [cut_middle(output.text or "", limit) for output in case.findall("system-out")]
    return failures[0].get("message") or "failed", "\n".join(parts)


def _seconds(text: str) -> float:
    """Surefire writes 1,234.5, and a program in a German locale 0,5. No time fails a test."""
    text = text.strip().removesuffix("s")
    text = text.replace(",", "" if "." in text else ".")
    try:
        seconds = float(text)
    except ValueError:
        return 0.0
    return seconds if math.isfinite(seconds) else 0.0
