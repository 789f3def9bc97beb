"""Jobs on a cluster that is not the default one, and exit files with unknown content."""

from types import SimpleNamespace

import pytest

from cardrun.base.console import Console
from cardrun.clusters import slurm_jobs
from cardrun.clusters.slurm import JobId, Slurm, SlurmState
from throwaway import UNAVAILABLE, USAGE, mock_program

SQUEUE = """
    case "$*" in
        *--clusters=far*) echo CLUSTER: far; echo 123 RUNNING None;;
        *) echo Invalid job id >&2; exit 1;;
    esac
"""


@pytest.fixture
def slurm(tmp_path):
    mock_program(tmp_path, "sbatch", """echo "$@" > submitted; echo '123;far'""")
    mock_program(tmp_path, "scancel", 'echo "$@" >> cancelled')
    return Slurm(tmp_path, {"PATH": mock_program(tmp_path, "squeue", SQUEUE)})


def test_a_job_is_followed_and_cancelled_on_its_cluster(slurm, tmp_path):
    after = {"afterok": [JobId(5, "far")]}
    job = slurm.submit("name", "true", log=tmp_path / "log", options=[], dependencies=after)

    states = slurm.states([job, JobId(123)])
    slurm.cancel([job])

    assert "--dependency=afterok:5 " in (tmp_path / "submitted").read_text()
    assert states == {job: SlurmState("RUNNING", "None"), JobId(123): SlurmState()}
    assert (tmp_path / "cancelled").read_text() == "--quiet --clusters=far 123\n"


def test_the_jobs_of_a_federation_can_wait_for_each_other():
    assert JobId(67108870, "a").can_wait_for(JobId(134217730, "b"))


@pytest.mark.slow
@pytest.mark.usefixtures("slurm")
def test_jobs_on_unrelated_clusters_are_cancelled(project, tmp_path):
    path = mock_program(
        tmp_path, "sbatch", """case "$*" in *=cpu_build*) echo '1;a';; *) echo '1;b';; esac"""
    )

    ran = project.package("unit = ['tests']").run("cardrun", "submit", PATH=path, code=USAGE)

    assert "cpu_build went to the cluster a and cpu_unit to b" in ran.text
    assert project.read("cancelled") == "--quiet --clusters=a 1\n--quiet --clusters=b 1\n"


@pytest.mark.parametrize("content", [b"137\n", b"-1", b"text", b"\xff\0"])
def test_an_unknown_exit_code_cannot_pass(slurm, tmp_path, capsys, monkeypatch, content):
    monkeypatch.setattr(slurm_jobs.time, "sleep", lambda seconds: None)
    (exit_file := tmp_path / "job.exit").write_bytes(content)
    job = slurm_jobs.SlurmJob("job", SimpleNamespace(), JobId(1), tmp_path / "log", exit_file)

    slurm_jobs.wait_for_jobs(slurm, [job], Console())

    assert job.exit_code == UNAVAILABLE
    assert "job left the unknown exit code" in capsys.readouterr().out
