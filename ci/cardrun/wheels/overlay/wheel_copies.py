"""Which members of a wheel are exact copies of the project's files, and of which ones.

Unlike `shipped.py`, this never takes the likeliest of several files. An edit that is laid over the
wrong member would give a wheel that no build gives.
"""

import hashlib
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from cardrun.base.files import parent_folders
from cardrun.source.tree import SourceTree
from cardrun.wheels.wheel import installed_name

VERSION_FILE = re.compile(r"(?i)(.*/)?_*(version|about)_*(\.\w+)?")
# A build writes such a file about itself, and not from the project's modules.
_BUILD_STAMP = re.compile(r"(?i)(.*/)?_*((git_)?version(_info)?|about|build_?info)_*(\.\w+)?")
_TEST_OR_DOC = re.compile(
    r"""(.*/)?([^/]*[-_])?(tests?|testing|docs?|examples?|benchmarks?|cases)([-_][^/]*)?/.*
        | \.(github|gitlab|buildkite)/.*
        | (.*/)?(test_[^/]*|[^/]*_test|conftest)\.py
        | .*\.(md|rst)
    """,
    re.VERBOSE,
)
# An installer moves or changes the members of these folders.
_SPECIAL_MEMBER = re.compile(r"[^/]+\.(dist-info|data)/")
_COMPILED_SUFFIXES = (".so", ".pyd", ".pyc", ".pyi")


@dataclass
class WheelCopies:
    # For each file, the members that are copies of it.
    members: dict[str, list[str]] = field(default_factory=dict)
    # The files that cannot be laid over the wheel, each with the reason.
    doubts: dict[str, str] = field(default_factory=dict)
    # The project's folders from which the wheel's packages come.
    folders: set[str] = field(default_factory=set)
    # The text files in the wheel that are no copies, apart from version files.
    generated: list[str] = field(default_factory=list)
    # The files from which some of those came, to judge by their places.
    rewritten: list[str] = field(default_factory=list)


def is_test_or_doc(file: str) -> bool:
    return _TEST_OR_DOC.fullmatch(file) is not None


def files_by_content(tree: SourceTree) -> dict[str, list[str]]:
    """The regular files by their SHA-256."""
    files = defaultdict(list)
    for file, fingerprint in tree.fingerprints.items():
        if not fingerprint.startswith("l"):
            files[fingerprint[1:]].append(file)
    return files


def find_copies(archive: zipfile.ZipFile, tree: SourceTree) -> WheelCopies:
    copies = WheelCopies()
    candidates = _identical_files(archive, tree)

    others = []
    for member in list(candidates):
        if _SPECIAL_MEMBER.match(installed_name(member)):
            for file in _plausible(archive, member, candidates.pop(member)):
                copies.doubts[file] = f"the wheel has it as {member}"
                if ".data/" in member:
                    copies.folders.add(posixpath.dirname(file))
        elif not candidates[member]:
            others.append(member)
            del candidates[member]

    origins, moves = _find_origins(archive, candidates)
    for member, file in origins.items():
        copies.members.setdefault(file, []).append(member)
        copies.folders.update(_package_folders(installed_name(member), file))

    for member, files in candidates.items():
        rivals = _plausible(archive, member, files)
        if member in origins:
            # The build may have put an identical file, which ships nowhere else, in its place.
            unplaced = [file for file in rivals if file not in copies.members]
            is_contested = not all(is_test_or_doc(file) for file in unplaced)
            if not is_contested or not archive.getinfo(member).file_size:
                continue
            rivals = [origins[member], *unplaced]
        for file in rivals:
            copies.doubts[file] = f"it is not certain that {member} in the wheel is its copy"

    _add_compiled(copies, others)
    _add_generated(copies, archive, others, moves, tree)
    _add_namesake_folders(copies, archive, tree)
    copies.folders -= {"", "."}
    return copies


