"""Telling the files that a build has only shipped from those that it has read."""

import hashlib
import io
import os
import posixpath
import re
import zipfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from cardrun.base.errors import UsageError
from cardrun.base.files import parent_folders
from cardrun.base.hashing import digest, source_hash
from cardrun.base.toml import read_toml
from cardrun.model.builds import SourceUse
from cardrun.source.tree import SourceTree
from cardrun.wheels.build.observing import Observation
from cardrun.wheels.mapping.wheel_map import WheelMap
from cardrun.wheels.wheel import installed_name

# These packages copy a module into the wheel as it is, unless they open it again.
_PACKERS = frozenset(
    {
        *("setuptools", "distutils", "wheel", "flit_core", "hatchling", "pdm", "poetry"),
        *("scikit_build_core", "skbuild", "mesonpy", "pip", "build", "auditwheel"),
    }
)
# An installer moves or changes the members of these folders.
_SPECIAL_MEMBER = re.compile(r"[^/]+\.(dist-info|data)/")
_COMPILED_SUFFIXES = (".so", ".pyd", ".pyc", ".pyi")
_OWN_TABLES = re.compile(r"(?ms)^\[+tool\.cardrun\b.*?(?=^\[(?!\[?tool\.cardrun)|\Z)")
_BLOCK_SIZE = 1 << 20


def describe_use(
    tree: SourceTree, observation: Observation, wheel: Path, artifacts: Collection[Path]
) -> tuple[SourceUse, WheelMap]:
    packed = {os.path.relpath(os.path.realpath(path), observation.project) for path in artifacts}
    opened = [file for file in tree.files if observation.opens[file] or file in packed]
    with open_wheel(wheel) as archive:
        members = {
            installed_name(name): name for name in archive.namelist() if not name.endswith("/")
        }
        sizes = {os.lstat(tree.folder / file).st_size for file in opened}
        checksums = {name: _checksum(archive, member, sizes) for name, member in members.items()}
        modules = [name for name in members if name.endswith(".py")]
        hashes = {name: source_hash(archive.read(members[name])) for name in modules}

    wheel_map = WheelMap(
        modules, hashes.get, tree.folder, opened, links=tree.links.intersection(opened)
    )
    copies = wheel_map.certain_copies(checksums, tree.fingerprints)
    # Stubs that the project has written itself are no product of the build.
    made = members.keys() - copies.values()
    doubted = _doubted(observation, copies, wheel_map, made, artifacts)
    measured = tree.fingerprints.keys() & {
        look.path.removeprefix(f"{observation.project}/")
        for look in observation.notes.looks
        if look.kind == "size" and not look.package
    }
    doubted |= measured
    copies = {file: members[name] for file, name in copies.items() if file not in doubted}

    files = dict(tree.fingerprints)
    for file in filter(is_pyproject, opened):
        is_copied = files[file][1:] in checksums.values()
        if not is_copied and file not in packed:
            files[file] = fingerprint_for_build(tree, file)

    read = sorted({*opened, *observation.touched, *measured} - copies.keys())
    untracked = tree.manifest.untracked if "index" in observation.git_files else []
    return SourceUse(files, untracked, copies, read, sorted(observation.listed)), wheel_map


def is_pyproject(file: str) -> bool:
    return posixpath.basename(file) == "pyproject.toml"


def text_for_build(tree: SourceTree, file: str) -> str:
    """A file's text, without cardrun's own settings."""
    text = (tree.folder / file).read_text(errors="replace")
    return _OWN_TABLES.sub("", text).strip() if is_pyproject(file) else text


def fingerprint_for_build(tree: SourceTree, file: str) -> str:
    """That of a pyproject.toml, without cardrun's own settings."""
    try:
        settings = read_toml(tree.folder / file)
        tools = dict(settings.pop("tool", {}))
    except (UsageError, TypeError, ValueError):
        return tree.fingerprints[file]

    tools.pop("cardrun", None)
    return tree.fingerprints[file][0] + digest(repr([settings, tools]), text_for_build(tree, file))


def _doubted(
    observation: Observation,
    copies: Mapping[str, str],
    wheel_map: WheelMap,
    made: Collection[str],
    artifacts: Collection[Path],
) -> set[str]:
    """The files with a copy of which the build may have made more. `made` are the other names."""
    looks = [look for look in observation.notes.looks if look.kind in ("read", "write")]
    project = f"{observation.project}/"
    by_packer = {look.path.removeprefix(project) for look in looks if look.package in _PACKERS}

    # The paths that other code has used: the files themselves, and their staged copies.
    used = {os.path.realpath(path) for path in artifacts}
    staged: set[str] = set()
    endings = {*copies.values(), *made}
    for look in looks:
        if look.package in _PACKERS:
            if look.kind == "write" and "-info/" not in f"{look.path}/":
                staged.update([look.path, posixpath.dirname(look.path)])
        elif (
            look.kind == "read" and look.path in staged and endings.isdisjoint(_endings(look.path))
        ):
            return set(copies)  # It may have read the whole wheel, or a copy under another name.
        else:
            used.add(look.path)
    originals = {project + file for file in observation.opens}
    used_endings = {ending for path in used - originals for ending in _endings(path)}

    def is_only_shipped(file: str, name: str) -> bool:
        is_seen = file in by_packer or bool(observation.programs)
        is_used = project + file in used or name in used_endings or file in observation.touched
        return observation.opens[file] == 1 and is_seen and not is_used

    # A program that has rewritten one module, as hipify does, may rewrite another after an edit.
    rewritten_types = set()
    for name, file in wheel_map.origins.items():
        if is_only_shipped(file, name) and not wheel_map.is_identical(name, file):
            rewritten_types.add(posixpath.splitext(file)[1])

    compiled = _compiled_modules(made)
    doubted = set()
    for file, name in copies.items():
        module, suffix = posixpath.splitext(name)
        is_compiled = suffix == ".py" and not compiled.isdisjoint([module, *parent_folders(module)])
        is_special = _SPECIAL_MEMBER.match(name)
        if (
            is_compiled
            or is_special
            or suffix in rewritten_types
            or not is_only_shipped(file, name)
        ):
            doubted.add(file)
    return doubted


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _compiled_modules(names: Iterable[str]) -> set[str]:
    """Cython and mypyc leave a module's source in the wheel, but Python imports their product."""
    modules = set()
    for name in names:
        if name.endswith(_COMPILED_SUFFIXES):
            folder, file_name = posixpath.split(name.replace("__pycache__/", ""))
            modules.add(posixpath.join(folder, file_name.partition(".")[0]))
    return modules


def open_wheel(wheel: Path) -> zipfile.ZipFile:
    """A damaged wheel is reported when a job installs it. Here it ships nothing."""
    return (
        zipfile.ZipFile(wheel) if zipfile.is_zipfile(wheel) else zipfile.ZipFile(io.BytesIO(), "w")
    )


def _checksum(archive: zipfile.ZipFile, member: str, sizes: Collection[int]) -> str:
    """A member of another size than these is no copy, and is not read."""
    if archive.getinfo(member).file_size not in sizes:
        return ""

    checksum = hashlib.sha256()
    with archive.open(member) as content:
        while block := content.read(_BLOCK_SIZE):
            checksum.update(block)
    return checksum.hexdigest()
