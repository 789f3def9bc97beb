"""Checking that a runner can do its jobs, with the remedy for each finding."""

import json
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from cardrun import __version__
from cardrun.base.console import Console
from cardrun.base.errors import CardrunError, Unavailable
from cardrun.base.text import plural
from cardrun.base.tools import ToolNotFound
from cardrun.commands.doctor.checklist import Checklist, Finding, ok, problem, warning
from cardrun.commands.doctor.cluster import check_cluster
from cardrun.commands.doctor.trial import prove_backend
from cardrun.config.schema import KUBERNETES, Settings
from cardrun.envs.runtime import make_runtime, volume_options
from cardrun.hardware.cards import Tools, describe_models
from cardrun.hardware.leasing.leases import Lease, Ledger
from cardrun.hardware.leasing.waiting import busy_hint
from cardrun.hardware.vendors import VENDORS
from cardrun.job.prepare.cards import card_pool
from cardrun.model.jobs import Job, Pipeline, make_backend, select_pipelines
from cardrun.process.container import find_engine
from cardrun.stage.context import Context
from cardrun.state.folder import StateFolder
from cardrun.store.stores import Stores

_JSON_FORMAT = 1
_BYTES_PER_GIB = 1 << 30
_MIN_FREE_BYTES = 2 * _BYTES_PER_GIB
_TOOL_TIMEOUT_SECONDS = 20
# Docker and podman each leave such a file in their containers.
_SIGNS_OF_A_CONTAINER = ("/.dockerenv", "/run/.containerenv")


def doctor(context: Context, backends: Sequence[str], *, run: bool, as_json: bool) -> None:
    checklist = Checklist(context.console)
    tools = Tools(context.host.environ, context.settings.root, _TOOL_TIMEOUT_SECONDS)
    pipelines = select_pipelines(context.settings, backends)

    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        _check_all(context, pipelines, tools, checklist)
        trials = {}
        if run:
            for pipeline in pipelines:
                trials[pipeline.backend.name] = prove_backend(context, pipeline, checklist)

    if as_json:
        document = {
            "format": _JSON_FORMAT,
            "version": __version__,
            "findings": checklist.as_json(),
            "probes": tools.outputs,
            "runs": trials,
        }
        context.console.say(json.dumps(document, indent=1, default=asdict))

    if checklist.problems:
        raise Unavailable(f"Found {plural(checklist.problems, 'problem')}.")
    if not as_json:
        context.console.say("This runner is ready." if pipelines else "No backend was checked.")


def _check_all(
    context: Context, pipelines: Sequence[Pipeline], tools: Tools, checklist: Checklist
) -> None:
    settings = context.settings
    console = context.console
    environ = context.host.environ

    # The store and the state folder are opened inside a check, so that a failure is a finding.
    def check_installation(job: Job) -> None:
        checklist.run(
            "python", lambda: _check_python(job, settings, environ, context.state, console)
        )
        checklist.run("paths", lambda: _check_paths(job, settings.project, environ, context.state))
        if job.settings.image:
            checklist.run("container engine", lambda: _check_engine(job, environ))

    checklist.run("settings", lambda: _check_settings(settings))
    checklist.run("git", lambda: _check_git(tools))
    checklist.run("lock folder", lambda: _check_lock_folder(context.host.lock_dir))
    if pipelines:
        checklist.run("store", lambda: _check_store(context.stores))
        checklist.run("disk space", lambda: _check_disk(context.state.root))
        checklist.run("disk space", lambda: _check_disk(context.state.kept_root))
    if not pipelines or context.host.state_dir:
        checklist.run("disk space", lambda: _check_disk(settings.root))
    checklist.run("disk space", lambda: _check_disk(Path(tempfile.gettempdir())))

    for pipeline in pipelines:
        for job in (pipeline.build, *pipeline.jobs_with_tests):
            if job.cluster != KUBERNETES:
                check_installation(job)

        # A backend's cards are checked even before it has tests.
        for job in pipeline.jobs_with_tests or [pipeline.unit]:
            if job.cluster:
                checklist.run(job.name, partial(check_cluster, job, context))
            else:
                on_host = replace(job, cards=job.host_cards)
                checklist.run(job.name, partial(_check_cards, on_host, settings, tools))

    _name_other_cards(settings, tools, checklist)


def _name_other_cards(settings: Settings, tools: Tools, checklist: Checklist) -> None:
    """Show the host's cards for which the settings have no backend."""
    makers = {make_backend(settings, name).vendor.maker for name in settings.backends}
    for vendor in VENDORS.values():
        if vendor.maker in makers or not vendor.probe:
            continue
        makers.add(vendor.maker)

        try:
            cards = describe_models(vendor.probe(tools))
        except ToolNotFound:
            continue
        except Unavailable as error:
            checklist.add(vendor.name, warning(str(error)))
        else:
            advice = f"To use them, add [backends.{vendor.name}]."
            checklist.add(vendor.name, ok(f"this host has {cards}. {advice}"))


def _check_settings(settings: Settings) -> Finding:
    if not settings.file:
        return warning("there are none here, so no backend is checked. Run this in the project.")
    return ok(str(settings.file))


def _check_git(tools: Tools) -> Finding:
    git = tools.look_for("git")
    if not git:
        return problem("it is not on PATH. Install git.")

    _, version, _ = replace(tools, outputs={}).run([git, "--version"])
    return ok(version.strip())