def _identical_files(archive: zipfile.ZipFile, tree: SourceTree) -> dict[str, list[str]]:
    by_content = files_by_content(tree)
    sizes = {(tree.folder / files[0]).stat().st_size for files in by_content.values()}

    identical = {}
    for member in archive.infolist():
        if member.is_dir():
            continue

        checksum = hashlib.sha256()
        if member.file_size in sizes:
            with archive.open(member) as content:
                while block := content.read(1 << 20):
                    checksum.update(block)
            identical[member.filename] = by_content.get(checksum.hexdigest(), [])
        else:
            identical[member.filename] = []
    return identical


def _plausible(archive: zipfile.ZipFile, member: str, files: list[str]) -> list[str]:
    """Empty files are all alike, so only the name links one to a member."""
    if archive.getinfo(member).file_size:
        return files
    return [file for file in files if posixpath.basename(file) == posixpath.basename(member)]


def _find_origins(
    archive: zipfile.ZipFile, candidates: Mapping[str, list[str]]
) -> tuple[dict[str, str], set[tuple[str, str]]]:
    """Return each member's file, and the moves that the files with a unique content show."""
    moves = set()
    for member, files in candidates.items():
        if len(files) == 1 and archive.getinfo(member).file_size:
            move = _move(installed_name(member), files[0])
            if move:
                moves.add(move)

    origins = {}
    for member, files in candidates.items():
        name = installed_name(member)
        places = {start + name.removeprefix(to) for to, start in moves if name.startswith(to)}
        fitting = places.intersection(files)
        if not fitting:
            fitting = {file for file in files if f"/{file}".endswith(f"/{name}")}
        if len(fitting) == 1:
            origins[member] = fitting.pop()
    return origins, moves


def _move(name: str, file: str) -> tuple[str, str] | None:
    """How the starts of two paths differ, such as ("", "src/"). None if the file was renamed."""
    name_parts = name.split("/")
    file_parts = file.split("/")
    if name_parts[-1] != file_parts[-1]:
        return None

    while name_parts and file_parts and name_parts[-1] == file_parts[-1]:
        name_parts.pop()
        file_parts.pop()
    return "".join(f"{part}/" for part in name_parts), "".join(f"{part}/" for part in file_parts)


def _package_folders(name: str, file: str) -> list[str]:
    """The folders above a file that stand for folders of the wheel."""
    folders = []
    for in_wheel, in_project in zip(parent_folders(name), parent_folders(file), strict=False):
        if in_wheel == ".":
            break
        folders.append(in_project)
        if posixpath.basename(in_wheel) != posixpath.basename(in_project):
            break
    return folders


def _add_compiled(copies: WheelCopies, others: list[str]) -> None:
    """Cython and mypyc leave a module's source in the wheel, but Python imports their product."""
    products = {}
    for member in others:
        if member.endswith(_COMPILED_SUFFIXES):
            folder, name = posixpath.split(member.replace("__pycache__/", ""))
            products[posixpath.join(folder, name.partition(".")[0])] = member

    for file, members in copies.members.items():
        modules = [member.removesuffix(".py") for member in members if member.endswith(".py")]
        for module in modules:
            for path in products.keys() & {module, *parent_folders(module)}:
                copies.doubts[file] = f"the build makes {products[path]} from it"


def _add_generated(
    copies: WheelCopies,
    archive: zipfile.ZipFile,
    others: list[str],
    moves: set[tuple[str, str]],
    tree: SourceTree,
) -> None:
    for member in others:
        with archive.open(member) as content:
            head = content.read(1024)
        if not head or b"\0" in head or _BUILD_STAMP.fullmatch(member):
            continue

        copies.generated.append(member)
        name = installed_name(member)
        places = {start + name.removeprefix(to) for to, start in moves if name.startswith(to)}
        copies.rewritten += sorted(places & tree.fingerprints.keys())


def _add_namesake_folders(copies: WheelCopies, archive: zipfile.ZipFile, tree: SourceTree) -> None:
    """A package may ship none of its files unchanged."""
    packages = {installed_name(name).partition("/")[0] for name in archive.namelist()}

    for folder in {folder for file in tree.files for folder in parent_folders(file)}:
        parent, name = posixpath.split(folder)
        if name in packages and not is_test_or_doc(f"{parent}/"):
            copies.folders.add(folder)
