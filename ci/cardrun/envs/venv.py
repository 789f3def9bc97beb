"""Virtual environments, and installing into them."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from uv import find_uv_bin

from cardrun.base.errors import InstallFailed, Unavailable
from cardrun.base.files import make_empty, remove
from cardrun.config.job_settings import JobSettings
from cardrun.envs.interpreter import Interpreter
from cardrun.envs.runner_faults import is_runner_fault
from cardrun.envs.vendor.frameworks import (
    FrameworkGuard,
    replacement_warning,
)
from cardrun.envs.vendor.inherited import Inherited, write_launchers, write_pth_file
from cardrun.envs.vendor.pip_settings import translate_pip_settings
from cardrun.envs.vendor.placeholders import placeholders
from cardrun.process.run import Shell

_UV_COMMAND = re.compile(r" pip \w+ --python | --\w+-package=")
_LINES_TO_READ = 5000
_LISTS_FOLDER = "cardrun-lists"
_INSTALLER_VARIABLES = {
    "NO_COLOR": "1",
    "UV_PYTHON_DOWNLOADS": "never",
    # With uv's hard links, a test that edits an installed file would edit uv's cache too.
    "UV_LINK_MODE": "copy",
}


@dataclass(frozen=True)
class Venv:
    folder: Path
    interpreter: Interpreter
    settings: JobSettings
    # What the interpreter has, if the job uses that.
    inherited: Inherited | None = None
    is_for_build: bool = False

    @property
    def python(self) -> Path:
        return self.folder / "bin/python"

    @property
    def site_packages(self) -> Path:
        return next(self.folder.glob("lib/*/site-packages")).resolve()

    @property
    def lists(self) -> Path:
        """The folder for what uv is asked and what it resolves. It outlives the other files."""
        return self.folder / _LISTS_FOLDER

    @property
    def identity(self) -> dict[str, object]:
        """What the environment has before anything is installed."""
        system_packages = self.inherited.importable() if self.inherited else None
        return {"the interpreter": self.interpreter, "its packages": system_packages}

    def activated(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The variables under which `python`, `pip` and `uv` mean this environment."""
        env = dict(environ)
        env.pop("PYTHONHOME", None)
        env.pop("UV_PYTHON", None)
        env["VIRTUAL_ENV"] = str(self.folder)

        path = env.get("PATH", os.defpath).split(os.pathsep)
        if self.inherited:
            # Packages also bring programs that are no Python scripts, such as ninja.
            path = [folder for folder in self.inherited.script_folders if folder not in path] + path
        path = [str(self.python.parent), *path, os.path.dirname(find_uv_bin())]
        env["PATH"] = os.pathsep.join(path)

        # Indexes go in variables and not in arguments, because their URLs may hold passwords.
        if self.settings.indexes:
            for name in ("UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL"):
                env[name] = " ".join([*self.settings.indexes, *env.get(name, "").split()])
        if "PIP_INDEX_URL" in env and "UV_INDEX_URL" not in env:
            env.setdefault("UV_DEFAULT_INDEX", env["PIP_INDEX_URL"])
        return env

    def create(self, shell: Shell) -> None:
        """Make the environment anew, and empty."""
        self.lists.mkdir(parents=True, exist_ok=True)
        for path in set(self.folder.iterdir()) - {self.lists}:
            remove(path)

        options = ["--no-project", "--no-config", "--allow-existing"]
        python = self.interpreter.executable
        try:
            self._run(shell, find_uv_bin(), "venv", *options, "--python", python, self.folder)
        except InstallFailed as error:
            # Nothing of the project's takes part in this step.
            raise Unavailable(str(error)) from error

        if self.inherited:
            write_pth_file(self.inherited, self.site_packages)
            write_launchers(self.inherited, self.python)
            # pip reads this file of its own environment, and a `setup` command may run pip.
            (self.folder / "pip.conf").symlink_to(Path(self.inherited.prefixes[0], "pip.conf"))

    def install(
        self, shell: Shell, *arguments: str | Path, lines: Sequence[str] = (), dry_run: bool = False
    ) -> str:
        """Install what neither the environment nor the inherited packages have. Return the output.

        `lines` are those of the requirement files among the arguments. A dry run tells what a new
        environment would get.
        """
        words = [str(argument) for argument in arguments]
        site_packages = make_empty(self.lists / "empty") if dry_run else self.site_packages
        if dry_run:
            words += ["--dry-run", f"--target={site_packages}"]
        python = self.interpreter.executable if dry_run else self.python
        if not self.inherited:
            return self.pip(shell, "install", python, *words)

        guard = self._guard(site_packages, [*words, *lines])
        options = guard.options(self.lists, self._with_pip_settings(shell)[0].env)
        try:
            with placeholders(self.inherited.packages, site_packages):
                output = self.pip(shell, "install", python, *options, *words)
        except InstallFailed as error:
            advice = [guard.advice(name) for name in guard.in_conflict(_last_output(shell))]
            raise InstallFailed("\n".join([str(error), *advice])) from error

        if replaced := guard.replaced():
            advice = [guard.advice(name) for name in replaced]
            cause = f"A requirement would replace {', '.join(replaced)}. Log: {shell.log}"
            raise InstallFailed("\n".join([cause, *advice]))
        return output

    def pip(self, shell: Shell, command: str, python: str | Path, *arguments: str | Path) -> str:
        """Run a command of `uv pip`, which knows nothing of the inherited packages."""
        shell, options = self._with_pip_settings(shell)
        return self._run(
            shell, find_uv_bin(), "pip", command, "--python", python, *options, *arguments
        )

    def _guard(self, site_packages: Path, arguments: Sequence[str]) -> FrameworkGuard:
        assert self.inherited is not None
        if self.is_for_build:
            setting, asked = "build-dependencies", self.settings.build_dependencies
        else:
            setting, asked = "dependencies", self.settings.dependencies
        return FrameworkGuard(self.inherited.packages, site_packages, arguments, setting, asked)

    def replacement_warning(self) -> str | None:
        if not self.inherited:
            return None
        packages = self.inherited.packages
        return replacement_warning(packages, self.site_packages, self.settings.dependencies)

    def _with_pip_settings(self, shell: Shell) -> tuple[Shell, list[str]]:
        """A shell and options with which uv uses the mirrors of a vendor's pip."""
        if not self.inherited:
            return shell, []
        env, options = translate_pip_settings(self.inherited, shell.env, self.settings.indexes)
        return replace(shell, env=env), options

    def _run(self, shell: Shell, *argv: str | Path) -> str:
        """Run an installer, and return the end of what it printed."""
        env = self.activated(shell.env) | _INSTALLER_VARIABLES
        env.pop("PYTHONPATH", None)

        result = replace(shell, env=env).run(*argv)
        if result.ok:
            return shell.tail(_LINES_TO_READ)

        output = _last_output(shell)
        message = (
            f"Installing into {self.folder} {result.cause(shell.timeout)}:\n{output}\n"
            f"Log: {shell.log}"
        )
        if result.timed_out or is_runner_fault(shell, self.folder):
            raise Unavailable(message)
        raise InstallFailed(message)


def _last_output(shell: Shell) -> str:
    """The end of the log without uv's command, which may name each package of a local index."""
    lines = shell.tail(20).splitlines()
    return "\n".join(line for line in lines if not _UV_COMMAND.search(line))
