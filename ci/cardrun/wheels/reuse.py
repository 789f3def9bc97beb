"""Getting a build job's wheels. Each is reused if nothing that decides it has changed, or built."""

import codecs
import time
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.utils import parse_wheel_filename

from cardrun.base.console import Console
from cardrun.base.errors import BuildFailed, CardrunError, InstallFailed, Unavailable, UsageError
from cardrun.base.files import atomic_write, link_or_copy, make_empty
from cardrun.base.toml import read_toml
from cardrun.config.host import Host
from cardrun.config.job_settings import JobSettings
from cardrun.config.schema import WheelSettings
from cardrun.coverage_data.globs import select_files
from cardrun.envs.requirements import package_name
from cardrun.envs.runtime import Runtime
from cardrun.model.codec import dumps, loads
from cardrun.model.jobs import Job
from cardrun.model.keys import ARTIFACTS_FILE, WHEEL_LIST_FILE, bases_prefix, wheel_prefix
from cardrun.model.stamp import Stamp, StampRecord
from cardrun.source.ignored import ignored_files_warning
from cardrun.source.subset import subset_of
from cardrun.source.tree import SourceTree
from cardrun.source.untracked import check_packs_no_untracked, check_ships_no_untracked
from cardrun.state.folder import StateFolder
from cardrun.store.download import Downloader, file_name
from cardrun.store.records import Records
from cardrun.store.stores import Stores
from cardrun.wheels.artifacts import pack_artifacts
from cardrun.wheels.build.builder import Builder, runtime_in
from cardrun.wheels.build.folder import build_folder_of, ignore_patterns
from cardrun.wheels.build.progress import showing_progress
from cardrun.wheels.further import (
    build_settings,
    inputs_advice,
    own_source,
    unseen_files_warning,
)
from cardrun.wheels.handover import BuildOutput, FurtherWheel, relative_path, write_wheel_list
from cardrun.wheels.overlay.base_build import EditableSource
from cardrun.wheels.overlay.stored import Bases
from cardrun.wheels.stamp import git_state, may_ask_git, wheel_stamp
from cardrun.wheels.stored import StoredWheel, find_wheel, remember_failure, store_wheel


@dataclass(frozen=True)
class _Recipe:
    """How one wheel is built."""

    runtime: Runtime
    pyproject: Mapping[str, Any]
    # The files that its build sees.
    source: SourceTree
    stamp: Stamp
    # Its place in the store.
    prefix: str
    # The name of a further wheel's table. The main wheel has none, and has the further wheels.
    name: str | None = None
    further: Sequence[FurtherWheel] = ()
    # The earlier builds that may serve in its place, if `no-rebuild` is set.
    bases: Bases | None = None

    @property
    def settings(self) -> JobSettings:
        return self.runtime.venv.settings


