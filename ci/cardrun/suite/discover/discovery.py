"""What is a test: by the project's pytest settings, and by the usual names of test folders."""

import configparser
import posixpath
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase, translate
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from cardrun.base.errors import UsageError
from cardrun.base.files import is_within, read_text
from cardrun.base.toml import read_toml
from cardrun.model.jobs import Job
from cardrun.suite.arguments import option_values, split_options
from cardrun.suite.discover.registered import registered_by_project

# pytest looks for its settings in this order.
_CONFIG_FILES = (
    "pytest.toml",
    ".pytest.toml",
    "pytest.ini",
    ".pytest.ini",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
_LIST_SETTINGS = (
    "testpaths",
    "python_files",
    "python_classes",
    "python_functions",
    "norecursedirs",
)
_NORECURSEDIRS = ("*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv", "{arch}")
_NOTHING = "(?!)"  # This expression never matches.
# At the top of a project, a folder with such a name holds tests.
TEST_FOLDERS = ("tests", "test", "testing")
_TEST_DEFINITION = re.compile(rb"(?m)^\s*(async )?(def test|class Test)")


@dataclass(frozen=True)
class PytestSettings:
    """The settings that decide what pytest collects, with pytest's own defaults."""

    config_file: str | None = None
    testpaths: Sequence[str] = ()
    python_files: Sequence[str] = ("test_*.py", "*_test.py")
    python_classes: Sequence[str] = ("Test",)
    python_functions: Sequence[str] = ("test",)
    norecursedirs: Sequence[str] = _NORECURSEDIRS
    addopts: Sequence[str] = ()
    # Those names of cardrun's markers that the project has registered for its own use.
    own_markers: Sequence[str] = ()

    def is_test_class(self, name: str) -> bool:
        return _name_matches(name, self.python_classes)

    def is_test_function(self, name: str) -> bool:
        return _name_matches(name, self.python_functions)

    def is_test_file(self, file: str) -> bool:
        """Whether a file is named as a test file is."""
        return file.endswith(".py") and _path_matches(file, self.python_files)

    def collects(self, path: str, file: str) -> bool:
        """Whether pytest would collect `file` if it were given `path`."""
        if file == path:
            return file.endswith(".py")
        return is_within(file, path) and self.is_test_file(file) and self.reaches(path, file)

    def reaches(self, path: str, file: str) -> bool:
        """Whether pytest would look into the folder of a file that lies below `path`."""
        folder = file.rpartition("/")[0]
        while folder not in (path, ""):
            if _path_matches(folder, self.norecursedirs):
                return False
            folder = folder.rpartition("/")[0]
        return True


def is_test_code(file: str, read: Callable[[str], bytes]) -> bool:
    """Whether a Python file belongs to the tests, and not to the product that they test."""
    *folders, name = file.split("/")
    if name == "conftest.py" or "tests" in folders:
        return True
    if folders and folders[0] in TEST_FOLDERS:
        return True
    if not PytestSettings().is_test_file(file):
        return False

    # In a package, a module such as test_utils.py is part of the product unless it holds tests.
    return not folders or _TEST_DEFINITION.search(read(file)) is not None


def is_test_inside_package(path: str, settings: PytestSettings, *, is_shipped: bool) -> bool:
    """Whether a file or folder inside one of the wheel's packages belongs to the tests."""
    name = posixpath.basename(path)
    if name == "tests":
        return True
    if is_shipped:
        return False
    return name in ("test", "conftest.py") or settings.is_test_file(path)


def pytest_settings_of(job: Job, root: Path) -> PytestSettings:
    return read_pytest_settings(root, job.own_paths, options_in_settings(job))


def options_in_settings(job: Job) -> list[str]:
    """The options for pytest that cardrun's settings give, in the order in which it reads them."""
    variables = {**job.settings.env, **job.settings.test_env}
    return [*split_options(variables.get("PYTEST_ADDOPTS", "")), *job.settings.pytest_args]


def read_pytest_settings(
    root: Path, paths: Sequence[str], options: Sequence[str] = ()
) -> PytestSettings:
    """The settings that pytest would choose for these paths, looking no higher than `root`."""
    config_file, section = _find_section(root, paths, option_values(options, "-c", "--config-file"))
    addopts = split_options((section | _overrides(options)).get("addopts"))
    section |= _overrides([*addopts, *options])

    return PytestSettings(
        config_file=config_file,
        addopts=tuple(addopts),
        own_markers=registered_by_project(root, paths, section.get("markers", ())),
        **_read_lists(section, config_file),
    )


def _overrides(options: Sequence[str]) -> dict[str, Any]:
    assignments = [text.partition("=") for text in option_values(options, "-o", "--override-ini")]
    return {key: value for key, _, value in assignments}


def _find_section(
    root: Path, paths: Sequence[str], named_files: Sequence[str]
) -> tuple[str | None, dict[str, Any]]:
    if named_files:
        name = posixpath.normpath(named_files[-1])
        if not (root / name).exists():
            raise UsageError(f"pytest's option -c names {name}, which the source lacks.")
        return name, _read_section(root / name) or {}

    start = PurePosixPath(posixpath.commonpath(paths) if paths else ".")
    for folder in (start, *start.parents):
        for name in _CONFIG_FILES:
            section = _read_section(root / folder / name)
            if section is not None:
                return str(folder / name), section
    return None, {}


def _read_section(file: Path) -> dict[str, Any] | None:
    """pytest's part of a file. None if it has none, so that pytest would look further."""
    if not file.is_file():
        return None

    section = _read_toml_section(file) if file.suffix == ".toml" else _read_ini_section(file)
    if section is None and "pytest" in file.name:
        return {}  # pytest's own files count even when they are empty.
    return section


def _read_toml_section(file: Path) -> dict[str, Any] | None:
    document = read_toml(file)
    if file.name not in ("pytest.toml", ".pytest.toml"):
        document = document.get("tool", {})

    table = document.get("pytest")
    if not table:
        return None
    return dict(table.get("ini_options", table))


def _read_ini_section(file: Path) -> dict[str, Any] | None:
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    try:
        parser.read_string(read_text(file), str(file))
    except configparser.Error as error:
        raise UsageError(f"{file.name} cannot be read: {error}") from error

    name = "tool:pytest" if file.suffix == ".cfg" else "pytest"
    return dict(parser[name]) if parser.has_section(name) else None


def _read_lists(section: dict[str, Any], file: str | None) -> dict[str, list[str]]:
    lists = {}
    for key in _LIST_SETTINGS:
        if key not in section:
            continue

        value = section[key]
        try:
            words = shlex.split(value) if isinstance(value, str) else list(value)
        except (ValueError, TypeError) as error:
            raise UsageError(f"pytest's setting {key} in {file} is no list: {error}.") from error
        lists[key] = [str(word) for word in words]
    return lists


def _name_matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name.startswith(pattern) or fnmatchcase(name, pattern) for pattern in patterns)


def _path_matches(path: str, patterns: Iterable[str]) -> bool:
    """As in pytest, a pattern with a slash matches the end of the path, and any other its name."""
    for_names, for_paths = _compile(tuple(patterns))
    return bool(for_names.match(path.rpartition("/")[2]) or for_paths.match(f"/{path}"))


@cache
def _compile(patterns: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """One expression for the patterns of names, and one for those of paths."""
    names = [translate(pattern) for pattern in patterns if "/" not in pattern]
    paths = [translate(f"*/{pattern}") for pattern in patterns if "/" in pattern]
    return re.compile("|".join(names) or _NOTHING), re.compile("|".join(paths) or _NOTHING)
