"""The built files, such as test programs, that travel beside the wheel to the test jobs."""

from collections.abc import Sequence
from pathlib import Path

from cardrun.base.errors import BuildFailed, Unavailable
from cardrun.base.files import make_empty
from cardrun.base.text import redact
from cardrun.store.download import Downloader
from cardrun.store.pack import pack
from cardrun.store.unpack import unpack

# CTest's files name programs by their full paths. This stands for the build's folder in them.
_BUILD_DIR_PLACEHOLDER = b"@CARDRUN_BUILD_DIR@"


def pack_artifacts(build_dir: Path, patterns: Sequence[str], archive: Path) -> set[Path]:
    """Return the files that were packed."""
    paths: list[Path] = []
    for pattern in patterns:
        matches = list(build_dir.glob(pattern))
        if not matches:
            raise BuildFailed(f"The build left nothing that matches '{pattern}' of 'artifacts'.")
        for match in matches:
            paths += [match, *match.rglob("*")]

    members: dict[str, Path | bytes] = {}
    for path in sorted(paths):
        if not path.is_symlink() and not path.is_file():
            continue

        name = path.relative_to(build_dir).as_posix()
        if path.suffix == ".cmake":
            members[name] = path.read_bytes().replace(bytes(build_dir), _BUILD_DIR_PLACEHOLDER)
        else:
            members[name] = path

    pack(archive, members)
    return {build_dir / name for name in members}


def unpack_artifacts(url: str, build_dir: Path, scratch: Path, downloader: Downloader) -> None:
    """Put the artifacts at their places below `build_dir`, in a job's copy of the source."""
    archive = downloader.fetch(url, scratch / "artifacts.download", "artifacts")
    unpacked = make_empty(scratch / "artifacts")
    try:
        unpack(archive, unpacked, downloader.access.limits)
    except Unavailable as error:
        raise Unavailable(f"{redact(url)} cannot be unpacked: {error}.") from error

    for path in sorted(unpacked.rglob("*")):
        if not path.is_symlink() and not path.is_file():
            continue

        if path.suffix == ".cmake" and not path.is_symlink():
            path.write_bytes(path.read_bytes().replace(_BUILD_DIR_PLACEHOLDER, bytes(build_dir)))

        name = path.relative_to(unpacked)
        _remove_outward_links(build_dir, name)
        target = build_dir / name
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)


def _remove_outward_links(build_dir: Path, name: Path) -> None:
    """A folder on the way to a file may be a link to the user's own, which we must not write to."""
    for parent in reversed(name.parents[:-1]):
        folder = build_dir / parent
        if folder.is_symlink() and not folder.resolve().is_relative_to(build_dir.resolve()):
            folder.unlink()
