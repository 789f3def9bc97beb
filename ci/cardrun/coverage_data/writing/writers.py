"""Having coverage.py write its XML, JSON, LCOV and HTML reports, on all cores."""

from collections.abc import Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from coverage import CoverageException

from cardrun.base.console import Console
from cardrun.base.errors import UsageError
from cardrun.coverage_data.analysis import FileAnalysis
from cardrun.coverage_data.project import Project
from cardrun.coverage_data.worker_coverage import (
    MergedData,
    current_coverage,
    load_coverage,
    private_api,
)
from cardrun.coverage_data.workers import task_count, worker_pool
from cardrun.model.manifests import FORMATS


@dataclass(frozen=True)
class _Writing:
    format: str
    # The files whose HTML pages it writes. The HTML task that has none writes the index pages.
    pages: list[str] = field(default_factory=list)


def write_formats(
    project: Project,
    data: MergedData,
    analysed: Mapping[str, FileAnalysis],
    console: Console,
    *,
    formats: Sequence[str],
    out: Path,
    title_suffix: str,
) -> None:
    """Write each format into `out`. `title_suffix` is added to the title of the HTML pages."""
    files = list(analysed)
    tasks = _plan_tasks(formats, files)
    cache = {file: analysis.cached for file, analysis in analysed.items()}
    prepare = partial(load_coverage, project, data, cache)

    with worker_pool(len(tasks), prepare) as pool, console.progress("writing") as show_progress:
        futures = [pool.submit(_write, task, files, out, title_suffix) for task in tasks]
        for done, future in enumerate(as_completed(futures), start=1):
            future.result()
            show_progress(done, len(futures))


def _plan_tasks(formats: Sequence[str], files: list[str]) -> list[_Writing]:
    tasks = [_Writing(name) for name in formats]

    # Only the private API lets several workers share the HTML pages.
    if "html" in formats and private_api():
        count = min(len(files), task_count())
        tasks += [_Writing("html", pages=files[start::count]) for start in range(count)]

    return tasks


def _write(task: _Writing, files: list[str], out: Path, title_suffix: str) -> None:
    target = out / FORMATS[task.format]
    try:
        if task.format == "html":
            _write_html(files, task.pages, target, title_suffix)
        else:
            write_report = getattr(current_coverage(), f"{task.format}_report")
            write_report(files, outfile=str(target))
    except (CoverageException, FileNotFoundError) as error:
        raise UsageError(f"coverage.py cannot write the {task.format} report: {error}") from error

    if task.format == "xml":
        # Services join the source folder to the file names, and some refuse an empty one.
        xml = target.read_bytes()
        target.write_bytes(xml.replace(b"<source></source>", b"<source>.</source>", 1))


def _write_html(files: list[str], pages: list[str], folder: Path, title_suffix: str) -> None:
    coverage = current_coverage()

    # An earlier task in this worker may have added the suffix already.
    title = coverage.get_option("html:title").removesuffix(title_suffix)
    coverage.set_option("html:title", title + title_suffix)
    coverage.set_option("html:directory", str(folder))

    internals = private_api()
    if internals:
        internals.write_html(coverage, files, pages)
    else:
        coverage.html_report(files)
