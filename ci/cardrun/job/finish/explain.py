"""Telling the user what failed, and what to do about it.

The hints come from what Python and pytest have printed. They never change a verdict.
"""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from cardrun.base.text import first_line, plural
from cardrun.job.reached import Reached
from cardrun.model.results import JobResult, Outcome, Reason, TestResult, describe_counts

_MAX_LISTED = 10
_MAX_HEADLINE_LENGTH = 300
_PYTEST_ERROR_LINE = re.compile(r"(?m)^(?:E  |ERROR: |.*: error: )\s*(.+)")
_MISSING_MODULE = re.compile(r"No module named '?([\w.]+)")
_MISSING_PLUGIN = re.compile(
    r"unrecognized arguments|Missing required plugins|Unknown config option"
)


def summary_line(result: JobResult) -> str:
    line = f"{result.name} {result.status}: {describe_counts(result.tests)}"
    if result.deselected:
        line += f", {len(result.deselected)} deselected"
    if quarantined := [test for test in result.remarkable if test.reason is Reason.QUARANTINED]:
        line += f" ({len(quarantined)} of the skipped ran, and failed in quarantine)"
    if result.reused:
        line += f" ({plural(len(result.reused), 'file')} reused)"
    if result.simulated:
        line += " (simulated cards)"
    if result.partial:
        line += " (partial run)"
    return line


def describe_failures(failures: Sequence[TestResult], reached: Reached) -> str:
    lines = [f"{plural(len(failures), 'test')} failed:"]
    lines += [f"  {test.id}: {_headline(test)}" for test in failures[:_MAX_LISTED]]
    if len(failures) > _MAX_LISTED:
        lines.append(f"  and {len(failures) - _MAX_LISTED} more")

    product_modules = _product_modules(reached)
    for test in failures:
        hint = _hint(test, product_modules)
        if hint and hint not in lines:
            lines.append(hint)
    if reached.installation and (cache := reached.installation.file_times.cache):
        lines.append(f"If a damaged entry of 'caches' may be the cause, remove {cache}.")
    return "\n".join(lines)


def next_steps(result: JobResult, folder: Path, rerun: str, rerun_failed: str) -> str:
    """Which logs to read, and the two commands that run the job again."""
    failures = [test for test in result.remarkable if test.outcome is Outcome.FAILED]
    logs = list(dict.fromkeys(test.log for test in failures if test.log))
    if not logs and result.spans:
        logs = ["logs"]

    lines = [f"Log: {folder / log}" for log in logs[:_MAX_LISTED]]
    lines.append(f"Rerun: {rerun}")
    if failures:
        lines.append(f"Rerun only the failures: {rerun_failed}")
    return "\n".join(lines)


def _headline(test: TestResult) -> str:
    if test.reason is Reason.METRIC_REGRESSED:
        return test.message  # It ends with a line to copy.

    headline = first_line(test.message)

    # The exit code of a process says little, so we add the last error that pytest printed.
    if test.reason in (Reason.PROCESS_FAILED, Reason.CRASHED):
        errors = _PYTEST_ERROR_LINE.findall(test.detail)
        if errors:
            headline += f" {errors[-1]}"
    return headline[:_MAX_HEADLINE_LENGTH]


def _hint(test: TestResult, product_modules: set[str]) -> str | None:
    text = f"{test.message}\n{test.detail}"

    missing_modules = _MISSING_MODULE.findall(text)
    if missing_modules:
        module = missing_modules[-1]
        top = module.partition(".")[0]
        if top == "cardrun":
            return "Tests cannot import cardrun, and need not: its markers and fixtures are there."
        if top in product_modules:
            return f"The wheel does not ship {module}. Check which files the build packages."
        return f"The job's environment lacks {top}. Add its package to the setting 'dependencies'."

    if _MISSING_PLUGIN.search(text):
        return "If that belongs to a pytest plugin, add the plugin to the setting 'dependencies'."
    return None


def _product_modules(reached: Reached) -> set[str]:
    """The top-level names of the wheel, and of the modules that stand beside them in the source."""
    if not reached.installation or not reached.tree:
        return set()

    shipped = reached.installation.shipped
    import_roots = {"", *[posixpath.dirname(folder) for folder in shipped.packages.values()]}

    names = set(shipped.top_level_names)
    for file in reached.tree.files:
        root, name = posixpath.split(file.removesuffix("/__init__.py").removesuffix(".py"))
        if file.endswith(".py") and root in import_roots:
            names.add(name)
    return names
