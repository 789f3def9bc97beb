"""Reading the requirement files in a job's disposable copy of the source."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.files import read_text

_NESTED_FILE = re.compile(r"(?m)^\s*(?:-[rc]|--(?:requirement|constraint))[\s=]*(\S+)")
_PIN = re.compile(
    r"""^(?!coverage\W)           # coverage.py must be free to rise to what the guest needs.
        (?P<name>[\w.-]+)
        (?:\[.*?\])?              # A constraint may have no extras.
        (?P<version>[ ]*==[^#\\\n]+?)
        [ ]*(?:--hash|\#|\\|$)
    """,
    re.MULTILINE | re.IGNORECASE | re.VERBOSE,
)


@dataclass
class Requirements:
    # The contents of the files, and of those that they name with -r or -c.
    texts: list[str] = field(default_factory=list)
    # The exact versions in them, which a later install must not replace.
    pins: list[str] = field(default_factory=list)
    # The extras that they ask of the project itself.
    extras: list[str] = field(default_factory=list)


def prepare_requirements(files: Sequence[Path], build_dir: str) -> Requirements:
    """Read the files, and remove their lines such as `-e .[test]`. The wheel stands for those."""
    project_line = _project_line_pattern(build_dir)
    requirements = Requirements()

    queue = [file.resolve() for file in files]
    for file in queue:
        if not file.is_file():
            continue  # The installer will say so.

        text = read_text(file)
        for extras in project_line.findall(text):
            requirements.extras += re.findall(r"[\w.-]+", extras)
        if project_line.search(text):
            text = project_line.sub("", text)
            file.write_text(text, encoding="utf-8")

        requirements.texts.append(text)
        requirements.pins += [pin["name"] + pin["version"] for pin in _PIN.finditer(text)]

        for name in _NESTED_FILE.findall(text):
            nested = (file.parent / name).resolve()
            if nested not in queue:
                queue.append(nested)

    return requirements


def _project_line_pattern(build_dir: str) -> re.Pattern[str]:
    """Matches a line that installs the project itself. Its one group holds the extras."""
    editable = r"(?:-e *|--editable[ =])?"
    folder = r"\./?" if build_dir == "." else rf"(?:\./)?{re.escape(build_dir)}/?"
    extras = r"(?:\[(.*?)\])?"
    comment = r" *(?:#.*)?"
    return re.compile(rf"^{editable}(?:file:)?{folder}{extras}{comment}$", re.MULTILINE)
