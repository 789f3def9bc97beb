"""Checking that a runner can do its jobs, with the remedy for each finding."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from cardrun.base.errors import CardrunError, Unavailable, UsageError
from cardrun.base.text import plural
from cardrun.envs.runtime import make_runtime, volume_options
from cardrun.hardware.cards import Tools
from cardrun.hardware.leases import Lease, Ledger
from cardrun.job.cards import card_pool
from cardrun.model.jobs import Job, Pipeline, select_pipelines
from cardrun.pipeline.context import Context
from cardrun.process.container import find_engine

_LEAST_DISK = 2 << 30
Check = Callable[[], str]


class _Doubt(Exception):
    """A finding that need not stop a job."""


def doctor(context: Context, backends: Sequence[str]) -> None:
    pipelines = select_pipelines(context.settings, backends)
    said, problems = set(), 0
    for title, check in _checks(context, pipelines):
        try:
            word, text = "ok", check()
        except _Doubt as doubt:
            word, text = "warning", str(doubt)
        except (CardrunError, OSError) as error:
            word, text = "PROBLEM", str(error)
        if (title, text) not in said:
            said.add((title, text))
            problems += word == "PROBLEM"
            context.console.say(f"{word:8}{title}: {text}".replace("\n", "\n" + " " * 8))
    if problems:
        raise Unavailable(f"Found {plural(problems, 'problem')}.")
    context.console.say("This runner is ready." if pipelines else "No backend was checked.")


def _checks(context: Context, pipelines: Sequence[Pipeline]) -> Iterator[tuple[str, Check]]:
    tools = Tools(context.host.environ, context.settings.root, 20)
    yield "settings", partial(_settings, context)
    yield "git", partial(_git, tools)
    yield "lock folder", partial(_lock_folder, context.host.lock_dir)
    if pipelines:
        yield "store", partial(_store, context)
    for folder in (context.settings.root, Path(tempfile.gettempdir())):
        yield "disk space", partial(_disk, folder)
    for pipeline in pipelines:
        for job in (pipeline.build, *pipeline.jobs_with_tests):
            yield "python", partial(_python, context, job)
            yield "paths", partial(_paths, context, job)
            if job.settings.image:
                yield "container engine", partial(_engine, context, job)
        for job in pipeline.jobs_with_tests or [pipeline.unit]:
            yield job.name, partial(_cards, context, job, tools)


def _settings(context: Context) -> str:
    if not context.settings.file:
        raise _Doubt("there are none here, so no backend is checked. Run this in the project.")
    return str(context.settings.file)


def _git(tools: Tools) -> str:
    if not (git := tools.look_for("git")):
        raise Unavailable("it is not on PATH. Install git.")
    return tools.run([git, "--version"])[1].strip()


def _lock_folder(folder: Path) -> str:
    with Ledger(folder).locked() as tickets:
        Lease(folder).close()
    if folder.stat().st_mode & 0o007 != 0o007:
        raise _Doubt(f"other users cannot take leases in {folder}. Run: chmod 1777 {folder}")
    if any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv"))) and not os.path.ismount(
        folder
    ):
        raise _Doubt(
            f"this is a container, and {folder} is no mount. Mount the host's lock folder there."
        )
    return f"{folder}, with {plural(len(tickets), 'lease')}"


def _store(context: Context) -> str:
    with tempfile.NamedTemporaryFile() as file:
        return (
            context.stores.own.put("doctor", Path(file.name)).removesuffix("doctor")
            + " can be written"
        )


def _disk(folder: Path) -> str:
    free = shutil.disk_usage(folder).free
    text = f"{free / (1 << 30):.1f} GiB free in {folder}"
    if free < _LEAST_DISK:
        raise Unavailable(f"only {text}. Make room, such as with: cardrun clean --days 0")
    return text


def _python(context: Context, job: Job) -> str:
    if image := job.settings.image:
        try:
            engine = find_engine(job.settings.container_engine, context.host.environ)
        except Unavailable:
            raise _Doubt(f"not checked, since {image} cannot be run.") from None
        if not engine.image_id(image):
            raise _Doubt(f"not checked, since {image} is not here. The first job will pull it.")
    bare = replace(job, settings=replace(job.settings, mounts=(), always_pull=False))
    found = make_runtime(
        bare, context.settings, context.host.environ, context.state, context.console
    ).venv.interpreter
    return f"{found.executable} is {found.version.split()[0]}" + (f" in {image}" if image else "")


def _paths(context: Context, job: Job) -> str:
    settings, project = job.settings, context.settings.project
    named = [
        ("build-dir", settings.build_dir),
        *(("requirements", p) for p in settings.requirements),
    ]
    named += [(job.kind.value, path) for path in job.paths]
    missing = [f"'{key}' names {path}" for key, path in named if not (project / path).exists()]
    missing += [
        f"'env' sets {name} to {value}"
        for name, value in settings.env.items()
        if value.startswith("/") and ":" not in value and not os.path.exists(value)
        if not settings.image
    ]
    if settings.image:
        volume_options(job, project, context.host.environ, context.state)
    if missing:
        raise Unavailable(
            f"{'; '.join(missing)}: not found. Create or mount it, or correct the setting."
        )
    return "all that the settings name exist"


def _engine(context: Context, job: Job) -> str:
    engine = find_engine(job.settings.container_engine, context.host.environ)
    return f"{engine.path} works" + (", rootless" if engine.is_rootless else "")


def _cards(context: Context, job: Job, tools: Tools) -> str:
    pool = card_pool(context.settings, context.host.environ, job.backend.name, job.name)
    cards = pool.usable(job.cards)
    if not pool.vendor.probe:
        return "needs no cards"
    if pool.simulated:
        return f"needs {job.cards} of {plural(len(cards), 'simulated card')}"
    if job.settings.reset:
        if not pool.vendor.reset:
            raise UsageError("'reset' is on. Give the backend a 'reset-command'.")
        tools.find(pool.vendor.reset_commands(cards)[0][0])
    if closed := [
        d
        for d in pool.vendor.device_files(cards)
        if os.path.exists(d) and not os.path.isdir(d) and not os.access(d, os.R_OK | os.W_OK)
    ]:
        raise Unavailable(
            f"this user cannot open {', '.join(closed)}. Add the user to their group."
        )
    if busy := [str(card.index) for card in cards if pool.vendor.is_busy(card)]:
        raise _Doubt(
            f"memory is in use on cards {','.join(busy)}. If `cardrun cards` shows no holder and "
            f"they are idle, raise 'idle-memory' above {pool.vendor.idle_mib}."
        )
    return f"needs {job.cards} of {plural(len(cards), 'card')}"
