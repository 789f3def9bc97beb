import os

import pytest

from cardrun.source.files import content_id, project_files
from cardrun.source.git import find_git
from throwaway import Project


def list_files(root, warn=pytest.fail):
    return project_files(root, find_git(root, os.environ), warn).files


def add_submodule(project, tmp_path):
    inner = Project(tmp_path / "inner")
    inner.commit({"kernel.cu": ""})
    project.git("submodule", "add", str(inner.root), "third/inner")


def test_git_decides_and_submodules_come_along(project, tmp_path):
    project.commit({".gitignore": "*.log", "kept.py": "", "deleted.py": ""})
    add_submodule(project, tmp_path)
    project.write({"new.py": "", "a.log": "", ".venv/x": "", ".nox/x": "", "p/__pycache__/x": ""})
    (project.root / "deleted.py").unlink()

    names = list_files(project.root)

    assert names == [".gitignore", ".gitmodules", "kept.py", "new.py", "third/inner/kernel.cu"]


def test_a_submodule_that_is_not_checked_out_is_listed_with_its_remedy(project, tmp_path):
    project.commit()
    add_submodule(project, tmp_path)
    project.commit()
    project.git("submodule", "deinit", "--all")

    listing = project_files(project.root, find_git(project.root, os.environ), pytest.fail)

    (remedy,) = listing.unfetched.values()
    assert "git submodule update --init" in remedy


@pytest.mark.parametrize("ignored_by_a_repository", [False, True])
def test_a_plain_folder_keeps_what_its_gitignore_names(project, ignored_by_a_repository):
    if ignored_by_a_repository:
        project.commit({".gitignore": "sdist/"})
    sdist = Project(project.root / "sdist")
    sdist.write({".gitignore": "_version.py", "_version.py": ""})
    sdist.write({"env/pyvenv.cfg": "", "cache/.gitignore": "*"})

    assert list_files(sdist.root) == [".gitignore", "_version.py"]


def test_the_id_follows_content_executable_bits_and_links(tmp_path):
    path = tmp_path / "a"
    path.write_text("1")
    original = content_id(tmp_path, ["a"])

    path.write_text("2")
    edited = content_id(tmp_path, ["a"])

    path.chmod(0o755)
    executable = content_id(tmp_path, ["a"])

    path.unlink()
    path.symlink_to("2")
    link = content_id(tmp_path, ["a"])

    assert len({original, edited, executable, link}) == 4


def test_the_id_ignores_times(tmp_path):
    (tmp_path / "file").write_text("1")
    (tmp_path / "link").symlink_to("file")
    before = content_id(tmp_path, ["file", "link"])

    os.utime(tmp_path / "file", (0, 0))
    os.utime(tmp_path / "link", (0, 0), follow_symlinks=False)

    assert content_id(tmp_path, ["file", "link"]) == before
