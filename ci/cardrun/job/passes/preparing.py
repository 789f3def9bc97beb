"""Getting ready to reuse and to store passes: their stamp, and what the processes are to note."""

import socket
import time
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from cardrun.base.files import make_empty
from cardrun.base.tree import Snapshot
from cardrun.envs.watching.hook import inherited_folders
from cardrun.envs.watching.outside import outside_of
from cardrun.envs.watching.variables import RUN_PREFIXES
from cardrun.guest.protocol import Watch
from cardrun.hardware.cards import Card
from cardrun.job.measure import Measured
from cardrun.job.passes.inputs import InputValues
from cardrun.job.passes.notes import NoteReader
from cardrun.job.passes.recording import PassRecorder
from cardrun.job.passes.source import Source
from cardrun.job.passes.stamp import (
    describe_packages,
    describe_settings,
    describe_system,
    describe_wheels,
)
from cardrun.job.passes.storing import PassStore
from cardrun.job.passes.variables import counted_variables, without_places
from cardrun.job.prepare.install import Installation
from cardrun.job.prepare.plan import Plan
from cardrun.model.jobs import Job
from cardrun.model.results import ReusedFrom, shard_name
from cardrun.model.stamp import Stamp
from cardrun.process.run import Shell
from cardrun.process.temporary import temporary_prefix
from cardrun.source.files import outside_link_targets
from cardrun.source.tree import SourceTree
from cardrun.stage.context import Context
from cardrun.store.records import Records


def make_recorder(
    context: Context,
    job: Job,
    tree: SourceTree,
    plan: Plan,
    installation: Installation,
    *,
    source: Source,
    shell: Shell,
    cards: Sequence[Card],
    files_before: Snapshot,
    options: Sequence[str],
) -> PassRecorder:
    """`cards` are all that the job might get, and `options` are the user's, for pytest."""
    venv = installation.venv
    state, checkout, ci = context.state, context.settings.project, context.ci
    if job.settings.setup or job.settings.artifacts:
        source = source.with_additions(tree.folder, files_before, venv.site_packages)

    link_targets = {
        path: status
        for path, status in outside_link_targets(tree.folder, tree.links).items()
        if not Path(path).is_relative_to(venv.folder)
    }
    places = {
        "environment": str(venv.folder),
        "home": str(state.container_home),
        "state": str(state.root),
        "checkout": str(checkout),
        "uv": str(Path(find_uv_bin()).parent),
    }
    env = without_places(shell.env, places)
    visibility = job.backend.vendor.variables
    wheel_files, metadata = describe_wheels(installation.wheels, venv.site_packages)
    python_path = shell.env.get("PYTHONPATH", "")
    counted = counted_variables(env, job.settings, visibility, context.host.environ)
    run_variables = {
        name: env[name] for name in env.keys() - counted if name.startswith(RUN_PREFIXES)
    }
    stamp = Stamp(
        {
            "the source": source.common | link_targets,
            "the wheel": wheel_files,
            "packages": describe_packages(venv, installation.wheels, tree.folder, python_path),
            "variables": counted,
            "settings": describe_settings(job),
            "the system": describe_system(job, venv, cards),
        }
    )

    records = Records(context.access, tree.folder.with_name("record.json"))
    name = shard_name(job.name, plan.shard)
    store = PassStore(context.stores, records, job.name, name, stamp.key)
    outside = outside_of(shell, state, checkout, venv.folder)
    inputs = InputValues(source, outside, run_variables, metadata, plan.paths, plan.assigned_paths)
    notes = NoteReader(inputs, tree.folder, venv.folder, time.time_ns())
    origin = ReusedFrom(
        run=ci.id,
        commit=tree.manifest.commit,
        branch=ci.branch or tree.manifest.branch,
        pull_request=ci.pull_request,
        host=socket.gethostname(),
        finished=0.0,
    )
    return PassRecorder(store, stamp, notes, files_before, options, origin)


def what_to_watch(recorder: PassRecorder, measured: Measured, shell: Shell) -> Watch:
    venv, shipped = measured.installation.venv, measured.installation.shipped
    installed = {name.partition("/")[0] for name in shipped.origins}
    kept = [recorder.notes.copy, *[venv.site_packages / name for name in sorted(installed)]]
    return {
        "notes_folder": str(make_empty(recorder.notes_folder)),
        "skipped": [f"{measured.folder}/", temporary_prefix(shell), *inherited_folders(venv)],
        "kept": [f"{path}/" for path in kept],
        "variables": list(RUN_PREFIXES),
    }
