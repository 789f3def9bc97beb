"""Finding the settings file that coverage.py cannot decode, since its error does not name it."""

import os
from pathlib import Path

# coverage.py looks for its settings in these files, in this order.
_SETTINGS_FILES = (".coveragerc", ".coveragerc.toml", "setup.cfg", "tox.ini", "pyproject.toml")


def explain_decode_error(error: UnicodeDecodeError, project: str) -> str:
    chosen = os.environ.get("COVERAGE_RCFILE")
    names = [chosen] if chosen else _SETTINGS_FILES

    for name in names:
        path = Path(project, name)
        if not path.is_file():
            continue

        content = path.read_bytes()
        try:
            content.decode()
        except UnicodeDecodeError as cause:
            line = content.count(b"\n", 0, cause.start) + 1
            return f"{name}: line {line} is not UTF-8. Save the file as UTF-8."

    return str(error)
