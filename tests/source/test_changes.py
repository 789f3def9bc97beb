import os

import pytest

from cardrun.base.errors import Unavailable
from cardrun.source.changes import find_changes
from cardrun.source.git import Git
from throwaway import Project

TEN_LINES = "".join(f"v{number} = {number}\n" for number in range(1, 11))
ODD_NAMES = ["a b.py", "算子.py", 'q"uote.py']
ODD_SETTINGS = {
    "color.diff": "always",
    "diff.noprefix": "true",
    "diff.mnemonicPrefix": "true",
    "diff.renames": "false",
    "diff.context": "9",
    "diff.interHunkContext": "9",
    "diff.external": "false",
    "core.quotepath": "true",
}


def make_branch_with_edits(project):
    """Edit the folder "sub" in every way, on a branch that main has left. Return the fork."""
    originals = {f"sub/{name}": f"{TEN_LINES}# {name}\n" for name in ODD_NAMES}
    project.write(originals)
    fork = project.commit(
        {"sub/old.py": TEN_LINES.upper(), "sub/crlf.py": TEN_LINES, "outside.py": ""}
    )
    project.commit({"sub/on_main.py": TEN_LINES})
    project.git("checkout", "-q", "-b", "work", fork)

    for name, text in originals.items():
        # In a diff, the new fourth line looks like the name of a file.
        project.write({name: text.replace("= 2\n", "= 0\n").replace("v4 = 4", "++ b/x.py")})
    project.git("mv", "sub/old.py", "sub/new.py")
    project.commit({"outside.py": "x = 1", "sub/new.py": TEN_LINES.upper().replace("V9 = 9\n", "")})

    project.write({"sub/crlf.py": TEN_LINES.replace("= 7", "= 0").replace("\n", "\r\n").encode()})
    project.write({"sub/untracked.py": "a = 1\nb = 2"})
    return fork


@pytest.mark.parametrize("odd_settings", [False, True])
def test_changes_are_the_same_under_any_git_settings(project, odd_settings):
    fork = make_branch_with_edits(project)
    if odd_settings:
        project.write({".gitattributes": "*.py -diff"})
        for key, value in ODD_SETTINGS.items():
            project.git("config", key, value)

    changes = find_changes(Git(project.root / "sub", os.environ), "main")

    edited = {name: [2, 4] for name in ODD_NAMES}
    assert changes.merge_base == fork
    assert changes.lines == {**edited, "crlf.py": [7], "untracked.py": [1, 2]}
    assert changes.cuts == {"new.py": [8]}


def test_the_command_in_the_error_fixes_a_shallow_clone(project, tmp_path):
    fork = project.commit({"a.py": TEN_LINES})
    project.commit()
    project.git("checkout", "-q", "-b", "work", fork)
    project.commit({"a.py": TEN_LINES + "x = 1\n"})
    project.git("clone", "-q", "--depth=1", project.root.as_uri(), str(tmp_path / "clone"))
    git = Git(tmp_path / "clone", os.environ)

    with pytest.raises(Unavailable, match="unknown") as error:
        find_changes(git, "main")
    arguments = str(error.value).partition("run: git ")[2].split()
    Project(git.folder).git(*arguments)

    assert find_changes(git, "main").lines == {"a.py": [11]}
