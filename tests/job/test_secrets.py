"""Secrets reach no log and no result, and cardrun's own token reaches no test."""

from types import SimpleNamespace

import pytest

from throwaway import FAILED, UNAVAILABLE

pytestmark = pytest.mark.slow

LEAKY_TEST = """
    import os, pathlib, pytest
    @pytest.mark.parametrize("token", [os.environ["HF_TOKEN"]])
    def test(record_property, token):
        url = os.environ["MODEL"]
        pathlib.Path(os.environ["CARDRUN_LOGS"], "server.log").write_text(token + url)
        record_property("token", token)
        raise ValueError(f"{token} {url}")
"""


def files_with_the_secret(project):
    files = [path for path in project.root.glob(".cardrun/jobs/**/*") if path.is_file()]
    assert files
    return [path for path in files if b"hush" in path.read_bytes()]


@pytest.fixture(scope="module")
def leaky(new_project):
    settings = "unit = ['tests']\nworkflow.secrets = ['HF_TOKEN']"
    project = new_project().package(settings, {"tests/test_a.py": LEAKY_TEST})
    env = {
        "HF_TOKEN": "hush-hush-1",
        "MODEL": "https://u:hush@a.example/m?X-Amz-Signature=hush&n=1",
    }
    return SimpleNamespace(project=project, text=project.nox("cpu_unit", code=FAILED, **env).text)


def test_a_tests_secrets_are_masked_in_the_output(leaky):
    assert "*********** https://******@a.example/m?X-Amz-Signature=****&n=1" in leaky.text
    assert "hush" not in leaky.text


def test_a_tests_secrets_are_in_no_file_of_the_job(leaky):
    assert files_with_the_secret(leaky.project) == []


def test_a_failed_build_does_not_show_the_signature_of_a_dependencys_url(project, web):
    url = web(lambda handler: handler.reply(404), name="a-1-py3-none-any.whl?sig=hush")
    project.package(f"build-dependencies = ['a @ {url}']")

    ran = project.nox("cpu_build", UV_HTTP_RETRIES=0, code=UNAVAILABLE)

    assert "hush" not in ran.text
    assert files_with_the_secret(project) == []


def test_tests_do_not_get_cardruns_token(project):
    test = "import os\ndef test(): assert 'CARDRUN_HTTP_TOKEN' not in os.environ"
    project.package("unit = ['tests']", {"tests/test_a.py": test})

    project.nox("cpu_unit", CARDRUN_HTTP_TOKEN="hush")

    assert project.junit("cpu_unit") == {"test": None}
