"""Running one build: laying out its source, filling its environment, and finding its wheel."""

import os
import re
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cardrun.base.errors import BuildFailed, Unavailable, UsageError
from cardrun.base.files import make_empty
from cardrun.base.text import first_few, plural
from cardrun.config.job_settings import JobSettings
from cardrun.envs.runtime import Runtime
from cardrun.process.run import Shell
from cardrun.process.temporary import temporary_folder
from cardrun.source.restore import Repositories, remove_unnoticed, restore_repositories
from cardrun.source.tree import SourceTree, copy_files
from cardrun.wheels.build.backend import build_with_backend, build_with_command
from cardrun.wheels.build.folder import BuildFolder
from cardrun.wheels.build.observing import Observation, observing
from cardrun.wheels.build.packages import BuildPackages

# setuptools would put these leftovers of an earlier build into the wheel.
_BUILD_LEFTOVER = re.compile(r"(.*/)?build/(lib|lib\.[^/]+|bdist\.[^/]+|temp\.[^/]+)/")


@dataclass(frozen=True)
class BuildSource:
    """The copy of the source in which a build runs."""

    project: Path
    files: Sequence[str]
    build_dir: Path
    repositories: Repositories | None


@dataclass(frozen=True)
class Built:
    wheel: Path
    observation: Observation
    # What the backend has asked for, beyond `build-system.requires`.
    requirements: list[str]


def runtime_in(folder: BuildFolder, runtime: Runtime) -> Runtime:
    """Move a job's runtime to a build folder."""
    venv = replace(runtime.venv, folder=folder.venv, is_for_build=True)
    old_programs = str(runtime.venv.python.parent)

    # ccache ignores its base in a path, and so also hits across backends and checkouts.
    env = {"CCACHE_BASEDIR": str(folder.path), **runtime.env}
    env["PATH"] = env["PATH"].replace(old_programs, str(venv.python.parent), 1)
    env["VIRTUAL_ENV"] = str(venv.folder)
    env["GIT_CEILING_DIRECTORIES"] = str(folder.path)
    # With this, git would not tell us that it misses an object.
    env.pop("GIT_NO_LAZY_FETCH", None)

    container = runtime.container.mounting(folder.path) if runtime.container else None
    return replace(runtime, venv=venv, container=container, env=env)


