"""What every session and task does first and last: read the settings, and give an exit code."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.debug import debug_output, log
from cardrun.base.errors import Cancelled, CardrunError, Unavailable, describe_os_error
from cardrun.config.host import read_host
from cardrun.config.load import find_root, load_settings
from cardrun.model.jobs import job_graph
from cardrun.process.cancel import cancellable
from cardrun.services.detect import CiRun, detect_run, undefined_variables
from cardrun.stage.apart import OtherCommit
from cardrun.stage.context import Context

# nox shows every library's debug lines, and these would print signed URLs.
_TALKATIVE_LIBRARIES = ("urllib3", "boto3", "botocore", "s3transfer")


def run_command(
    command: Callable[[Context], object],
    *,
    root: Path | None = None,
    assignments: Sequence[str] = (),
    debug: bool = False,
) -> int:
    """Run a session's or a task's work, and return its exit code.

    `root` is the folder of the settings, by default the nearest one that has any. `assignments` are
    the values of --set. A cancel ends the whole program, so that nox starts no further session.
    """
    for library in _TALKATIVE_LIBRARIES:
        logging.getLogger(library).setLevel(logging.ERROR)

    # boto3 reads this process's own variables, and would take such a text for a key.
    undefined = undefined_variables(os.environ)
    for name in undefined:
        del os.environ[name]

    host = read_host(os.environ)
    ci = detect_run(os.environ)
    # Jenkins and others set CI, though cardrun knows nothing else about them.
    console = _make_console(ci, shows_details=debug or host.debug or "CI" in host.environ)
    for name in undefined:
        console.warn(f"The pipeline does not define {name}, so that variable is not set.")

    try:
        with cancellable(), debug_output(console, enabled=debug or host.debug):
            settings = load_settings(root or find_root(Path.cwd()), host.environ, assignments)
            job_graph(settings)  # This checks the names of the job tables.
            try:
                command(Context(settings, host, ci, console))
            except OtherCommit as other:
                command(Context(settings, host, ci, console, other.commit))
    except (CardrunError, OSError) as error:
        return report_error(error, debug=debug)
    except Cancelled as cancelled:
        console.error("Cancelled.")
        raise SystemExit(cancelled.code) from None

    if host.exit_file:
        host.exit_file.write_text("0\n")
    return 0


def report_error(error: CardrunError | OSError, *, debug: bool) -> int:
    """Print the error that ends a session or a task, and return the exit code for it."""
    host = read_host(os.environ)
    console = _make_console(detect_run(os.environ))

    with debug_output(console, enabled=debug or host.debug):
        log.debug("The error below was raised here:", exc_info=error)

    if isinstance(error, OSError):
        error = Unavailable(describe_os_error(error))
    console.error(str(error))

    if host.exit_file:
        host.exit_file.write_text(f"{error.code}\n")
    return error.code


def _make_console(ci: CiRun, *, shows_details: bool = False) -> Console:
    if ci.service:
        return Console(ci.service.dialect, in_ci=True, shows_details=True)
    return Console(shows_details=shows_details)
