"""Finding all that an install reads: in its arguments, requirement files, variables and settings.

The search errs towards finding too much. A path that no installer reads costs only a needless
install when it changes.
"""

import configparser
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from cardrun.base.errors import UsageError
from cardrun.base.text import redact
from cardrun.base.toml import read_toml, strings_in
from cardrun.envs.requirements import (
    NESTED_FILE,
    expand_variables,
    local_path,
    read_lines,
    split_requirement,
)
from cardrun.process.run import Shell

# These variables set how an installer works, and not what it installs.
_IRRELEVANT_VARIABLE = re.compile(
    r"\w*(CACHE|TIMEOUT|RETRIES|CONCURRENT|PROGRESS|CERT|PROXY|TOKEN|PASSWORD|USERNAME|_LOG)\w*"
    r"|UV_(RUN_RECURSION_DEPTH|LINK_MODE|OFFLINE|PYTHON\w*|TOOL\w*|PROJECT\w*|INTERNAL\w*)"
    r"|PIP_(DISABLE_PIP_VERSION_CHECK|ROOT_USER_ACTION|QUIET|VERBOSE)"
)
# Options, variables and settings have the same words in their names.
_NAMES_FILE = re.compile(r"(?i)[rcb]|(\w+[-_])?(requirement|constraint|override|exclude)s?")
_NAMES_INDEX = re.compile(r"(?i)[fi]|url|find.links|(extra.|default.)?index(.url)?")
_NAMES_PACKAGE = re.compile(r"(?i)e|editable|path|requires|.*dependencies")
_OPTION = re.compile(r"(?:--(?P<long>[\w-]+)|-(?P<short>\w))[\s=]*(?P<value>.*)")
_ARCHIVE_SUFFIXES = (".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst")
_HASH = re.compile(r"[#&]sha\d+=|--hash")
_VCS_COMMIT = re.compile(r"\w+\+.*@[0-9a-f]{7,40}(#.*)?")
# The name of a package ends where the version in its file's name begins.
_NAME_IN_FILE = re.compile(r"(?P<name>[A-Za-z0-9]([\w.-]*?[A-Za-z0-9])??)(-\d.*|/)")


@dataclass
class InstallInputs:
    # The lines of the requirement files, and the installers' variables and settings.
    texts: list[str] = field(default_factory=list)
    # The local packages, and the local folders that packages are chosen from.
    packages: set[Path] = field(default_factory=set)
    indexes: set[Path] = field(default_factory=set)
    # The URLs of packages that a hash or a commit pins.
    pinned_urls: set[str] = field(default_factory=set)
    # The other URLs that the arguments ask for. Those in settings need not be installed.
    unpinned_urls: set[str] = field(default_factory=set)
    # The URLs of requirement files.
    remote_files: set[str] = field(default_factory=set)

    def by_name(self) -> dict[str, list[str]]:
        """The texts, each under its first word. That is no secret, and a message can show it."""
        texts = defaultdict(list)
        for text in self.texts:
            texts[re.split(r"[^\w./-]", text)[0] or "uv's settings"].append(text)
        return texts

    def names_in_indexes(self) -> set[str]:
        """The packages that the local indexes and find-links folders offer."""
        names = set()
        for index in self.indexes:
            # An index may be given as an HTML page beside its files.
            folder = index.parent if os.path.isfile(index) else index
            for path in folder.glob("*"):
                file_name = f"{path.name}/" if os.path.isdir(path) else path.name
                if parts := _NAME_IN_FILE.fullmatch(file_name):
                    names.add(str(canonicalize_name(parts["name"])))
        return names


