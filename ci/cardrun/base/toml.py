"""Reading TOML from files, variables and options."""

import sys
from pathlib import Path
from typing import Any

from cardrun.base.errors import UsageError
from cardrun.base.files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error


def parse_value(text: str) -> object:
    """Read the value of a variable or an option as TOML. Text that is not TOML stays text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
