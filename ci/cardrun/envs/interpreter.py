"""Finding the Python that a job's environment is made from."""

import json
import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.tools import run_tool
from cardrun.process.container import Container

_OLDEST_VERSION = [3, 10]
_VERSION = re.compile(r"\d+(\.\d+)*")
_TIMEOUT = 60.0
# Even Python 2 must be able to run this, so that we can name its version.
_DESCRIBE_YOURSELF = """\
import json, os, sys
print(json.dumps({
    "executable": sys.executable,
    "version": sys.version,
    "version_numbers": sys.version_info[:2],
    "environ": dict(os.environ),
    "missing": [
        path for path in sys.argv[1:]
        if os.path.isdir(os.path.dirname(path) + "/.") and not os.path.lexists(path)
    ],
}))
"""


@dataclass(frozen=True)
class Interpreter:
    executable: str
    version: str
    # The id of the image that it lives in.
    image: str | None = None


def find_interpreter(wanted: str | None, root: Path, environ: Mapping[str, str]) -> Interpreter:
    """`wanted` is a path, a command or a version. By default it is the Python under cardrun."""
    if wanted is None:
        own = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
        return Interpreter(own, sys.version)

    advice = "Install it, or set 'python' to a path, a command on PATH or a version."
    executable = _locate(wanted, root, environ)
    if not executable:
        raise Unavailable(f"The interpreter '{wanted}' was not found. {advice}")

    output = _output_of([executable, "-I", "-c", _DESCRIBE_YOURSELF], environ)
    try:
        interpreter, _ = _read_description(output, wanted)
    except (ValueError, TypeError, KeyError) as error:
        raise Unavailable(f"The interpreter '{wanted}' does not run. {advice}") from error
    return interpreter


def find_interpreter_in_image(
    container: Container, image: str, wanted: str | None
) -> tuple[Interpreter, dict[str, str], list[Path]]:
    """An image's Python, the variables that the image sets, and the mounts that it finds empty."""
    command = command_in_image(wanted)
    samples = container.samples_of_mounts()
    try:
        words = container.arguments(command, "-I", "-c", _DESCRIBE_YOURSELF, *samples)
        interpreter, facts = _read_description(container.engine.ask(*words), command)
    except (Unavailable, ValueError, TypeError, KeyError) as error:
        raise Unavailable(
            f"{command} does not run in the image {image}: {error}. Set 'python' to the image's "
            "interpreter, and check 'container-options'."
        ) from error

    environ = facts["environ"]
    environ.pop("HOSTNAME", None)  # Each container has another.
    missing = [samples[path] for path in facts["missing"]]
    return replace(interpreter, image=container.image), environ, missing


def command_in_image(wanted: str | None) -> str:
    command = wanted or "python3"
    return f"python{command}" if _VERSION.fullmatch(command) else command


def _locate(wanted: str, root: Path, environ: Mapping[str, str]) -> str | None:

    if _VERSION.fullmatch(wanted):
        argv = [find_uv_bin(), "python", "find", "--system", "--no-project", "--no-config", wanted]
        return _last_line(_output_of(argv, environ))

    if "/" in wanted:
        wanted = str(root / Path(wanted).expanduser())
    return shutil.which(wanted, path=environ.get("PATH"))


def _read_description(output: str, name: str | None) -> tuple[Interpreter, dict[str, Any]]:
    # A sitecustomize.py may have printed something before it.
    facts = json.loads(_last_line(output))
    if facts["version_numbers"] < _OLDEST_VERSION:
        version = facts["version"].split()[0]
        raise UsageError(f"'{name}' is Python {version}; jobs need 3.10 or later.")

    interpreter = Interpreter(executable=facts["executable"], version=facts["version"])
    return interpreter, facts


def _output_of(argv: list[str], environ: Mapping[str, str]) -> str:
    """Empty if the command fails in any way."""
    try:
        result = run_tool(argv, env=environ, timeout=_TIMEOUT)
    except Unavailable:
        return ""
    return result.output if result.ok else ""


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]
