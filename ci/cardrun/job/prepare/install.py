"""Installing the wheels and the tests' requirements into a job's environment."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from cardrun.base.console import Console
from cardrun.base.errors import BuildFailed, Unavailable, UsageError
from cardrun.base.files import make_empty
from cardrun.base.text import first_few, redact, suggest
from cardrun.envs.file_times import FileTimes
from cardrun.envs.origins import read_origins
from cardrun.envs.requirements import OLDEST_COVERAGE, prepare_requirements
from cardrun.envs.resolving import IndexPolicy, Resolver, list_packages
from cardrun.envs.reuse import Environment
from cardrun.envs.vendor.frameworks import is_framework
from cardrun.envs.vendor.stand_ins import hide_old_copy, stand_in_for_pip
from cardrun.envs.venv import Venv
from cardrun.guest.protocol import JOB_FILE
from cardrun.model.jobs import Job
from cardrun.model.keys import source_of_wheel
from cardrun.model.manifests import OverlayNote
from cardrun.process.run import Shell
from cardrun.source.ignored import ignored_files_warning
from cardrun.source.mirror import Mirror
from cardrun.source.tree import SourceTree
from cardrun.store.download import Downloader
from cardrun.suite.discover.discovery import PytestSettings
from cardrun.wheels.artifacts import unpack_artifacts
from cardrun.wheels.handover import BuildOutput
from cardrun.wheels.installed import InstalledWheel
from cardrun.wheels.kept import fetch_wheel
from cardrun.wheels.mapping.links import links_to_wheel, remove_unshipped_data
from cardrun.wheels.mapping.shipped import Shipped, combined, match_wheel
from cardrun.wheels.mapping.wheel_map import hash_source_file
from cardrun.wheels.wheel import Wheel
from cardrun.wheels.wheel_set import ProjectWheel, WheelSet

# This folder, beside the copy of the source, stays from one run to the next.
WHEELS_FOLDER = "wheel"

_PYTEST = "pytest>=7"
_COVERAGE = f"coverage[toml]>={OLDEST_COVERAGE}"
_PYTEST_BENCHMARK = "pytest-benchmark>=4"


@dataclass(frozen=True)
class Installation:
    venv: Venv
    shipped: Shipped
    # The hashes of the source's Python files, taken before any test could touch them.
    source_hashes: dict[str, str]
    warnings: list[str]
    file_times: FileTimes
    overlay: OverlayNote | None = None
    # The main wheel is the last.
    wheels: Sequence[Wheel] = ()
    frameworks: dict[str, str] = field(default_factory=dict)
    # Why each wheel was built and the environment changed, or that they were reused.
    reasons: Sequence[str] = ()

    def editable_folders(self) -> list[str]:
        """The folders of the other packages that are installed as editable."""
        origins = read_origins(self.venv.site_packages)
        return [str(origin.path) for origin in origins if origin.is_editable]


@dataclass(frozen=True)
class Installer:
    job: Job
    tree: SourceTree
    venv: Venv
    shell: Shell
    downloader: Downloader
    console: Console
    file_times: FileTimes
    policy: IndexPolicy

    def install(
        self, build: BuildOutput, pytest_settings: PytestSettings, *, fresh: bool
    ) -> Installation:
        tree = self.tree
        wheels = self._fetch_wheels(build)
        source_hashes = _hash_python_files(
            tree, self._scratch / WHEELS_FOLDER / "source-hashes.json"
        )
        self._mirror.accept_new_times(self.file_times.date_source(tree, tree.folder))

        # A job that was killed leaves this file, which would make the installers save coverage.
        (self.venv.folder / JOB_FILE).unlink(missing_ok=True)
        self._check_settings(wheels.main.wheel)
        warnings: list[str | None] = []
        environment = self._resolve(wheels, warnings.append)
        reason = self._prepare_environment(environment, wheels, fresh=fresh)

        parts = [self._match(item, pytest_settings, source_hashes) for item in wheels.all]
        shipped = combined(parts)
        self._check_ships_modules(wheels.main.wheel, shipped)
        if not build.overlay:  # An overlay is made from this very source.
            self._check_source(build.wheel_url, parts[-1])

        note = build.overlay.note if build.overlay else wheels.main.wheel.overlay
        if note and not build.overlay:
            self.console.say(f"Using the wheel {wheels.main.wheel.file_name}. {note.sentence()}")

        if build.artifacts_url:
            build_dir = tree.folder / self.job.settings.build_dir
            unpack_artifacts(build.artifacts_url, build_dir, self._scratch, self.downloader)

        site_packages = self.venv.site_packages
        targets: dict[str, str] = {}
        for item, part in zip(wheels.all, parts, strict=True):
            targets |= links_to_wheel(part, site_packages, item.wheel.installed, tree.folder)
        self._mirror.show_links(targets)
        for item, part in zip(wheels.all, parts, strict=True):
            if part.inner_tests or item.wheel.is_pytest_plugin:
                remove_unshipped_data(part, item.source.files, tree.folder)

        for item, part in zip(wheels.all, parts, strict=True):
            warnings.append(ignored_files_warning(item.source, item.wheel.files, part.packages))
        warnings.append(self._compare_frameworks(environment.frameworks, wheels.frameworks))
        warnings.append(self.venv.replacement_warning())
        given = [text for text in warnings if text]
        installed = [
            replace(item.wheel, source=item.source.manifest.content_id) for item in wheels.all
        ]
        return Installation(
            venv=self.venv,
            shipped=shipped,
            source_hashes=source_hashes,
            warnings=given,
            file_times=self.file_times,
            overlay=note,
            wheels=installed,
            frameworks=environment.frameworks,
            reasons=[*build.reasons, reason],
        )

    @property
    def _mirror(self) -> Mirror:
        return Mirror(self.tree.folder)

    @property
    def _scratch(self) -> Path:
        return self.tree.folder.parent

    def _fetch_wheels(self, build: BuildOutput) -> WheelSet:
        folder = self._scratch / WHEELS_FOLDER
        wheel_id = build.overlay.wheel_id if build.overlay else None
        wheel = fetch_wheel(build.wheel_url, folder / "main", self.downloader, wheel_id)
        main = ProjectWheel(wheel, self.job.settings, self.tree, build.overlay)

        further: list[ProjectWheel] = []
        for item in build.further:
            wheel = fetch_wheel(item.url, folder / "further" / item.name, self.downloader, None)
            if wheel.name in [other.wheel.name for other in (main, *further)]:
                raise UsageError(
                    f"wheels.{item.name} gives the package {wheel.name}, as another wheel does. "
                    "Correct its 'build-dir', or give each its own 'backends'."
                )
            further.append(ProjectWheel(wheel, item.settings, item.source))
        return WheelSet(further, main)

    def _match(
        self, item: ProjectWheel, pytest_settings: PytestSettings, source_hashes: dict[str, str]
    ) -> Shipped:
        return match_wheel(
            self.venv.site_packages,
            item.wheel.installed,
            self.tree.folder,
            item.source.files,
            pytest_settings,
            test_paths=self.job.paths,
            source_hashes=source_hashes,
            links=item.source.links,
        )

    def _check_settings(self, wheel: Wheel) -> None:
        for extra in self.job.settings.extras:
            if canonicalize_name(extra) not in wheel.extras:
                raise UsageError(
                    f"'extras' names '{extra}', which {wheel.name} does not have. "
                    + suggest(extra, wheel.extras)
                )

        for file in self.job.settings.requirements:
            if not (self.tree.folder / file).is_file():
                raise UsageError(f"'requirements' names {file}, which the source lacks.")

    def _resolve(self, wheels: WheelSet, warn: Callable[[str], None]) -> Environment:
        settings = self.job.settings
        requirements = prepare_requirements(
            self._dependencies(),
            settings.requirements,
            self.tree.folder,
            self.shell.env,
            self._scratch / "requirements",
            wheel_folders=[item.folder for item in wheels.all],
        )
        requirements.extras[wheels.main.folder] += settings.extras

        lines = []
        paths = wheels.paths_for_resolving(make_empty(self._scratch / "stand-in"))
        for item, path in zip(wheels.all, paths, strict=True):
            extras = _in_brackets(requirements.extras[item.folder])
            lines.append(f"{item.wheel.name}{extras} @ {path.as_uri()}")
        requirements.all_lines.extend(wheels.requirements())

        resolver = Resolver(self.venv, self.shell, requirements.adding(*lines))
        preferred = [f"{name}=={version}" for name, version in wheels.frameworks.items()]
        listed = list_packages(resolver, preferred, self.policy, warn)
        return Environment(resolver, listed, self.tree, [item.wheel.name for item in wheels.all])

    def _prepare_environment(
        self, environment: Environment, wheels: WheelSet, *, fresh: bool
    ) -> str:
        """Change what differs from the last run. Return a sentence that says what that was."""
        venv = self.venv
        files = {name for item in wheels.all for name in item.wheel.files}
        upkeep = environment.upkeep(fresh=fresh, replaceable=files)
        reason = upkeep.message(venv) if upkeep else f"Reusing the environment {venv.folder}."
        self.console.say(reason)

        touched = set(environment.touched_files)
        installed = [
            InstalledWheel(item, venv, not upkeep and touched.isdisjoint(item.wheel.files))
            for item in wheels.all
        ]
        if not all(wheel.is_in_place() for wheel in installed):
            self._mirror.restore_files()

        with ExitStack() as stack:
            for wheel in installed:
                may_keep = upkeep.changed is not None if upkeep else not wheel.is_in_place()
                if may_keep:
                    stack.enter_context(wheel.keeping_bytecode(touched))

            if upkeep:
                environment.apply(upkeep, environment.resolver)
            changed = [wheel.update(self.shell, self.file_times) for wheel in installed]

        if upkeep or any(changed):
            stand_in_for_pip(venv)
            hide_old_copy(venv, self.shell, list(environment.wheel_names))
            environment.save()
        return reason

    def _compare_frameworks(
        self, tested: Mapping[str, str], built: Mapping[str, str]
    ) -> str | None:
        if names := list(filter(is_framework, tested)):
            versions = ", ".join(f"{name} {tested[name]}" for name in names)
            self.console.say(f"Frameworks: {versions}.")

        differences = [
            f"built with {name} {built[name]} and is tested with {tested[name]}"
            for name in sorted(built.keys() & tested.keys())
            if built[name] != tested[name]
        ]
        return f"The wheel was {'; '.join(differences)}." if differences else None

    def _dependencies(self) -> list[str]:
        dependencies = [*self.job.settings.dependencies, _PYTEST, _COVERAGE]
        if self.job.settings.setup:
            dependencies.append("pip")  # A command may well need more of it than uv has.
        if self.job.runs_benchmarks:
            dependencies.append(_PYTEST_BENCHMARK)
        return dependencies

    def _check_ships_modules(self, wheel: Wheel, shipped: Shipped) -> None:
        if self.job.paths and not shipped.top_level_names:
            raise BuildFailed(
                f"{wheel.file_name} ships no module. Check which files the build packages."
            )

    def _check_source(self, url: str, shipped: Shipped) -> None:
        if _is_from_this_source(url, shipped, self.tree.manifest.content_id):
            return
        differences = f": {first_few(shipped.rewritten)} differ" if shipped.rewritten else ""
        raise Unavailable(
            f"{redact(url)} was built from other source{differences}. "
            "Give the --archive-url that it was built from."
        )


def _is_from_this_source(wheel_url: str, shipped: Shipped, content_id: str) -> bool:
    # The path of a wheel that cardrun built names its source.
    built_from = source_of_wheel(wheel_url)
    if built_from:
        return built_from == content_id

    # Any other wheel can only be judged by its Python files.
    return not shipped.rewritten


def _hash_python_files(tree: SourceTree, kept: Path) -> dict[str, str]:
    """`kept` has the last run's hashes by fingerprint, so that only edited files are read."""
    try:
        known = json.loads(kept.read_bytes())
    except (OSError, ValueError):
        known = {}

    hashes = {}
    for file, fingerprint in tree.fingerprints.items():
        if not file.endswith((".py", ".pyw", ".pyx")):
            continue
        if checksum := known.get(fingerprint) or hash_source_file(tree.folder, file):
            hashes[file] = checksum

    now = {tree.fingerprints[file]: hashes[file] for file in hashes.keys() - tree.links}
    if now != known:
        kept.write_text(json.dumps(now))
    return hashes


def _in_brackets(extras: Sequence[str]) -> str:
    """Extras, as they follow a name in a requirement."""
    return f"[{','.join(sorted(set(extras)))}]" if extras else ""
