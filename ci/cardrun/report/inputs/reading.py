"""Finding the data in an input of any form: a data file, a folder, or archives in archives.

An error's message speaks of the input as "it". The caller says which input that is.
"""

import os
import posixpath
import shutil
import tempfile
from collections import deque
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from cardrun.base.errors import Unavailable
from cardrun.config.schema import Limits
from cardrun.coverage_data.data import (
    has_data_name,
    has_data_signature,
    is_data_file,
    read_data_files,
)
from cardrun.coverage_data.measurements import Measurements
from cardrun.coverage_data.workers import core_count
from cardrun.model.manifests import BUNDLE_DATA, BUNDLE_FILE, BUNDLE_MANIFEST, BUNDLE_RESULT
from cardrun.report.inputs.datasets import Dataset, FoundFiles
from cardrun.report.inputs.job_folders import (
    LOGS,
    PROCESS_LOG,
    SERVER_LOG,
    is_job_folder,
    possible_job_folders,
    read_tail,
)
from cardrun.state.folder import REPORT_MARK, STATE_FOLDER_NAME
from cardrun.store import unpack

_MIB = 1024 * 1024
# Plain data files go to a worker in batches of about this size.
_BATCH_SIZE = 32 * _MIB
_MAX_RESULT_SIZE = 256 * _MIB
_MAX_ARCHIVE_DEPTH = 3


@dataclass(frozen=True)
class _File:
    """An open file of an input."""

    # Its path inside the input, through any archives that hold it.
    name: str
    # Its first bytes, and a stream of the rest.
    head: bytes
    rest: IO[bytes]
    # None for a member of an archive.
    path: Path | None


@dataclass(frozen=True)
class _Reading:
    """Data files that a worker is reading for a dataset."""

    future: Future[Measurements | None]
    dataset: Dataset
    paths: list[Path]


