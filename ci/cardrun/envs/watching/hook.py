"""Putting the guest into an environment, and reading the notes that its hook takes."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from cardrun import guest
from cardrun.base.watcher import Seen, watching
from cardrun.envs.venv import Venv
from cardrun.guest.protocol import PACKAGE
from cardrun.process.run import Shell

_BYTECODE = re.compile(r"__pycache__/(?P<module>[^/]+?)\.\w+-\d+[^/]*\.pyc[^/]*$")
_PLAIN_COMMAND = re.compile(r"[\w./-]+( [\w ./:%=,@+-]*)?")
_SCRIPT_HEAD_BYTES = 1024


@dataclass(frozen=True)
class Look:
    """One note about a path."""

    # "read", "write", "stat", "size", "list", "search", "headers" or "metadata".
    kind: str
    path: str
    # The installed package whose code did it. Empty for any other code.
    package: str = ""


@dataclass
class Notes:
    """What a process and its Python children have done."""

    # In the order in which they happened.
    looks: list[Look] = field(default_factory=list)
    modules: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    # The commands that take no notes of their own.
    commands: list[list[str]] = field(default_factory=list)


def install_guest(venv: Venv, module: str, function: str) -> None:
    """Make every Python process of the environment call this function of the guest's first."""
    shutil.copytree(
        Path(guest.__file__).parent,
        venv.site_packages / PACKAGE,
        ignore=shutil.ignore_patterns("__pycache__"),
        dirs_exist_ok=True,
    )
    # Its name makes it come last, after the .pth files that make coverage.py's plugins importable.
    start_line = f"import {PACKAGE}.{module}; {PACKAGE}.{module}.{function}()\n"
    (venv.site_packages / "zz_cardrun.pth").write_text(start_line)


def watching_shell(top: Path, shell: Shell) -> AbstractContextManager[Seen]:
    """Watch what the commands of this shell open below `top`."""

    def open_file(file: Path) -> object:
        if not shell.container:
            return file.read_bytes()
        return shell.run(shell.container.python, "-IS", "-c", f"open({str(file)!a})")

    return watching(top, open_file)


def inherited_folders(venv: Venv) -> list[str]:
    """The hook may pass over these, since their packages count as a whole."""
    return [f"{folder}/" for folder in venv.inherited.site_folders] if venv.inherited else []


def read_notes(file: Path, environment: Path) -> Notes | None:
    """None if the notes are missing or damaged."""
    notes = Notes()
    try:
        for line in dict.fromkeys(file.read_bytes().splitlines()):
            kind, *values = json.loads(line)
            if kind == "module":
                notes.modules.add(values[0])
            elif kind == "variable":
                notes.variables.add(values[0])
            elif kind == "program":
                notes.commands += _unwatched(environment, *values)
            elif kind != "start":
                notes.looks.append(
                    Look(kind, _BYTECODE.sub(r"\g<module>.py", values[0]), *values[1:])
                )
    except (OSError, ValueError, TypeError, IndexError):
        return None
    return notes


def _unwatched(environment: Path, cwd: str, search_path: str, *words: str) -> Iterator[list[str]]:
    if words[:2] == ("/bin/sh", "-c") and _PLAIN_COMMAND.fullmatch(words[2]):
        words = tuple(words[2].split())  # The shell does nothing but start this.

    program, *arguments = words
    found = (
        os.path.join(cwd, program) if "/" in program else shutil.which(program, path=search_path)
    )
    if not found or not _takes_notes(Path(found), arguments, environment):
        yield list(words)


def _takes_notes(program: Path, arguments: Sequence[str], environment: Path) -> bool:
    """Whether it is the environment's Python, or a script that this runs."""
    if program.parent != environment / "bin":
        return False
    if program.name.startswith("python"):
        # Without the module `site`, Python reads no .pth file.
        return not any(re.fullmatch(r"-[A-Za-z]*S[A-Za-z]*", word) for word in arguments)

    with suppress(OSError), program.open("rb") as file:
        head = file.read(_SCRIPT_HEAD_BYTES)
        return head.startswith(b"#!") and os.fsencode(program.with_name("python")) in head
    return False
