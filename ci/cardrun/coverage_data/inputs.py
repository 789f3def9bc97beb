"""Finding the data in an input of any form: a data file, a folder, or archives in archives."""

import os
import posixpath
import re
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from cardrun.base.errors import Unavailable
from cardrun.coverage_data.data import Measured, is_data, read_data_files
from cardrun.coverage_data.workers import cores
from cardrun.model.codec import loads
from cardrun.model.manifests import BUNDLE_DATA, BUNDLE_MANIFEST, BUNDLE_RESULT, Bundle
from cardrun.model.results import JobResult
from cardrun.model.state import REPORT_MARK

_HEAD = 512  # Enough of a file to recognise it.
_BATCH_BYTES = 32 << 20
_DEEPEST = 3
_MOST_LOG, _MOST_RESULT = 1 << 16, 1 << 28
_LOG = re.compile(r"(?:(.*)/)?(logs/\d+-[^/]*\.log)")
Members = Iterator[tuple[str, IO[bytes]]]


@dataclass
class Part:
    """One bundle of an input, or all of its plain data."""

    measured: Measured | None = None
    bundle: Bundle | None = None
    result: JobResult | None = None
    logs: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Archives:
    """What the reader needs to know about archives."""

    recognise: Callable[[bytes], bool]
    describe: Callable[[bytes], str]
    files: Callable[[Path], AbstractContextManager[Members]]


class Reader:
    """Reads one input. Data files go to the workers while the archive is still being read."""

    def __init__(self, archives: Archives, pool: Executor, scratch: Path) -> None:
        self._archives, self._pool, self._scratch = archives, pool, scratch
        self._parts: dict[str, Part] = {}
        self._results: dict[str, bytes] = {}
        self._plain = Part()
        self._batch: list[tuple[str, Path]] = []
        self._batch_bytes = 0
        self._pending: deque[tuple[Future[tuple[Measured, int]], Part, list[Path]]] = deque()

    def read(self, path: Path, name: str) -> list[Part]:
        if path.is_dir():
            self._folder(path, "", set())
        else:
            with path.open("rb") as file:
                head = file.read(_HEAD)
            if self._archives.recognise(head):
                self._archive(path, "", 1)
            elif is_data("", head):
                self._submit(self._plain, [(name, path)])
            else:
                raise Unavailable(f"{self._archives.describe(head)}, not an archive or a data file")
        self._submit(self._plain, self._batch)
        self._collect(0)
        for folder, part in self._parts.items():
            if part.bundle and folder in self._results:
                part.result = loads(JobResult, self._results[folder], f"its {BUNDLE_RESULT}")
            elif part.bundle or part.measured:
                raise Unavailable(f"a bundle in it lacks {BUNDLE_MANIFEST} or {BUNDLE_RESULT}")
        parts = [
            each for each in (*self._parts.values(), self._plain) if each.bundle or each.measured
        ]
        if not parts:
            raise Unavailable("it holds no coverage data file")
        return parts

    def _folder(self, folder: Path, prefix: str, seen: set[Path]) -> None:
        seen.add(folder.resolve())
        names = sorted(os.listdir(folder))
        # A job's folder holds its bundle both packed and, in part, unpacked.
        if "bundle.tar.gz" in names and BUNDLE_MANIFEST not in names:
            names = [name for name in names if name != BUNDLE_DATA]
        for name in names:
            path = folder / name
            if path.is_file():
                with path.open("rb") as stream:
                    self._member(prefix + name, stream, 0, path)
            elif not path.exists() and is_data(name, b"?"):
                raise Unavailable(f"the data file {prefix + name} is a link that leads nowhere")
            elif path.is_dir() and path.resolve() not in seen and not _is_foreign(path):
                self._folder(path, f"{prefix}{name}/", seen)

    def _archive(self, path: Path, prefix: str, depth: int) -> None:
        with self._archives.files(path) as found:
            for name, stream in found:
                self._member(prefix + name, stream, depth, None)

    def _member(self, name: str, stream: IO[bytes], depth: int, path: Path | None) -> None:
        folder, base = posixpath.split(name)
        head = stream.read(_HEAD)
        if base.startswith("._"):
            return
        if base == BUNDLE_MANIFEST:
            self._part(folder).bundle = loads(Bundle, head + stream.read(), name)
        elif base == BUNDLE_RESULT:
            # Whether it is a bundle's may show only later.
            self._results[folder] = head + stream.read(_MOST_RESULT)
        elif base == BUNDLE_DATA:
            self._submit(self._part(folder), [(name, path or self._spill(base, head, stream))])
        elif is_data(base, head) and not self._archives.recognise(head):
            self._batch.append((name, path := path or self._spill(base, head, stream)))
            self._batch_bytes += path.stat().st_size
            if self._batch_bytes > _BATCH_BYTES:
                self._submit(self._plain, self._batch)
                self._batch, self._batch_bytes = [], 0
        elif self._archives.recognise(head) and depth < _DEEPEST and not base.endswith(".whl"):
            inner = path or self._spill(base, head, stream)
            try:
                self._archive(inner, f"{name}/", depth + 1)
            except Unavailable as cause:
                raise Unavailable(f"in {name}, {cause}") from None
            self._discard(inner)
        elif log := _LOG.fullmatch(name):
            while block := stream.read(_MOST_LOG):
                head = head[-_MOST_LOG:] + block
            self._part(log[1] or "").logs[log[2]] = head[-_MOST_LOG:].decode(errors="replace")

    def _part(self, folder: str) -> Part:
        return self._parts.setdefault(folder, Part())

    def _spill(self, base: str, head: bytes, stream: IO[bytes]) -> Path:
        """Write a member under a name of our own, so that no two members meet."""
        prefix = ".coverage-" if base.startswith(".coverage") else "member-"
        fd, name = tempfile.mkstemp(prefix=prefix, dir=self._scratch)
        with open(fd, "wb") as file:
            file.write(head)
            shutil.copyfileobj(stream, file, 1 << 20)
        return Path(name)

    def _discard(self, path: Path) -> None:
        if path.parent == self._scratch:
            path.unlink()

    def _submit(self, part: Part, files: list[tuple[str, Path]]) -> None:
        if files:
            paths = [path for _, path in files]
            self._pending.append((self._pool.submit(read_data_files, files), part, paths))
            # Waiting here bounds the disk and the memory that unread data takes.
            self._collect(cores())

    def _collect(self, leave: int) -> None:
        while len(self._pending) > leave:
            future, part, paths = self._pending.popleft()
            measured, found = future.result()
            if found:
                part.measured = part.measured or Measured()
                part.measured.absorb(measured)
            for path in paths:
                self._discard(path)


def _is_foreign(folder: Path) -> bool:
    """An earlier report's data, for one, would bring back what has since stopped running."""
    marked = any((folder / each).exists() for each in ("pyvenv.cfg", REPORT_MARK))
    return marked or folder.name in (".git", ".cardrun")
