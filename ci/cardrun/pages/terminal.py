"""The summary in the log: a few lines, and the CI service's marks on uncovered changes."""

from cardrun.base.console import Console
from cardrun.base.text import plural
from cardrun.coverage_data.figures import ranges, spelled
from cardrun.model.results import describe_counts
from cardrun.pages.summary import Summary

_MOST_FILES = 20
_MOST_ANNOTATIONS = 50


def print_summary(summary: Summary, console: Console) -> None:
    for each in summary.inputs:
        line = f"{each.status:10} {each.name}"
        if each.result:
            line += f" (job {each.result.status}: {describe_counts(each.result.tests)})"
        # A fault is told at the end, and once is enough.
        if each.detail and not any(each.detail in fault for fault in summary.faults):
            line += f": {each.detail.removeprefix(each.name).lstrip(': ')}"
        console.say(line)
    for note in summary.notes:
        console.say(f"note: {note}")
    if total := summary.total:
        console.say(f"Total coverage: {total} of {plural(total.statements, 'statement')}")
    if diff := summary.diff:
        figure = f"{diff.share} of {plural(diff.share.statements, 'changed statement')}"
        console.say(f"Diff coverage: {figure if diff.changed else 'no measurable line changed'}")
        console.say(f"  against {diff.base}, at the merge base {diff.merge_base}")
        for file, lines in list(diff.missing.items())[:_MOST_FILES]:
            console.say(f"  not covered in {file}: {spelled(lines)}")


def annotate(summary: Summary, prefix: str, console: Console) -> None:
    """`prefix` is the project's folder in its repository."""
    missing = summary.diff.missing if summary.diff else {}
    runs = [(file, *run) for file, lines in missing.items() for run in ranges(lines)]
    for file, first, last in runs[:_MOST_ANNOTATIONS]:
        console.annotate(prefix + file, first, last, "Changed, and not covered by any job.")
