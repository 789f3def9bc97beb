"""cardrun's nox sessions. `register()` in a noxfile adds one for each job."""

import logging
import os
import re
import sys
from pathlib import Path

import nox
import nox.registry

from cardrun.base.errors import CardrunError, Failed, Unavailable, UsageError
from cardrun.base.text import suggest
from cardrun.commands.cli.catalogue import Catalogue, read_catalogue
from cardrun.commands.cli.nox_selection import remember_selection
from cardrun.config.host import NOX_COMMAND
from cardrun.stage.options import SessionKind

__all__ = ["register"]

_WHY_A_SESSION_FAILED = {
    Failed.code: "it failed",
    UsageError.code: "wrong usage or settings",
    Unavailable.code: "it could not judge",
}


def register() -> None:
    """Add cardrun's sessions for the settings beside the noxfile. A bare `nox` runs none."""
    try:
        # nox has changed to the noxfile's folder.
        catalogue = read_catalogue(Path.cwd(), NOX_COMMAND)
    except CardrunError as error:
        from cardrun.commands.cli.entry import report_error

        raise SystemExit(report_error(error, debug="--debug" in sys.argv)) from None

    remember_selection(sys.argv, os.environ)
    logging.getLogger("nox").addFilter(_suggest_session)
    # The project's own session keeps its name.
    for name in nox.registry.get():
        catalogue.entries.pop(name, None)
    for name in catalogue.entries:
        _add_session(catalogue, name)


def _add_session(catalogue: Catalogue, name: str) -> None:
    entry = catalogue.entries[name]

    def run(session: nox.Session) -> None:
        # nox has no public way to ask what it has selected.
        manifest = getattr(getattr(session, "_runner", None), "manifest", ())
        selected = [other for other in catalogue.entries if other == name or other in manifest]

        if code := catalogue.run(name, session.posargs, selected):
            session.error(_WHY_A_SESSION_FAILED[code])
        if entry.kind is SessionKind.REPORT and any(catalogue.codes.values()):
            session.error("the run failed")

    run.__doc__ = entry.description
    # nox starts a session that is not parallel only once all before it have ended.
    allow_parallel = entry.kind is SessionKind.TESTS and not entry.after
    decorator = nox.session(
        name=name, python=False, default=False, tags=entry.tags, allow_parallel=allow_parallel
    )
    decorator(run)


def _suggest_session(record: logging.LogRecord) -> bool:
    """Add to nox's message about a session that does not exist."""
    if missing := re.fullmatch(r"Sessions not found: ([^,]+).*", str(record.msg)):
        record.msg = f"{record.msg}. {suggest(missing[1], nox.registry.get())}"
    return True
