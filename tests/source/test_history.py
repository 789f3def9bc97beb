"""A build's git repositories answer as the checkout's do."""

import os
from dataclasses import replace

import pytest

from cardrun.source.files import project_files
from cardrun.source.git import Git
from cardrun.source.packs import pack_histories
from cardrun.source.restore import restore_repositories
from cardrun.source.tree import copy_files, describe_tree
from throwaway import Project

# The limit on an archive's history. None stands for a build without an archive.
LIMITS = {"desk": None, "whole archive": 1 << 20, "outline": 0}
QUESTIONS = [
    ("describe", "--tags", "--long", "--dirty", "--match", "v*"),
    ("describe", "--always"),
    ("rev-list", "--count", "HEAD"),
    ("rev-parse", "--abbrev-ref", "HEAD"),
    ("log", "-1", "--format=%H %cI"),
    ("for-each-ref",),
    ("remote", "get-url", "origin"),
    ("ls-files", "--stage"),
    ("-C", "sub", "status", "--porcelain", "."),
]
QUESTIONS_ABOUT_THE_PAST = [
    ("show", "v1.0:sub/a.py"),
    ("log", "--format=%H", "--", "sub/a.py"),
    ("log", "--simplify-by-decoration", "--format=%H%d"),
    ("diff", "side", "HEAD"),
]
STATES = {
    "clean": lambda project: None,
    "edited": lambda project: project.write({"sub/a.py": "edited"}),
    "edited outside the project": lambda project: project.write({"outside": "edited"}),
    "deleted": lambda project: (project.root / "sub/a.py").unlink(),
    "staged": lambda project: project.write({"sub/new.py": ""}).git("add", "-A"),
    "untracked": lambda project: project.write({"sub/new.py": ""}),
    "detached": lambda project: project.git("checkout", "-q", "--detach"),
}


def restore(folder, top, limit):
    """Lay out the project in `folder` as a build does. Return the copy and its repositories."""
    git = Git(folder, os.environ)
    tree = describe_tree(folder, project_files(folder, git, pytest.fail), git, None)
    if limit is not None:
        tree = replace(tree, objects=pack_histories(tree, limit))

    copy_files(folder, tree.files, top / tree.manifest.history.prefix)
    return Project(top), restore_repositories(top, tree, os.environ)


@pytest.fixture
def checkout(project):
    """A repository with a past, whose project is in the folder `sub`."""
    project.commit({"sub/a.py": "an earlier secret", "sub/b.py": "", "outside": ""})
    project.git("tag", "-a", "v1.0", "-m", "release")
    project.git("checkout", "-q", "-b", "side")
    project.commit({"sub/side.py": "side"})
    project.git("checkout", "-q", "main")
    project.commit({"sub/a.py": "now"})
    project.git("tag", "nightly")
    project.commit()
    project.git("remote", "add", "origin", "https://example.invalid/r.git")
    project.git("update-ref", "refs/remotes/origin/main", "HEAD~")
    project.git("update-ref", "refs/remotes/origin/side", "side")
    project.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/main")
    return project


@pytest.mark.parametrize("kind", LIMITS)
@pytest.mark.parametrize("state", STATES)
def test_git_answers_as_in_the_checkout(checkout, tmp_path, state, kind):
    STATES[state](checkout)

    copy, repositories = restore(checkout.root / "sub", tmp_path / "copy", LIMITS[kind])

    questions = QUESTIONS if kind == "outline" else QUESTIONS + QUESTIONS_ABOUT_THE_PAST
    for question in questions:
        assert copy.git(*question) == checkout.git(*question)
    assert not repositories.missing_marker.exists()


@pytest.mark.parametrize("question", QUESTIONS_ABOUT_THE_PAST)
def test_a_question_that_an_outline_cannot_answer_leaves_a_marker(checkout, tmp_path, question):
    copy, repositories = restore(checkout.root / "sub", tmp_path / "copy", LIMITS["outline"])

    assert Git(copy.root, os.environ).ask(*question) is None
    assert repositories.missing_marker.exists()


@pytest.mark.parametrize("kind", LIMITS)
def test_the_checkouts_repository_is_not_written_to(checkout, tmp_path, kind):
    def times():
        return {path: path.stat().st_mtime_ns for path in (checkout.root / ".git").rglob("*")}

    before = times()

    copy, _ = restore(checkout.root / "sub", tmp_path / "copy", LIMITS[kind])
    copy.git("tag", "-a", "made-by-the-build", "-m", "tag")

    assert times() == before


def test_an_untracked_file_outside_the_project_still_shows(checkout, tmp_path):
    checkout.write({"notes": ""})

    copy, _ = restore(checkout.root / "sub", tmp_path / "copy", None)

    assert copy.git("status", "--porcelain").startswith("??")


def test_the_ignore_patterns_above_the_project_apply(checkout, tmp_path):
    checkout.commit({".gitignore": "*.o\n"})

    copy, _ = restore(checkout.root / "sub", tmp_path / "copy", LIMITS["outline"])

    assert copy.write({"sub/a.o": ""}).git("status", "--porcelain") == ""


def test_the_users_git_settings_do_not_break_the_repository(project, tmp_path, monkeypatch):
    project.commit({".gitattributes": "*.txt text eol=crlf\n", "a.txt": "a\r\n", "b.py": "b\n"})
    settings = tmp_path / "settings"
    settings.write_text("[core]\nautocrlf = true\nsafecrlf = true\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))

    copy, repositories = restore(project.root, tmp_path / "copy", LIMITS["outline"])

    assert copy.git("show", "HEAD:a.txt") == "a"
    assert copy.git("status", "--porcelain") == ""
    assert not repositories.missing_marker.exists()


@pytest.mark.parametrize("kind", LIMITS)
def test_submodules_are_real_at_any_depth(project, tmp_path, kind):
    Project(tmp_path / "deep").commit({"deep.h": "deep"})
    inner = Project(tmp_path / "inner")
    inner.commit({"kernel.cu": "kernel"})
    inner.git("tag", "v3")
    inner.git("submodule", "add", str(tmp_path / "deep"), "deep")
    inner.commit()
    project.commit()
    project.git("submodule", "add", str(inner.root), "third")
    project.git("submodule", "update", "--init", "--recursive")
    project.commit()

    copy, repositories = restore(project.root, tmp_path / "copy", LIMITS[kind])
    copy.git("submodule", "update", "--init", "--recursive")

    for question in [
        ("-C", "third", "describe", "--tags", "--dirty"),
        ("submodule", "status", "--recursive"),
        ("ls-files", "--recurse-submodules"),
        ("describe", "--always", "--dirty"),
    ]:
        assert copy.git(*question) == project.git(*question)
    assert not repositories.missing_marker.exists()
