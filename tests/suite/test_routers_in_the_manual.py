"""The routers of the guide, on files that are written as those engines write theirs."""

import re

import pytest

from cardrun.config.load import load_settings
from cardrun.model.jobs import job_graph
from cardrun.suite.discover.outline_cache import Outlines
from cardrun.suite.route.project import route_project
from throwaway import ROOT

CASE = "\nclass TestServer(CustomTestCase):\n    def test_a(self): ..."


def jobs_that_run(project, engine, file, source):
    section = (ROOT / "docs/moving-in.md").read_text().partition(f"### {engine}\n")[2]
    settings, router = re.findall(r"(?ms)^```\w+\n(.*?)^```", section)[:2]
    project.write({"cardrun.toml": settings, "ci/routing.py": router, file: source})

    jobs = []
    for pipeline in job_graph(load_settings(project.root, {})).values():
        pieces = route_project(pipeline, Outlines(project.root), [file], "ci/routing.py")
        jobs += [piece.job for piece in pieces if piece.runs]
    return jobs


@pytest.mark.parametrize(
    ("decorator", "job"),
    [
        ("@pytest.mark.core_model", "cuda_1card"),
        ("@multi_gpu_test(num_gpus=2)", "cuda_2cards"),
        ("@pytest.mark.distributed(num_gpus=COUNT)", "cuda_4cards"),
        (
            "@pytest.mark.parametrize('tp', [1, pytest.param(2, marks=multi_gpu_marks(num_gpus=2)),"
            " pytest.param(4, marks=[pytest.mark.distributed(num_gpus=4)])])",
            "cuda_4cards",
        ),
    ],
)
def test_vllm(project, decorator, job):
    source = f"{decorator}\ndef test_a(): ..."
    assert jobs_that_run(project, "vLLM", "tests/test_a.py", source) == [job]


@pytest.mark.parametrize(
    ("calls", "jobs"),
    [
        ("", []),
        ("register_cuda_ci(est_time=97, suite='base-b-test-2-gpu-large')", ["cuda_2cards"]),
        ("register_cuda_ci(9, stage='base-c', runner_config='4-gpu-b200')", ["b200_4cards"]),
        ("register_amd_ci(9, 'nightly-amd-8-gpu', nightly=True)", ["rocm_nightly_8cards"]),
        ("register_cuda_ci(est_time=9, suite='a-1-gpu', disabled='flaky')", []),
        (
            "register_cuda_ci(9, 'nightly-1-gpu', nightly=True)\nregister_cuda_ci(9, 'a-1-gpu')\n"
            "register_amd_ci(9, 'stage-b-amd')",
            ["cuda_1card", "rocm_1card"],
        ),
    ],
)
def test_sglang(project, calls, jobs):
    assert jobs_that_run(project, "SGLang", "test/registered/test_a.py", calls + CASE) == jobs


def test_a_count_in_a_property(project):
    source = f"{CASE}\n    @property\n    def world_size(self) -> int:\n        return 4"
    section = "Counts that are not in a decorator"
    assert jobs_that_run(project, section, "tests/test_a.py", source) == ["cuda_4cards"]