def _check_lock_folder(folder: Path) -> Finding:
    with Ledger(folder).locked() as tickets:
        Lease(folder).close()

    is_open_to_others = folder.stat().st_mode & stat.S_IRWXO == stat.S_IRWXO
    if not is_open_to_others:
        return warning(f"other users cannot take leases in {folder}. Run: chmod 1777 {folder}")

    if warnings := Ledger(folder).privacy_warnings():
        return warning(*warnings)

    in_container = any(os.path.exists(file) for file in _SIGNS_OF_A_CONTAINER)
    if in_container and not os.path.ismount(folder):
        return warning(
            f"this is a container, and {folder} is no mount. Mount the host's lock folder there."
        )

    return ok(f"{folder}, with {plural(len(tickets), 'lease')}")


def _check_store(stores: Stores) -> Finding:
    key = "doctor"
    with tempfile.NamedTemporaryFile() as empty_file:
        url = stores.own.put(key, Path(empty_file.name))
    return ok(f"{url.removesuffix(key)} can be written")


def _check_disk(folder: Path) -> Finding:
    free_bytes = shutil.disk_usage(folder).free
    text = f"{free_bytes / _BYTES_PER_GIB:.1f} GiB free in {folder}"
    if free_bytes < _MIN_FREE_BYTES:
        return problem(f"only {text}. Make room, such as with: cardrun clean --days 0")
    return ok(text)


def _check_python(
    job: Job, settings: Settings, environ: Mapping[str, str], state: StateFolder, console: Console
) -> Finding:
    image = job.settings.image
    if image:
        try:
            engine = find_engine(job.settings.container_engine, environ)
        except Unavailable:
            return warning(f"not checked, since {image} cannot be run.")
        if not engine.image_id(image):
            return warning(f"not checked, since {image} is not here. The first job will pull it.")

    # A missing mount has a check of its own, and a check must not start a long download.
    mounts: tuple[str, ...] = ()
    with suppress(CardrunError):
        if image and volume_options(job, settings.project, environ, state):
            mounts = job.settings.mounts
    job = replace(job, settings=replace(job.settings, mounts=mounts, always_pull=False))
    interpreter = make_runtime(job, settings, environ, state, console).venv.interpreter

    text = f"{interpreter.executable} is {interpreter.version.split()[0]}"
    return ok(f"{text} in {image}" if image else text)


def _check_paths(
    job: Job, project: Path, environ: Mapping[str, str], state: StateFolder
) -> Finding:
    missing = _missing_project_paths(job, project)
    if job.settings.image:
        volume_options(job, project, environ, state)  # This raises if a mount's folder is missing.
    else:
        missing += _missing_env_paths(job.settings.env)

    if missing:
        return problem(
            f"{'; '.join(missing)}: not found. Create or mount it, or correct the setting."
        )
    return ok("all that the settings name exist")


def _missing_project_paths(job: Job, project: Path) -> list[str]:
    paths = [("build-dir", job.settings.build_dir)]
    paths += [("requirements", path) for path in job.settings.requirements]
    paths += [(job.kind.value, path) for path in job.paths]
    return [f"'{key}' names {path}" for key, path in paths if not (project / path).exists()]


def _missing_env_paths(env: Mapping[str, str]) -> list[str]:
    missing = []
    for name, value in env.items():
        is_one_path = value.startswith("/") and ":" not in value
        if is_one_path and not os.path.exists(value):
            missing.append(f"'env' sets {name} to {value}")
    return missing


def _check_engine(job: Job, environ: Mapping[str, str]) -> Finding:
    engine = find_engine(job.settings.container_engine, environ)
    if engine.is_rootless:
        return ok(f"{engine.path} works, rootless")
    return ok(f"{engine.path} works")


def _check_cards(job: Job, settings: Settings, tools: Tools) -> Finding:
    pool = card_pool(settings, tools.environ, job.backend.name, job)
    vendor = pool.vendor
    try:
        cards = pool.usable(job.cards)
    finally:
        tools.outputs.update(pool.tools.outputs)

    if not vendor.has_cards or job.cards == 0:
        return ok("needs no cards")
    if pool.simulated:
        return ok(f"needs {job.cards} of {plural(len(cards), 'simulated card')}")

    if job.settings.reset:
        if not vendor.reset:
            return problem("'reset' is on. Give the backend a 'reset-command'.")
        reset_command = vendor.reset_commands(cards)[0]
        tools.find(reset_command[0])  # This raises if the tool is missing.

    forbidden = [device for device in vendor.device_files(cards) if _is_forbidden(device)]
    if forbidden:
        devices = ", ".join(forbidden)
        return problem(f"this user cannot open {devices}. Add the user to their group.")

    if sick := pool.sick_card_warnings():
        return warning(" ".join(sick))

    busy_cards = [card for card in cards if vendor.is_busy(card)]
    busy = [str(card.index) for card in busy_cards]
    if busy:
        return warning(
            f"memory is in use on cards {','.join(busy)}. If `cardrun cards` shows no holder and "
            f"they are idle, raise 'idle-memory' above {vendor.idle_mib}{busy_hint(busy_cards[0])}."
        )

    if not vendor.pick(job.cards, cards):
        return warning(
            f"needs {job.cards} cards, and no one model has that many: {describe_models(cards)}. "
            "A test that needs more cards than one model has will fail."
        )

    text = f"needs {job.cards} of {plural(len(cards), 'card')}"
    if pool.model:
        text += f" whose name matches '{pool.model}': {describe_models(cards)}"
    return ok(text)


def _is_forbidden(device: str) -> bool:
    if not os.path.exists(device) or os.path.isdir(device):
        return False
    return not os.access(device, os.R_OK | os.W_OK)