class InputReader:
    """Reads one input. Data files go to the workers while the archive is still being read."""

    def __init__(self, limits: Limits, pool: Executor, scratch: Path) -> None:
        self._budget = unpack.Budget(limits)
        self._pool = pool
        self._scratch = scratch

        self._found = FoundFiles()
        self._batch: list[tuple[str, Path]] = []
        self._batch_size = 0
        self._tasks: deque[_Reading] = deque()

    def read(self, path: Path, name: str) -> list[Dataset]:
        """Read the input at `path`. If it is one data file, messages call it `name`."""
        if path.is_dir():
            self._read_folder(path, prefix="", visited=set())
        else:
            self._read_single_file(path, name)

        self._submit_batch()
        self._wait_for_tasks(max_pending=0)

        return self._found.datasets()

    def _read_single_file(self, path: Path, name: str) -> None:
        with path.open("rb") as stream:
            head = stream.read(unpack.HEAD)

        if unpack.is_archive(head):
            self._read_archive(path, prefix="", depth=1)
        elif has_data_signature(head):
            self._submit(self._found.plain, [(name, path)])
        else:
            raise Unavailable(f"{unpack.describe(head)}, not an archive or a data file")

    def _read_folder(self, folder: Path, prefix: str, visited: set[Path]) -> None:
        visited.add(folder.resolve())
        names = sorted(os.listdir(folder))

        # A job's folder holds its bundle both packed and, in part, unpacked.
        if BUNDLE_FILE in names and BUNDLE_MANIFEST not in names:
            names = [name for name in names if name != BUNDLE_DATA]
        if prefix and folder.name == LOGS and is_job_folder("", os.listdir(folder.parent)):
            if (folder.parent / BUNDLE_MANIFEST).exists():
                for log in filter(Path.is_file, folder.glob("*/**/*")):
                    self._read_server_log(prefix + log.relative_to(folder).as_posix(), log)
            logs = [name for name in names if PROCESS_LOG.fullmatch(f"{LOGS}/{name}")]
            names = [name for name in logs if (folder / name).is_file()]

        for name in names:
            path = folder / name
            if path.is_file():
                with path.open("rb") as stream:
                    head = stream.read(unpack.HEAD)
                    self._read_file(_File(prefix + name, head, stream, path), depth=0)
            elif path.is_dir():
                if path.resolve() not in visited and not _is_skipped_folder(path):
                    self._read_folder(path, f"{prefix}{name}/", visited)
            elif not path.exists() and has_data_name(name):
                raise Unavailable(f"the data file {prefix + name} is a link that leads nowhere")

    def _read_archive(self, path: Path, prefix: str, depth: int) -> None:
        names = set()
        # Only the archive's end shows whether these files are among a job's logs.
        undecided = []

        with unpack.members(path, self._budget, or_one_file=True) as members:
            for member in members:
                if not member.stream:
                    continue

                names.add(member.name)
                head = member.stream.read(unpack.HEAD)
                file = _File(prefix + member.name, head, member.stream, path=None)
                if possible_job_folders(member.name):
                    undecided.append((member.name, self._on_disk(file)))
                else:
                    self._read_file(file, depth)

        for name, copy in undecided:
            job_folders = [job for job in possible_job_folders(name) if is_job_folder(job, names)]
            if job_folders:
                if job_folders[0] + BUNDLE_MANIFEST in names:
                    self._read_server_log(prefix + name, copy)
                copy.unlink()
                continue
            with copy.open("rb") as stream:
                head = stream.read(unpack.HEAD)
                self._read_file(_File(prefix + name, head, stream, copy), depth)

    def _read_file(self, file: _File, depth: int) -> None:
        """`depth` is the number of archives around the file."""
        folder, base_name = posixpath.split(file.name)
        if base_name.startswith("._"):
            return  # macOS adds such a file of metadata beside each real one.

        if base_name == BUNDLE_FILE:
            self._found.folders_with_packed_bundle.add(folder)

        is_archive = unpack.is_archive(file.head)
        if base_name == BUNDLE_MANIFEST:
            self._found.manifests[folder] = file.head + file.rest.read()
        elif base_name == BUNDLE_RESULT:
            # Other programs use this name too, so it is parsed only once a manifest has shown up.
            self._found.results[folder] = file.head + file.rest.read(_MAX_RESULT_SIZE)
        elif f"{base_name}.".startswith(f"{BUNDLE_DATA}."):
            self._submit(self._found.bundles[folder], [(file.name, self._on_disk(file))])
        elif not is_archive and is_data_file(base_name, file.head):
            self._add_to_batch(file)
        elif is_archive and depth < _MAX_ARCHIVE_DEPTH and not base_name.endswith(".whl"):
            self._read_inner_archive(file, depth + 1)
        elif base_name == BUNDLE_FILE and not is_archive:
            what = unpack.describe(file.head)
            self._found.damaged_archives[file.name] = f"in {file.name}, {what}"
        elif match := PROCESS_LOG.fullmatch(file.name):
            dataset = self._found.bundles[match["folder"] or ""]
            dataset.logs[match["log"]] = read_tail(file.head, file.rest)

    def _read_inner_archive(self, file: _File, depth: int) -> None:
        path = self._on_disk(file)
        try:
            self._read_archive(path, f"{file.name}/", depth)
        except Unavailable as error:
            self._found.damaged_archives[file.name] = f"in {file.name}, {error}"
        self._remove_if_temporary(path)

    def _read_server_log(self, name: str, path: Path) -> None:
        if match := SERVER_LOG.fullmatch(name):
            with path.open("rb") as stream:
                text = read_tail(b"", stream)
            self._found.bundles[match["folder"] or ""].logs[match["log"]] = text

    def _on_disk(self, file: _File) -> Path:
        """A member of an archive is written under a new name, so that no two members collide."""
        if file.path:
            return file.path

        # Reading is stricter with a file whose name says that it is coverage data.
        is_named_as_data = posixpath.basename(file.name).startswith(".coverage")
        prefix = ".coverage-" if is_named_as_data else "member-"

        descriptor, name = tempfile.mkstemp(prefix=prefix, dir=self._scratch)
        with open(descriptor, "wb") as copy:
            copy.write(file.head)
            shutil.copyfileobj(file.rest, copy, _MIB)
        return Path(name)

    def _remove_if_temporary(self, path: Path) -> None:
        if path.parent == self._scratch:
            path.unlink()

    def _add_to_batch(self, file: _File) -> None:
        path = self._on_disk(file)
        self._found.plain_files.append(file.name)
        self._batch.append((file.name, path))
        self._batch_size += path.stat().st_size
        if self._batch_size > _BATCH_SIZE:
            self._submit_batch()

    def _submit_batch(self) -> None:
        if self._batch:
            self._submit(self._found.plain, self._batch)
        self._batch = []
        self._batch_size = 0

    def _submit(self, dataset: Dataset, files: list[tuple[str, Path]]) -> None:
        future = self._pool.submit(read_data_files, files)
        self._tasks.append(_Reading(future, dataset, paths=[path for _, path in files]))

        # Waiting here bounds the disk and the memory that unread data takes.
        self._wait_for_tasks(max_pending=core_count())

    def _wait_for_tasks(self, max_pending: int) -> None:
        while len(self._tasks) > max_pending:
            task = self._tasks.popleft()
            try:
                measurements = task.future.result()
            except Unavailable as error:
                task.dataset.error = task.dataset.error or str(error)
                measurements = None

            if measurements:
                if task.dataset.measurements is None:
                    task.dataset.measurements = Measurements()
                task.dataset.measurements.merge(measurements)

            for path in task.paths:
                self._remove_if_temporary(path)


def _is_skipped_folder(folder: Path) -> bool:
    if folder.name in (".git", STATE_FOLDER_NAME):
        return True

    is_virtual_environment = (folder / "pyvenv.cfg").exists()
    # An earlier report's data would bring back lines that have since stopped running.
    is_earlier_report = (folder / REPORT_MARK).exists()
    return is_virtual_environment or is_earlier_report
