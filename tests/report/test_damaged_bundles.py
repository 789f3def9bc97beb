"""In an input with several bundles, a damaged one costs only itself."""

import gzip
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from cardrun.config.schema import Limits
from cardrun.model.codec import dumps
from cardrun.model.results import JobReason, Status
from cardrun.report.inputs.reading import InputReader
from cardrun.store.pack import pack
from made_up_runs import job_folder, passed, result

LINES = {"pkg/m.py": [1]}


def repack(bundle, name, content):
    members = bundle.parents[2] / "members"
    shutil.unpack_archive(bundle, members, filter="data")
    pack(bundle, {path.name: path for path in members.iterdir()} | {name: content})


DAMAGES = {
    "cut short": lambda bundle: bundle.write_bytes(bundle.read_bytes()[:-9]),
    "empty": lambda bundle: bundle.write_bytes(b""),
    "other content": lambda bundle: bundle.write_bytes(gzip.compress(b"text")),
    "data": lambda bundle: repack(bundle, ".coverage.cardrun", b"text"),
    "manifest": lambda bundle: repack(bundle, "cardrun-bundle.json", b"{"),
    "result": lambda bundle: repack(bundle, "result.json", b"{"),
}


def read(path, scratch):
    with ThreadPoolExecutor(1) as pool:
        return InputReader(Limits(), pool, scratch).read(path, "input")


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("damage", DAMAGES)
def test_the_other_bundle_is_whole_and_the_damaged_one_is_named(tmp_path, damage, zipped):
    path = tmp_path / "artifacts/in"
    DAMAGES[damage](job_folder(path, result("cuda_1card", passed()), LINES))
    job_folder(path, result("cuda_unit", passed()), LINES)
    if zipped:
        path = Path(shutil.make_archive(path, "zip", path))

    damaged, whole = read(path, tmp_path)

    assert damaged.result.job == "cuda_1card"
    assert damaged.error
    assert (whole.error, whole.measurements.files) == ("", {"pkg/m.py"})


def test_a_job_that_was_killed_is_known_by_the_result_in_its_folder(tmp_path):
    killed = result("cuda_1card", status=Status.ERROR, reason=JobReason.UNFINISHED)
    job_folder(tmp_path / "in", killed).unlink()
    job_folder(tmp_path / "in", result("cuda_unit", passed()), LINES)

    _, without_bundle = read(tmp_path / "in", tmp_path)

    assert without_bundle.result == killed


def test_an_error_after_the_bundle_was_packed_counts(tmp_path):
    packed = result("cuda_unit", passed())
    bundle = job_folder(tmp_path / "in", packed, LINES)
    last = replace(packed, status=Status.ERROR, reason=JobReason.UNAVAILABLE)
    bundle.with_name("result.json").write_text(dumps(last))

    (dataset,) = read(tmp_path / "in", tmp_path)

    assert (dataset.result, dataset.measurements.files) == (last, {"pkg/m.py"})
