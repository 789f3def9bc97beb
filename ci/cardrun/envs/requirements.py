"""Reading requirement files, and giving the installer copies that lack the project's own line."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cardrun.base.files import make_empty, read_text

_NESTED_FILE = re.compile(r"(?P<option>-[rc]|--requirements?|--constraints?)[\s=]*(?P<value>.+)")
_FIND_LINKS = re.compile(r"(?P<option>-f|--find-links)[\s=]*(?P<value>.+)")
_FILE_OPTION = re.compile(
    r"--(editable|requirement|constraint|find-links|(extra-)?index-url|no-index|(no|only)-binary)"
)
_OPTIONS_WITH_VALUES = (
    *("-e", "-r", "-c", "-f", "-i", "--editable", "--requirement", "--constraint"),
    *("--find-links", "--index-url", "--extra-index-url", "--no-binary", "--only-binary"),
)
_COMMENT = re.compile(r"(^|\s)#.*")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_REMOTE = re.compile(r"(?!file:)[a-z][a-z0-9+]*://", re.IGNORECASE)
_FILE_SCHEME = re.compile(r"^file:(//(localhost(?=/))?)?")
_EXTRA_INDEX = re.compile(r"--extra-index-url\b.*")
_OWN_INDEX = re.compile(r"(-i|--index-url)[\s=]*(?P<url>.+)|--no-index")
OLDEST_COVERAGE = "7.11.3"
_PATH_REQUIREMENT = re.compile(
    r"""(?:-e\s*|--editable[\s=]+)?
        (?:[\w.-]+\s*(?:\[(?P<extras_of_name>[^]]*)\])?\s*@\s*)?
        (?P<location>.+?)
        (?:\[(?P<extras>[^]]*)\])?
        (?:\s*;.*|\s+--.*)?       # A marker, or options such as --hash.
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Requirements:
    """What the installer is asked for."""

    # The lines of one requirement file.
    lines: list[str]
    # These lines as the user wrote them, with those of the files that they name.
    all_lines: list[str]
    # The files that say where all of their packages come from. `lines` has copies that do not.
    closed_files: list[Path] = field(default_factory=list)
    # The extras that are asked of each of the project's wheels, by its folder.
    extras: dict[Path, list[str]] = field(default_factory=dict)
    # The options that uv takes only on its command line, such as --no-build-isolation.
    options: list[str] = field(default_factory=list)

    @property
    def names_indexes(self) -> bool:
        """Whether pip would choose among indexes that the lines name."""
        return bool(self.closed_files) or any(map(_EXTRA_INDEX.fullmatch, self.all_lines))

    def adding(self, *lines: str) -> "Requirements":
        return replace(self, lines=[*self.lines, *lines], all_lines=[*self.all_lines, *lines])


def prepare_requirements(
    packages: Sequence[str],
    files: Sequence[str],
    source: Path,
    environ: Mapping[str, str],
    scratch: Path,
    *,
    wheel_folders: Sequence[Path] = (),
) -> Requirements:
    """Read the files. The project's wheels stand for their lines such as `-e .[test]`.

    Where a line must go or change, the installer gets copies, which go into `scratch`.
    """
    requirements = Requirements([], [], extras={folder: [] for folder in wheel_folders})
    make_empty(scratch)

    for number, file in enumerate(files):
        lines_by_file = read_with_nested(source / file, environ)
        lines = [line for its_lines in lines_by_file.values() for line in its_lines]
        requirements.all_lines.extend(expand_variables(line, environ) for line in lines)

        replaced = {line: "" for line in lines if _is_in_the_way(line)}
        for line in lines:
            location, extras = split_requirement(expand_variables(line, environ))
            if (path := local_path(location, source)) in requirements.extras:
                replaced[line] = ""
                requirements.extras[path] += extras

        if own_indexes := list(filter(None, map(_OWN_INDEX.fullmatch, lines))):
            closed = _write_copies(lines_by_file, replaced, environ, scratch / f"{number}-closed")
            requirements.closed_files.append(closed)
            for option in own_indexes:
                replaced[option[0]] = f"--extra-index-url {option['url']}" if option["url"] else ""

        copy = _write_copies(lines_by_file, replaced, environ, scratch / str(number))
        requirements.lines.append(f"-r {copy.as_uri()}")

    for line in _as_lines(packages):
        if line.startswith("--") and not _FILE_OPTION.match(line):
            requirements.options.append(line)
        else:
            requirements.lines.append(_moved(line, source, {}, environ))
            requirements.all_lines.append(line)
    return requirements