def find_inputs(arguments: Sequence[str], shell: Shell, *, with_pip: bool) -> InstallInputs:
    """What uv, and if asked also pip, reads when it installs `arguments` in this shell."""
    search = _InstallSearch(shell)
    for line in _as_lines(arguments):
        search.add_line(line, shell.cwd)
    unpinned_urls = set(search.inputs.unpinned_urls)

    search.add_variables("UV_")
    for file in _uv_settings_files(shell):
        search.add_uv_settings(file)

    if with_pip:
        search.add_variables("PIP_")
        for file in _pip_settings_files(shell.env):
            search.add_pip_settings(file)
    return replace(search.inputs, unpinned_urls=unpinned_urls)


def on_host(path: Path, shell: Shell) -> Path:
    """Where the host has a path that the shell's commands see. A container's mounts may differ."""
    options = shell.container.added_options if shell.container else []
    for option in options:
        if option.startswith("--volume="):
            source, target, *_ = option.removeprefix("--volume=").split(":")
            if path.is_relative_to(target):
                return source / path.relative_to(target)
    return path


def plain_url(url: str) -> str:
    """A URL without its password, query and fragment."""
    return redact(url.partition("#")[0])


class _InstallSearch:
    def __init__(self, shell: Shell) -> None:
        self.inputs = InstallInputs()
        self._shell = shell
        self._files_read: set[Path] = set()
        # The options through which the present file was reached, such as "r" and then "c".
        self._via: list[str] = []

    def add_line(self, line: str, folder: Path) -> None:
        """Follow an argument, or a line of a requirement file in `folder`."""
        self._add_text(line)
        line = expand_variables(line, self._shell.env)
        self._add_text(redact(line))

        option = _OPTION.fullmatch(line)
        if not option:
            self._add_package(line, self._shell.cwd)
            return

        name = option["long"] or option["short"]
        if NESTED_FILE.fullmatch(line) or _NAMES_INDEX.fullmatch(name):
            self._add_value(name, option["value"], folder)
        if not NESTED_FILE.fullmatch(line):
            self._add_value(name, option["value"], self._shell.cwd)

    def add_variables(self, prefix: str) -> None:
        for name, value in sorted(self._shell.env.items()):
            if name.startswith(prefix) and not _IRRELEVANT_VARIABLE.fullmatch(name):
                self._add_setting(name, value)

    def add_uv_settings(self, file: Path) -> None:
        settings = _uv_settings(on_host(file, self._shell))
        if settings:
            self._add_text(redact(repr(settings)))
        for keys, value in strings_in(settings, ("uv",)):
            # No setting of uv's names a requirement file, though some have similar names.
            if not _NAMES_FILE.fullmatch(keys[-1]):
                self._add_value(keys[-1], value, file.parent)

    def add_pip_settings(self, file: Path) -> None:
        parser = configparser.RawConfigParser()
        try:
            parser.read(on_host(file, self._shell))
        except (configparser.Error, UnicodeDecodeError):
            return  # pip will say what is wrong with it.

        for section in parser.sections():
            for name, value in parser.items(section):
                if not _IRRELEVANT_VARIABLE.fullmatch(f"PIP_{name.upper().replace('-', '_')}"):
                    self._add_setting(name, value)

    def _add_text(self, text: str) -> None:
        # Each job has its own copy of the source, and all must agree on the key of a wheel.
        text = text.replace(str(self._shell.cwd), ".")
        self.inputs.texts.append(f"{text} {self._via}")

    def _add_setting(self, name: str, value: str) -> None:
        self._add_text(f"{name}={redact(value)}")
        option = name.removeprefix("UV_").removeprefix("PIP_")
        # uv separates some lists with commas, and lets an index have a name: "name=URL".
        for word in re.findall(r"[^\s,]+", value):
            self._add_value(option, re.sub(r"^[\w-]+=", "", word), self._shell.cwd)

    def _add_value(self, name: str, value: str, folder: Path) -> None:
        """Follow the value of an option, a variable or a setting."""
        if not value:
            return

        if _NAMES_FILE.fullmatch(name):
            self._via.append(name)
            self._add_file(value, folder)
            self._via.pop()
        elif _NAMES_PACKAGE.fullmatch(name):
            self._add_package(value, folder)
        elif _NAMES_INDEX.fullmatch(name):
            self._add_index(value, folder)

    def _add_index(self, location: str, folder: Path) -> None:
        path = local_path(location, folder)
        if path and os.path.exists(on_host(path, self._shell)):
            self.inputs.indexes.add(on_host(path, self._shell))

    def _add_file(self, location: str, folder: Path) -> None:
        path = local_path(location, folder)
        if path is None:
            self.inputs.remote_files.add(plain_url(location))
            return

        file = on_host(path, self._shell)
        if file in self._files_read or not os.path.isfile(file):
            return
        self._files_read.add(file)

        for line in read_lines(file):
            self.add_line(line, path.parent)

    def _add_package(self, requirement: str, folder: Path) -> None:
        location, _ = split_requirement(requirement)
        path = local_path(location, folder)

        if path is None:
            is_pinned = _HASH.search(requirement) or _VCS_COMMIT.fullmatch(location)
            urls = self.inputs.pinned_urls if is_pinned else self.inputs.unpinned_urls
            urls.add(plain_url(location))
            return

        # A bare name means a package of the index, even if a folder has that name too.
        is_path = "/" in location or location.startswith((".", "file:"))
        package = on_host(path, self._shell)
        if not is_path and not location.endswith(_ARCHIVE_SUFFIXES):
            return
        if package in self.inputs.packages or not os.path.exists(package):
            return

        self.inputs.packages.add(package)
        for keys, value in strings_in(_read_if_valid(package / "pyproject.toml")):
            if keys[-1] in ("dependencies", "requires", "path"):
                self._add_package(value, path)


