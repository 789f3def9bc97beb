"""Where archives, wheels, bundles and durations are kept. `model/keys.py` names the keys."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.files import atomic_write, draft_of, link_or_copy, make_ignored
from cardrun.base.text import redact
from cardrun.model.keys import pull_request_prefix
from cardrun.store.checksums import record_checksum, remove_old_checksums
from cardrun.store.download import local_path
from cardrun.store.remote import Access


class Store(Protocol):
    def below(self, prefix: str) -> "Store":
        """Return the part of the store under a prefix, as a store of its own."""

    def put(self, key: str, file: Path, *, replace: bool = True) -> str:
        """Store a file whole and return its URL. Without `replace`, the first one stays."""

    def url(self, key: str) -> str:
        """Return the URL that `download.fetch` reads, whether or not the key exists."""

    def keys(self, prefix: str) -> list[str]:
        """List the keys below a folder-like prefix, newest first."""


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def below(self, prefix: str) -> "FolderStore":
        return FolderStore(self.folder / prefix)

    def put(self, key: str, file: Path, *, replace: bool = True) -> str:
        path = self.folder / key
        with self._explain_errors("written"):
            # A folder that already holds files is the user's, and gets no .gitignore.
            is_new = not self.folder.is_dir() or not any(self.folder.iterdir())
            if is_new:
                make_ignored(self.folder)

            record_checksum(path, file)
            if replace:
                with atomic_write(path) as draft:
                    shutil.copyfile(file, draft)
                remove_old_checksums(path)
            else:
                _copy_if_absent(file, path)

        return self.url(key)

    def link(self, key: str, file: Path) -> None:
        """Like `put`, for a file that nobody will change. The two share their room on the disk."""
        path = self.folder / key
        with self._explain_errors("written"):
            record_checksum(path, file)
            with atomic_write(path) as draft:
                link_or_copy(file, draft)
            remove_old_checksums(path)

    def remove_matching(self, pattern: str, *, keep: str) -> None:
        """Remove the files whose keys match, except one. Those of other users may have to stay."""
        for path in self.folder.glob(pattern):
            if path != self.folder / keep:
                with suppress(OSError):
                    path.unlink()

    def url(self, key: str) -> str:
        return (self.folder / key).as_uri()

    def keys(self, prefix: str) -> list[str]:
        with self._explain_errors("read"):
            # Hidden files are checksums and drafts.
            files = [path for path in (self.folder / prefix).rglob("[!.]*") if path.is_file()]
            files.sort(key=lambda path: (-path.stat().st_mtime_ns, path))

        return [path.relative_to(self.folder).as_posix() for path in files]

    @contextmanager
    def _explain_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(
                f"The store {self.folder} cannot be {verb}: {error.strerror}. "
                "Fix it, or name another in 'store' or CARDRUN_STORE."
            ) from error


def _copy_if_absent(source: Path, target: Path) -> None:
    draft = draft_of(target)
    shutil.copyfile(source, draft)

    # Unlike a rename, a link fails if the name is taken. So the first of several writers wins.
    with suppress(FileExistsError):
        os.link(draft, target)
    draft.unlink()


@dataclass(frozen=True)
class Stores:
    """The parts of the store that one run uses."""

    main: Store
    # Where this run writes. For a pull request it is a part of its own, and otherwise `main`.
    own: Store

    @property
    def readable(self) -> list[Store]:
        """Where this run looks for wheels and durations, in that order."""
        if self.own is self.main:
            return [self.main]
        return [self.own, self.main]


def open_stores(location: str, root: Path, access: Access, pull_request: str | None) -> Stores:
    """`location` is a folder, relative to `root`, or an s3:// URL."""
    main = open_store(location, root, access)
    if pull_request:
        return Stores(main=main, own=main.below(pull_request_prefix(pull_request)))
    return Stores(main=main, own=main)


def open_store(location: str, root: Path, access: Access) -> Store:
    if folder := local_path(location):
        return FolderStore(Path(os.path.normpath(root / folder)))

    if not location.startswith("s3://"):
        raise UsageError(
            f"The store {redact(location)} is neither a folder nor s3://bucket/prefix. For an "
            "S3-compatible service, put its address in 'store-endpoint'."
        )

    # boto3 is optional, and slow to import.
    from cardrun.store.s3 import S3Store

    return S3Store(location=location.rstrip("/"), access=access)
