"""Virtual environments, and installing into them."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from uv import find_uv_bin

from cardrun.base.errors import InstallFailed, Unavailable
from cardrun.base.files import make_empty
from cardrun.base.hashing import digest
from cardrun.base.text import redact
from cardrun.config.schema import JobSettings
from cardrun.envs.inputs import Inputs, find_inputs
from cardrun.envs.interpreter import Interpreter
from cardrun.envs.origins import installed_names, read_origins
from cardrun.envs.runner_faults import is_runner_fault
from cardrun.process.run import Shell

_INDEX_VARIABLE = re.compile(r"(UV|PIP)_\w*(INDEX|FIND_LINKS|CONSTRAINT|OVERRIDE|EXCLUDE)\w*")
_BUILT_BY_UV = re.compile(r"(?m)^\s*Built (\S+) @ file:")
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

    @property
    def python(self) -> Path:
        return self.folder / "bin/python"

    @property
    def site_packages(self) -> Path:
        return next(self.folder.glob("lib/*/site-packages")).resolve()

    def identity(self, environ: Mapping[str, str]) -> str:
        """A name for all that decides what an install gives, besides the requirements."""
        system_packages = None
        if self.settings.system_site_packages:
            system_packages = self.interpreter.installed_packages()

        indexes = [redact(index) for index in self.settings.indexes]
        index_variables = {
            name: redact(value) for name, value in environ.items() if _INDEX_VARIABLE.match(name)
        }
        return digest(self.interpreter, system_packages, indexes, index_variables)

    def inputs(self, shell: Shell, arguments: Sequence[str]) -> Inputs:
        """All that installing `arguments` reads. A `build` command may run pip itself."""
        with_pip = self.settings.system_site_packages or bool(self.settings.build)
        return find_inputs(arguments, shell, with_pip=with_pip)

    def activated(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The variables under which `python`, `pip` and `uv` mean this environment."""
        env = dict(environ)
        env.pop("PYTHONHOME", None)
        env.pop("UV_PYTHON", None)
        env["VIRTUAL_ENV"] = str(self.folder)

        path = [
            str(self.python.parent),
            env.get("PATH", os.defpath),
            os.path.dirname(find_uv_bin()),
        ]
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
        if self.settings.system_site_packages:
            options.append("--system-site-packages")
        python = self.interpreter.executable
        try:
            self._run(shell, find_uv_bin(), "venv", *options, "--python", python, self.folder)
        except InstallFailed as error:
            # Nothing of the project's takes part in this step.
            raise Unavailable(str(error)) from error

        if self.settings.system_site_packages:
            self.install_locally(shell, "pip")
            if self.interpreter.is_virtual:
                self._inherit_virtual_packages()

    def _inherit_virtual_packages(self) -> None:
        """Images often keep their framework in a virtual environment, which uv's flag skips."""
        calls = [f"site.addsitedir({folder!r})" for folder in self.interpreter.site_packages]
        line = "; ".join(["import site", *calls])
        (self.site_packages / "cardrun_system.pth").write_text(f"{line}\n")

    def install(self, shell: Shell, *arguments: str | Path) -> None:
        """Install what neither the environment nor the inherited packages have."""
        if self.settings.system_site_packages:
            # uv does not see inherited packages, and would fetch the vendor's framework again.
            self._run(shell, self.python, "-m", "pip", "install", "--no-input", *arguments)
        else:
            self.install_locally(shell, *arguments)

    def install_locally(self, shell: Shell, *arguments: str | Path) -> None:
        """Install into the environment itself, whatever it inherits.

        uv's cache does not notice an edit to a local package's code, or a wheel that was replaced
        in a find-links folder. `--reinstall-package` makes uv read them again.
        """
        command = [find_uv_bin(), "pip", "install", "--python", str(self.python)]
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

    def _installed_from_folders(self) -> set[str]:
        return {origin.name for origin in read_origins(self.site_packages) if origin.is_folder}

    def _run(self, shell: Shell, *argv: str | Path) -> str:
        """Run an installer, and return the end of what it printed."""
        env = self.activated(shell.env) | _INSTALLER_VARIABLES
        env.pop("PYTHONPATH", None)

        result = replace(shell, env=env).run(*argv)
        if result.ok:
            return shell.tail(_LINES_TO_SEARCH)

        output = shell.tail(20)
        message = (
            f"Installing into {self.folder} {result.cause(shell.timeout)}:\n{output}\n"
            f"Log: {shell.log}"
        )
        if is_runner_fault(shell, self.folder):
            raise Unavailable(message)
        raise InstallFailed(message)
