"""The bytecode of a job's packages, which should not be compiled on a card's time."""

import json
import os
from pathlib import Path

from cardrun.base.files import remove
from cardrun.base.hashing import digest
from cardrun.base.tree import walk
from cardrun.envs.venv import Venv
from cardrun.envs.watching.hook import install_guest
from cardrun.guest.protocol import PACKAGE
from cardrun.process.run import Shell

# Half of the modules of NumPy, SciPy and pandas are their own tests.
_SKIPPED_FOLDERS = ("__pycache__", "tests")
_MAX_PROCESSES = 16


def compile_new_modules(venv: Venv, shell: Shell) -> None:
    """Compile what was installed since the last call. If that fails, imports do it."""
    install_guest(venv, "startup", "start")
    last_list = venv.folder / "cardrun-compiled.json"
    since = last_list.stat().st_mtime_ns if last_list.exists() else 0
    top = venv.site_packages

    modules = []
    for name, status in walk(top, skip_names=_SKIPPED_FOLDERS):
        # The guest is copied for each run, with its old times.
        changed = status.st_mtime_ns if name.startswith(f"{PACKAGE}/") else status.st_ctime_ns
        if name.endswith(".py") and changed >= since:
            modules.append(f"{top}/{name}")
    if not modules:
        return

    new_list = last_list.with_suffix(".new")
    new_list.write_text(json.dumps(modules))
    processes = min(os.cpu_count() or 1, _MAX_PROCESSES)
    if shell.run(venv.python, "-m", f"{PACKAGE}.bytecode", new_list, str(processes)).ok:
        new_list.rename(last_list)


def kept_bytecode_folder(venv: Venv, home: Path) -> Path | None:
    """The place for the bytecode of an image's or a vendor's Python. All jobs share it."""
    interpreter = venv.interpreter
    if not interpreter.image and not venv.inherited:
        return None

    versions = (
        home / ".cache/cardrun-bytecode" / digest(venv.settings.image, interpreter.executable)
    )
    # The files of two images, or two releases, may have the same times and sizes.
    folder = versions / digest(venv.identity)
    for older in set(versions.glob("*")) - {folder}:
        remove(older)
    return folder
