"""With `fail-fast`, the cases that are most likely to fail start first.

Files that share a process keep their order. One of them may fail only after another has run, and a
new order would hide that.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from cardrun.base.errors import Unavailable
from cardrun.history.reading import HistoryReader
from cardrun.job.prepare.plan import Plan
from cardrun.model.jobs import Job
from cardrun.model.manifests import Manifest
from cardrun.stage.context import Context
from cardrun.suite.schedule.batches import Batch


def with_likely_failures_first(context: Context, job: Job, manifest: Manifest, plan: Plan) -> Plan:
    files = set(manifest.changes.lines if manifest.changes else ())
    if manifest.history:
        files.update(path.removeprefix(manifest.history.prefix) for path in manifest.history.dirty)

    # The order is only a guess, so the job goes on without its history.
    with suppress(Unavailable):
        reader = HistoryReader(context.stores.own, context.access)
        for record in reader.read_last(context.ci.branch or manifest.branch, job.name):
            files.update(trouble.id.partition("::")[0] for trouble in record.troubles)

    return replace(plan, batches=[_marked(batch, files) for batch in plan.batches])


def _marked(batch: Batch, files: Collection[str]) -> Batch:
    return replace(batch, goes_first=batch.name in files)
