"""With stand-ins that run each job as it is submitted. The integration tests have a real Slurm."""

import pytest

from throwaway import stand_in

pytestmark = pytest.mark.slow


SETTINGS = """
simulate = 8
cases = ["tests"]
slurm-options = ["--partition=ci"]
[backends.xpu]
cards = [4]
gres = "xpu:{cards}"
shards = 2
"""
TEST = "import pkg\ndef test(cards): assert cards == {}"


@pytest.fixture
def slurm(tmp_path):
    sbatch = f"""
        echo "$@" >> {tmp_path}/submitted
        for word; do case $word in --output=*) log=${{word#*=}};; esac; done
        SLURM_JOB_ID=1 sh > "$log" 2>&1
        wc -l < {tmp_path}/submitted
    """
    stand_in(tmp_path, "sbatch", sbatch)
    stand_in(tmp_path, "scontrol", "echo ' Mem=0 GRES=nic:1(IDX:0),xpu:p800:4(IDX:4,5-7)'")
    stand_in(tmp_path, "scancel", f'echo "$@" > {tmp_path}/cancelled')
    return stand_in(tmp_path, "squeue", "echo 1 COMPLETED None")


def test_the_graph_is_submitted_and_the_verdict_returned(project, slurm, tmp_path):
    files = {"tests/test_a.py": TEST.format([4, 5, 6, 7]), "tests/test_b.py": TEST.format([])}
    project.package(SETTINGS, files | {"src/pkg/__init__.py": "A = 1"})
    said = project.run("cardrun", "submit", PATH=slurm, code=1).text

    assert "These jobs did not pass: xpu_4cards.2of2." in said
    assert project.summary["jobs"]["xpu_4cards.1of2"]["status"] == "passed"
    build, first, _, report = (tmp_path / "submitted").read_text().splitlines()
    assert "--gres" not in build + report and "--partition=ci" in report
    assert "--dependency=afterok:1 " in first and "--gres=xpu:4" in first
    assert "--dependency=afterany:1:2:3 " in report


def test_a_refusal_cancels_what_was_submitted(project, slurm, tmp_path):
    stand_in(tmp_path, "sbatch", 'case "$*" in *--gres*) echo Bad gres >&2; exit 1;; esac; echo 7')
    assert "Bad gres" in project.package(SETTINGS).run("cardrun", "submit", PATH=slurm, code=3).text
    assert (tmp_path / "cancelled").read_text().split() == ["--quiet", "7"]


@pytest.mark.parametrize(
    ("last", "leaves_log", "said"),
    [
        ("echo 7 TIMEOUT None", True, "ended without a result: timeout"),
        ("echo 7 FAILED None", False, "left no log. Its node must see"),
        ("echo Invalid job id >&2; exit 1", False, "did not run"),
    ],
)
def test_a_job_without_a_result_cannot_pass(project, slurm, tmp_path, last, leaves_log, said):
    touch = 'for word; do case $word in --output=*) touch "${word#*=}";; esac; done\n'
    stand_in(tmp_path, "sbatch", touch * leaves_log + "echo 7")
    answers = f"1) echo Down >&2; exit 1;; 2|3) echo 7 PENDING Resources;; *) {last};;"
    stand_in(tmp_path, "squeue", f"echo >> $0.asked; case $(wc -l < $0.asked) in {answers} esac")
    text = project.package(SETTINGS).run("cardrun", "submit", PATH=slurm, code=3).text
    assert said in text and "squeue failed: Down" in text
    assert text.count("xpu_build: job 7 is pending (Resources)") == 1


def test_a_green_run_hands_its_summary_to_the_service(project, slurm, tmp_path):
    files = {"tests/test_a.py": TEST.format([4, 5, 6, 7]), "src/pkg/__init__.py": "A = 1"}
    env = {"PATH": slurm, "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
    assert "job passed" in project.package(SETTINGS, files).run("cardrun", "submit", **env).text
    assert (tmp_path / "summary").read_text().count("## Coverage") == 1
