"""Generated tests read their inputs in many ways. After each edit, the verdicts are pytest's."""

import os
import random
import re
import subprocess
import sys

import pytest

from throwaway import NOXFILE, NOXFILE_WITH_BLIND_WATCHER, NOXFILE_WITHOUT_WATCHER

pytestmark = pytest.mark.slow

SETTINGS = """
    cases = ["tests"]
    case-cards = 1
    simulate = 2
    measure = false
    reuse-passes = true
    no-retest = ["docs/**"]
    backends.cuda.cards = [2]
"""
HEAD = """
import ctypes, glob, os, pathlib, subprocess, pytest
def shell(command): return subprocess.check_output(command, shell=True, text=True)
def in_c(name): return os.read(ctypes.CDLL(None).open(name, 0), 9).decode()
"""
# For each file or $variable, an expression that has "bad" in it once that is bad.
WAYS = {
    "docs/shell.md": "shell('sh show.sh')",
    "docs/c.md": "in_c(b'docs/c.md')",
    "docs/python.md": "open('docs/' + 'dm.nohtyp'[::-1]).read()",
    "docs/pages/{}": "glob.glob('docs/pages/*')",
    "docs/found/{}": "shell('find docs/found')",
    "../models/config": "open(os.environ['MODELS'] + '/config').read()",
    "../models/{}": "'bad' if os.path.exists(os.environ['MODELS'] + '/bad') else pytest.skip()",
    "$GITHUB_JOB": "shell('sh job.sh')",
    "$SLURM_TOPOLOGY": "{k.lower(): v for k, v in os.environ.items()}['slurm_topology']",
}


def replay(project, names, seed, noxfile=NOXFILE):
    """Make each input bad in turn. Return those with wrong verdicts, and the count of reuses."""
    env = {"MODELS": str(project.root.with_name("models"))}

    def put(name, value):
        if name.startswith("$"):
            env[name[1:]] = value
            return
        (project.root / name.format("bad")).unlink(missing_ok=True)
        project.write({name.format(value): value})

    scripts = {"show.sh": "cat docs/she*", "job.sh": "echo $GITHUB_JOB", "noxfile.py": noxfile}
    project.package(SETTINGS, scripts | {"docs/unread.md": ""})
    for number, name in enumerate(names):
        test = f"def test_{number}(): assert 'bad' not in str({WAYS[name]})\n"
        project.write({f"tests/test_{number}.py": HEAD + test})
        put(name, "good")
    project.nox("cuda_2cards", **env)

    wrong, reused = set(), 0
    for name in random.Random(seed).sample(names, len(names)):
        put(name, "bad")
        project.nox("cuda_2cards", code=None, **env)
        outcomes = project.junit("cuda_2cards").items()
        failed = {test for test, outcome in outcomes if outcome and outcome[0] == "failure"}
        if failed != failed_under_pytest(project, env):
            wrong.add(name)
        reused += len(project.result("cuda_2cards")["reused"])
        put(name, "good")
    return wrong, reused


def failed_under_pytest(project, env):
    argv = [sys.executable, "-B", "-m", "pytest", "-rf", "--tb=no", "-p", "no:cacheprovider"]
    env = {**os.environ, **env, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(argv, cwd=project.root, env=env, capture_output=True, text=True)
    (failed,) = re.findall(r"FAILED \S+::(\w+)", done.stdout)
    return {failed}


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_verdicts_are_those_of_plain_pytest(project, seed):
    names = random.Random(0).sample(list(WAYS), len(WAYS))[seed::3]

    wrong, _ = replay(project, names, seed)

    assert not wrong


def test_what_an_edit_does_not_touch_is_reused_meanwhile(project):
    assert replay(project, ["../models/config", "$SLURM_TOPOLOGY"], 3) == (set(), 1)


def test_without_the_watcher_the_verdicts_are_the_same(project):
    assert replay(project, ["docs/shell.md"], 4, NOXFILE_WITHOUT_WATCHER) == (set(), 0)


def test_the_comparison_notices_a_blind_watcher(project):
    wrong, _ = replay(project, ["docs/shell.md"], 5, NOXFILE_WITH_BLIND_WATCHER)

    assert wrong == {"docs/shell.md"}