@dataclass(kw_only=True)
class WheelMaker:
    job: Job
    tree: SourceTree
    runtime: Runtime
    host: Host
    state: StateFolder
    stores: Stores
    downloader: Downloader
    console: Console
    # The descriptor of the build job's lock.
    lock: int
    fresh: bool
    store_is_outside: bool
    # Whether a build has begun, so that the job's folder is this run's.
    has_begun: bool = field(default=False, init=False)

    def obtain(self, wheels: Mapping[str, WheelSettings]) -> BuildOutput:
        """Get these further wheels, and then the main wheel."""
        further = [self._obtain_further(name, wheel) for name, wheel in wheels.items()]
        recipe = self._main_recipe(further)

        stored = find_wheel(self.stores, recipe.prefix, fresh=self.fresh)
        overlay = None
        if stored:
            self.console.say(f"Reusing the wheel {stored.file_name}.")
        elif recipe.bases and not self.fresh and (found := recipe.bases.find()):
            stored, overlay = found
        else:
            stored = self._build_and_store(recipe)

        artifacts_url = stored.url_of(ARTIFACTS_FILE) if self.job.settings.artifacts else None
        return BuildOutput(stored.url, artifacts_url, further, overlay)

    def _obtain_further(self, name: str, wheel: WheelSettings) -> FurtherWheel:
        recipe = self._further_recipe(name, wheel)
        settings = recipe.settings
        if warning := unseen_files_warning(name, settings, recipe.source, self.tree):
            self.console.warn(warning)

        stored = find_wheel(self.stores, recipe.prefix, fresh=self.fresh)
        if stored:
            message = f"Reusing the wheel {stored.file_name}, whose own files are unchanged."
            if self.tree.manifest.commit and may_ask_git(settings, recipe.source, recipe.pyproject):
                message += " A version that comes from git is that of the earlier build."
            self.console.say(message)
        else:
            stored = self._build_and_store(recipe)
        return FurtherWheel(name, stored.url, settings, recipe.source)

    def _main_recipe(self, further: Sequence[FurtherWheel]) -> _Recipe:
        settings = self.job.settings
        pyproject = _read_pyproject(self.tree, settings.build_dir)

        stamp = wheel_stamp(settings, self.tree, self.runtime, pyproject)
        # The list of them is stored beside the main wheel, and must hold for as long as that.
        top = self.stores.main.url("")
        urls = {wheel.name: relative_path(wheel.url, top) for wheel in further}
        stamp = stamp.with_kind("further wheels", urls)
        bases = self._bases(pyproject, stamp.key) if settings.no_rebuild else None

        stamp = stamp.with_kind("git", git_state(settings, self.tree, pyproject))
        prefix = wheel_prefix(self.job.backend.name, self.tree.manifest.content_id, stamp.key)
        return _Recipe(
            self.runtime, pyproject, self.tree, stamp, prefix, further=further, bases=bases
        )

    def _bases(self, pyproject: Mapping[str, Any], key: str) -> Bases:
        tree = self.tree
        matched = select_files(self.job.settings.no_rebuild, tree.files)
        others = subset_of(tree, set(tree.files) - matched)
        prefix = bases_prefix(self.job.backend.name, others.manifest.content_id, key)

        work = self.state.work(self.job.name)
        work.mkdir(parents=True, exist_ok=True)
        records = Records(self.downloader.access, work / "base.json")

        source = EditableSource(tree, self.job.settings, pyproject, matched)
        return Bases(source, prefix, self.stores, records, self.console)

    def _further_recipe(self, name: str, wheel: WheelSettings) -> _Recipe:
        source = own_source(self.tree, name, wheel)
        settings = build_settings(wheel, self.job.settings)
        runtime = replace(self.runtime, venv=replace(self.runtime.venv, settings=settings))
        pyproject = _read_pyproject(source, settings.build_dir)

        stamp = wheel_stamp(settings, source, runtime, pyproject)
        prefix = wheel_prefix(self.job.backend.name, source.manifest.content_id, stamp.key)
        return _Recipe(runtime, pyproject, source, stamp, prefix, name=name)

    def _build_and_store(self, recipe: _Recipe) -> StoredWheel:
        started = time.monotonic()
        job_folder = self.state.job(self.job.name)
        if not self.has_begun:
            make_empty(job_folder)
            self.has_begun = True

        what = f"wheels.{recipe.name}" if recipe.name else "the wheel"
        log = job_folder / "logs" / (f"build-{recipe.name}.log" if recipe.name else "build.log")
        stamp = recipe.stamp.with_kind("the source", recipe.source.fingerprints)
        stamp_file = self.state.last_stamp(self.job.name, recipe.name)
        self.console.say(f"Building {what} for {self.job.backend.name}. Log: {log}")
        if not self.fresh and (changes := _changes_since(stamp_file, stamp)):
            self.console.say(f"Changed since its last build: {changes}.")

        try:
            with showing_progress(
                self.runtime.drafts / log.name, self.runtime.secrets, self.console
            ):
                files = self._build(recipe, job_folder, log)
            self._warn_of_ignored_files(recipe, files[-1])
            if self.store_is_outside:
                if recipe.settings.artifacts:
                    check_packs_no_untracked(files[0], recipe.settings.build_dir, self.tree)
                check_ships_no_untracked(files[-1], self.tree)
            stored = self._store(recipe, files)
        except CardrunError as error:
            if recipe.name and isinstance(error, BuildFailed | InstallFailed):
                error.args = (f"{error}\n{inputs_advice(recipe.name)}",)
            remember_failure(recipe.prefix, error)
            raise

        with atomic_write(stamp_file) as draft:
            draft.write_text(dumps(stamp.record))
        self.console.say(f"Built {stored.file_name} in {time.monotonic() - started:.1f} s.")
        return stored

    def _store(self, recipe: _Recipe, files: Sequence[Path]) -> StoredWheel:
        if not recipe.bases:
            return store_wheel(files, self.stores, recipe.prefix)

        artifacts = files[0] if recipe.settings.artifacts else None
        base = recipe.bases.describe(files[-1], artifacts, recipe.prefix)
        stored = store_wheel(files, self.stores, recipe.prefix)
        if base:
            recipe.bases.add(base)
        return stored

    def _build(self, recipe: _Recipe, job_folder: Path, log: Path) -> list[Path]:
        """Put the build's products into the job's folder, and return them with the wheel last."""
        settings = recipe.settings
        owner = self.state.work(self.job.name) / (recipe.name or "")
        patterns = ignore_patterns(self.tree, settings.build_dir)
        folder = build_folder_of(self.state, owner, self.host, patterns, self.console)
        runtime = runtime_in(folder, recipe.runtime)
        builder = Builder(settings, runtime, recipe.pyproject, folder.source)

        files = []
        with folder.open(self.state.build_owner, self.console, shared=False) as folder_lock:
            source = builder.lay_out(self.tree, self.host.environ, visible=recipe.source.files)
            needed = self._fetch_needed(recipe.further, builder.requirements, folder.wheels)
            wheel = builder.build(
                source, log, [self.lock, folder_lock.fileno()], needed, fresh=self.fresh
            )

            if settings.artifacts:
                files.append(job_folder / ARTIFACTS_FILE)
                pack_artifacts(source.build_dir, settings.artifacts, files[-1])
            link_or_copy(wheel, job_folder / wheel.name)
            wheel.unlink()  # The build folder stays until the next build, and a wheel may be big.

        if recipe.further:
            files.append(job_folder / WHEEL_LIST_FILE)
            write_wheel_list(recipe.further, self.stores.own.url(recipe.prefix), files[-1])
        return [*files, job_folder / wheel.name]

    def _fetch_needed(
        self, further: Sequence[FurtherWheel], requirements: Sequence[str], folder: Path
    ) -> list[Path]:
        """The further wheels that a build requires by name. An index must not stand in for them."""
        required = {package_name(requirement) for requirement in requirements}
        make_empty(folder)

        files = []
        for wheel in further:
            file = folder / file_name(wheel.url)
            if parse_wheel_filename(file.name)[0] in required:
                link_or_copy(self.downloader.fetch(wheel.url, folder / wheel.name, "wheel"), file)
                files.append(file)
        return files

    def _warn_of_ignored_files(self, recipe: _Recipe, wheel: Path) -> None:
        # A damaged wheel is reported when a job installs it.
        if not zipfile.is_zipfile(wheel):
            return

        with zipfile.ZipFile(wheel) as archive:
            shipped = set(archive.namelist())

        if warning := ignored_files_warning(recipe.source, shipped):
            self.console.warn(warning)


def _changes_since(stamp_file: Path, stamp: Stamp) -> str | None:
    try:
        last = loads(StampRecord, stamp_file.read_bytes(), str(stamp_file))
    except (OSError, Unavailable):
        return None
    return stamp.changes_since(last) if last.key != stamp.key else None


def _read_pyproject(tree: SourceTree, build_dir: str) -> dict[str, Any]:
    if not (tree.folder / build_dir).is_dir():
        raise UsageError(f"'build-dir' names {build_dir}, which the source lacks.")

    file = tree.folder / build_dir / "pyproject.toml"
    if not file.is_file():
        return {}
    if file.read_bytes().startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BuildFailed(
            f"{Path(build_dir, file.name)} starts with a byte-order mark, so pip cannot build the "
            "project. Save the file as UTF-8 without one."
        )
    return read_toml(file)
