"""Which sessions one call of nox has selected, as the workers of `nox -j` can learn it.

nox starts each worker with one session and no tags. The report must still know which jobs were
selected beside it, so the parent leaves its own command line in a variable.
"""

import argparse
import json
from collections.abc import Mapping, MutableMapping, Sequence

from cardrun.base.errors import UsageError

_VARIABLE = "CARDRUN_NOX_ARGUMENTS"


def is_parallel_worker(argv: Sequence[str]) -> bool:
    return "--parallel-worker" in argv


def remember_selection(argv: Sequence[str], environ: MutableMapping[str, str]) -> None:
    if is_parallel_worker(argv):
        return

    # The words after `--` are the sessions' options, and may hold signed URLs.
    end = argv.index("--") if "--" in argv else len(argv)
    environ[_VARIABLE] = json.dumps(argv[1:end])


def selected_by_parent(
    tags_by_session: Mapping[str, Sequence[str]], environ: Mapping[str, str]
) -> list[str]:
    """The sessions that the parent's -s and -t select, in its order."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("-s", "-e", "--sessions", "--session", nargs="*")
    parser.add_argument("-t", "--tags", nargs="*")
    options, _ = parser.parse_known_args(json.loads(environ.get(_VARIABLE, "[]")))
    if not options.sessions and not options.tags:
        return []

    names = list(tags_by_session)
    if options.sessions:
        names = [name for name in dict.fromkeys(options.sessions) if name in names]
    if options.tags:
        names = [name for name in names if set(options.tags) & set(tags_by_session[name])]
    return names


def check_parallel_order(name: str, after: Sequence[str], selected: Sequence[str]) -> None:
    """A worker cannot run another session first, since nox would then run that one again."""
    if name not in selected:
        return

    too_late = [other for other in selected[selected.index(name) :] if other in after]
    if too_late:
        raise UsageError(
            f"{name} is to start after {', '.join(too_late)}, and `nox -j` keeps the order of -s. "
            f"Name {name} later there."
        )
