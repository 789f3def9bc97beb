"""What the benchmarks share: timing real commands, and printing a ratio beside its target."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

NOXFILE = "from cardrun.sessions import register\nregister()\n"
PYPROJECT = """\
[build-system]
requires = ["flit_core>=3.9,<5"]
build-backend = "flit_core.buildapi"
[project]
name = "pkg"
version = "1.0"
description = ""
"""


def environment() -> dict[str, str]:
    """This Python's own programs come first, so that both sides use the same versions."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path, "no_proxy": "127.0.0.1", "PYTHONDONTWRITEBYTECODE": ""}


def timed(command: str, cwd: Path) -> float:
    started = time.perf_counter()
    done = subprocess.run(
        ["bash", "-ec", command], cwd=cwd, env=environment(), capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{command}\nfailed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return time.perf_counter() - started


def write(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def verdict(title: str, value: float, *, least: float = 0, most: float = float("inf")) -> bool:
    met = least <= value <= most
    target = f"at least {least:g}" if least else f"at most {most:g}"
    outcome = "met" if met else "MISSED"

    print(f"{title}: {value:.3f} (target {target}: {outcome})", flush=True)
    return met


def side_by_side(rounds: int, *commands: tuple[str, Path]) -> list[float]:
    """Medians of alternating runs, after one run of each command that fills the caches."""
    for command, folder in commands:
        timed(command, folder)

    times: list[list[float]] = [[] for _ in commands]
    for _ in range(rounds):
        for index, (command, folder) in enumerate(commands):
            times[index].append(timed(command, folder))
    return [statistics.median(seconds) for seconds in times]
