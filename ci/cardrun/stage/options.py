"""The one table of the options that sessions take. A task with the same option reads it too."""

import argparse
import enum
import re
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from cardrun.config.host import NOX_COMMAND
from cardrun.config.values import MAX_SHARDS

if TYPE_CHECKING:
    from cardrun.model.results import Shard


class SessionKind(enum.Enum):
    ARCHIVE = enum.auto()
    FETCH = enum.auto()
    BUILD = enum.auto()
    TESTS = enum.auto()
    BENCH = enum.auto()
    REPORT = enum.auto()


TESTING = {SessionKind.TESTS, SessionKind.BENCH}
_BUILDING = {SessionKind.BUILD, *TESTING}
_REPORT = {SessionKind.REPORT}


@dataclass(frozen=True)
class Option:
    # The kinds of session that use it.
    users: Set[SessionKind]
    help: str
    alias: str | None
    parse: Callable[[str], object]


def _option(
    default: object,
    users: Set[SessionKind],
    help: str = "",
    *,
    alias: str | None = None,
    parse: Callable[[str], object] = str,
) -> Any:
    """The default False makes a switch, and an empty tuple makes an option that can be repeated."""
    return field(default=default, metadata={"option": Option(users, help, alias, parse)})


def _parse_shard(text: str) -> "Shard":
    from cardrun.model.results import Shard

    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if match and 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        return Shard(int(match[1]), int(match[2]))

    raise argparse.ArgumentTypeError(
        f"must be I/N with I from 1 to N, such as 1/4, not {text}. N is at most {MAX_SHARDS}"
    )


@dataclass(frozen=True)
class Options:
    """Each option has its field's name. The report checks the values of its own."""

    # The settings already hold these.
    set: Sequence[str] = _option(
        (), _BUILDING | _REPORT, "Override a job setting, as KEY=VALUE. Repeatable."
    )
    archive_url: str | None = _option(
        None,
        {SessionKind.FETCH, *_BUILDING, *_REPORT},
        "Use this source archive, and not the working tree.",
    )
    base: str | None = _option(
        None,
        {SessionKind.ARCHIVE, SessionKind.BENCH, *_REPORT},
        "The git ref that changed lines are measured from.",
    )
    fresh: bool = _option(False, _BUILDING, "Do not reuse a wheel, an environment or a pass.")
    wheel_url: str | None = _option(None, TESTING, "Test this wheel, or the wheel in this folder.")
    artifacts_url: str | None = _option(None, TESTING, "Take the build's artifacts from here.")
    shard: "Shard | None" = _option(  # noqa: RUF009
        None, {SessionKind.TESTS}, "Run shard I of N, as I/N.", parse=_parse_shard
    )
    last_failed: bool = _option(
        False, TESTING, "Run only the tests that failed last time.", alias="--lf"
    )
    url: Sequence[str] = _option(
        (),
        _REPORT,
        "A bundle, archive, data file or folder. Repeatable. Default: the COVERAGE_*_URL "
        "variables, else this run's bundles in the store.",
    )
    backend: Sequence[str] = _option((), _REPORT, "Expect every job of this backend. Repeatable.")
    suite: Sequence[str] = _option(
        (),
        _REPORT,
        "This suite's jobs, and not the ordinary ones. Repeatable; the name 'ordinary' stands for "
        "those.",
    )
    fail_under: str | None = _option(None, _REPORT, "The minimum total coverage, in percent.")
    diff_fail_under: str | None = _option(
        None, _REPORT, "The minimum coverage of changed lines, in percent."
    )
    diff_include: Sequence[str] = _option(
        (), _REPORT, "Only changed files that match this pattern count. Repeatable."
    )
    formats: str | None = _option(
        None, _REPORT, "Some of xml,json,lcov,html, or none. Default: all."
    )
    allow_partial: bool = _option(False, _REPORT, "Judge the rest when an input is unreadable.")
    out: str | None = _option(None, _REPORT, "The output folder. Default: .cardrun/report.")

    # The rest are no options. First, all words that are not cardrun's own.
    pytest_words: Sequence[str] = ()
    # The sessions that the same call of nox runs, and whether at most one of them runs tests.
    sessions: Sequence[str] = ()
    is_only_job: bool = True
    # The words with which the user has started them.
    command: Sequence[str] = NOX_COMMAND


OPTIONS: dict[str, Option] = {
    each.name: each.metadata["option"] for each in fields(Options) if each.metadata
}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")
