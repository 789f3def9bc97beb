import os
import shutil

import pytest

from cardrun.source.git import Git
from cardrun.source.history import pack_history, read_history, restore_history
from throwaway import Project

QUESTIONS = [
    ("describe", "--tags", "--long", "--dirty", "--match", "v*"),
    ("describe", "--always"),
    ("rev-list", "--count", "HEAD"),
    ("rev-parse", "--abbrev-ref", "HEAD"),
    ("log", "-1", "--format=%H %cI"),
]
STATES = {
    "clean": lambda project: None,
    "edited": lambda project: project.write({"sub/a.py": "edited"}),
    "edited outside the project": lambda project: project.write({"outside": "edited"}),
    "staged": lambda project: project.write({"sub/new.py": ""}).git("add", "-A"),
    "untracked": lambda project: project.write({"sub/new.py": ""}),
    "detached": lambda project: project.git("checkout", "-q", "--detach"),
}


@pytest.mark.parametrize("state", STATES)
def test_git_answers_as_in_the_checkout(project, tmp_path, state):
    project.commit({"sub/a.py": "an earlier secret", "outside": ""})
    project.git("tag", "-a", "v1.0", "-m", "release")
    project.commit({"sub/a.py": "now"})
    project.git("tag", "nightly")
    commit = project.commit()
    STATES[state](project)

    git = Git(project.root / "sub", os.environ)
    history = read_history(git)
    copy = Project(tmp_path / "copy")
    shutil.copytree(git.folder, copy.root / history.prefix)

    restore_history(Git(copy.root, os.environ), commit, history, pack_history(git, commit, history))

    for question in QUESTIONS:
        assert copy.git(*question) == project.git(*question)
    assert Git(copy.root, os.environ).ask("show", "v1.0:sub/a.py") is None


def test_a_build_script_may_update_submodules_and_ask_for_their_commits(project, tmp_path):
    inner = Project(tmp_path / "inner").commit({"kernel.cu": ""})
    project.commit()
    project.git("submodule", "add", str(tmp_path / "inner"), "third")
    commit = project.commit()
    git = Git(project.root, os.environ)

    copy = Project(tmp_path / "copy")
    shutil.copytree(
        project.root, copy.root, ignore=shutil.ignore_patterns(".git"), dirs_exist_ok=True
    )
    history = read_history(git)
    restore_history(Git(copy.root, os.environ), commit, history, pack_history(git, commit, history))

    copy.git("submodule", "update", "--init", "--recursive")

    assert copy.git("-C", "third", "rev-parse", "HEAD") == inner
    assert copy.git("describe", "--always", "--dirty") == commit[:7]
