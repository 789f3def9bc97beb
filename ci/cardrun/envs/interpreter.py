"""Finding the Python that a job's environment is made from."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from uv import find_uv_bin

from cardrun.base.errors import Unavailable, UsageError
from cardrun.process.container import Container

_VERSION = re.compile(r"\d+(\.\d+)*")
_FACTS = """\
import json, os, site, sys
base = getattr(sys, "base_prefix", sys.prefix)
print(json.dumps([sys.executable, sys.version, sys.version_info[:2],
                  site.getsitepackages(), base != sys.prefix, dict(os.environ)]))
"""


@dataclass(frozen=True)
class Interpreter:
    executable: str
    version: str
    site_packages: list[str]
    is_virtual: bool
    # The id of the image that it lives in.
    image: str | None = None

    def installed(self) -> list[str]:
        """The names and versions of its own packages, unless the image's id stands for them."""
        folders = map(Path, () if self.image else self.site_packages)
        return sorted(path.name for folder in folders for path in folder.glob("*-info"))


def find_interpreter(wanted: str | None, root: Path, environ: Mapping[str, str]) -> Interpreter:
    """`wanted` is a path, a command or a version. By default it is the Python under cardrun."""
    if wanted is None:
        found: str | None = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    elif _VERSION.fullmatch(wanted):
        ask = [find_uv_bin(), "python", "find", "--system", "--no-project", "--no-config", wanted]
        found = _output(ask, environ)
    else:
        name = str(root / Path(wanted).expanduser()) if "/" in wanted else wanted
        found = shutil.which(name, path=environ.get("PATH"))
    try:
        return _read(_output([found, "-I", "-c", _FACTS], environ) if found else None, wanted)[0]
    except (ValueError, TypeError):
        raise Unavailable(
            f"The interpreter '{wanted}' {'does not run' if found else 'was not found'}. "
            "Install it, or set 'python' to a path, a command on PATH or a version."
        ) from None


def find_interpreter_inside(
    container: Container, image: str, wanted: str | None
) -> tuple[Interpreter, dict[str, str]]:
    """An image's Python, and the variables that the image sets."""
    name = f"python{wanted or 3}" if not wanted or _VERSION.fullmatch(wanted) else wanted
    try:
        said = container.engine.ask(*container.arguments(name, "-I", "-c", _FACTS))
        interpreter, environ = _read(said.rpartition("\n")[2], name)
    except (Unavailable, ValueError, TypeError) as cause:
        raise Unavailable(
            f"{name} does not run in the image {image}: {cause}. Set 'python' to the image's "
            "interpreter, and check 'container-options'."
        ) from None
    environ.pop("HOSTNAME", None)
    return replace(interpreter, image=container.image), environ


def _read(facts: str | None, name: str | None) -> tuple[Interpreter, dict[str, str]]:
    executable, version, numbers, site_packages, is_virtual, environ = json.loads(facts or "")
    if numbers < [3, 10]:
        raise UsageError(f"'{name}' is Python {version.split()[0]}; jobs need 3.10 or later.")
    return Interpreter(executable, version, site_packages, is_virtual), environ


def _output(argv: list[str], environ: Mapping[str, str]) -> str | None:
    try:
        done = subprocess.run(
            argv, env=environ, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout).strip().rpartition("\n")[2]
