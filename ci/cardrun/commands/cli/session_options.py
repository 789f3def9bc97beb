"""The options that a nox session takes after `--`.

All sessions share one parser, because nox gives the same words to every session that it runs.
"""

import argparse
import enum
import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NoReturn

from cardrun.base.errors import UsageError
from cardrun.config.host import read_host
from cardrun.config.values import MAX_SHARDS


class SessionKind(enum.Enum):
    ARCHIVE = enum.auto()
    FETCH = enum.auto()
    BUILD = enum.auto()
    TESTS = enum.auto()
    BENCH = enum.auto()
    REPORT = enum.auto()


_TESTING = {SessionKind.TESTS, SessionKind.BENCH}
_BUILDING = {SessionKind.BUILD, *_TESTING}
_REPORT = {SessionKind.REPORT}
# For each field of SessionOptions: its option, and the kinds of session that use it.
_USERS = {
    "assignments": ("--set", _BUILDING | _REPORT),
    "archive_url": ("--archive-url", set(SessionKind) - {SessionKind.ARCHIVE}),
    "base": ("--base", {SessionKind.ARCHIVE, SessionKind.BENCH, SessionKind.REPORT}),
    "fresh": ("--fresh", _BUILDING),
    "wheel_url": ("--wheel-url", _TESTING),
    "artifacts_url": ("--artifacts-url", _TESTING),
    "shard": ("--shard", {SessionKind.TESTS}),
    "last_failed": ("--last-failed", _TESTING),
    "urls": ("--url", _REPORT),
    "backends": ("--backend", _REPORT),
    "suites": ("--suite", _REPORT),
    "fail_under": ("--fail-under", _REPORT),
    "diff_fail_under": ("--diff-fail-under", _REPORT),
    "diff_include": ("--diff-include", _REPORT),
    "formats": ("--formats", _REPORT),
    "allow_partial": ("--allow-partial", _REPORT),
    "out": ("--out", _REPORT),
}


@dataclass(frozen=True)
class Selection:
    """What one call of nox runs."""

    # The kinds of its selected sessions, as far as they are cardrun's.
    kinds: Set[SessionKind]
    # The names of all backends in the settings.
    backends: Set[str]
    # The words that --suite takes.
    suites: Set[str] = frozenset()


@dataclass(frozen=True)
class SessionOptions:
    debug: bool
    # The options and other words that none of the selected sessions uses.
    unused: list[str]
    # The KEY=VALUE pairs of --set.
    assignments: list[str]
    archive_url: str | None
    base: str | None

    # For builds and test jobs.
    fresh: bool
    wheel_url: str | None
    artifacts_url: str | None
    shard: tuple[int, int] | None
    last_failed: bool
    # All words that are not cardrun's own.
    pytest_arguments: list[str]

    # For the report, which checks them itself.
    urls: list[str]
    backends: list[str]
    suites: list[str]
    fail_under: str | None
    diff_fail_under: str | None
    diff_include: list[str]
    formats: str | None
    allow_partial: bool
    out: str | None


def parse_session_options(
    words: Sequence[str], environ: Mapping[str, str], selection: Selection
) -> SessionOptions:
    words = list(words)
    for_pytest = []
    if "--" in words:
        position = words.index("--")
        words, for_pytest = words[:position], words[position + 1 :]

    # argparse would also claim --debug=FILE, which is an option of pytest.
    debug = "--debug" in words
    words = [word for word in words if word != "--debug"]

    options, pytest_arguments = _make_parser().parse_known_args(words)
    pytest_arguments += for_pytest
    if selection.kinds & _TESTING:
        # Many engines give pytest an option of this name, for a backend such as "triton".
        theirs = [name for name in options.backends if name not in selection.backends]
        options.backends = [name for name in options.backends if name in selection.backends]
        pytest_arguments += [f"--backend={name}" for name in theirs]

        # The same goes for a suite that is not in the settings.
        theirs = [name for name in options.suites if not selection.suites >= set(name.split())]
        options.suites = [name for name in options.suites if name not in theirs]
        pytest_arguments += [f"--suite={name}" for name in theirs]

    unused = _unused_words(options, pytest_arguments, selection.kinds)
    host = read_host(environ)
    options.archive_url = options.archive_url or host.archive_url
    options.wheel_url = options.wheel_url or host.wheel_url
    return SessionOptions(
        debug=debug, pytest_arguments=pytest_arguments, unused=unused, **vars(options)
    )


def _unused_words(
    options: argparse.Namespace, pytest_arguments: Sequence[str], kinds: Set[SessionKind]
) -> list[str]:
    unused = []
    for name, (flag, users) in _USERS.items():
        if getattr(options, name) and not kinds & users:
            unused.append(flag)

    if not kinds & _TESTING:
        unused += pytest_arguments
    return unused


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def _make_parser() -> _Parser:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--set", dest="assignments", action="append", default=[])
    parser.add_argument("--archive-url")
    parser.add_argument("--base")

    parser.add_argument("--fresh", action="store_true")
    parser.add_argument("--wheel-url")
    parser.add_argument("--artifacts-url")
    parser.add_argument("--shard", type=_parse_shard)
    parser.add_argument("--last-failed", "--lf", action="store_true")

    parser.add_argument("--url", dest="urls", action="append", default=[])
    parser.add_argument("--backend", dest="backends", action="append", default=[])
    parser.add_argument("--suite", dest="suites", action="append", default=[])
    parser.add_argument("--fail-under")
    parser.add_argument("--diff-fail-under")
    parser.add_argument("--diff-include", action="append", default=[])
    parser.add_argument("--formats")
    parser.add_argument("--allow-partial", action="store_true")
    parser.add_argument("--out")
    return parser


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if match:
        index, count = int(match[1]), int(match[2])
        if 1 <= index <= count <= MAX_SHARDS:
            return index, count

    raise argparse.ArgumentTypeError(
        f"must be I/N with I from 1 to N, such as 1/4, not {text}. N is at most {MAX_SHARDS}"
    )
