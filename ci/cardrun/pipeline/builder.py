"""Running one build: laying out its source, filling its environment, and finding its wheel."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cardrun.base.errors import BuildFailed, UsageError
from cardrun.base.files import make_empty
from cardrun.base.text import first_few, plural
from cardrun.config.schema import JobSettings
from cardrun.envs.build_backend import build_requirements, build_with_backend, build_with_command
from cardrun.envs.reuse import prepare_build_environment
from cardrun.envs.runtime import Runtime
from cardrun.process.run import Shell
from cardrun.source.git import Git
from cardrun.source.history import restore_history
from cardrun.source.tree import SourceTree, copy_files, strip_byte_order_mark

# What a `build` command finds in its environment.
_TOOLS_FOR_COMMAND = ("pip", "setuptools", "wheel", "build")
# setuptools would put these leftovers of an earlier build into the wheel.
_BUILD_LEFTOVER = re.compile(r"(.*/)?build/(lib|lib\.[^/]+|bdist\.[^/]+|temp\.[^/]+)/")


@dataclass(frozen=True)
class Builder:
    settings: JobSettings
    runtime: Runtime
    pyproject: Mapping[str, Any]
    # Where the source is built. It is the same for every build, since compiler caches go by path.
    folder: Path
    # ccache ignores this part of a path, and so also hits across backends and checkouts.
    ccache_base: Path

    def lay_out(self, tree: SourceTree, environ: Mapping[str, str]) -> Path:
        """Copy the source, with a git repository around it, and return its `build-dir`."""
        make_empty(self.folder)
        commit = tree.manifest.commit
        history = tree.manifest.history

        if commit and history:
            project = self.folder / history.prefix
            copy_files(tree.folder, tree.files, project)
            restore_history(Git(self.folder, environ), commit, history, tree.history_pack())
        else:
            project = self.folder
            files = [file for file in tree.files if not _BUILD_LEFTOVER.match(file)]
            copy_files(tree.folder, files, project)

        build_dir = project / self.settings.build_dir
        strip_byte_order_mark(project)
        strip_byte_order_mark(build_dir)
        return build_dir

    def build(self, build_dir: Path, log: Path, lock: int, *, fresh: bool) -> Path:
        """Build in the folder that `lay_out` gave, and return the wheel."""
        command = self.settings.build
        if not command and not self.pyproject and not (build_dir / "setup.py").is_file():
            raise UsageError(
                f"There is no pyproject.toml or setup.py in '{self.settings.build_dir}' to build. "
                "Set 'build-dir' to the package's folder, or 'build' to a command."
            )

        shell = self.runtime.shell(build_dir, log, lock)
        shell = replace(shell, env={"CCACHE_BASEDIR": str(self.ccache_base), **shell.env})
        self._prepare_environment(shell, fresh=fresh)

        dist = build_dir / "dist"
        dist.mkdir(exist_ok=True)
        for old_wheel in dist.glob("*.whl"):
            old_wheel.unlink()

        if command:
            build_with_command(shell, command)
        else:
            build_with_backend(shell, self.runtime.venv, self.pyproject)
        return _only_wheel(dist, log)

    def _prepare_environment(self, shell: Shell, *, fresh: bool) -> None:
        tools = _TOOLS_FOR_COMMAND if self.settings.build else build_requirements(self.pyproject)
        requirements = [*tools, *self.settings.build_dependencies]
        prepare_build_environment(self.runtime.venv, shell, requirements, fresh=fresh)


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
