"""Virtual environments, which are reused for as long as what went into them is unchanged."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from uv import find_uv_bin

from cardrun.base.errors import InstallFailed, Unavailable
from cardrun.base.hashing import digest
from cardrun.base.text import redact
from cardrun.config.schema import JobSettings
from cardrun.envs.interpreter import Interpreter
from cardrun.process.run import Shell

# Neither uv nor pip has an exit code for a network error, so we must look at what they print.
_NETWORK_ERROR = re.compile(
    r"error sending request|Failed to fetch|NewConnectionError|Read timed out"
)
_INDEX_VARIABLE = re.compile(r"(UV|PIP)_\w*(INDEX|FIND_LINKS|CONSTRAINT|OVERRIDE|EXCLUDE)\w*")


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

    def key_for(self, contents: object, environ: Mapping[str, str]) -> str:
        """The key of this environment once `contents` are installed."""
        return digest(str(self.folder), self.identity(environ), contents)

    def has_key(self, key: str) -> bool:
        """Whether it was completely filled under this key, and so can be reused."""
        # In an image, `python` links to a file that the host need not have.
        if not os.path.lexists(self.python) or not self._key_file.is_file():
            return False
        return self._key_file.read_text() == key

    def save_key(self, key: str) -> None:
        self._key_file.write_text(key)

    @property
    def _key_file(self) -> Path:
        return self.folder / "cardrun-key"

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
        self._key_file.unlink(missing_ok=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "pyvenv.cfg").touch()  # uv clears only what looks like an environment.

        options = ["--clear", "--no-project", "--no-config"]
        if self.settings.system_site_packages:
            options.append("--system-site-packages")
        python = self.interpreter.executable
        self._run(shell, find_uv_bin(), "venv", *options, "--python", python, self.folder)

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
        """Install into the environment itself, whatever it inherits."""
        self._run(shell, find_uv_bin(), "pip", "install", "--python", self.python, *arguments)

    def _run(self, shell: Shell, *argv: str | Path) -> None:
        env = self.activated(shell.env) | {"NO_COLOR": "1", "UV_PYTHON_DOWNLOADS": "never"}
        env.pop("PYTHONPATH", None)

        result = replace(shell, env=env).run(*argv)
        if result.ok:
            return

        output = shell.tail(20)
        message = (
            f"Installing into {self.folder} {result.cause(shell.timeout)}:\n{output}\n"
            f"Log: {shell.log}"
        )
        if _NETWORK_ERROR.search(output):
            raise Unavailable(message)
        raise InstallFailed(message)
