"""The wheel: from the store where nothing that decides it has changed, else built."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

from cardrun.base.errors import CardrunError, Failed, Unavailable, UsageError
from cardrun.base.files import link_or_copy, make_empty
from cardrun.base.text import first_few, plural, redact
from cardrun.base.toml import read_toml
from cardrun.envs.runtime import Place, place_of
from cardrun.envs.wheel_key import wheel_key
from cardrun.envs.wheels import build_requirements, build_standard
from cardrun.model.codec import dumps
from cardrun.model.jobs import Job
from cardrun.model.results import JobResult, count_outcomes, status_of
from cardrun.pipeline.archive import Tree, checkout, copy_files, strip_byte_order_mark
from cardrun.pipeline.context import Context
from cardrun.process.run import Shell
from cardrun.source.git import Git
from cardrun.source.history import restore_history
from cardrun.store.download import local_path
from cardrun.store.pack import pack

ARTIFACTS = "artifacts.tar.gz"
BUILD_DIR = b"@CARDRUN_BUILD_DIR@"
_BUILD_TOOLS = ("pip", "setuptools", "wheel", "build")
# setuptools would put these leftovers of an earlier build into the wheel.
_STALE = re.compile(r"(.*/)?build/(lib|lib\.[^/]+|bdist\.[^/]+|temp\.[^/]+)/")

# Builds of this process by key, so that the sessions of one nox run try each just once.
_tried: dict[str, CardrunError | None] = {}


@dataclass(frozen=True)
class Built:
    wheel_url: str
    artifacts_url: str | None


def build(context: Context, job: Job, archive_url: str | None, *, fresh: bool) -> None:
    """The build session."""
    with context.state.lock(f"{job.name}-source", context.console):
        try:
            tree = checkout(context, archive_url, context.state.work(job.name) / "unbuilt")
            built = obtain_wheel(context, job, tree, fresh=fresh)
            _keep_at_hand(context, job, tree, built)
        except CardrunError as error:
            _write_result(context, job, error)
            raise
    _write_result(context, job, None)
    context.output("wheel_url", built.wheel_url)
    if built.artifacts_url:
        context.output("artifacts_url", built.artifacts_url)


def obtain_wheel(context: Context, job: Job, tree: Tree, *, fresh: bool) -> Built:
    place = place_of(context, job)
    package = tree.folder / job.settings.build_dir
    if not package.is_dir():
        raise UsageError(f"'build-dir' names {job.settings.build_dir}, which the source lacks.")
    file = package / "pyproject.toml"
    pyproject = read_toml(file) if file.is_file() else {}
    key = wheel_key(job, tree, place, pyproject)
    prefix = f"wheels/{job.backend.name}/{tree.manifest.content_id}/{key}"
    if error := _tried.get(prefix):
        raise error
    with context.state.lock(job.name, context.console) as lock:
        # What this process has just built is fresh enough.
        stores = context.stores.readable if not fresh else [context.stores.own] * (prefix in _tried)
        keys = ((store, key) for store in stores for key in store.keys(prefix))
        if found := next((each for each in keys if each[1].endswith(".whl")), None):
            context.console.say(f"Reusing the wheel {Path(found[1]).name}.")
            if kept := local_path(found[0].url(prefix)):
                with suppress(OSError):
                    os.utime(kept)  # So that `clean` sees it in use.
        else:
            try:
                found = (
                    context.stores.own,
                    _build(context, job, tree, place, pyproject, prefix, lock, fresh),
                )
            except CardrunError as error:
                _write_result(context, job, _tried.setdefault(prefix, error))
                raise
            _write_result(context, job, _tried.setdefault(prefix, None))
    store, key = found
    artifacts = store.url(f"{prefix}/{ARTIFACTS}") if job.settings.artifacts else None
    return Built(store.url(key), artifacts)


def given_wheel(build: Job, url: str, artifacts_url: str | None) -> Built:
    """`url` is a wheel's, or that of a folder with one, such as a build job's."""
    if (folder := local_path(url)) and folder.is_dir():
        if len(wheels := sorted(folder.rglob("*.whl"))) != 1:
            raise Unavailable(f"{url} must hold exactly one wheel, and holds {len(wheels)}.")
        url = str(wheels[0].absolute())
    beside = os.path.join(os.path.dirname(redact(url)), ARTIFACTS)
    return Built(url, artifacts_url or (beside if build.settings.artifacts else None))


def _keep_at_hand(context: Context, job: Job, tree: Tree, built: Built) -> None:
    """A folder store's wheel also goes into the job's folder, for a CI service to hand on."""
    folder = make_empty(context.state.job(job.name) / "wheel") / tree.manifest.content_id
    for path in filter(None, map(local_path, filter(None, astuple(built)))):
        folder.mkdir(exist_ok=True)
        link_or_copy(context.downloader.fetch(str(path), folder, path.name), folder / path.name)


def _build(
    context: Context,
    job: Job,
    tree: Tree,
    place: Place,
    pyproject: Mapping[str, Any],
    prefix: str,
    lock: int,
    fresh: bool,
) -> str:
    """Build, and return the wheel's key in the store."""
    settings, venv, started = job.settings, place.venv, time.monotonic()
    log = (folder := make_empty(context.state.job(job.name))) / "logs/build.log"
    context.console.say(f"Building the wheel for {job.backend.name}. Log: {log}")
    package = _lay_out(context, job, tree) / settings.build_dir
    # With a base folder, ccache also hits across backends and checkouts.
    env = {"CCACHE_BASEDIR": str(context.state.root)} | place.env
    shell = replace(place.shell(package, log, lock), env=env)
    if not settings.build and not pyproject and not (package / "setup.py").is_file():
        raise UsageError(
            f"There is no pyproject.toml or setup.py in '{settings.build_dir}' to build. "
            "Set 'build-dir' to the package's folder, or 'build' to a command."
        )
    tools = [*(_BUILD_TOOLS if settings.build else build_requirements(pyproject))]
    with venv.prepared(
        shell, wanted := [*tools, *settings.build_dependencies], fresh=fresh
    ) as empty:
        if empty and wanted:
            venv.install(shell, *wanted)
    (package / "dist").mkdir(exist_ok=True)
    for stale in package.glob("dist/*.whl"):
        stale.unlink()
    if settings.build:
        _run(shell, ["/bin/sh", "-c", settings.build])
    else:
        build_standard(venv, shell, pyproject, _run)
    wheels = sorted(package.glob("dist/*.whl"))
    if len(wheels) != 1:
        names = f": {first_few([each.name for each in wheels])}" if wheels else ""
        raise Failed(
            f"The build must leave exactly one wheel in dist/, and left "
            f"{plural(len(wheels), 'wheel')}{names}.\nLog: {log}"
        )
    # The wheel comes last, so that where it is stored, its artifacts are too.
    files = [folder / name for name in (*[ARTIFACTS] * bool(settings.artifacts), wheels[0].name)]
    link_or_copy(wheels[0], files[-1])
    if settings.artifacts:
        pack(files[0], _artifacts(package, settings.artifacts))
    try:
        for file in files:
            context.stores.own.put(key := f"{prefix}/{file.name}", file)
    except Unavailable as error:
        raise Unavailable(f"{error}\nThe wheel is kept in {files[-1]}.") from None
    for file in files:
        file.unlink()
    context.console.say(f"Built {wheels[0].name} in {time.monotonic() - started:.1f} s.")
    return key


