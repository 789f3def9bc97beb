"""Watching a build."""

import json
import posixpath
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.files import make_empty
from cardrun.base.tree import change_times, changed_names
from cardrun.envs.venv import Venv
from cardrun.envs.watching.hook import (
    Notes,
    inherited_folders,
    install_guest,
    read_notes,
    watching_shell,
)
from cardrun.guest.protocol import NO_OWNER, WATCH_FILE, Watch
from cardrun.process.run import Shell

# With these, git reads what no watcher sees.
_GIT_DOWNLOADS = frozenset({"clone", "fetch", "pull", "ls-remote", "update"})


@dataclass
class Observation:
    """It is complete after the block of `observing`. Names start at the project's top."""

    top: Path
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
        """Those that it has started, except git if that only asks the project's repository."""
        names = set()
        for program, *arguments in self.notes.commands:
            paths = [word for word in arguments if word.startswith("/")]
            is_local = all(Path(path).is_relative_to(self.top) for path in paths)
            name = posixpath.basename(program)
            if name != "git" or not is_local or _GIT_DOWNLOADS.intersection(arguments):
                names.add(name)
        return sorted(names)


@contextmanager
def observing(
    top: Path, project: Path, files: Sequence[str], venv: Venv, shell: Shell
) -> Iterator[Observation]:
    """`top` holds the repository, and `project` has the `files`. Also use `hooked`."""
    observation = Observation(top, project, time.time_ns())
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
