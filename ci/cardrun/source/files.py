"""Which files make up a project, and the id of their content."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.tree import walk
from cardrun.source.git import Git
from cardrun.source.lfs import find_pointers

# Files and folders with these names are never part of a project, even if git tracks them.
_EXCLUDED_NAMES = frozenset({".cardrun", ".git", ".nox", ".venv", "__pycache__"})
_SUBMODULE_MODE = "160000"
_BLOCK_SIZE = 1 << 18
_MISSING_SUBMODULE = (
    "It is a submodule that is not checked out. Run: `git submodule update --init --recursive`."
)

_Found = tuple[str, os.stat_result]


@dataclass(frozen=True)
class Listing:
    files: list[str]
    # What the checkout has not fetched, as in a Manifest.
    unfetched: dict[str, str]
    statuses: Mapping[str, os.stat_result] = field(default_factory=dict)


def project_files(root: Path, git: Git | None, warn: Callable[[str], None]) -> Listing:
    """List tracked files, untracked ones that git doesn't ignore, and those of submodules.

    Without git it is every file, because an unpacked sdist needs files that its .gitignore names.
    """
    missing_submodules: list[Path] = []
    found = (
        _list_with_git(git, missing_submodules) if git else _files_and_links(root, is_disposable)
    )
    statuses = {
        name: item for name, item in sorted(found) if _EXCLUDED_NAMES.isdisjoint(name.split("/"))
    }
    unfetched = find_pointers(str(root), statuses)
    for path in missing_submodules:
        unfetched[path.relative_to(root).as_posix()] = _MISSING_SUBMODULE

    links = [name for name, status in statuses.items() if stat.S_ISLNK(status.st_mode)]
    for link in links:
        if _leads_outside(root, link):
            warn(
                f"The link {link} leads out of the project, so it will dangle in the archive. Set "
                "'project' to a folder above, and 'build-dir' to the package's."
            )

    # git still lists the files of a folder that has since become a link.
    link_prefixes = tuple(f"{link}/" for link in links)
    statuses = {name: item for name, item in statuses.items() if not name.startswith(link_prefixes)}
    return Listing(list(statuses), unfetched, statuses)


def all_files(root: Path) -> list[str]:
    """List the files of an unpacked archive."""
    return sorted(name for name, _ in _files_and_links(root, lambda folder: False))


def stat_files(root: Path, names: Iterable[str]) -> dict[str, os.stat_result]:
    return {name: os.lstat(f"{root}/{name}") for name in names}


def outside_link_targets(root: Path, names: Iterable[str]) -> dict[str, tuple[int, int]]:
    """The size and time of each file that an absolute link leads to, by its path.

    The content id has only the text of such a link. The files are not read, because a link may
    lead to a folder of models.
    """
    statuses = {}
    for name in names:
        link = f"{root}/{name}"
        if not os.path.islink(link) or not os.path.isabs(os.readlink(link)):
            continue

        target = os.path.realpath(link)
        # What cannot be read here cannot be read by the build either.
        with suppress(OSError):
            statuses[target] = os.stat(target)
            for inner, status in walk(target, skip_names=_EXCLUDED_NAMES, follow_links=True):
                statuses[os.path.realpath(f"{target}/{inner}")] = status

    files = {path: status for path, status in statuses.items() if stat.S_ISREG(status.st_mode)}
    return {path: (status.st_size, status.st_mtime_ns) for path, status in files.items()}


def content_id(root: Path, names: Iterable[str]) -> str:
    """Hash names, contents, executable bits and link targets, but not times, owners or history."""
    return id_of(fingerprint_files(root, names))


def id_of(fingerprints: Mapping[str, str]) -> str:
    """The content id of the files with these fingerprints, in this order."""
    checksum = hashlib.sha256()
    for name, fingerprint in fingerprints.items():
        kind = fingerprint[0].encode()
        checksum.update(os.fsencode(name) + b"\0" + kind + bytes.fromhex(fingerprint[1:]))
    return checksum.hexdigest()[:32]


def fingerprint_files(root: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: _fingerprint(f"{root}/{name}") for name in names}


def _fingerprint(path: str) -> str:
    """Return a letter for the kind of file, followed by the hash of its content or target."""
    mode = os.lstat(path).st_mode
    if stat.S_ISLNK(mode):
        target = os.fsencode(os.readlink(path))
        return "l" + hashlib.sha256(target).hexdigest()

    checksum = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(_BLOCK_SIZE):
            checksum.update(block)

    kind = "x" if mode & stat.S_IXUSR else "f"
    return kind + checksum.hexdigest()


def _leads_outside(root: Path, link: str) -> bool:
    """Tell whether a relative link climbs above `root`. An absolute one works from anywhere."""
    target = os.path.join(os.path.dirname(link), os.readlink(root / link))
    return os.path.normpath(target).split("/")[0] == ".."


def _list_with_git(git: Git, missing_submodules: list[Path]) -> Iterator[_Found]:
    absent = set()
    folder = str(git.folder)
    for name in git.names("ls-files", "-z", "--cached", "--others", "--exclude-standard"):
        try:
            status = os.lstat(f"{folder}/{name}")
        except OSError:
            status = None
        if status and _is_file_or_link(status):
            yield name, status
            continue

        path = git.folder / name
        if (path / ".git").exists():
            submodule = name.rstrip("/")
            for inner_name, status in _list_with_git(Git(path, git.environ), missing_submodules):
                yield f"{submodule}/{inner_name}", status
        else:
            absent.add(name)

    if absent:
        for entry in git.names("ls-files", "-z", "--stage"):
            name = entry.partition("\t")[2]
            if entry.startswith(_SUBMODULE_MODE) and name in absent:
                missing_submodules.append(git.folder / name)


def _files_and_links(root: Path, skip_folder: Callable[[str], bool]) -> Iterator[_Found]:
    for name, status in walk(root, skip_names=_EXCLUDED_NAMES, skip_folder=skip_folder):
        if _is_file_or_link(status):
            yield name, status


def _is_file_or_link(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)


def is_disposable(folder: Path | str) -> bool:
    """Tell whether a folder is a virtual environment, or ignores itself like a cache or report."""
    if Path(folder, "pyvenv.cfg").is_file():
        return True

    gitignore = Path(folder, ".gitignore")
    if not gitignore.is_file():
        return False

    lines = gitignore.read_bytes().splitlines()
    rules = [line for line in lines if line and not line.startswith(b"#")]
    return rules == [b"*"]
