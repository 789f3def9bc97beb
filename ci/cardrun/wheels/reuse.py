"""Getting a build job's wheels. Each is reused if nothing that decides it has changed, or built."""

import codecs
import shutil
import time
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyproject_hooks
from packaging.utils import parse_wheel_filename

from cardrun.base.errors import BuildFailed, CardrunError, InstallFailed, UsageError
from cardrun.base.files import link_or_copy, make_empty
from cardrun.base.hashing import digest
from cardrun.base.text import first_few
from cardrun.base.toml import read_toml
from cardrun.config.job_settings import JobSettings
from cardrun.config.schema import BackendSettings, WheelSettings
from cardrun.envs.requirements import package_name
from cardrun.envs.resolving import IndexPolicy
from cardrun.envs.runtime import Runtime
from cardrun.envs.watching.outside import outside_of
from cardrun.hardware.cards import Tools
from cardrun.hardware.visibility import granted
from cardrun.model.builds import BuildRecord
from cardrun.model.jobs import Job
from cardrun.model.keys import (
    ARTIFACTS_FILE,
    WHEEL_LIST_FILE,
    build_records_prefix,
)
from cardrun.model.manifests import Edits, FrameworksNote
from cardrun.source.ignored import ignored_files_warning
from cardrun.source.mirror import Mirror
from cardrun.source.tree import SourceTree
from cardrun.source.untracked import check_packs_no_untracked, check_ships_no_untracked
from cardrun.stage.context import Context
from cardrun.store.download import file_name
from cardrun.store.records import Records
from cardrun.wheels.artifacts import pack_artifacts
from cardrun.wheels.build.builder import Builder, runtime_in
from cardrun.wheels.build.folder import build_folder_of, ignore_patterns
from cardrun.wheels.build.packages import BuildPackages, requirements_of_build, wanted_by_tests
from cardrun.wheels.build.progress import showing_progress
from cardrun.wheels.further import (
    build_settings,
    inputs_advice,
    own_source,
    unseen_files_warning,
)
from cardrun.wheels.handover import BuildOutput, FurtherWheel, relative_path, write_wheel_list
from cardrun.wheels.overlay.changes import SourceChanges
from cardrun.wheels.overlay.edits import Overlay
from cardrun.wheels.recording import record_build
from cardrun.wheels.stamp import Stamper
from cardrun.wheels.stored import (
    Match,
    StoredBuilds,
    was_built_here,
)
from cardrun.wheels.wheel import add_note

# A build that takes longer than this says whether `no-rebuild` would have saved it.
_SLOW_SECONDS = 10

# The builds that have failed in this process. Another session of the nox run does not try again.
_failures: dict[str, CardrunError] = {}
# The URLs of the wheels whose reuse this process has told the user of.
_announced: set[str] = set()


@dataclass(frozen=True)
class _Recipe:
    """How one wheel is built, and where its earlier builds are."""

    builder: Builder
    builds: StoredBuilds
    locks: Sequence[int]
    # The name of a further wheel's table. The main wheel has none, and has the further wheels.
    name: str | None
    further: Sequence[FurtherWheel]

    @property
    def source(self) -> SourceTree:
        """The files that its build sees."""
        return self.builds.stamper.tree

    @property
    def title(self) -> str:
        return f"wheels.{self.name}" if self.name else "the wheel"


