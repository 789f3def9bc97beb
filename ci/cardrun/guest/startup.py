"""What every Python process of a job's environment does first, by way of a .pth file.

The job's description is a file in the environment and not a variable, so it also reaches a process
that was started with all variables cleared.
"""

import gc
import json
import os
import sys

from .ancestors import inherited_variable
from .bytecode import keep_bytecode_in
from .debugger import watch_for_breakpoints
from .imports import WheelFinder
from .protocol import HELD_CARDS_VARIABLE, JOB_FILE, PLAN_OPTION, RANK_SCRIPT, JobDescription

# Why coverage.py could not start, if it could not. A test process then refuses to run.
coverage_error = ""
_finder: WheelFinder | None = None


def start() -> None:
    global _finder
    if _finder:
        return  # Python reads a virtual environment's .pth files twice.
    if sys.argv[0].endswith(RANK_SCRIPT):
        return  # It only starts pytest.

    try:
        with open(os.path.join(sys.prefix, JOB_FILE), "rb") as file:
            job: JobDescription = json.load(file)
    except FileNotFoundError:
        return  # No job is running.

    if _is_test_process():
        gc.disable()  # Until `resume_garbage_collection`.

    if job["bytecode_folder"]:
        keep_bytecode_in(job["bytecode_folder"], job["inherited_folders"])

    _finder = WheelFinder(job)
    sys.meta_path.insert(0, _finder)

    if job["old_copy"]["metadata"]:
        from .old_copy import hide_old_copy

        hide_old_copy(job)
    watch_for_breakpoints()
    if held_cards := inherited_variable(HELD_CARDS_VARIABLE):
        from .visibility import guard_cards

        guard_cards(held_cards)

    watch = job.get("watch")
    if not watch:
        _start_measuring(job, "")
        return

    from .watching import find_owner, start_watching

    if job["bytecode_folder"]:
        watch["skipped"].append(job["bytecode_folder"])
    owner = find_owner()
    _start_measuring(job, owner)
    start_watching(watch, owner, is_test_process=_is_test_process())


def _start_measuring(job: JobDescription, subfolder: str) -> None:
    global coverage_error
    if not job["data_folder"]:
        _dump_stacks_on_request(job["signal_folder"])
        return

    # Loading coverage.py makes many objects and hardly any garbage.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        from .measuring.measure import measure

        data_folder = os.path.join(job["data_folder"], subfolder)
        if subfolder:
            os.makedirs(data_folder, exist_ok=True)
        measure(job, data_folder)
    except Exception as error:
        coverage_error = f"{type(error).__name__}: {error}"
    finally:
        if was_collecting:
            gc.enable()


def resume_garbage_collection() -> None:
    """Call this once pytest has loaded, and before it loads any of the project's code.

    The collector then never visits the objects of pytest and coverage.py, which saves a fifth of an
    empty test process's time.
    """
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def source_imports() -> list[str]:
    return _finder.source_imports() if _finder else []


def _is_test_process() -> bool:
    """Whether this is a pytest that cardrun has started."""
    is_pytest = sys.orig_argv[1:3] == ["-m", "pytest"]
    return is_pytest and any(word.startswith(f"{PLAN_OPTION}=") for word in sys.orig_argv)


def _dump_stacks_on_request(signal_folder: str) -> None:
    """Let the keeper ask an unmeasured process for its stacks, as it does a measured one."""
    import faulthandler
    import signal

    signal_file = os.path.join(signal_folder, str(os.getpid()))
    fd = os.open(signal_file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    faulthandler.register(signal.SIGURG, fd)
