"""A job's whole folder as an input of the report, with what its tests left among the logs."""

import gzip
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from cardrun.config.schema import Limits
from cardrun.report.inputs.reading import InputReader
from throwaway import data_file

FORMS = ["folder", "zip", "gztar"]
LITTER = """
import os, pathlib, pkg

def test():
    pathlib.Path(os.environ["CARDRUN_LOGS"], "rank:0.log").write_text("text")
    assert 0
"""


@pytest.fixture
def read(tmp_path):
    def read_as(form, folder):
        if form != "folder":
            folder = tmp_path / shutil.make_archive(tmp_path / "input", form, folder)
        (scratch := tmp_path / "scratch").mkdir()
        with ThreadPoolExecutor(1) as pool:
            return InputReader(Limits(), pool, scratch).read(folder, "input")

    return read_as


@pytest.fixture(scope="module")
def littered(new_project):
    project = new_project().package("unit = ['tests']", {"tests/test_a.py": LITTER})
    project.nox("cpu_unit", code=1)

    job = project.root / ".cardrun/jobs/cpu_unit"
    (extra,) = [path for path in (job / "logs").iterdir() if path.is_dir()]
    for folder in (extra, job / "logs"):
        (folder / "trace.json.gz").write_bytes(gzip.compress(os.urandom(9999))[:5000])
        (folder / "cardrun-bundle.json").write_text("{")
        (folder / ".coverage.cut").write_bytes(b"SQLite format 3\0")
        data_file(folder / ".coverage", {"/ci/site-packages/pkg/other.py": [1]})
    return project


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("top", ["jobs", "jobs/cpu_unit"])
def test_only_the_bundle_counts(littered, read, form, top):
    (dataset,) = read(form, littered.root / ".cardrun" / top)

    assert dataset.result.job == "cpu_unit"
    assert sorted(dataset.logs) == ["logs/001-unit-tests.log", "logs/001-unit-tests/rank_0.log"]


@pytest.mark.slow
def test_a_tests_file_is_renamed_and_the_result_still_names_its_log(littered):
    job = littered.root / ".cardrun/jobs/cpu_unit"
    (failed,) = littered.result("cpu_unit")["remarkable"]

    assert (job / failed["log"]).is_file()
    assert (job / failed["log"].removesuffix(".log") / "rank_0.log").read_text() == "text"


@pytest.mark.parametrize("form", FORMS)
def test_data_in_another_programs_logs_folder_counts(project, read, form):
    project.write({"result.json": "{}", "logs/001-a/note": ""})
    data_file(project.root / "logs/001-a/.coverage", {"/ci/pkg/m.py": [1]})

    (dataset,) = read(form, project.root)

    assert dataset.measurements
