"""The summary in the log: a few lines, and the CI service's marks on uncovered changes."""

from cardrun.base.console import Console
from cardrun.base.errors import Failed, Unavailable
from cardrun.base.text import first_few, first_line, plural, printable
from cardrun.coverage_data.figures import DiffCoverage, format_lines, line_ranges
from cardrun.model.results import Status, describe_counts
from cardrun.report.inputs.merge import Input
from cardrun.report.pages.failures import Group, ShownTest, group_by_cause
from cardrun.report.summary import SkippedTest, Summary
from cardrun.report.verdict import JobState, job_state

_MAX_CAUSES = 20
_MAX_TESTS_PER_CAUSE = 5
_MAX_MESSAGE_LENGTH = 200
_MAX_FILES = 20
_MAX_INPUTS_IN_VERDICT = 20
_MAX_SKIPPED_TESTS = 20
_MAX_SKIPPED_AT_A_DESK = 3
# GitHub and Azure keep no more of a step's warnings.
_MAX_ANNOTATIONS = 10


def print_summary(summary: Summary, console: Console) -> None:
    for item in summary.inputs:
        # A fault is printed with the verdict, and once is enough.
        console.say(printable(_describe_input(item, with_detail=not summary.is_fault(item))))

    _print_tests("Failed and flaky tests:", summary.failed_and_flaky_tests, console)
    _print_tests("Quarantined tests:", summary.quarantined_tests, console)

    if summary.skipped.tests:
        _print_skipped(summary.skipped.tests, console)

    for note in summary.notes:
        console.say(f"note: {note}")

    if summary.total:
        statements = plural(summary.total.statements, "statement")
        console.say(f"Total coverage: {summary.total} of {statements}")

    if summary.diff:
        _print_diff(summary.diff, console)


def give_verdict(summary: Summary, console: Console) -> None:
    """End the log with the verdict on the run. Raise by the verdict on coverage alone."""
    # Without jobs, this would only repeat the verdict on coverage.
    run = [f"{summary.run.headline}."] if summary.run.counts else []

    if summary.faults:
        raise Unavailable("\n".join([f"{summary.headline}:", *summary.faults, *run]))

    missed = [f"{gate}." for gate in summary.gates if not gate.passed]
    if missed:
        lines = [f"{summary.headline}:", *missed]
        lacking = [f"{item.name} ({item.status})" for item in summary.inputs if not item.is_ok]
        if lacking:
            lines.append(f"That is without {first_few(lacking, _MAX_INPUTS_IN_VERDICT)}.")
        raise Failed("\n".join([*lines, *run]))

    console.say("\n".join([f"{summary.headline}.", *run]))


def _describe_input(item: Input, *, with_detail: bool) -> str:
    has_not_passed = item.is_ok and item.result and item.result.status is not Status.PASSED
    status = item.result.status if item.result and has_not_passed else item.status
    line = f"{status.value:10} {item.name}"
    if item.result:
        remark = "" if item.result.measured or item.result.benchmarks else "; not measured"
        if job_state(item) is JobState.ALLOWED:
            remark += "; allowed to fail"
        if item.result.reused:
            remark += f"; {plural(len(item.result.reused), 'file')} reused"
        line += f" (job {item.result.status}: {describe_counts(item.result.tests)}{remark})"

    if item.detail and with_detail:
        # The detail starts with the input's URL, which may also be its name.
        detail = item.detail.removeprefix(item.name).lstrip(": ")
        line += f": {detail}"
    return line


def _print_tests(heading: str, tests: list[ShownTest], console: Console) -> None:
    groups = group_by_cause(tests)
    lines = [heading] if groups else []

    for group in groups[:_MAX_CAUSES]:
        lines += [f"  {_describe_test(shown)}" for shown in group.tests[:_MAX_TESTS_PER_CAUSE]]
        others = Group(group.tests[_MAX_TESTS_PER_CAUSE:])
        if others.tests:
            remarks = f" ({others.remarks})" if others.remarks else ""
            lines.append(f"    and {len(others.tests)} more with this cause{remarks}")

    left_out = sum(len(group.tests) for group in groups[_MAX_CAUSES:])
    if left_out:
        lines.append(f"  and {left_out} more; see index.html")

    for line in lines:
        console.say(printable(line).replace("\n", " "))


def _describe_test(shown: ShownTest) -> str:
    line = f"{shown.outcome} {shown.test.id} in {shown.input.name}"
    if shown.remark:
        line += f" ({shown.remark})"

    message = first_line(shown.test.message)
    if len(message) > _MAX_MESSAGE_LENGTH:
        message = message[:_MAX_MESSAGE_LENGTH] + "... (cut)"
    return f"{line}: {message}" if message else line


def _print_skipped(tests: list[SkippedTest], console: Console) -> None:
    console.say(f"Every job skipped {plural(len(tests), 'test')}:")
    limit = _MAX_SKIPPED_TESTS if console.shows_details else _MAX_SKIPPED_AT_A_DESK
    for test in tests[:limit]:
        console.say(printable(f"  {test.id}: {test.why}"))
    if len(tests) > limit:
        console.say(f"  and {len(tests) - limit} more; see index.html")


def _print_diff(diff: DiffCoverage, console: Console) -> None:
    if diff.changed:
        statements = plural(diff.counts.statements, "changed statement")
        console.say(f"Diff coverage: {diff.counts} of {statements}")
    else:
        console.say("Diff coverage: no measurable line changed")

    console.say(f"  against {diff.base}, at the merge base {diff.merge_base}")
    for file in list(diff.missing)[:_MAX_FILES]:
        console.say(f"  not covered in {file}: {format_lines(diff.missing[file])}")
    if len(diff.missing) > _MAX_FILES:
        console.say(f"  and in {plural(len(diff.missing) - _MAX_FILES, 'more file')}")


def annotate_uncovered(summary: Summary, prefix: str, console: Console) -> None:
    """Mark the changed lines that no job ran. `prefix` is the project's folder in git."""
    if not summary.diff:
        return

    ranges = []
    for file, lines in summary.diff.missing.items():
        for first, last in line_ranges(lines):
            ranges.append((file, first, last))

    message = "Changed, and not covered by any job."
    if len(ranges) > _MAX_ANNOTATIONS:
        message += f" Only {_MAX_ANNOTATIONS} of {len(ranges)} places are marked: see the report."

    for file, first, last in ranges[:_MAX_ANNOTATIONS]:
        console.annotate(prefix + file, first, last, message)
