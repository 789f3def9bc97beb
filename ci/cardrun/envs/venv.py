"""Virtual environments, and installing into them."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from uv import find_uv_bin

from cardrun.base.errors import InstallFailed, Unavailable
from cardrun.base.files import make_empty
from cardrun.base.text import redact
from cardrun.config.job_settings import JobSettings
from cardrun.envs.inputs import InstallInputs, find_inputs
from cardrun.envs.interpreter import Interpreter
from cardrun.envs.origins import installed_names, read_origins
from cardrun.envs.requirements import package_name
from cardrun.envs.runner_faults import is_runner_fault
from cardrun.envs.vendor.frameworks import (
    FrameworkGuard,
    overridden_frameworks,
    replacement_warning,
)
from cardrun.envs.vendor.inherited import Inherited, write_launchers, write_pth_file
from cardrun.envs.vendor.pip_settings import translate_pip_settings
from cardrun.envs.vendor.placeholders import placeholders
from cardrun.process.run import Shell

_INDEX_VARIABLE = re.compile(r"(UV|PIP)_\w*(INDEX|FIND_LINKS|CONSTRAINT|OVERRIDE|EXCLUDE)\w*")
_BUILT_BY_UV = re.compile(r"(?m)^\s*Built (\S+) @ file:")
_UV_COMMAND = re.compile(r" pip install --python | --reinstall-package=")
_LINES_TO_SEARCH = 2000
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

    def identity(self, environ: Mapping[str, str]) -> dict[str, object]:
        """All that decides what an install gives, besides the requirements."""
        system_packages = self.inherited.importable() if self.inherited else None

        indexes = [redact(index) for index in self.settings.indexes]
        index_variables = {
            name: redact(value) for name, value in environ.items() if _INDEX_VARIABLE.match(name)
        }
        return {
            "the interpreter": self.interpreter,
            "its packages": system_packages,
            "indexes": indexes,
            **index_variables,
        }

    def inputs(self, shell: Shell, arguments: Sequence[str]) -> InstallInputs:
        """All that installing `arguments` reads. A `build` command may run pip itself."""
        shell, options = self._with_pip_settings(shell)
        return find_inputs([*options, *arguments], shell, with_pip=bool(self.settings.build))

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
        make_empty(self.folder)

        options = ["--no-project", "--no-config"]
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

    def install(self, shell: Shell, *arguments: str | Path) -> None:
        """Install what neither the environment nor the inherited packages have."""
        if not self.inherited:
            self.install_locally(shell, *arguments)
            return

        packages = self.inherited.packages
        words = [str(argument) for argument in arguments]
        if self.is_for_build:
            setting, asked = "build-dependencies", self.settings.build_dependencies
        else:
            setting, asked = "dependencies", self.settings.dependencies

        guard = FrameworkGuard(packages, self.site_packages, words, setting, asked)
        uv_shell, _ = self._with_pip_settings(shell)
        options = guard.options(self.folder, uv_shell.env)
        try:
            with placeholders(packages, self.site_packages):
                self.install_locally(shell, *options, *words)
        except InstallFailed as error:
            advice = [guard.advice(name) for name in guard.in_conflict(_last_output(shell))]
            raise InstallFailed("\n".join([str(error), *advice])) from error

        if replaced := guard.replaced():
            advice = [guard.advice(name) for name in replaced]
            cause = f"A requirement would replace {', '.join(replaced)}. Log: {shell.log}"
            raise InstallFailed("\n".join([cause, *advice]))

    def binding_pins(self, pins: Sequence[str]) -> list[str]:
        """Leave out the pins that `dependencies` overrides, since uv lets a constraint win."""
        packages = self.inherited.packages if self.inherited else {}
        overridden = overridden_frameworks(packages, self.settings.dependencies)
        return [pin for pin in pins if package_name(pin) not in overridden]

    def replacement_warning(self) -> str | None:
        if not self.inherited:
            return None
        packages = self.inherited.packages
        return replacement_warning(packages, self.site_packages, self.settings.dependencies)

    def install_locally(self, shell: Shell, *arguments: str | Path) -> None:
        """Install into the environment itself, whatever it inherits.

        uv's cache does not notice an edit to a local package's code, or a wheel that was replaced
        in a find-links folder. `--reinstall-package` makes uv read them again.
        """
        shell, pip_options = self._with_pip_settings(shell)
        command = [find_uv_bin(), "pip", "install", "--python", str(self.python), *pip_options]
        command += [str(argument) for argument in arguments]

        inputs = find_inputs([str(argument) for argument in arguments], shell, with_pip=False)
        to_refresh = inputs.names_in_indexes() - installed_names(self.site_packages)

        # Which packages come from folders is known only afterwards, since any may require one.
        up_to_date = self._installed_from_folders()
        while True:
            options = [f"--reinstall-package={name}" for name in sorted(to_refresh)]
            output = self._run(shell, *command, *options)
            up_to_date |= to_refresh | set(_BUILT_BY_UV.findall(output))

            to_refresh = self._installed_from_folders() - up_to_date
            if not to_refresh:
                return

    def _with_pip_settings(self, shell: Shell) -> tuple[Shell, list[str]]:
        """A shell and options with which uv uses the mirrors of a vendor's pip."""
        if not self.inherited:
            return shell, []
        env, options = translate_pip_settings(self.inherited, shell.env, self.settings.indexes)
        return replace(shell, env=env), options

    def _installed_from_folders(self) -> set[str]:
        return {origin.name for origin in read_origins(self.site_packages) if origin.is_folder}

    def _run(self, shell: Shell, *argv: str | Path) -> str:
        """Run an installer, and return the end of what it printed."""
        env = self.activated(shell.env) | _INSTALLER_VARIABLES
        env.pop("PYTHONPATH", None)

        result = replace(shell, env=env).run(*argv)
        if result.ok:
            return shell.tail(_LINES_TO_SEARCH)

        output = _last_output(shell)
        message = (
            f"Installing into {self.folder} {result.cause(shell.timeout)}:\n{output}\n"
            f"Log: {shell.log}"
        )
        if is_runner_fault(shell, self.folder):
            raise Unavailable(message)
        raise InstallFailed(message)


def _last_output(shell: Shell) -> str:
    """The end of the log without uv's command, which may name each package of a local index."""
    lines = shell.tail(20).splitlines()
    return "\n".join(line for line in lines if not _UV_COMMAND.search(line))
