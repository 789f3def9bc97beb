import os

from cardrun.source.files import project_files
from cardrun.source.git import Git
from cardrun.source.lfs import uses_lfs

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 5000\n"


def test_a_pointer_is_named_with_the_command_that_fetches_its_file(project):
    project.write({"weights.bin": POINTER, "fetched.bin": "x" * len(POINTER)})

    unfetched = project_files(project.root, None, print).unfetched

    assert list(unfetched) == ["weights.bin"]
    assert "git lfs pull" in unfetched["weights.bin"]


def test_a_comment_about_lfs_is_no_use_of_it(project):
    project.commit({".gitattributes": "# *.bin filter=lfs\n"})

    assert not uses_lfs(Git(project.root, os.environ))