@dataclass(kw_only=True)
class WheelMaker:
    context: Context
    job: Job
    tree: SourceTree
    runtime: Runtime
    # The descriptor of the build job's lock.
    lock: int
    fresh: bool
    policy: IndexPolicy
    # The backend that the wheels are for, which may share another's build.
    for_backend: str
    # Whether a build has begun, so that the job's folder is this run's.
    has_begun: bool = field(default=False, init=False)
    reasons: list[str] = field(default_factory=list, init=False)

    def obtain(self, wheels: Mapping[str, WheelSettings]) -> BuildOutput:
        """Get these further wheels, and then the main wheel."""
        further = []
        for name, wheel in wheels.items():
            source = own_source(self.tree, name, wheel)
            settings = build_settings(wheel, self.job.settings)
            with self._recipe(settings, source, name, []) as recipe:
                further.append(FurtherWheel(name, self._obtain(recipe).wheel.url, settings, source))

        with self._recipe(self.job.settings, self.tree, None, further) as recipe:
            match = self._obtain(recipe)
        self._warn_of_shared_build(match.record)

        stored = match.wheel
        artifacts_url = stored.url_of(ARTIFACTS_FILE) if self.job.settings.artifacts else None
        return BuildOutput(stored.url, artifacts_url, further, self._overlay(match), self.reasons)

    @contextmanager
    def _recipe(
        self,
        settings: JobSettings,
        source: SourceTree,
        name: str | None,
        further: Sequence[FurtherWheel],
    ) -> Iterator[_Recipe]:
        """The build's folder is locked while the block runs."""
        context, state = self.context, self.context.state
        pyproject = _read_pyproject(source, settings.build_dir)
        work = state.work(self.job.name) / (name or "")
        work.mkdir(parents=True, exist_ok=True)

        patterns = ignore_patterns(self.tree, settings.build_dir)
        folder = build_folder_of(state, work, context.host, patterns, context.console)
        runtime = replace(self.runtime, venv=replace(self.runtime.venv, settings=settings))
        runtime = runtime_in(folder, runtime)

        with folder.open(state.build_owner, context.console, shared=False) as folder_lock:
            (work / "resolve.log").unlink(missing_ok=True)
            shell = runtime.shell(
                source.folder / settings.build_dir, work / "resolve.log", self.lock
            )
            requirements = requirements_of_build(settings, pyproject)
            requirements += self._fetch_needed(further, requirements, folder.wheels)
            preferred = wanted_by_tests(settings, self.tree, pyproject)
            packages = BuildPackages(
                runtime.venv,
                shell,
                source,
                requirements,
                preferred,
                self.policy,
                context.console.warn,
            )

            top = context.stores.main.url("")
            stamper = Stamper(
                runtime=runtime,
                tree=source,
                outside=outside_of(
                    shell,
                    state,
                    context.settings.project,
                    folder.path.parent,
                    Path(pyproject_hooks.__file__).parent,
                ),
                packages=lambda further: packages.environment(further).packages,
                card_models=lambda: self._card_models,
                further={wheel.name: relative_path(wheel.url, top) for wheel in further},
            )
            records = Records(context.access, work / "build.json")
            prefix = build_records_prefix(self.job.backend.name, name)
            builds = StoredBuilds(context.stores, records, prefix, stamper, context.ci, bool(name))
            builder = Builder(settings, runtime, pyproject, packages, folder.source)
            yield _Recipe(builder, builds, [self.lock, folder_lock.fileno()], name, further)

    def _obtain(self, recipe: _Recipe) -> Match:
        builds = recipe.builds
        attempt = digest(builds.prefix, recipe.source.manifest.content_id, builds.stamper.fixed.key)
        if attempt in _failures:
            raise _failures[attempt]

        no_rebuild = () if recipe.name else self.job.settings.no_rebuild
        found = builds.find(no_rebuild, fresh=self.fresh)
        if isinstance(found, Match):
            is_news = not was_built_here(found.wheel.url) and found.wheel.url not in _announced
            _announced.add(found.wheel.url)
            self._explain(self._describe_reuse(recipe, found), is_news=is_news)
            return found

        try:
            return self._build_and_store(recipe, found)
        except CardrunError as error:
            if recipe.name and isinstance(error, BuildFailed | InstallFailed):
                error.args = (f"{error}\n{inputs_advice(recipe.name)}",)
            _failures[attempt] = error
            raise

    def _explain(self, sentence: str, *, is_news: bool = True) -> None:
        console = self.context.console
        self.reasons.append(sentence)
        say = console.say if is_news else console.detail
        say(sentence)

    def _describe_reuse(self, recipe: _Recipe, match: Match) -> str:
        sentences = [f"Reusing the wheel {match.wheel.file_name}."]
        overlay = None if recipe.name else self._overlay(match)
        if overlay and overlay.note:
            edited = f": {first_few(overlay.edits.files)}" if overlay.edits.files else ""
            sentences.append(overlay.note.sentence(edited))
        if match.has_other_git:
            sentences.append("A version that comes from git is that of the earlier build.")
        return " ".join(sentences)

    def _overlay(self, match: Match) -> Overlay | None:
        record, changes = match.record, match.changes
        content_id = self.tree.manifest.content_id
        if record.content_id == content_id and not match.has_other_git:
            return None

        is_noted = bool(changes.members) or changes.relies_on_promise or match.has_other_git
        edits = Edits(changes.members)
        return Overlay(
            edits, self.tree.folder, content_id, record.wheel_id, record.commit, is_noted
        )

    def _build_and_store(self, recipe: _Recipe, reason: str) -> Match:
        console = self.context.console
        started = time.monotonic()
        job_folder = self.context.state.job(self.job.name)
        if not self.has_begun:
            make_empty(job_folder)
            self.has_begun = True

        log = job_folder / "logs" / (f"build-{recipe.name}.log" if recipe.name else "build.log")
        self._explain(f"Building {recipe.title} for {self.job.backend.name}. {reason}")
        console.detail(f"Log: {log}")
        with showing_progress(self.runtime.drafts / log.name, self.runtime.secrets, console):
            record, files = self._build(recipe, job_folder, log)

        if self.context.store_is_outside:
            settings = recipe.builder.settings
            if settings.artifacts:
                check_packs_no_untracked(files[0], settings.build_dir, self.tree)
            check_ships_no_untracked(files[-1], self.tree)

        seconds = time.monotonic() - started
        may_advise = (
            seconds > _SLOW_SECONDS and not recipe.name and not self.job.settings.no_rebuild
        )
        if may_advise and isinstance(recipe.builds.find(["*"], fresh=self.fresh), Match):
            console.say("The setting 'no-rebuild' would have saved this build.")

        stored = recipe.builds.add(record, files)
        console.say(f"Built {stored.file_name} in {seconds:.1f} s.")
        return Match(stored, record, SourceChanges(), has_other_git=False)

    def _build(
        self, recipe: _Recipe, job_folder: Path, log: Path
    ) -> tuple[BuildRecord, list[Path]]:
        """Put the build's products into the job's folder, and return them with the wheel last."""
        context, builder = self.context, recipe.builder
        settings = builder.settings
        Mirror(self.tree.folder).restore_files()
        source = builder.lay_out(self.tree, context.host.environ, visible=recipe.source.files)
        built = builder.build(source, log, recipe.locks, fresh=self.fresh)

        files = []
        artifacts: set[Path] = set()
        if settings.artifacts:
            files.append(job_folder / ARTIFACTS_FILE)
            artifacts = pack_artifacts(source.build_dir, settings.artifacts, files[-1])

        stamper = recipe.builds.stamper
        recorded = record_build(built, artifacts, stamper, self.job.backend.name, context.ci.id)
        if warning := ignored_files_warning(recipe.source, set(recorded.names), recorded.packages):
            context.console.warn(warning)
        if recipe.name and (
            warning := unseen_files_warning(
                recipe.name, settings.build_dir, recorded.texts, recipe.source, self.tree
            )
        ):
            context.console.warn(warning)

        if recipe.further:
            files.append(job_folder / WHEEL_LIST_FILE)
            write_wheel_list(
                recipe.further, context.stores.own.url(recorded.record.prefix), files[-1]
            )

        # The build folder stays until the next build, and a wheel may be big.
        wheel = Path(shutil.move(built.wheel, job_folder))
        frameworks = builder.packages.environment(built.requirements).frameworks
        if frameworks and zipfile.is_zipfile(wheel):
            with zipfile.ZipFile(wheel, "a") as archive:
                add_note(archive, FrameworksNote(frameworks))
        return recorded.record, [*files, wheel]

    @cached_property
    def _card_models(self) -> list[str]:
        """A build may compile for the cards that it finds."""
        context, job = self.context, self.job
        probe = job.backend.vendor.probe
        if probe is None or job.settings.simulate:
            return []

        timeout = context.settings.backends.get(job.backend.name, BackendSettings()).probe_timeout
        environ = {**context.host.environ, **job.settings.env}
        try:
            cards = granted(
                job.backend.vendor, probe(Tools(environ, context.settings.root, timeout)), environ
            )
        except CardrunError:
            return []
        return sorted({card.name for card in cards})

    def _warn_of_shared_build(self, record: BuildRecord) -> None:
        """A shared build has the first backend's name, which the project may not expect."""
        name, shared = self.for_backend, self.job
        if name != shared.backend.name and "CARDRUN_BACKEND" in record.reads.words:
            self.context.console.warn(
                f"{name} shares {shared.name}, whose build reads CARDRUN_BACKEND="
                f"{shared.backend.name}. For a build of its own, give backends.{name} a variable "
                "in 'env'. If one build is right, let it read CARDRUN_VENDOR."
            )

    def _fetch_needed(
        self, further: Sequence[FurtherWheel], requirements: Sequence[str], folder: Path
    ) -> list[str]:
        """The further wheels that a build requires by name. An index must not stand in for them."""
        required = {package_name(requirement) for requirement in requirements}
        make_empty(folder)

        files = []
        for wheel in further:
            file = folder / file_name(wheel.url)
            if parse_wheel_filename(file.name)[0] in required:
                link_or_copy(
                    self.context.downloader.fetch(wheel.url, folder / wheel.name, "wheel"), file
                )
                files.append(file.as_uri())
        return files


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