def _as_lines(words: Sequence[str]) -> list[str]:
    """Put an option such as -e on one line with its value."""
    lines: list[str] = []
    for word in words:
        if lines and lines[-1] in _OPTIONS_WITH_VALUES:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def _is_in_the_way(line: str) -> bool:
    """The project's wheels have no hashes, and the guest needs a recent coverage.py."""
    requirement = line.partition(" --")[0]
    if package_name(requirement) != "coverage":
        return line == "--require-hashes"

    allowed = Requirement(requirement).specifier
    named = [specifier.version.removesuffix(".*") for specifier in allowed]
    recent = allowed & f">={OLDEST_COVERAGE}"
    return not any(recent.filter([OLDEST_COVERAGE, "1000", *named]))


def read_lines(file: Path) -> list[str]:
    """A requirement file's lines, joined where they continue, without comments and blank lines."""
    lines = []
    for line in read_text(file).split("\n"):
        lines.append(_COMMENT.sub("", line))

    joined = "\n".join(lines).replace("\\\n", "")
    return [line.strip() for line in joined.split("\n") if line.strip()]


def expand_variables(text: str, environ: Mapping[str, str]) -> str:
    """Replace ${NAME}, as the installers do."""
    return _VARIABLE.sub(lambda variable: environ.get(variable[1], variable[0]), text)


def split_requirement(line: str) -> tuple[str, list[str]]:
    """The name, path or URL that a requirement is installed from, and its extras."""
    parts = _PATH_REQUIREMENT.fullmatch(line)
    if not parts:
        return line, []

    extras = parts["extras"] or parts["extras_of_name"] or ""
    return parts["location"], re.findall(r"[\w.-]+", extras)


def package_name(requirement: str) -> str:
    """The normalised name in a requirement. Any other text is returned as it is."""
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        return requirement


def local_path(location: str, base: Path) -> Path | None:
    """The path that a path or a file: URL names, whether it exists or not. None for other URLs."""
    location = location.strip("\"'")
    if _REMOTE.match(location):
        return None

    if location.startswith("file:"):
        location = unquote(_FILE_SCHEME.sub("", location).partition("#")[0])
    # uv defines this variable itself.
    location = location.replace("${PROJECT_ROOT}", str(base))
    return Path("/", os.path.normpath(base / os.path.expanduser(location)).lstrip("/"))


def read_with_nested(top_file: Path, environ: Mapping[str, str]) -> dict[Path, list[str]]:
    """The lines of a file, and of those that it names with -r or -c."""
    lines_by_file = {top_file: read_lines(top_file)}

    queue = [top_file]
    for file in queue:
        for line in lines_by_file[file]:
            option = _NESTED_FILE.fullmatch(expand_variables(line, environ))
            nested = local_path(option["value"], file.parent) if option else None
            # If the file is missing, the installer will say so.
            if nested and nested not in lines_by_file and os.path.isfile(nested):
                lines_by_file[nested] = read_lines(nested)
                queue.append(nested)
    return lines_by_file


def _write_copies(
    lines_by_file: Mapping[Path, list[str]],
    replaced: Mapping[str, str],
    environ: Mapping[str, str],
    folder: Path,
) -> Path:
    """Copy the files into one folder, and return the first. With nothing to replace, it serves."""
    if not replaced:
        return next(iter(lines_by_file))

    folder.mkdir()
    names = {file: f"{number}.txt" for number, file in enumerate(lines_by_file)}
    for file, lines in lines_by_file.items():
        kept = [replaced.get(line, _moved(line, file.parent, names, environ)) for line in lines]
        (folder / names[file]).write_text("\n".join(filter(None, kept)) + "\n", encoding="utf-8")
    return folder / "0.txt"


def _moved(line: str, folder: Path, names: Mapping[Path, str], environ: Mapping[str, str]) -> str:
    """A line of a file in `folder`, for a file elsewhere. Some options take relative paths."""
    expanded = expand_variables(line, environ)

    if nested := _NESTED_FILE.fullmatch(expanded):
        path = local_path(nested["value"], folder)
        if path:
            return f"{nested['option']} {names.get(path, path.as_uri())}"

    if links := _FIND_LINKS.fullmatch(expanded):
        path = local_path(links["value"], folder)
        if path and os.path.exists(path):
            return f"--find-links {path.as_uri()}"
    return line
