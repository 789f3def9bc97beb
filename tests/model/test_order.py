"""The setting `after`, in the job graph and in the sessions of a workflow."""

import pytest

from cardrun.base.errors import UsageError
from cardrun.config.load import load_settings
from cardrun.model.jobs import job_graph, select_pipelines
from cardrun.model.sessions import sessions_of

JOBS = """
unit = ["tests"]
cases = ["cases"]
backends.cuda.cards = [1, 8]
backends.rocm = { cards = [8], unit = [] }
"""


def settings_with(project, text):
    return load_settings(project.write({"cardrun.toml": JOBS + text}).root, {})


def waits(settings):
    pipelines = job_graph(settings).values()
    return {job.name: job.after for line in pipelines for job in line.jobs if job.after}


def sessions(settings, *backends):
    listed = sessions_of(settings, select_pipelines(settings, backends), ["ordinary"])
    return {session.name: session for session in listed}


def test_one_list_gives_each_backend_a_chain_and_skips_jobs_without_tests(project):
    settings = settings_with(project, 'after = ["{backend}_unit", "cuda_1card"]')

    assert waits(settings) == {
        "cuda_1card": ("cuda_unit",),
        "cuda_8cards": ("cuda_unit", "cuda_1card"),
        "rocm_8cards": ("cuda_1card",),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('after = ["cuda_units"]', "Did you mean 'cuda_unit'"),
        ('after = ["cuda_build"]', "no test job"),
        (
            'jobs.cuda_unit.after = ["cuda_8cards"]\njobs.cuda_8cards.after = ["cuda_unit"]',
            "circle: cuda_unit after cuda_8cards after cuda_unit",
        ),
    ],
)
def test_a_wrong_name_or_a_circle_is_refused(project, text, message):
    with pytest.raises(UsageError, match=message):
        job_graph(settings_with(project, text))


def test_a_session_comes_after_those_that_it_names(project):
    names = list(sessions(settings_with(project, 'jobs.cuda_unit.after = ["rocm_8cards"]')))

    assert names.index("rocm_build") < names.index("rocm_8cards") < names.index("cuda_unit")


def test_a_workflow_of_one_backend_does_not_wait_for_anothers_job(project):
    settings = settings_with(project, 'after = ["cuda_unit"]')

    assert sessions(settings, "rocm")["rocm_8cards"].needs == ["archive", "rocm_build"]


def test_all_that_can_hold_back_a_required_job_is_required(project):
    text = 'backends.cuda.allow-failure = true\njobs.rocm_8cards.after = ["cuda_unit"]'

    optional = [
        session.name
        for session in sessions(settings_with(project, text)).values()
        if not session.required
    ]

    assert optional == ["cuda_1card", "cuda_8cards"]
