import pytest

from cardrun.base.hashing import sha256_of
from throwaway import FAILED, PYPROJECT

pytestmark = pytest.mark.slow

CODE = "src/pkg/__init__.py"
FILES = {CODE: "A = 1\n", "tests/test_a.py": "import pkg\ndef test(): assert pkg.A\n"}
WHEEL = "pkg-1.0-py2.py3-none-any.whl"


@pytest.fixture
def repo(project):
    project.package('unit = ["tests"]', FILES).commit()
    return project


def published(repo):
    return sorted(path.name for path in repo.root.glob(".cardrun/store/published/cpu/*.whl"))


def refusal(repo, **env):
    text = repo.run("cardrun", "publish-wheels", code=FAILED, **env).text
    assert published(repo) == []
    return text


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_tested_file_can_be_installed_from_the_page(repo, tmp_path, installer):
    repo.nox("cpu_unit")
    url = repo.run("cardrun", "publish-wheels").value("index_url")
    repo.run("cardrun", "clean", "--days=0")

    command = ["python", "-m", "pip"] if installer == "pip" else ["uv", "pip"]
    repo.run(*command, "install", "--no-index", "-f", url, "--target", tmp_path / "to", "pkg")

    assert (tmp_path / "to/pkg/__init__.py").read_text() == "A = 1\n"


def test_a_published_file_is_never_replaced(repo):
    repo.nox("cpu_unit")
    repo.run("cardrun", "publish-wheels")
    file = repo.root / ".cardrun/store/published/cpu" / WHEEL
    assert sha256_of(file) == repo.result("cpu_unit")["wheels"][0]["sha256"]
    assert "already published" in repo.run("cardrun", "publish-wheels").text
    before = file.read_bytes()

    repo.commit({CODE: "A = 2\n"})
    repo.nox("cpu_unit", "--fresh")
    assert "never replaced" in repo.run("cardrun", "publish-wheels", code=FAILED).text

    repo.commit({"pyproject.toml": PYPROJECT.replace('"1.0"', '"1.1+cu12"')})
    repo.nox("cpu_unit")
    repo.run("cardrun", "publish-wheels")
    assert file.read_bytes() == before
    assert file.with_name("index.html").read_text().count("#sha256=") == 2


def test_a_run_that_is_missing_partial_or_red_is_refused(repo):
    assert "no bundle" in refusal(repo)

    repo.nox("cpu_unit", "-k", "test")
    assert "partial" in refusal(repo)

    repo.commit({CODE: "A = 0\n"})
    repo.nox("cpu_unit", "--fresh", code=FAILED)
    assert "1 failed" in refusal(repo)


def test_a_missed_coverage_gate_is_refused(repo):
    gate = 'unit = ["tests"]\ncoverage.fail-under = 100'
    repo.commit({"cardrun.toml": gate, "src/pkg/unused.py": "B = 1\n"})
    repo.nox("cpu_unit")

    assert "below the gate" in refusal(repo)


def test_a_pull_request_is_refused(repo):
    repo.nox("cpu_unit", CARDRUN_PULL_REQUEST=3)

    assert "pull request" in refusal(repo, CARDRUN_PULL_REQUEST=3)
    assert "no bundle" in refusal(repo)


@pytest.mark.parametrize("file", [CODE, "src/pkg/untracked.py"])
def test_edited_source_is_refused(repo, file):
    repo.write({file: "A = 2\n"}).nox("cpu_unit")

    assert "not a commit's" in refusal(repo)


def test_an_overlaid_wheel_is_refused(repo):
    repo.nox("cpu_unit")
    repo.commit({CODE: "A = 2\n"})
    repo.nox("cpu_unit")

    assert "overlaid" in refusal(repo)


def test_an_edit_that_git_does_not_show_is_refused(repo):
    repo.git("update-index", "--assume-unchanged", CODE)
    repo.write({CODE: "A = 2\n"}).nox("cpu_unit")

    assert "is edited" in refusal(repo)


@pytest.mark.parametrize(("ref", "count"), [("heads/main", 1), ("tags/v1", 1), ("heads/wip", 0)])
def test_a_workflow_builds_and_publishes_only_its_branches_and_tags(repo, ref, count):
    repo.commit({"cardrun.toml": 'unit = ["tests"]\nworkflow.publish-wheels = true'})
    repo.nox("cpu_unit")
    repo.commit({CODE: "A = 2\n"})
    env = {"GITHUB_ACTIONS": "true", "GITHUB_RUN_ID": 1, "GITHUB_REF": f"refs/{ref}"}

    repo.nox("cpu_unit", **env)
    repo.run("cardrun", "publish-wheels", **env)

    assert len(published(repo)) == count
