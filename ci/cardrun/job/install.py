"""Installing the wheel and the tests' requirements into a job's environment."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from cardrun.base.console import Console
from cardrun.base.errors import BuildFailed, Unavailable, UsageError
from cardrun.base.files import link_or_copy, make_empty
from cardrun.base.hashing import digest, source_hash
from cardrun.base.text import first_few, redact, suggest
from cardrun.envs.links import link_to_wheel, remove_unshipped_data
from cardrun.envs.requirements import prepare_requirements
from cardrun.envs.shipped import Shipped, match_wheel
from cardrun.envs.venv import Venv
from cardrun.envs.wheels import Wheel, read_wheel
from cardrun.guest.protocol import JOB_FILE
from cardrun.model.jobs import Job
from cardrun.model.keys import source_of_wheel
from cardrun.pipeline.artifacts import unpack_artifacts
from cardrun.pipeline.build import BuildOutput
from cardrun.process.run import Shell
from cardrun.source.tree import SourceTree, strip_byte_order_mark
from cardrun.store.download import Downloader
from cardrun.suite.discovery import PytestSettings

_PYTEST = "pytest>=7"
_COVERAGE = "coverage[toml]>=7.10"
_PYTEST_BENCHMARK = "pytest-benchmark>=4"
# A requirement like this is installed from a folder of the project.
_LOCAL_REQUIREMENT = re.compile(r"(?m)^\s*(-e\s*|--editable[\s=]*)?(\.|[\w-]+/)|file:")


@dataclass(frozen=True)
class Installation:
    venv: Venv
    shipped: Shipped
    # The hashes of the source's Python files, taken before any test could touch them.
    source_hashes: dict[str, str]


@dataclass(frozen=True)
class Installer:
    job: Job
    tree: SourceTree
    venv: Venv
    shell: Shell
    downloader: Downloader
    console: Console

    def install(
        self, build: BuildOutput, pytest_settings: PytestSettings, *, fresh: bool
    ) -> Installation:
        tree = self.tree
        wheel = self._fetch_wheel(build.wheel_url)
        source_hashes = _hash_python_files(tree)
        strip_byte_order_mark(tree.folder)

        # A job that was killed leaves this file, which would make the installers save coverage.
        (self.venv.folder / JOB_FILE).unlink(missing_ok=True)
        self._check_settings(wheel)
        self._prepare_environment(wheel, fresh=fresh)
        self._reinstall_if_changed(wheel)

        site_packages = self.venv.site_packages
        names = [name for name in wheel.files if (site_packages / name).is_file()]
        shipped = match_wheel(
            site_packages,
            names,
            tree.folder,
            tree.files,
            pytest_settings,
            test_paths=self.job.paths,
        )
        self._check_wheel(wheel, shipped, build.wheel_url)

        if build.artifacts_url:
            build_dir = tree.folder / self.job.settings.build_dir
            unpack_artifacts(build.artifacts_url, build_dir, self._scratch, self.downloader)

        link_to_wheel(shipped, site_packages, names, tree.folder)
        if shipped.inner_tests or wheel.is_pytest_plugin:
            remove_unshipped_data(shipped, tree.files, tree.folder)

        return Installation(self.venv, shipped, source_hashes)

    @property
    def _scratch(self) -> Path:
        return self.tree.folder.parent

    def _fetch_wheel(self, url: str) -> Wheel:
        folder = make_empty(self._scratch / "wheel")
        file = self.downloader.fetch(url, folder / "download", "wheel")
        wheel = read_wheel(file, redact(url))

        # Installers need its proper name, and a container sees only our own folders.
        path = folder / wheel.file_name
        link_or_copy(file, path)
        return replace(wheel, path=path)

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

    def _prepare_environment(self, wheel: Wheel, *, fresh: bool) -> None:
        """Reuse the job's environment if all that went into it is unchanged, or make it anew."""
        settings = self.job.settings
        venv = self.venv

        files = [self.tree.folder / file for file in settings.requirements]
        requirements = prepare_requirements(files, settings.build_dir)
        extras = ",".join(sorted({*settings.extras, *requirements.extras}))
        dependencies = [*settings.dependencies, _PYTEST, _COVERAGE]
        if self.job.runs_benchmarks:
            dependencies.append(_PYTEST_BENCHMARK)

        contents = [wheel.name, wheel.requirements, extras, dependencies, requirements.texts]
        if any(_LOCAL_REQUIREMENT.search(text) for text in requirements.texts + dependencies):
            contents.append(self.tree.manifest.content_id)

        key = venv.key_for(contents, self.shell.env)
        if venv.has_key(key) and not fresh:
            self.console.say(f"Reusing the environment {venv.folder}.")
            return

        self.console.say(f"Creating the environment {venv.folder}.")
        venv.create(self.shell)

        # The files come first and alone, since one with hashes would demand them of everything.
        if settings.requirements:
            venv.install(self.shell, *[f"--requirement={file}" for file in settings.requirements])

        arguments = [f"{wheel.path}[{extras}]" if extras else str(wheel.path), *dependencies]
        if requirements.pins:
            pins_file = wheel.path.with_name("pins.txt")
            pins_file.write_text("\n".join(requirements.pins))
            arguments.insert(0, f"--constraint={pins_file.as_uri()}")
        venv.install(self.shell, *arguments)

        if settings.system_site_packages:
            # Measuring starts before the inherited packages are on sys.path.
            venv.install_locally(self.shell, _COVERAGE)
        venv.save_key(key)

    def _reinstall_if_changed(self, wheel: Wheel) -> None:
        """Install the wheel unless it is the last run's, and no test has touched its files."""
        state_file = self.venv.folder / "cardrun-wheel"
        site_packages = self.venv.site_packages
        if state_file.is_file() and state_file.read_text() == _installed_state(
            wheel, site_packages
        ):
            return

        # Its files are copied and not linked to uv's cache, since a test may write to them.
        options = ["--reinstall", "--no-deps", "--no-cache", "--link-mode=copy"]
        self.venv.install_locally(self.shell, *options, wheel.path)
        state_file.write_text(_installed_state(wheel, site_packages))

    def _check_wheel(self, wheel: Wheel, shipped: Shipped, url: str) -> None:
        if self.job.paths and not shipped.top_level_names:
            raise BuildFailed(
                f"{wheel.file_name} ships no module. Check which files the build packages."
            )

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


def _hash_python_files(tree: SourceTree) -> dict[str, str]:
    hashes = {}
    for file in tree.files:
        path = tree.folder / file
        if file.endswith((".py", ".pyw", ".pyx")) and path.is_file():
            hashes[file] = source_hash(path.read_bytes())
    return hashes


def _installed_state(wheel: Wheel, site_packages: Path) -> str:
    times = []
    for name in wheel.files:
        path = site_packages / name
        times.append(path.stat().st_mtime_ns if path.exists() else None)
    return digest(wheel.files, times)