@dataclass(frozen=True)
class Builder:
    settings: JobSettings
    runtime: Runtime
    pyproject: Mapping[str, Any]
    packages: BuildPackages
    # Where the source is built. It is the same for every build, since compiler caches go by path.
    folder: Path

    def lay_out(
        self, tree: SourceTree, environ: Mapping[str, str], *, visible: Sequence[str]
    ) -> BuildSource:
        """Copy the `visible` files, with git repositories like the checkout's around them."""
        make_empty(self.folder)
        commit = tree.manifest.commit
        history = tree.manifest.history

        if commit and history:
            project = self.folder / history.prefix
            if not project.resolve().is_relative_to(self.folder):
                raise Unavailable("The archive puts the project outside its repository.")

            # An archive's repository is made from its files, so at first it needs all of them.
            copy_files(tree.folder, tree.files, project)
            self._give_new_times(project, tree.files)
            repositories = restore_repositories(self.folder, tree, environ)
            if unseen := set(tree.files).difference(visible):
                remove_unnoticed(project, unseen, tree.manifest.submodules, environ)
        else:
            project = self.folder
            visible = [file for file in visible if not _BUILD_LEFTOVER.match(file)]
            copy_files(tree.folder, visible, project)
            self._give_new_times(project, visible)
            repositories = None

        build_dir = project / self.settings.build_dir
        if not build_dir.resolve().is_relative_to(self.folder.resolve()):
            raise UsageError(
                f"'build-dir' is {self.settings.build_dir}, which a link leads out of the project. "
                "The build would change the files there. Name a folder inside the project."
            )

        return BuildSource(project, visible, build_dir, repositories)

    def _give_new_times(self, project: Path, files: Sequence[str]) -> None:
        """As in a checkout. Otherwise make, with a kept folder, would never open unchanged files.

        They are a second old, since git opens each file that is as new as its index.
        """
        with suppress(FileNotFoundError):
            time.sleep(min(1.0, max(0.0, self._end_mark.stat().st_mtime + 1 - time.time())))

        moment = time.time_ns() - 1_000_000_000
        for file in files:
            os.utime(f"{project}/{file}", ns=(moment, moment), follow_symlinks=False)

    @property
    def _end_mark(self) -> Path:
        """Its time is that of the last build's end."""
        return self.folder.with_name("ended")

    def build(self, source: BuildSource, log: Path, locks: Sequence[int], *, fresh: bool) -> Built:
        """Build in the copy that `lay_out` gave."""
        build_dir = source.build_dir
        command = self.settings.build
        if not command and not self.pyproject and not (build_dir / "setup.py").is_file():
            raise UsageError(
                f"There is no pyproject.toml or setup.py in '{self.settings.build_dir}' to build. "
                "Set 'build-dir' to the package's folder, or 'build' to a command."
            )

        shell = replace(self.runtime.shell(build_dir, log, locks[0]), locks=locks)
        if shell.container and source.repositories:
            container = shell.container.mounting(*source.repositories.borrowed, read_only=True)
            shell = replace(shell, container=container)
        self.packages.install(shell, [], fresh=fresh)

        dist = build_dir / "dist"
        if dist.is_symlink():
            dist.unlink()  # It may lead out of the copy, to wheels that are not ours to remove.
        dist.mkdir(exist_ok=True)
        for old_wheel in dist.glob("*.whl"):
            old_wheel.unlink()

        venv = self.runtime.venv
        requirements = []
        try:
            with (
                temporary_folder(shell) as temporary,
                observing(self.folder, source.project, source.files, venv, shell) as observation,
            ):
                shell = replace(shell, env={**shell.env, "TMPDIR": temporary}, temporary=temporary)
                if command:
                    build_with_command(shell, venv, command)
                else:
                    with _warnings_into(shell):
                        requirements = build_with_backend(
                            shell, venv, self.pyproject, self.packages.install
                        )
        except BuildFailed:
            _check_history(source.repositories, log)
            raise
        finally:
            self._end_mark.touch()

        if command:
            observation.notes.commands.append(["sh", "-c", command])
        _check_history(source.repositories, log)
        return Built(_only_wheel(dist, log), observation, requirements)


@contextmanager
def _warnings_into(shell: Shell) -> Iterator[None]:
    """pyproject_hooks repeats the backend's warnings in our process."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield
        finally:
            with shell.log.open("a", errors="replace") as file:
                for warning in caught:
                    print(shell.secrets.masked(f"warning: {warning.message}"), file=file)


def _check_history(repositories: Repositories | None, log: Path) -> None:
    """Fail if git could not answer the build. A wheel would have another version or other files."""
    if not repositories or not repositories.missing_marker.exists():
        return

    if repositories.borrowed:
        raise BuildFailed(
            "The build asked git for history that this partial clone has not fetched. Clone "
            f"without --filter.\nLog: {log}"
        )
    raise BuildFailed(
        "The build asked git for history that the archive lacks. Raise 'history-mib' in the "
        "'limits' table above the size that `git count-objects -vH` shows, and pack the archive "
        f"again, from a clone without --filter.\nLog: {log}"
    )


def _only_wheel(dist: Path, log: Path) -> Path:
    wheels = sorted(dist.glob("*.whl"))
    if len(wheels) == 1:
        return wheels[0]

    left = plural(len(wheels), "wheel")
    if wheels:
        left += ": " + first_few([wheel.name for wheel in wheels])
    raise BuildFailed(
        f"The build must leave exactly one wheel in dist/, and left {left}.\nLog: {log}"
    )
