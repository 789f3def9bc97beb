"""The record of its total that a report adds to the history."""

import json

import pytest

pytestmark = pytest.mark.slow


def test_a_run_of_all_of_a_backends_jobs_is_named_after_the_backend(project):
    files = {"src/pkg/__init__.py": "A = 1", "tests/test_a.py": "def test(): import pkg"}
    project.package('unit = ["tests"]', files).commit()
    project.run("nox", "-t", "cpu")

    history = json.loads(project.run("cardrun", "history", "--json").text)

    assert [trend["scope"] for trend in history["coverage"]] == ["cpu"]
    assert "History of pkg" in project.read(".cardrun/history/index.html")
