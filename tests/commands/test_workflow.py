"""`cardrun workflow` as a command. tests/services has the contents of the files."""

import pytest

from throwaway import FAILED, USAGE

pytestmark = pytest.mark.slow

SETTINGS = """
install = "."
cases = ["cases"]
[backends.xpu]
cards = [4]
"""
GITHUB = ("cardrun", "workflow", "github")


def test_check_finds_a_missing_file(project):
    assert "is missing" in project.package(SETTINGS).run(*GITHUB, "--check", code=FAILED).text


def test_check_shows_how_a_stale_file_differs(project):
    project.package(SETTINGS).run(*GITHUB)
    project.write({"cardrun.toml": SETTINGS.replace("[4]", "[8]")})

    assert "+  xpu_8cards:" in project.run(*GITHUB, "--check", code=FAILED).text


def test_a_file_that_cardrun_did_not_write_is_not_overwritten(project):
    project.package(SETTINGS, {"own.yml": "name: mine\n"})

    project.run(*GITHUB, "--out", "own.yml", code=USAGE)

    assert project.read("own.yml") == "name: mine\n"


@pytest.mark.parametrize(
    ("settings", "service", "message"),
    [
        ("unit = ['t']", "github", "Set 'install'"),
        ("install = 'cardrun[s3]>=1'", "github", "on PyPI is not this project"),
        ("install = '.'", "github", "No job has tests"),
        ("workflow.plain-runs-on = []", "azure", "a list that is not empty"),
        ("workflow.report-steps = [{ at = 10:00:00 }]", "azure", "in quotes"),
        (f"workflow.env.CARDRUN_STORE = '$(store)'{SETTINGS}", "azure", "kind of store"),
        (SETTINGS, "githb", "Did you mean 'github'?"),
        (
            f"workflow.actions = {{ 'actions/chekout' = 'v1' }}{SETTINGS}",
            "github",
            "'actions/checkout'",
        ),
    ],
)
def test_what_cannot_be_generated_is_refused(project, settings, service, message):
    ran = project.package(settings).run("cardrun", "workflow", service, code=USAGE)

    assert message in ran.text
