"""The options that a nox session takes after `--`.

All sessions share one parser, because nox gives the same words to every session that it runs.
"""

import argparse
import difflib
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from cardrun.base.errors import UsageError
from cardrun.base.litter import TOOL_NAMES
from cardrun.base.tree import walk
from cardrun.config.host import read_host
from cardrun.stage.options import OPTIONS, TESTING, Options, SessionKind, flag_of

# This takes --fersh for --fresh, and not --shard-id for --shard.
_MIN_LIKENESS = 0.85


@dataclass(frozen=True)
class Selection:
    """What one call of nox runs."""

    # The kinds of its selected sessions, as far as they are cardrun's.
    kinds: Set[SessionKind]
    # The names of all backends in the settings.
    backends: Set[str]
    # The words that --suite takes.
    suites: Set[str] = frozenset()
    # The settings' folder.
    root: Path = Path()


@dataclass(frozen=True)
class CommandLine:
    options: Options
    debug: bool
    # The options and other words that none of the selected sessions uses.
    unused: list[str]


def parse_session_options(
    words: Sequence[str], environ: Mapping[str, str], selection: Selection
) -> CommandLine:
    words = list(words)
    for_pytest = []
    if "--" in words:
        position = words.index("--")
        words, for_pytest = words[:position], words[position + 1 :]

    # argparse would also claim --debug=FILE, which is an option of pytest.
    debug = "--debug" in words
    given, pytest_words = _make_parser().parse_known_args(
        [word for word in words if word != "--debug"]
    )
    _refuse_misspelt(pytest_words, selection)
    pytest_words += for_pytest

    if selection.kinds & TESTING:
        # Many engines give pytest an option of this name, for a backend such as "triton".
        theirs = [name for name in given.backend if name not in selection.backends]
        given.backend = [name for name in given.backend if name in selection.backends]
        pytest_words += [f"--backend={name}" for name in theirs]

        # The same goes for a suite that is not in the settings.
        theirs = [name for name in given.suite if not selection.suites >= set(name.split())]
        given.suite = [name for name in given.suite if name not in theirs]
        pytest_words += [f"--suite={name}" for name in theirs]

    unused = []
    for name, option in OPTIONS.items():
        if getattr(given, name) and not selection.kinds & option.users:
            unused.append(flag_of(name))
    if not selection.kinds & TESTING:
        unused += pytest_words

    host = read_host(environ)
    given.archive_url = given.archive_url or host.archive_url
    given.wheel_url = given.wheel_url or host.wheel_url
    return CommandLine(Options(pytest_words=pytest_words, **vars(given)), debug, unused)


def _refuse_misspelt(words: Sequence[str], selection: Selection) -> None:
    """pytest would refuse such an option too, but only after the build and the wait for cards."""
    flags = [flag_of(name) for name in OPTIONS]
    for word in words:
        flag = word.partition("=")[0]
        nearest = difflib.get_close_matches(flag, [*flags, "--debug"], n=1, cutoff=_MIN_LIKENESS)
        if nearest and nearest != [flag] and not _is_declared(flag, selection.root):
            raise UsageError(
                f"There is no option {flag}. Did you mean {nearest[0]}? If it is meant for pytest, "
                "put it after a second `--`."
            )


def _is_declared(flag: str, root: Path) -> bool:
    """Whether the project may have added this option to pytest."""
    names = [name for name, _ in walk(root, skip_names=TOOL_NAMES) if name.endswith("conftest.py")]
    return any(flag.encode() in (root / name).read_bytes() for name in names)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def _make_parser() -> _Parser:
    parser = _Parser(add_help=False, allow_abbrev=False)
    for name, option in OPTIONS.items():
        flags = filter(None, [flag_of(name), option.alias])
        default = getattr(Options, name)
        if default is False:
            parser.add_argument(*flags, action="store_true")
        elif default == ():
            parser.add_argument(*flags, action="append", default=[])
        else:
            parser.add_argument(*flags, type=option.parse)
    return parser
