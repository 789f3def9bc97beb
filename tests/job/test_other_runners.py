"""Tests that plain pytest does not run: a project's own programs, and pytest with plugins."""

import sys

import pytest

from throwaway import FAILED

pytestmark = pytest.mark.slow

MOCK_GTEST = """#!/bin/sh
    echo '<testsuites><testsuite><testcase classname="Gemm" name="Small" time="0.1"/>
    <testcase classname="Gemm" name="Off" status="notrun"/>
    <testcase classname="Gemm" name="Wide"><failure message="too wide"/></testcase>
    </testsuite></testsuites>' > "$1"; exit 1
"""
WITH_COMMANDS = f"""
    build = 'mkdir out; install -m 755 program out/all; {sys.executable} -m uv build -q --wheel'
    artifacts = ['out']
    [jobs.cpu_unit.commands]
    all = 'out/all {{junit}}'
    plain = 'test $CARDRUN_CARDS = 0'
    silent = ': {{junit}}'
    crash = 'exit 5'
"""


@pytest.fixture(scope="module")
def junit(new_project):
    project = new_project().package(WITH_COMMANDS, {"program": MOCK_GTEST})
    wheel = project.nox("cpu_build").value("wheel_url")
    project.nox("cpu_unit", "--wheel-url", wheel, code=FAILED)
    return project.junit("cpu_unit")


def test_a_command_counts_as_its_junit_tests_or_else_as_one_test(junit):
    assert junit.keys() == {"Small", "Off", "Wide", "plain", "silent", "crash"}


def test_a_built_program_reports_its_tests_through_junit(junit):
    assert junit["Small"] is None
    assert junit["Off"] == ("skipped", "disabled")
    assert junit["Wide"] == ("failure", "too wide")


def test_a_plain_command_is_judged_by_its_exit_code(junit):
    assert junit["plain"] is None
    assert junit["crash"] == ("failure", "The command exited with code 5.")


def test_a_command_that_writes_no_junit_file_fails(junit):
    assert junit["silent"] == ("failure", "It reported no tests.")


def test_pytest_cov_and_xdist_in_the_projects_settings_lose_nothing(project):
    files = {
        "pytest.ini": "[pytest]\naddopts = -n2 --cov=pkg --cov-fail-under=100",
        "src/pkg/__init__.py": "def a():\n    return 1\ndef b():\n    return 2\ndef c():\n    return 3",
        "tests/test_a.py": "import pkg\ndef test_a(): pkg.a()\ndef test_b(): pkg.b()",
    }
    project.package('unit = ["tests"]\ndependencies = ["pytest-cov", "pytest-xdist"]', files)

    project.nox("cpu_unit")

    lines = project.lines("jobs/cpu_unit/.coverage.cardrun")
    assert project.result("cpu_unit")["tests"]["passed"] == 2
    assert lines["src/pkg/__init__.py"] == {1, 2, 3, 4, 5}
