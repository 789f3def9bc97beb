"""The job graph of settings with suites, backends that are like others, and further wheels."""

import pytest

from cardrun.base.errors import UsageError
from cardrun.config.load import load_settings
from cardrun.coverage_data.scope import without_other_backends
from cardrun.model.jobs import job_graph

SETTINGS = """
unit = ["unit"]
cases = ["cases"]
test-env = { A = "top", B = "top" }
[backends.cuda]
cards = [1, 8]
timeout = 1
retries = 1
[backends.b200]
like = "cuda"
model = "*B200*"
cards = [8]
timeout = 2
[backends.rocm]
[suites.nightly]
cases = ["nightly"]
backends = ["cuda", "b200"]
timeout = 3
test-env = { B = "suite" }
"""


@pytest.fixture
def graph(project):
    def make(settings=SETTINGS):
        project.write({"cardrun.toml": settings})
        return job_graph(load_settings(project.root, {}))

    return make


def names(jobs):
    return [job.name for job in jobs]


def test_a_suite_has_its_backends_card_counts(graph):
    jobs = graph()["cuda"].suites["nightly"]

    assert names(jobs) == ["cuda_nightly_1card", "cuda_nightly_8cards"]


def test_a_suite_has_no_jobs_on_other_backends(graph):
    assert graph()["rocm"].suite_jobs == ()


def test_the_ordinary_jobs_hold_none_of_a_suite(graph):
    assert names([graph()["b200"].unit, *graph()["b200"].cases]) == ["b200_unit", "b200_8cards"]


def test_a_suites_settings_lie_between_the_backends_and_the_jobs(graph):
    one, eight = graph(SETTINGS + "[jobs.cuda_nightly_8cards]\ntimeout = 4")["cuda"].suite_jobs

    assert (one.settings.timeout, eight.settings.timeout) == (3, 4)
    assert one.settings.test_env == {"A": "top", "B": "suite"}


def test_a_backend_has_the_vendor_and_settings_of_the_one_that_it_is_like(graph):
    unit = graph()["b200"].unit

    assert unit.backend.vendor.name == "cuda"
    assert (unit.settings.retries, unit.settings.timeout) == (1, 2)


def test_a_backend_may_be_like_a_vendor_that_has_no_table(graph):
    assert graph("backends.mi355.like = 'rocm'")["mi355"].backend.vendor.name == "rocm"


def test_equal_builds_of_one_vendor_are_shared(graph):
    builds = [pipeline.shared_build for pipeline in graph().values()]

    assert names(builds) == ["cuda_build", "cuda_build", "rocm_build"]


@pytest.mark.parametrize(
    "difference",
    [
        "[jobs.b200_build]\npython = '3.13'",
        "[jobs.b200_build]\nenv = { ARCH = '10.0' }",
        "[wheels.kernels]\nbuild-dir = 'kernels'\nbackends = ['b200']",
    ],
)
def test_a_build_that_differs_is_not_shared(graph, difference):
    assert graph(SETTINGS + difference)["b200"].shared_build.name == "b200_build"


def test_a_backend_needs_the_wheels_of_the_one_that_it_is_like(graph):
    pipelines = graph(SETTINGS + "[wheels.kernels]\nbuild-dir = 'kernels'\nbackends = ['cuda']")

    assert [name for name in pipelines if pipelines[name].wheels] == ["cuda", "b200"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("backends.b200.like = 'cudo'", "Did you mean 'cuda'?"),
        ("backends.a.like = 'b'\nbackends.b.like = 'a'", "circle: a, b, a"),
        ("backends.rocm.like = 'cuda'", "has a vendor's name"),
        ("suites.nightly.backends = ['cuda']", "unknown backend 'cuda'"),
        ("suites.nightly.unit = ['tests']", "folders in 'cases'"),
        ("suites.cpu = {}", "the tag cpu, which is a backend's name"),
        ("suites.ordinary = {}", "the jobs of no suite"),
        (
            "backends.cpu = {}\nbackends.cpu_a.like = 'cpu'\nsuites.a_b = {}\nsuites.b = {}",
            "two jobs",
        ),
        ("wheels.kernels = {}", "needs 'build-dir'"),
        ("events = ['schedule']", "table"),
        ("test-env.A = '{frist_card}'", "Did you mean 'first_card'?"),
    ],
)
def test_wrong_settings_are_refused(graph, settings, message):
    with pytest.raises(UsageError) as refusal:
        graph(settings)

    assert message in str(refusal.value)


def test_own_files_count_if_a_backend_that_is_like_their_owner_ran(project):
    settings = SETTINGS.replace("[backends.cuda]", "[backends.cuda]\nown-files = ['cuda.py']")
    backends = load_settings(project.write({"cardrun.toml": settings}).root, {}).backends
    notes = []

    assert without_other_backends({"cuda.py"}, backends, {"b200"}, notes.append) == {"cuda.py"}
    assert notes == []


@pytest.mark.parametrize(
    ("backend", "image", "shares"),
    [("ascend", "", True), ("ascend", "image = 'a'", False), ("cuda", "image = 'a'", True)],
)
def test_an_ascend_card_serves_one_container_at_a_time(graph, backend, image, shares):
    jobs = graph(f"cases = ['cases']\n{image}\n[backends.{backend}]\ncards = [1]")

    assert {job.shares_cards for job in jobs[backend].jobs} == {shares}
