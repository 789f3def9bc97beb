"""The record of a real build: what it looked at, and so which changes need another."""

from dataclasses import dataclass
from typing import ClassVar

from cardrun.model.stamp import StampRecord


@dataclass(frozen=True)
class Reads:
    """What a build has looked at besides its source. A later run looks at the same again."""

    # What its backend has asked for, beyond `build-system.requires`.
    requirements: list[str]
    # The words that may name its variables.
    words: list[str]
    # What its Python has looked at outside the source.
    outside: list[str]
    # The outside folders that its other programs may have read, each with the names at its top
    # that the build has written.
    folders: dict[str, list[str]]
    # The programs that it has started, except its own Python and git.
    programs: list[str]
    # Whether it has opened git's files, and among them an index.
    git: bool
    git_index: bool


@dataclass(frozen=True)
class SourceUse:
    """What a build has made of its source."""

    # The fingerprint of each file.
    files: dict[str, str]
    # The files that git did not track, if the build has asked git about that.
    untracked: list[str]
    # For each file that it has only shipped, the member of the wheel.
    copies: dict[str, str]
    # The other files that it has opened or touched.
    read: list[str]
    listed: list[str]


@dataclass(frozen=True)
class BuildRecord:
    FORMAT: ClassVar[int] = 1

    # The wheel's folder, in the same part of the store as this record.
    prefix: str
    content_id: str
    commit: str | None
    # The run that has built it, and the Unix time.
    run: str
    finished: float
    reads: Reads
    source: SourceUse
    # All that decides the wheel, except the source and git.
    stamp: StampRecord
    git: StampRecord

    @property
    def wheel_id(self) -> str:
        return self.prefix.rpartition("/")[2]
