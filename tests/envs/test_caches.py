"""The setting `caches`."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from cardrun.base.console import Console
from cardrun.base.errors import UsageError
from cardrun.config.load import load_settings
from cardrun.envs.caches import open_caches
from cardrun.job.prepare.cards import card_pool
from cardrun.model.jobs import job_graph
from cardrun.state.folder import StateFolder
from throwaway import FAILED

SETTINGS = """
    unit = ["tests"]
    caches = ["KERNELS"]
    backends.cuda = {}
    backends.rocm = {}
    jobs.cuda_bench.image = "other"
"""


def test_backends_images_projects_and_pull_requests_each_have_their_own(project, tmp_path):
    graph = job_graph(load_settings(project.write({"cardrun.toml": SETTINGS}).root, {}))
    cuda = graph["cuda"]
    state = StateFolder(project.root, cache_dir=tmp_path / "cache", repository="org/engine")

    def folder(job=cuda.unit, **changes):
        return open_caches(job, replace(state, **changes), Console())["KERNELS"]

    others = [
        folder(graph["rocm"].unit),
        folder(cuda.bench),
        folder(repository="org/other"),
        folder(pull_request="7"),
    ]
    assert len({folder(), *others}) == 5
    assert folder(cuda.build) == folder(root=tmp_path / "second-runner") == folder()


@pytest.mark.slow
def test_setup_warms_a_cache_that_outlives_the_checkouts_state_until_clean(project, tmp_path):
    settings = 'unit = ["tests"]\ncaches = ["KERNELS"]\nsetup = ["echo >> $KERNELS/runs"]'
    test = "import os\ndef test(): assert os.path.exists(os.environ['KERNELS'] + '/runs')"
    project.package(settings, {"tests/test_a.py": test})
    env = {"CARDRUN_CACHE_DIR": "", "XDG_CACHE_HOME": tmp_path, "KERNELS": "/the/hosts/own"}

    project.nox("cpu_unit", **env)
    shutil.rmtree(project.root / ".cardrun")
    project.nox("cpu_unit", **env)
    project.run("cardrun", "clean", **env)

    (runs,) = tmp_path.glob("cardrun/caches-*/*/KERNELS/runs")
    assert runs.read_text() == "\n\n"

    project.run("cardrun", "clean", "--days=0", **env)
    assert not runs.exists()


def test_the_visibility_variable_cannot_be_a_cache(project):
    text = SETTINGS.replace("KERNELS", "CUDA_VISIBLE_DEVICES")
    settings = load_settings(project.write({"cardrun.toml": text}).root, {})

    with pytest.raises(UsageError, match="'caches' sets CUDA_VISIBLE_DEVICES"):
        card_pool(settings, {}, "cuda")


@pytest.mark.slow
def test_a_failed_job_names_the_folder_of_its_caches(project):
    test = "import os\ndef test(): open('../where', 'w').write(os.environ['KERNELS']); assert 0"
    project.package('unit = ["tests"]\ncaches = ["KERNELS"]', {"tests/test_a.py": test})

    ran = project.nox("cpu_unit", code=FAILED)

    folder = Path(project.read(".cardrun/work/cpu_unit/where")).parent
    assert f"remove {folder}." in ran.text