def _as_lines(arguments: Sequence[str]) -> list[str]:
    """Put an option on one line with its value, as in a requirement file."""
    lines: list[str] = []
    awaits_value = False
    for argument in arguments:
        if awaits_value:
            lines[-1] += f" {argument}"
        else:
            lines.append(argument)

        name = argument.lstrip("-")
        patterns = (_NAMES_FILE, _NAMES_INDEX, _NAMES_PACKAGE)
        takes_value = any(pattern.fullmatch(name) for pattern in patterns)
        awaits_value = argument.startswith("-") and takes_value
    return lines


def _uv_settings_files(shell: Shell) -> list[Path]:
    files = _in_settings_folders("uv/uv.toml", shell.env)
    if chosen := shell.env.get("UV_CONFIG_FILE"):
        files.append(shell.cwd / chosen)

    # uv takes the project's settings from the nearest folder that has any.
    for folder in (shell.cwd, *shell.cwd.parents):
        candidates = [folder / "uv.toml", folder / "pyproject.toml"]
        if any(_uv_settings(file) for file in candidates):
            return files + candidates
    return files


def _pip_settings_files(environ: Mapping[str, str]) -> list[Path]:
    files = _in_settings_folders("pip/pip.conf", environ)
    files += [Path("/etc/pip.conf"), _home(environ) / ".pip/pip.conf"]
    if chosen := environ.get("PIP_CONFIG_FILE"):
        files.append(Path(chosen))
    return files


def _in_settings_folders(name: str, environ: Mapping[str, str]) -> list[Path]:
    user_folder = environ.get("XDG_CONFIG_HOME") or _home(environ) / ".config"
    system_folders = (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    return [Path(folder, name) for folder in (user_folder, *system_folders, "/etc")]


def _home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or os.path.expanduser("~"))


def _uv_settings(file: Path) -> object:
    document = _read_if_valid(file)
    if file.name != "pyproject.toml":
        return document

    tools = document.get("tool")
    return tools.get("uv") if isinstance(tools, dict) else None


def _read_if_valid(file: Path) -> dict[str, Any]:
    try:
        return read_toml(file)
    except UsageError:
        return {}  # It is missing, or else the installer will say what is wrong with it.
