"""Which sessions a noxfile gets, and the options that all of them take."""

import json

import pytest

from throwaway import USAGE

pytestmark = pytest.mark.slow

SETTINGS = """
    unit = ["tests"]
    cases = ["cases"]
    [backends.xpu]
    cards = [1, 4]
"""
WITH_OWN_SESSION = """
    import nox
    from cardrun.sessions import register
    @nox.session
    def fetch(session): "Ours."
    register()
"""


def selected(project, *args):
    listing = project.run("nox", "--list", "--json", *args).text
    return [entry["session"] for entry in json.loads(listing)]


def test_a_bare_nox_runs_only_the_projects_own_sessions(project):
    project.package(SETTINGS, {"noxfile.py": WITH_OWN_SESSION})

    assert selected(project) == ["fetch"]


def test_a_backends_tag_selects_its_pipeline_in_order(project):
    project.package(SETTINGS, {"noxfile.py": WITH_OWN_SESSION})
    pipeline = ["archive", "xpu_build", "xpu_unit", "xpu_1card", "xpu_4cards", "coverage_report"]

    assert selected(project, "-t", "xpu") == pipeline


def test_bad_settings_give_one_message(project):
    project.package("timeuot = 3")

    (line,) = project.run("nox", "--list", code=USAGE).text.splitlines()

    assert line.endswith("cardrun.toml: timeuot is an unknown key. Did you mean 'timeout'?")


@pytest.mark.parametrize("shard", ["0/2", "3/2", "two"])
def test_a_wrong_shard_is_refused(project, shard):
    ran = project.package(SETTINGS).nox("xpu_unit", "--shard", shard, code=USAGE)

    assert "I from 1 to N" in ran.text
