import os

import pytest

from cardrun.base.errors import Unavailable
from cardrun.source.changes import find_changes
from cardrun.source.git import Git
from throwaway import Project

TEN = "".join(f"v{n} = {n}\n" for n in range(1, 11))
SETTINGS = {
    "color.diff": "always",
    "diff.noprefix": "true",
    "diff.mnemonicPrefix": "true",
    "diff.renames": "false",
    "diff.context": "9",
    "diff.interHunkContext": "9",
    "diff.external": "false",
    "core.quotepath": "true",
}


@pytest.mark.parametrize("odd_settings", [False, True])
def test_changes_are_the_same_under_any_git_settings(project, odd_settings):
    names = ["a b.py", "算子.py", 'q"uote.py']
    old = {f"sub/{name}": f"{TEN}# {name}\n" for name in names}
    fork = project.commit(old | {"sub/old.py": TEN.upper(), "sub/crlf.py": TEN, "outside.py": ""})
    project.commit({"sub/on_main.py": TEN})
    project.git("checkout", "-q", "-b", "work", fork)
    project.git("mv", "sub/old.py", "sub/new.py")
    edited = {
        name: text.replace("= 2\n", "= 0\n").replace("v4 = 4", "++ b/x.py")
        for name, text in old.items()
    }
    project.commit(
        edited | {"outside.py": "x = 1", "sub/new.py": TEN.upper().replace("V9 = 9\n", "")}
    )
    project.write({"sub/crlf.py": TEN.replace("= 7", "= 0").replace("\n", "\r\n").encode()})
    project.write({"sub/untracked.py": "a = 1\nb = 2"})
    if odd_settings:
        project.write({".gitattributes": "*.py -diff"})
        for key, value in SETTINGS.items():
            project.git("config", key, value)

    changes = find_changes(Git(project.root / "sub", os.environ), "main")

    assert changes.merge_base == fork
    assert changes.lines == {name: [2, 4] for name in names} | {
        "crlf.py": [7],
        "untracked.py": [1, 2],
    }
    assert changes.cuts == {"new.py": [8]}


def test_the_command_in_the_error_mends_a_shallow_clone(project, tmp_path):
    fork = project.commit({"a.py": TEN})
    project.commit()
    project.git("checkout", "-q", "-b", "work", fork)
    project.commit({"a.py": TEN + "x = 1\n"})
    project.git("clone", "-q", "--depth=1", project.root.as_uri(), str(tmp_path / "clone"))
    git = Git(tmp_path / "clone", os.environ)

    with pytest.raises(Unavailable, match="unknown") as error:
        find_changes(git, "main")
    Project(git.folder).git(*str(error.value).partition("run: git ")[2].split())

    assert find_changes(git, "main").lines == {"a.py": [11]}
