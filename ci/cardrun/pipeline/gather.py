"""The report's inputs: which they are, and fetching and reading them side by side."""

import re
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

from cardrun.base.errors import Unavailable
from cardrun.base.text import redact
from cardrun.coverage_data.inputs import Archives, Members, Part, Reader
from cardrun.coverage_data.merge import Input, Merger
from cardrun.coverage_data.shards import missing_shards
from cardrun.coverage_data.workers import workers
from cardrun.model.jobs import job_graph
from cardrun.model.keys import run_prefix
from cardrun.pipeline.context import Context
from cardrun.store import download, unpack

_DOWNLOADS = 6


@dataclass(frozen=True)
class Wanted:
    name: str
    # Empty for a job that was skipped, died or never ran.
    url: str
    why_absent: str = "its URL is empty"


def given_inputs(context: Context, urls: Sequence[str]) -> list[Wanted]:
    if urls:
        stripped = enumerate((url.strip() for url in urls), 1)
        return [Wanted(redact(url) or f"--url number {n}", url) for n, url in stripped]
    return [Wanted(name, url) for name, url in context.host.coverage_urls.items()]


def stored_inputs(context: Context, content_id: str, backends: Sequence[str]) -> list[Wanted]:
    """Every job of the backends named, or else of those with a bundle for this run and source."""
    store, pipelines = context.stores.own, job_graph(context.settings)
    prefix = f"{run_prefix(context.ci.id)}/{content_id}"
    newest: dict[str, str | None] = {}
    found: dict[str, list[Wanted]] = {}
    for key in store.keys(prefix):
        if match := re.fullmatch(
            r"((\w+)(?:\.\d+of(\d+))?)\.tar\.gz", key.removeprefix(f"{prefix}/")
        ):
            name, job, shards = match.groups()
            # A job that was split in one way and then in another counts in its newest way.
            if newest.setdefault(job, shards) == shards:
                found.setdefault(job, []).append(Wanted(name, store.url(key)))
    wanted: list[Wanted] = []
    for backend, pipeline in pipelines.items():
        if backend in backends or (
            not backends and any(j.name in found for j in pipeline.measured_jobs)
        ):
            for job in pipeline.measured_jobs:
                absent = Wanted(job.name, "", "it has not run on this source")
                wanted += sorted(found.get(job.name, [absent]), key=lambda each: each.name)
        if backend in backends or not backends:
            wanted += found.get(pipeline.bench.name, [])  # Shown, and never expected.
    return wanted


def why_nothing_stored(context: Context) -> str:
    run = context.ci.id
    if context.stores.own.keys(run_prefix(run)):
        return (
            f"The store has bundles of the run '{run}' only for other source: a file has changed "
            "since the jobs ran. Run them again, or give their --archive-url."
        )
    return f"The store has no bundle of the run '{run}'. Run a test job first, or give --url."


def gather(
    context: Context, wanted: Sequence[Wanted], merger: Merger, scratch: Path
) -> list[Input]:
    merging = threading.Lock()

    def read(pool: Executor, each: Wanted) -> list[Input]:
        if not each.url:
            return [Input(each.name, "absent", each.why_absent)]
        limits, shown = context.settings.limits, redact(each.url)
        archives = Archives(
            unpack.is_archive, unpack.describe, partial(_files, unpack.Budget(limits))
        )
        with tempfile.TemporaryDirectory(dir=scratch) as own:
            try:
                path = context.downloader.fetch(each.url, Path(own, "download"), each.name)
            except Unavailable as cause:
                return [Input(each.name, "unreadable", str(cause).removesuffix("."))]
            try:
                parts = Reader(archives, pool, Path(own)).read(path, download.file_name(each.url))
            except (Unavailable, PermissionError) as cause:
                return [Input(each.name, "unreadable", f"{shown}: {cause}".removesuffix("."))]
        with merging:
            return [merger.admit(part, each.name, shown) for part in _newest(parts)]

    with (
        workers() as pool,
        ThreadPool(_DOWNLOADS) as threads,
        context.console.progress("merging") as show,
    ):
        inputs: list[Input] = []
        for done, found in enumerate(threads.imap(partial(read, pool), wanted), 1):
            inputs += found
            show(done, len(wanted))
    inputs += missing_shards(inputs)
    seen: Counter[str] = Counter()
    for each in inputs:
        seen[each.name] += 1
        each.name += f" ({seen[each.name]})" if seen[each.name] > 1 else ""
    return inputs


def missing_jobs(context: Context, inputs: Sequence[Input], backends: Sequence[str]) -> list[Input]:
    """The jobs of these backends that no bundle speaks for, where every input is a bundle."""
    if not all(each.result or each.status == "absent" for each in inputs):
        return []
    seen, pipelines = {each.job for each in inputs}, job_graph(context.settings).values()
    expected = (
        job.name
        for each in pipelines
        if each.backend.name in backends
        for job in each.measured_jobs
    )
    return [Input(name, "absent", "it left no bundle") for name in expected if name not in seen]


def _newest(parts: Sequence[Part]) -> list[Part]:
    """A CI service's artifacts hold a bundle for each attempt of a job, and the last one counts."""
    ordered = sorted(parts, key=lambda part: part.result.finished if part.result else 0)
    last = {part.result.name: part for part in ordered if part.result}
    return [part for part in parts if not part.result or last[part.result.name] is part]


@contextmanager
def _files(budget: unpack.Budget, path: Path) -> Iterator[Members]:
    with unpack.members(path, budget, or_one_file=True) as found:
        yield ((each.name, each.stream) for each in found if each.stream)
