"""The one way to ask an outside tool, such as git, docker, sbatch or nvidia-smi.

The project's own commands (builds, installs and tests) run through `process.run`, which also logs
their output and ends their descendants.
"""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.debug import log, log_command
from cardrun.base.errors import Unavailable
from cardrun.base.text import redact

_SECONDS_TO_DIE = 1.0


class ToolNotFound(Unavailable):
    """The tool is not installed."""


class ToolTimeout(Unavailable):
    """The tool gave no answer in time, and was killed."""


@dataclass(frozen=True)
class ToolResult:
    code: int
    stdout: bytes
    stderr: bytes

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def output(self) -> str:
        """Standard output, decoded as file names are."""
        return os.fsdecode(self.stdout)

    @property
    def error_text(self) -> str:
        """Standard error as one line, without the secrets in its URLs."""
        return redact(" ".join(self.stderr.decode(errors="replace").split()))


def run_tool(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: Path | None = None,
    stdin: bytes = b"",
    timeout: float | None = None,
) -> ToolResult:
    """Run a tool to its end. What its exit code means is for the caller to decide."""
    log_command(argv, cwd)

    # These are files and not pipes, because a child that outlives the tool would keep a pipe open.
    with (
        tempfile.TemporaryFile() as input_file,
        tempfile.TemporaryFile() as output_file,
        tempfile.TemporaryFile() as error_file,
    ):
        input_file.write(stdin)
        input_file.seek(0)

        try:
            # In a session of its own, Ctrl-C does not reach the tool, and we decide when it ends.
            process = subprocess.Popen(
                argv,
                env=env,
                cwd=cwd,
                stdin=input_file,
                stdout=output_file,
                stderr=error_file,
                start_new_session=True,
            )
        except FileNotFoundError as error:
            raise ToolNotFound(f"{argv[0]} cannot be started: {error.strerror}.") from error
        except OSError as error:
            raise Unavailable(f"{argv[0]} cannot be started: {error.strerror}.") from error

        try:
            code = process.wait(timeout)
        except subprocess.TimeoutExpired as error:
            name = os.path.basename(argv[0])
            raise ToolTimeout(f"{name} gave no answer in {timeout:g} s.") from error
        finally:
            if process.returncode is None:
                _kill(process)

        output_file.seek(0)
        error_file.seek(0)
        result = ToolResult(code, output_file.read(), error_file.read())

    if not result.ok:
        log.debug("exit code %d: %s", code, result.error_text)
    return result


def run_when_closed(argv: Sequence[str], env: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    """Run a tool once the process's input is closed. That also happens if cardrun is killed."""
    return subprocess.Popen(
        ["/bin/sh", "-c", 'read -r line; exec "$@"', "sh", *argv],
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def show_command(argv: Sequence[str]) -> str:
    """A tool's command line for a message, without the tool's folder."""
    return shlex.join([os.path.basename(argv[0]), *argv[1:]])


def _kill(process: "subprocess.Popen[bytes]") -> None:
    # A tool that is stuck in a driver survives even SIGKILL, so we wait only briefly.
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGKILL)
        process.wait(_SECONDS_TO_DIE)
