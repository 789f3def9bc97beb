"""What a test job leaves behind: result.json, junit.xml, and the bundle for the report."""

import shutil
import tarfile
from collections.abc import Collection, Sequence
from pathlib import Path

from cardrun.base.files import atomic_write
from cardrun.base.text import first_line
from cardrun.guest.testing.shorten import read_ends
from cardrun.job.measure import other_files
from cardrun.job.reached import Reached
from cardrun.model.codec import dumps, loads
from cardrun.model.manifests import (
    BUNDLE_DATA,
    BUNDLE_FILE,
    BUNDLE_JUNIT,
    BUNDLE_MANIFEST,
    BUNDLE_RESULT,
    BUNDLE_TUNING,
    Bundle,
)
from cardrun.model.results import JobResult, Outcome, Status, TestResult
from cardrun.store.pack import pack
from cardrun.suite.outcome.junit import write_junit

_MAX_LOG_BYTES = 1_000_000
_MAX_TOTAL_LOG_BYTES = 32_000_000


def write_result(result: JobResult, path: Path) -> None:
    with atomic_write(path) as draft:
        draft.write_text(dumps(result))


def copy_result(job_folder: Path, to: Path) -> None:
    with atomic_write(to) as draft:
        shutil.copyfile(job_folder / BUNDLE_RESULT, draft)


def read_result(bundle: Path) -> JobResult | None:
    """None if the file is no whole bundle."""
    try:
        with tarfile.open(bundle) as tar:
            file = tar.extractfile(BUNDLE_RESULT)
            content = file.read() if file else b""
    except (tarfile.TarError, KeyError, EOFError):
        return None
    return loads(JobResult, content, str(bundle))


def write_result_and_junit(result: JobResult, tests: Sequence[TestResult], folder: Path) -> None:
    """`tests` are the result's, in the order in which they ran."""
    tests = list(tests)
    if result.status is not Status.PASSED and not result.tests[Outcome.FAILED]:
        # Whoever reads only junit.xml must not take the job for green.
        message = first_line(result.cause)
        tests.append(TestResult(result.name, Outcome.FAILED, message=message, detail=result.cause))

    properties = {
        "simulated": str(result.simulated).lower(),
        "partial": str(result.partial).lower(),
    }
    write_junit(folder / BUNDLE_JUNIT, result.name, tests, properties)
    write_result(result, folder / BUNDLE_RESULT)


def pack_bundle(reached: Reached, result: JobResult, measured_files: Collection[str]) -> Path:
    """Pack the files in the job's folder, and the end of each log of a test that has failed."""
    folder = reached.folder
    record = _bundle_record(reached, measured_files)
    members: dict[str, Path | bytes] = {BUNDLE_MANIFEST: dumps(record).encode()}

    for name in (BUNDLE_RESULT, BUNDLE_JUNIT, BUNDLE_TUNING):
        if (folder / name).exists():
            members[name] = folder / name
    if (folder / BUNDLE_DATA).exists():
        # A team's own script may unpack all bundles into one folder.
        members[f"{BUNDLE_DATA}.{reached.name}"] = folder / BUNDLE_DATA

    troubled = [test for test in (*result.remarkable, *result.passed) if _has_failed(test)]
    logs = {log for test in troubled for log in (test.log, *test.server_logs) if log}
    for log in sorted(logs):
        limit = min(_MAX_LOG_BYTES, _MAX_TOTAL_LOG_BYTES // len(logs))
        members[log] = read_ends(folder / log, limit)

    pack(folder / BUNDLE_FILE, members)
    return folder / BUNDLE_FILE


def _has_failed(test: TestResult) -> bool:
    """A quarantined test counts as skipped, so only its attempts tell that it has failed."""
    outcomes = {test.outcome, *[attempt.outcome for attempt in test.attempts]}
    return not outcomes.isdisjoint((Outcome.FAILED, Outcome.FLAKY))


def _bundle_record(reached: Reached, measured_files: Collection[str]) -> Bundle:
    assert reached.tree is not None
    run = reached.ci.id
    manifest = reached.tree.manifest
    installation = reached.installation
    if installation is None:
        return Bundle(run, manifest.content_id, hashes={}, packages=[], changes=manifest.changes)

    # With these hashes, the report checks that the data fits its source.
    shipped = installation.shipped
    traced = reached.measured.traced if reached.measured else {}
    files = {*shipped.origins.values(), *measured_files}
    hashes = {file: value for file, value in installation.source_hashes.items() if file in files}

    return Bundle(
        run=run,
        content_id=manifest.content_id,
        hashes=hashes,
        packages=sorted(shipped.packages.values()),
        changes=manifest.changes,
        generated=shipped.generated,
        other_files=other_files(shipped, measured_files, traced),
        traced=traced,
        configuring_plugins=reached.measured.configurers if reached.measured else [],
    )
