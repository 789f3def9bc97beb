"""Writing the summary as JSON, Markdown and one HTML page. Text from tests stays text in each."""

import html
import json
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment

from cardrun.base.text import printable
from cardrun.bench import table
from cardrun.coverage_data.figures import DiffCoverage, format_lines, line_ranges
from cardrun.guest.testing.shorten import cut_middle
from cardrun.model.benchmarks import Timing
from cardrun.model.manifests import FORMATS
from cardrun.model.metrics import describe_range, describe_value
from cardrun.model.results import Outcome, Reason, Status, describe_counts
from cardrun.report.inputs.merge import Input
from cardrun.report.pages import times
from cardrun.report.pages.failures import group_by_cause, job_cause, rerun_command
from cardrun.report.pages.folder import INDEX_PAGE, JSON_SUMMARY, MARKDOWN_PAGE
from cardrun.report.pages.source_pages import adapt_source_pages
from cardrun.report.pages.summary_json import summary_document
from cardrun.report.pages.templating import make_environment, write_page
from cardrun.report.pages.timeline import make_timelines
from cardrun.report.summary import Summary
from cardrun.report.verdict import JobState, job_state

_MAX_RANGES_IN_MARKDOWN = 30
# GitHub drops a step summary that is larger than 1 MiB.
_MAX_MARKDOWN_BYTES = 1_000_000
# The end of a log that is at most this long is shown with each test that it belongs to.
_SHORT_LOG_LENGTH = 4_000


def write_pages(summary: Summary, out: Path) -> None:
    environment = _report_environment(summary)

    assets = {name: environment.get_template(f"source.{name}").render() for name in ("css", "js")}
    page = environment.get_template(f"{INDEX_PAGE}.jinja").render(
        links=adapt_source_pages(out / FORMATS["html"], summary, assets["css"], assets["js"]),
        timelines=make_timelines(summary.test_results),
        logs=_ShownLogs(),
    )
    write_page(out / INDEX_PAGE, page)

    markdown = environment.get_template(f"{MARKDOWN_PAGE}.jinja").render()
    write_page(out / MARKDOWN_PAGE, _within_limit(markdown))

    (out / JSON_SUMMARY).write_text(json.dumps(summary_document(summary)) + "\n")


class _ShownLogs:
    """Many tests may share a log, and the page holds a long one only once."""

    def __init__(self) -> None:
        self._anchors: dict[tuple[str, str], str] = {}

    def earlier(self, item: Input, log: str) -> str | None:
        """The anchor of an earlier copy, if the page is to link to that."""
        if len(item.logs[log]) <= _SHORT_LOG_LENGTH:
            return None
        return self._anchors.get((item.name, log))

    def add(self, item: Input, log: str) -> str | None:
        """Return an anchor for a log's first copy."""
        if (item.name, log) in self._anchors:
            return None
        self._anchors[item.name, log] = f"log-{len(self._anchors) + 1}"
        return self._anchors[item.name, log]


def _report_environment(summary: Summary) -> Environment:
    environment = make_environment()
    environment.filters |= {
        "md_block": _markdown_block,
        "cut_middle": cut_middle,
        "format_lines": format_lines,
        "first_ranges": _first_ranges,
        "line_ranges": line_ranges,
        "describe_counts": describe_counts,
        "data_status": _data_status,
        "job_state": job_state,
        "rerun_command": rerun_command,
        "job_cause": job_cause,
        "group_by_cause": group_by_cause,
        "uncovered_first": _uncovered_first,
        "card_hours": times.describe_card_hours,
        "timing_verdict": _timing_verdict,
        "describe_value": describe_value,
        "describe_range": describe_range,
    }
    environment.globals |= {
        "summary": summary,
        "JobState": JobState,
        "Outcome": Outcome,
        "Reason": Reason,
        "Status": Status,
        "table": table,
        "times": times,
    }
    return environment


def _markdown_block(text: str) -> str:
    """Markdown leaves all that is inside <pre> alone, and HTML cannot get out of it."""
    return f"<pre>{html.escape(printable(text), quote=False)}</pre>"


def _within_limit(markdown: str) -> str:
    """Each list is cut by itself, but escaping can make a short text long."""
    data = markdown.encode(errors="replace")
    if len(data) <= _MAX_MARKDOWN_BYTES:
        return markdown

    whole_lines, _, _ = data[:_MAX_MARKDOWN_BYTES].rpartition(b"\n")
    return f"{whole_lines.decode()}\n\nThis page is cut here. {INDEX_PAGE} has the rest."


def _first_ranges(lines: Sequence[int]) -> str:
    ranges = line_ranges(lines)
    if len(ranges) <= _MAX_RANGES_IN_MARKDOWN:
        return format_lines(lines)

    first_left_out, _ = ranges[_MAX_RANGES_IN_MARKDOWN]
    shown = [line for line in lines if line < first_left_out]
    return f"{format_lines(shown)} ... and {len(lines) - len(shown)} more in {INDEX_PAGE}"


def _data_status(item: Input) -> str:
    if item.is_ok and item.result and (item.result.benchmarks or not item.result.measured):
        return "not measured"
    return str(item.status)


def _uncovered_first(diff: DiffCoverage) -> list[str]:
    """The changed files. Those with uncovered lines come first, since the list may be cut."""
    uncovered = sorted(diff.missing, key=str.lower)
    covered = [file for file in diff.changed if file not in diff.missing]
    return uncovered + covered


def _timing_verdict(timing: Timing) -> str:
    """What the regression gate says of a timing, or why it has nothing to say."""
    if not timing.figures:
        return timing.remark or "not measured"

    if timing.regressed:
        verdict = "REGRESSED"
    elif timing.ratio is None:
        verdict = "no baseline"
    else:
        verdict = "not gated" if timing.limit is None else "ok"
    return f"{verdict}, {timing.remark}" if timing.remark else verdict
