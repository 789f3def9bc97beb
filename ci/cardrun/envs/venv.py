"""Virtual environments that are kept for as long as what went into them is unchanged."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from uv import find_uv_bin

from cardrun.base.errors import Failed, Unavailable
from cardrun.base.hashing import digest
from cardrun.base.text import redact
from cardrun.config.schema import JobSettings
from cardrun.envs.interpreter import Interpreter
from cardrun.process.run import Shell

_NETWORK = re.compile(r"error sending request|Failed to fetch|NewConnectionError|Read timed out")
_INDEX_VARIABLES = re.compile(r"(UV|PIP)_\w*(INDEX|FIND_LINKS|CONSTRAINT|OVERRIDE|EXCLUDE)\w*")


@dataclass(frozen=True)
class Venv:
    folder: Path
    interpreter: Interpreter
    settings: JobSettings

    @property
    def python(self) -> Path:
        return self.folder / "bin/python"

    @property
    def site(self) -> Path:
        return next(self.folder.glob("lib/*/site-packages")).resolve()

    def identity(self, environ: Mapping[str, str]) -> str:
        """A name for all that decides what an install gives, besides the requirements."""
        system = self.interpreter.installed() if self.settings.system_site_packages else None
        indexes = {
            key: redact(text) for key, text in environ.items() if _INDEX_VARIABLES.match(key)
        }
        own = [redact(index) for index in self.settings.indexes]
        return digest(self.interpreter, system, own, indexes)

    def activated(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The variables under which `python`, `pip` and `uv` mean this environment."""
        env = {key: text for key, text in environ.items() if key not in ("PYTHONHOME", "UV_PYTHON")}
        folders = [str(self.python.parent), env.get("PATH", os.defpath)]
        env["PATH"] = os.pathsep.join([*folders, os.path.dirname(find_uv_bin())])
        env["VIRTUAL_ENV"] = str(self.folder)
        # Indexes go in variables and not in arguments, because their URLs may hold passwords.
        for key in ("UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL") if self.settings.indexes else ():
            env[key] = " ".join([*self.settings.indexes, *env.get(key, "").split()])
        if "PIP_INDEX_URL" in env and "UV_INDEX_URL" not in env:
            env.setdefault("UV_DEFAULT_INDEX", env["PIP_INDEX_URL"])
        return env

    @contextmanager
    def prepared(self, shell: Shell, contents: object, *, fresh: bool) -> Iterator[bool]:
        """Yield False if it already holds `contents`; else empty it, and yield True to fill it."""
        stamp = self.folder / "cardrun-key"
        key = digest(str(self.folder), self.identity(shell.env), contents)
        # In an image, the link leads to a Python that the host need not have.
        if (
            not fresh
            and os.path.lexists(self.python)
            and stamp.is_file()
            and stamp.read_text() == key
        ):
            yield False
            return
        stamp.unlink(missing_ok=True)
        self._create(shell)
        yield True
        stamp.write_text(key)

    def install(self, shell: Shell, *arguments: str | Path) -> None:
        """Install what is missing."""
        if self.settings.system_site_packages:
            # uv is blind to the system's packages, and would fetch the vendor's framework again.
            self._check(shell, self.python, "-m", "pip", "install", "--no-input", *arguments)
        else:
            self.install_inside(shell, *arguments)

    def install_inside(self, shell: Shell, *arguments: str | Path) -> None:
        """Install into the environment itself, whatever the system has."""
        self._check(shell, find_uv_bin(), "pip", "install", "--python", self.python, *arguments)

    def _create(self, shell: Shell) -> None:
        shown = self.settings.system_site_packages
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "pyvenv.cfg").touch()  # uv clears only what looks like an environment.
        self._check(
            shell,
            *(find_uv_bin(), "venv", "--clear", "--no-project", "--no-config"),
            *(["--system-site-packages"] if shown else []),
            *("--python", self.interpreter.executable, self.folder),
        )
        if shown:
            self.install_inside(shell, "pip")
        if shown and self.interpreter.is_virtual:
            # Images often keep their framework in a virtual environment, whose packages the flag
            # does not show.
            calls = "; ".join(
                f"site.addsitedir({each!r})" for each in self.interpreter.site_packages
            )
            (self.site / "cardrun_system.pth").write_text(f"import site; {calls}\n")

    def _check(self, shell: Shell, *argv: str | Path) -> None:
        env = self.activated(shell.env) | {"NO_COLOR": "1", "UV_PYTHON_DOWNLOADS": "never"}
        env.pop("PYTHONPATH", None)
        if (ended := replace(shell, env=env).run(*argv)).ok:
            return
        said = shell.tail(20)
        raise (Unavailable if _NETWORK.search(said) else Failed)(
            f"Installing into {self.folder} {ended.cause(shell.timeout)}:\n{said}\nLog: {shell.log}"
        )
