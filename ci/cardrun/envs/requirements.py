"""Reading the requirement files of a disposable copy."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.files import read_text

_NESTED = re.compile(r"(?m)^\s*(?:-[rc]|--(?:requirement|constraint))[\s=]*(\S+)")
# coverage.py is left to rise to what the guest needs.
_PIN = re.compile(r"(?mi)^(?!coverage\W)([\w.-]+)(?:\[.*?\])?( *==[^#\\\n]+?) *(?:--hash|#|\\|$)")


@dataclass
class Requirements:
    # The contents of the files, and of those that they name with -r or -c.
    texts: list[str] = field(default_factory=list)
    # What a later install must not replace.
    pins: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)


def read_requirements(files: Sequence[Path], build_dir: str) -> Requirements:
    """Lines such as `-e .[test]` are taken out of the files: the wheel stands for the project."""
    place = r"\./?" if build_dir == "." else rf"(?:\./)?{re.escape(build_dir)}/?"
    itself = re.compile(rf"(?m)^(?:-e *|--editable[ =])?(?:file:)?{place}(?:\[(.*?)\])? *(?:#.*)?$")
    queue, found = [file.resolve() for file in files], Requirements()
    for file in (each for each in queue if each.is_file()):
        if own := itself.findall(text := read_text(file)):
            file.write_text(text := itself.sub("", text), encoding="utf-8")
        found.texts.append(text)
        found.extras += re.findall(r"[\w.-]+", " ".join(own))
        found.pins += map("".join, _PIN.findall(text))
        nested = ((file.parent / name).resolve() for name in _NESTED.findall(text))
        queue += [each for each in nested if each not in queue]
    return found
