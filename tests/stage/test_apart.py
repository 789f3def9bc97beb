"""On a CI service, other code than the branch's own never writes the store's main part."""

import pytest

from throwaway import Project

pytestmark = pytest.mark.slow

GITHUB = {"GITHUB_ACTIONS": "true", "GITHUB_REF": "refs/heads/main", "GITHUB_REPOSITORY": "org/pkg"}
GITLAB = {"GITLAB_CI": "true", "CI_COMMIT_BRANCH": "main", "CI_PROJECT_ID": "1"}


@pytest.fixture
def engine(project):
    project.package("unit = ['tests']\nstore = '../store'", {"tests/test_a.py": "def test(): pass"})
    project.head = project.commit()
    return project


def part_of_store(project, **env):
    """Where in the store an archive goes."""
    url = project.nox("archive", **env).value("archive_url")
    return url.partition("/store/")[2].partition("archives/")[0]


def test_another_commit_than_the_one_that_the_service_names(engine):
    assert part_of_store(engine, GITHUB_SHA=engine.head, **GITHUB) == ""

    other = engine.commit({"README": "a pull request's"})

    assert part_of_store(engine, GITHUB_SHA=engine.head, **GITHUB) == f"pr/commit-{other}/"


def test_an_archive_of_another_commit(engine):
    other = engine.commit({"README": "a pull request's"})
    url = engine.nox("archive").value("archive_url")
    engine.git("checkout", "-q", engine.head)

    ran = engine.nox("cpu_unit", "--archive-url", url, GITHUB_SHA=engine.head, **GITHUB)

    assert f"/pr/commit-{other}/" in ran.value("coverage_url")
    assert not list(engine.root.glob("../store/wheels/**/*.whl"))
    assert not list(engine.root.glob("../store/history/**/*.json*"))


def test_the_first_repository_owns_the_store_until_the_setting_names_another(engine):
    fork = GITLAB | {"CI_PROJECT_ID": "2", "CI_PROJECT_PATH": "fork/pkg"}

    assert part_of_store(engine, **GITLAB) == ""
    assert part_of_store(engine, **fork).startswith("pr/repository-")

    engine.write({"cardrun.toml": "store = '../store'\nstore-repository = 'fork/pkg'"})

    assert part_of_store(engine, **fork) == ""


def test_a_start_by_hand_on_a_merge_requests_branch(engine):
    variables = GITLAB | {"CI_COMMIT_BRANCH": "fix", "CI_OPEN_MERGE_REQUESTS": "org/pkg!7"}

    assert part_of_store(engine, **variables) == "pr/7/"


def test_a_project_that_is_a_submodule_is_the_branchs_own(engine, tmp_path):
    outer = Project(tmp_path / "outer").package("project = 'engine'\nstore = '../store'")
    outer.commit()
    outer.git("submodule", "add", engine.root, "engine")

    ran = outer.nox("cpu_build", GITHUB_SHA=outer.commit(), **GITHUB)

    assert "/store/wheels/" in ran.value("wheel_url")