def _lay_out(context: Context, job: Job, tree: Tree) -> Path:
    """Copy the source to the same place as for every build, since compiler caches go by path."""
    manifest = tree.manifest
    top = make_empty(context.state.work(job.name) / "source")
    project = top / (manifest.history.prefix if manifest.history else "")
    files = [name for name in tree.files if manifest.history or not _STALE.match(name)]
    copy_files(tree.folder, files, project)
    if manifest.commit and manifest.history:
        git = Git(top, context.host.environ)
        restore_history(git, manifest.commit, manifest.history, tree.history_pack())
    for folder in (project, project / job.settings.build_dir):
        strip_byte_order_mark(folder)
    return project


def _run(shell: Shell, argv: Sequence[str]) -> None:
    if not (ended := shell.run(*argv)).ok:
        raise Failed(f"The build {ended.cause(shell.timeout)}:\n{shell.tail()}\nLog: {shell.log}")


def _artifacts(package: Path, patterns: Sequence[str]) -> dict[str, Path | bytes]:
    found: list[Path] = []
    for pattern in patterns:
        if not (matches := list(package.glob(pattern))):
            raise Failed(f"The build left nothing that matches '{pattern}' of 'artifacts'.")
        found += [*matches, *(inner for each in matches for inner in each.rglob("*"))]
    files = sorted(path for path in found if path.is_symlink() or path.is_file())
    return {
        # CTest's files name the tests' programs by their full paths.
        path.relative_to(package).as_posix(): (
            path.read_bytes().replace(bytes(package), BUILD_DIR)
            if path.suffix == ".cmake"
            else path
        )
        for path in files
    }


def _write_result(context: Context, job: Job, error: CardrunError | None) -> None:
    cause = str(error or "")
    result = JobResult(
        job.name, job.backend.name, status_of(error), False, [], count_outcomes([]), cause
    )
    (folder := context.state.job(job.name)).mkdir(parents=True, exist_ok=True)
    (folder / "result.json").write_text(dumps(replace(result, finished=time.time())))
