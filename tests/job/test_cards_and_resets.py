"""A job on a host without cards, and on one with a mock nvidia-smi that can reset them."""

import pytest

from throwaway import UNAVAILABLE, USAGE, mock_program

pytestmark = pytest.mark.slow

SETTINGS = """
    commands.look = 'test $CUDA_VISIBLE_DEVICES = 2,3'
    backends.cuda.cards = [2]
"""
ONE_RESET = "-r -i 2,3\n"


@pytest.fixture
def resets(project, tmp_path, monkeypatch):
    """Four mock cards, of which another program uses card 1. The file lists their resets."""
    file = tmp_path / "resets"
    file.touch()
    script = f"""
        [ "$1" = -r ] && echo "$*" >> {file} && exit "$RESET_CODE"
        echo "0, GPU-0, A, 0, 80000"
        echo "1, GPU-1, A, 9000, 80000"
        echo "2, GPU-2, A, 0, 80000"
        echo "3, GPU-3, A, 0, 80000"
    """
    monkeypatch.setenv("PATH", mock_program(tmp_path / "bin", "nvidia-smi", script))
    project.package(SETTINGS)
    return file


def test_without_cards_a_job_fails_before_it_builds(project, tmp_path):
    project.package('cases = ["tests"]\nbuild = "exit 1"\nbackends.xpu.cards = [4]')

    ran = project.nox("xpu_4cards", PATH=tmp_path, code=UNAVAILABLE)

    assert "xpu-smi or xpu_smi was not found" in ran.text
    assert not (project.root / ".cardrun/jobs/xpu_build").exists()
    assert project.result("xpu_4cards")["status"] == "error"
    assert project.result("xpu_4cards")["simulated"] is False


def test_cardrun_cards_shows_a_card_that_another_program_uses(project, resets):
    assert "9000 / 80000  busy" in project.run("cardrun", "cards").text


def test_cards_are_not_reset_by_default(project, resets):
    project.nox("cuda_2cards")

    assert resets.read_text() == ""


def test_a_reset_covers_only_the_jobs_cards(project, resets):
    project.nox("cuda_2cards", "--set=reset=true", RESET_CODE=0)

    assert resets.read_text() == ONE_RESET


def test_a_failed_reset_is_an_error(project, resets):
    ran = project.nox("cuda_2cards", "--set=reset=true", RESET_CODE=4, code=UNAVAILABLE)

    assert "The reset exited with code 4" in ran.text
    assert project.result("cuda_2cards")["status"] == "error"
    assert resets.read_text() == ONE_RESET


def test_cards_whose_memory_use_is_unknown_are_not_reset(project, resets):
    env = {"CUDA_VISIBLE_DEVICES": "MIG-a,MIG-b"}

    ran = project.nox("cuda_2cards", "--set=reset=true", code=UNAVAILABLE, **env)

    assert "memory use is unknown" in ran.text
    assert resets.read_text() == ""


def test_the_setting_env_may_not_choose_the_cards(project, resets):
    ran = project.nox("cuda_2cards", "--set", "env={CUDA_VISIBLE_DEVICES = '1'}", code=USAGE)

    assert "'env' sets CUDA_VISIBLE_DEVICES" in ran.text
    assert resets.read_text() == ""


def test_a_reset_that_prints_a_failure_and_exits_with_0_is_an_error(project, resets):
    project.package(f"{SETTINGS}\n    backends.cuda.reset-command = 'echo Failed to reset GPU'")

    ran = project.nox("cuda_2cards", "--set=reset=true", code=UNAVAILABLE)

    assert "The reset reported a failure" in ran.text


def test_a_reset_that_may_reach_a_neighbours_card_does_not_run(project, tmp_path):
    cards = '[{"index": 0, "used_mib": 0}, {"index": 1, "used_mib": 0}]'
    settings = f"""
        commands.look = 'test $ROCR_VISIBLE_DEVICES/$HIP_VISIBLE_DEVICES = 0/0'
        reset = true
        backends.rocm = {{ probe = "cat cards.json", reset-command = "touch {tmp_path}/reset" }}
    """
    project.package(settings, {"cards.json": cards}).nox("rocm_unit")

    assert "may also reach card 1" in project.result("rocm_unit")["notes"][0]
    assert not (tmp_path / "reset").exists()


@pytest.mark.parametrize(
    ("job", "more", "seen"),
    [
        ("cpu_unit", "backends.cpu = {}", "-1/"),
        ("cpu_unit", "backends.cpu.env.CUDA_VISIBLE_DEVICES = '3'", "3/"),
        ("xpu_unit", "backends.xpu.simulate = 2", "-1/0"),
    ],
)
def test_a_job_without_a_lease_sees_no_real_card_unless_asked(project, resets, job, more, seen):
    look = f"commands.look = 'test $CUDA_VISIBLE_DEVICES/$XPU_VISIBLE_DEVICES = {seen}'"

    ran = project.package(f"{look}\n{more}").nox(job, CUDA_VISIBLE_DEVICES="0,1")

    assert ("hides this host's nvidia cards" in ran.text) is seen.startswith("-1")
