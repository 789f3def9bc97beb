"""Joining the files that a job's processes have written for options such as --junitxml."""

import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cardrun.base.masking import Secrets
from cardrun.job.findings import Findings
from cardrun.job.reached import Reached
from cardrun.model.manifests import BUNDLE_JUNIT


def write_output_files(
    reached: Reached, findings: Findings, secrets: Secrets, *, is_only_job: bool
) -> None:
    """Call this once the job's own junit.xml is written."""
    parts = defaultdict(list)
    for outcome in findings.outcomes:
        for event in outcome.output_files:
            parts[event["kind"], Path(event["target"]).resolve()].append(Path(event["file"]))

    for (kind, target), files in parts.items():
        if not is_only_job:
            target = target.with_stem(f"{target.stem}.{reached.name}")
        written = [file for file in files if file.exists()]

        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if kind == "benchmarks":
                _join_benchmarks(written, target)
            elif kind != "junit" or _is_whole(findings, written):
                _concatenate(written, target)
            else:
                shutil.copyfile(reached.folder / BUNDLE_JUNIT, target)
            secrets.mask_file(target)
        except OSError as error:
            findings.note(f"{target} cannot be written: {error.strerror}.")


def _is_whole(findings: Findings, written: Sequence[Path]) -> bool:
    """Whether pytest's own JUnit file has all of the job's results."""
    is_one_process = len(written) == len(findings.spans) == 1
    return is_one_process and all(test.attempts for test in findings.tests)


def _concatenate(files: Sequence[Path], target: Path) -> None:
    with target.open("wb") as joined:
        for file in files:
            with file.open("rb") as part:
                shutil.copyfileobj(part, joined)


def _join_benchmarks(files: Sequence[Path], target: Path) -> None:
    """Of a benchmark that was measured again, the last figures count."""
    document = {}
    benchmarks: dict[str, object] = {}
    for file in files:
        with suppress(ValueError):  # A process without benchmarks leaves an empty file.
            document = json.loads(file.read_bytes())
            benchmarks |= {each["fullname"]: each for each in document["benchmarks"]}
    target.write_text(json.dumps(document | {"benchmarks": [*benchmarks.values()]}, indent=4))
