"""Narrow runs, streamed output, and the files that tests update."""

import pytest

from throwaway import FAILED, USAGE

pytestmark = pytest.mark.slow

SETTINGS = 'cases = ["tests"]\ncase-cards = 1\nsimulate = 8\nbackends.cuda.cards = [8]'
FILES = {
    ".gitignore": "*.tmp",
    "tests/golden/old.txt": "old",
    "tests/golden/kept.txt": "old",
    "tests/golden/edited.txt": "old",
    "tests/test_sizes.py": """
        import pytest
        @pytest.mark.parametrize("kind", ["tiny", "small"])
        def test_one(kind): pass
        @pytest.mark.cards(8)
        def test_eight(): pass
    """,
    "tests/test_hides.py": """
        import os, pytest
        if os.environ["CUDA_VISIBLE_DEVICES"] == "-1":
            pytest.skip("no cards", allow_module_level=True)
        def test_tiny_too(): pass
    """,
    "tests/test_talks.py": """
        import os, pathlib, time
        def test_talks():
            print("loading", flush=True)
            while "ANSWER" in os.environ and not os.path.exists(os.environ["ANSWER"]):
                time.sleep(0.05)
    """,
    "tests/test_fails.py": "def test_fails(): assert 1 == 2",
    "tests/test_golden.py": """
        import pathlib
        def test_golden():
            for name in ("kept.txt", "edited.txt", "new.txt", "scratch.tmp", "server.log"):
                pathlib.Path("tests/golden", name).write_text("new")
            pathlib.Path("tests/golden/old.txt").unlink()
    """,
}


@pytest.fixture(scope="module")
def desk(new_project):
    project = new_project().package(SETTINGS, FILES)
    project.commit()
    return project


def test_one_small_test_runs_on_a_host_with_one_card(desk):
    desk.nox("cuda_8cards", "tests/test_sizes.py::test_one", CARDRUN_SIMULATE=1)

    assert desk.result("cuda_8cards")["cards"] == [0]


def test_an_expression_takes_the_cards_of_its_tests_and_loses_none(desk):
    desk.nox("cuda_8cards", "-k", "tiny")

    assert desk.result("cuda_8cards")["cards"] == [0, 1]
    assert desk.junit("cuda_8cards") == {"test_one[tiny]": None, "test_tiny_too": None}


def test_output_streams_with_a_prefix_while_the_test_runs(desk, tmp_path):
    words = ["-s", "tests/test_talks.py", "tests/test_hides.py"]
    nox = desk.start("nox", "-s", "cuda_8cards", "--", *words, ANSWER=tmp_path / "answer")
    try:
        line = next(line for line in nox.stdout if "loading" in line)
    finally:
        (tmp_path / "answer").touch()
        rest = nox.communicate()[0]

    assert line.startswith("[tests/test_talks.py] ")
    assert "loading" not in rest


def test_output_shows_if_the_projects_own_options_ask_for_it(project):
    project.package(SETTINGS, FILES | {"pytest.ini": "[pytest]\naddopts = -ra -s"})

    assert "loading" in project.nox("cuda_8cards", "tests/test_talks.py").text


def test_a_failures_log_opens_with_the_failure(desk):
    printed = desk.nox("cuda_8cards", "tests/test_fails.py", code=FAILED).text

    mark, first_line, *_ = printed.partition(".log -----\n")[2].splitlines()
    assert mark == "[The log is shown from its first failure on.]"
    assert "= FAILURES =" in first_line
    assert "--cardrun-plan" in desk.read(".cardrun/jobs/cuda_8cards/logs/commands.txt")
    assert "--cardrun-plan" not in desk.read(
        ".cardrun/jobs/cuda_8cards/logs/001-tests-test_fails.log"
    )


def test_updated_files_are_named_and_applied_unless_edited_since(desk):
    printed = desk.nox("cuda_8cards", "tests/test_golden.py").text
    desk.write({"tests/golden/edited.txt": "mine"})

    applied = desk.run("cardrun", "apply-updates", "cuda_8cards", code=FAILED).text

    assert "tests/golden/new.txt, tests/golden/old.txt (removed)\n" in printed
    assert "Left alone, since they differ from what the job began with: tests/golden/ed" in applied
    golden = {path.name: path.read_text() for path in desk.root.glob("tests/golden/*")}
    assert golden == {"kept.txt": "new", "new.txt": "new", "edited.txt": "mine"}


def test_a_run_of_an_archive_does_not_replace_later_work_in_the_checkout(project):
    project.package(SETTINGS, FILES).commit()
    archive_url = project.nox("archive").value("archive_url")
    project.write({"tests/golden/edited.txt": "mine", "tests/golden/new.txt": "mine"})
    project.nox("cuda_8cards", "--archive-url", archive_url, "tests/test_golden.py")
    (project.root / "tests/golden/kept.txt").touch()

    project.run("cardrun", "apply-updates", "cuda_8cards", code=FAILED)

    golden = {path.name: path.read_text() for path in project.root.glob("tests/golden/*")}
    assert golden == {"kept.txt": "new", "new.txt": "mine", "edited.txt": "mine"}


def test_there_is_nothing_to_apply_after_a_run_that_wrote_nothing(desk):
    desk.nox("cuda_8cards", "tests/test_talks.py")

    assert (
        "has updated no files"
        in desk.run("cardrun", "apply-updates", "cuda_8cards", code=USAGE).text
    )


def test_a_new_file_is_an_update_unless_its_folder_ignores_itself(project):
    test = (
        "def test(cache):\n    cache.set('a', 1)\n    open('tests/kv_cache/new.txt', 'w').close()"
    )
    project.package('unit = ["tests"]', {"tests/kv_cache/test_a.py": test}).nox("cpu_unit")

    project.run("cardrun", "apply-updates", "cpu_unit")

    assert (project.root / "tests/kv_cache/new.txt").exists()
    assert not (project.root / ".pytest_cache").exists()
