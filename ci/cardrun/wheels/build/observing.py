"""Watching a build, and telling what it has looked at outside its source."""

import json
import os
import posixpath
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.files import make_empty
from cardrun.base.tree import change_times, changed_names
from cardrun.envs.fingerprint import files_at
from cardrun.envs.venv import Venv
from cardrun.envs.watching.hook import (
    Notes,
    inherited_folders,
    install_guest,
    read_notes,
    watching_shell,
)
from cardrun.envs.watching.outside import CONTENT, Outside
from cardrun.guest.protocol import NO_OWNER, WATCH_FILE, Watch
from cardrun.process.run import Shell

# The names of variables are in capitals, or else they follow one of these signs.
_WORD = re.compile(r"\b_?[A-Z][A-Z0-9_]*\b|(?<=[${\"'])\w+|(?<=\$\()\w+")
# CMake looks for such a package where NAME_DIR and NAME_ROOT say.
_CMAKE_PACKAGE = re.compile(r"(?i)find_package\s*\(\s*(\w+)")
_ABSOLUTE_PATH = re.compile(r"(?:(?<![\w./}>)*$~-])|(?<=-[IL]))(?:/[\w.+@-]+){2,}")
# The host's package list stands for these.
_SYSTEM_FOLDER = re.compile(
    r"/usr/(local|s?bin|include|share|lib\w*(/[\w-]+-gnu)?)|/lib\w*/[\w-]+-gnu"
)
# Compilers look here unasked.
_DEFAULT_FOLDERS = ("/usr/local/include",)


@dataclass
class Observation:
    """It is complete after the block of `observing`. Names start at the project's top."""

    project: Path
    started_ns: int
    opens: Counter[str] = field(default_factory=Counter)
    listed: set[str] = field(default_factory=set)
    # The files that were changed, moved or linked.
    touched: set[str] = field(default_factory=set)
    # The names of the files that were opened in git's own folders.
    git_files: set[str] = field(default_factory=set)
    notes: Notes = field(default_factory=Notes)

    @property
    def programs(self) -> list[str]:
        return sorted({posixpath.basename(words[0]) for words in self.notes.commands} - {"git"})


@contextmanager
def observing(
    top: Path, project: Path, files: Sequence[str], venv: Venv, shell: Shell
) -> Iterator[Observation]:
    """`top` holds the repository, and `project` has the `files`. Also use `hooked`."""
    observation = Observation(project, time.time_ns())
    times_before = change_times(project, files)
    notes_folder = make_empty(_notes_folder(venv))
    with watching_shell(top, shell) as seen:
        yield observation

    prefix = "" if project == top else f"{project.relative_to(top)}/"
    observation.opens.update({file: seen.opens[prefix + file] for file in files})
    observation.listed = {posixpath.relpath(folder, prefix or ".") for folder in seen.listed}
    observation.touched = changed_names(times_before, change_times(project, files))
    observation.git_files = {
        posixpath.basename(name) for name in seen.opens if "/.git/" in f"/{name}/"
    }

    # Without notes, nothing is known about the build's Python either.
    unknown = Notes(commands=[["python"]])
    observation.notes = read_notes(notes_folder / NO_OWNER, venv.folder) or unknown


@contextmanager
def hooked(venv: Venv) -> Iterator[None]:
    """While the block runs, the environment's Python takes notes."""
    watch: Watch = {
        "notes_folder": str(_notes_folder(venv)),
        "skipped": inherited_folders(venv),
        "kept": [],
        "variables": [""],
    }
    install_guest(venv, "watching", "watch_build")
    (venv.folder / WATCH_FILE).write_text(json.dumps(watch))
    try:
        yield
    finally:
        (venv.folder / WATCH_FILE).unlink(missing_ok=True)


def _notes_folder(venv: Venv) -> Path:
    return venv.folder.with_name("notes")


def words_in(texts: Iterable[str]) -> set[str]:
    """The words by which a program that reads these texts may ask for a variable."""
    words = set()
    for text in texts:
        words.update(_WORD.findall(text))
        for package in _CMAKE_PACKAGE.findall(text):
            words.update([f"{package}_DIR", f"{package}_ROOT", f"{package.upper()}_ROOT"])
    return words


def folders_named(texts: Iterable[str], outside: Outside, started_ns: int) -> dict[str, list[str]]:
    """The outside paths in these texts, each with the names at its top that the build wrote."""
    paths = {*_DEFAULT_FOLDERS}
    for text in texts:
        paths.update(map(os.path.normpath, _ABSOLUTE_PATH.findall(text)))
        if text.startswith("/") and os.path.exists(text):
            paths.add(os.path.normpath(text))  # Such a path may be short, or have any character.

    folders = {}
    for path in sorted(paths):
        name = outside.name(CONTENT, path)
        on_host = outside.on_host(name)
        # What starts in no folder of this host is no path, and may be a secret.
        if not on_host or not os.path.exists(Path(*on_host.parts[:2])):
            continue
        if outside.counts(path) and not _SYSTEM_FOLDER.fullmatch(path):
            new = [file for file, status in files_at(on_host) if status.st_ctime_ns >= started_ns]
            folders[name] = sorted({file.partition("/")[0] for file in new})
    return folders
