"""The project's pytest settings, and which of its files and names are tests under them."""

import configparser
import posixpath
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from cardrun.base.errors import UsageError
from cardrun.base.files import is_within, read_text
from cardrun.base.toml import read_toml

# In pytest's own order. The first four count even when they are empty.
_CONFIG_FILES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg"),
)


@dataclass(frozen=True)
class Naming:
    config_file: str | None = None
    testpaths: Sequence[str] = ()
    python_files: Sequence[str] = ("test_*.py", "*_test.py")
    python_classes: Sequence[str] = ("Test",)
    python_functions: Sequence[str] = ("test",)
    norecursedirs: Sequence[str] = (
        *("*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv", "{arch}"),
    )

    def is_test_class(self, name: str) -> bool:
        return _starts_or_matches(name, self.python_classes)

    def is_test_function(self, name: str) -> bool:
        return _starts_or_matches(name, self.python_functions)

    def is_test_file(self, file: str) -> bool:
        return file.endswith(".py") and _matches(file, self.python_files)

    def finds(self, path: str, file: str) -> bool:
        """Whether pytest, given `path`, would collect `file`."""
        if file == path:
            return file.endswith(".py")
        if not (is_within(file, path) and self.is_test_file(file)):
            return False
        between = (
            str(each) for each in PurePosixPath(file).parents if not is_within(path, str(each))
        )
        return not any(_matches(folder, self.norecursedirs) for folder in between)


def read_naming(root: Path, paths: Sequence[str]) -> Naming:
    """The settings that pytest would choose for these paths, looking no higher than `root`."""
    start = PurePosixPath(posixpath.commonpath(paths) if paths else ".")
    for folder in (start, *start.parents):
        for name in _CONFIG_FILES:
            if (file := root / folder / name).is_file() and (found := _section(file)) is not None:
                keys = (each.name for each in fields(Naming)[1:])
                lists = {key: _words(found[key]) for key in keys if key in found}
                return Naming(str(folder / name), **lists)
    return Naming()


def _section(file: Path) -> dict[str, Any] | None:
    own = "pytest" in file.name
    if file.suffix == ".toml":
        document = read_toml(file)
        table = document.get("pytest", {}) if own else document.get("tool", {}).get("pytest")
        return dict(table.get("ini_options", table)) if own or table else None
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    try:
        parser.read_string(read_text(file), str(file))
    except configparser.Error as error:
        raise UsageError(f"{file.name} cannot be read: {error}") from None
    name = "tool:pytest" if file.name == "setup.cfg" else "pytest"
    return dict(parser[name]) if parser.has_section(name) else ({} if own else None)


def _words(value: Any) -> list[str]:
    return shlex.split(value) if isinstance(value, str) else list(value)


def _starts_or_matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name.startswith(each) or fnmatchcase(name, each) for each in patterns)


def _matches(path: str, patterns: Iterable[str]) -> bool:
    name = posixpath.basename(path)
    return any(
        fnmatchcase(f"/{path}", f"*/{each}") if "/" in each else fnmatchcase(name, each)
        for each in patterns
    )
