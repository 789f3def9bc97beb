"""A copy that is updated in place equals a new copy, whatever has happened to either side."""

import os
import random
import shutil

import pytest

from cardrun.source import mirror as mirror_module
from cardrun.source.files import all_files, fingerprint_files, stat_files
from cardrun.source.mirror import Mirror
from cardrun.source.tree import copy_files
from throwaway import Project

FILES = {"a.py": "1", "pkg/b.py": "2", "pkg/c.py": "3", "pkg/sub/d.py": "4", "tests/e.py": "5"}


@pytest.fixture(autouse=True)
def _settled(monkeypatch):
    """Files that a test has just written count as old."""
    monkeypatch.setattr(mirror_module, "_TICK_NS", 0)


def contents(folder):
    found = {}
    for path in folder.rglob("*"):
        status = path.lstat()
        if path.is_symlink():
            content = os.readlink(path)
        else:
            content = (path.read_bytes(), status.st_mtime_ns) if path.is_file() else None
        found[path.relative_to(folder)] = (status.st_mode, content)
    return found


def disturb(folder, chance):
    files = [file for file in all_files(folder) if not (folder / file).is_symlink()]
    path = folder / chance.choice(files or ["none"])
    kind = chance.choice(["rewrite", "chmod", "remove", "add", "folder", "link", "cache"])

    if kind == "add" or not files:
        path.with_name(f"new{chance.randrange(99)}").with_suffix(".txt").write_text("x")
    elif kind == "rewrite":
        before = path.stat()
        path.write_text(chance.choice("6789"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif kind == "chmod":
        path.chmod(0o755)
        path.parent.chmod(0o700)
    elif kind == "cache":
        path.with_name("__pycache__").mkdir(exist_ok=True)
    else:
        path.unlink()
        if kind == "folder":
            path.mkdir()
            (path / "inner").write_text("x")
        elif kind == "link":
            path.symlink_to("elsewhere")


@pytest.mark.parametrize("seed", range(5))
def test_the_copy_equals_a_new_one_after_random_changes(project, tmp_path, seed):
    chance = random.Random(seed)
    project.write(FILES)
    mirror = Mirror(tmp_path / "copy")

    for _ in range(15):
        files = all_files(project.root)
        fingerprints = mirror.update(project.root, stat_files(project.root, files))
        mirror.restore_files()
        copy_files(project.root, files, tmp_path / "new")
        assert contents(mirror.folder) == contents(tmp_path / "new")
        assert fingerprints == fingerprint_files(project.root, files)

        installed = tmp_path / "installed"
        copy_files(project.root, files, installed)
        for _ in range(2):
            shipped = [file for file in files if chance.random() < 0.6]
            mirror.show_links({file: f"{installed}/{file}" for file in shipped})
        wait_for_tick(tmp_path)
        disturb(installed, chance)
        disturb(mirror.folder, chance)
        disturb(project.root, chance)


def wait_for_tick(folder):
    clock = folder / "clock"
    clock.touch()
    started = clock.stat().st_ctime_ns
    while clock.stat().st_ctime_ns == started:
        clock.touch()


def test_a_link_stays_only_if_it_leads_to_the_originals_content(project, tmp_path):
    project.write(FILES)
    installed = Project(tmp_path / "installed").write(FILES | {"pkg/c.py": "rewritten"}).root
    wait_for_tick(tmp_path)
    mirror = Mirror(tmp_path / "copy")
    mirror.update(project.root, stat_files(project.root, FILES))
    shipped = ["a.py", "pkg/b.py", "pkg/c.py"]
    mirror.show_links({file: f"{installed}/{file}" for file in shipped})
    wait_for_tick(tmp_path)
    (mirror.folder / "a.py").write_text("9")

    mirror.update(project.root, stat_files(project.root, FILES))

    assert {file: (mirror.folder / file).read_text() for file in FILES} == FILES
    assert [file for file in FILES if (mirror.folder / file).is_symlink()] == ["pkg/b.py"]


def test_a_link_in_the_place_of_a_folder_is_not_followed(project, tmp_path):
    project.write(FILES)
    wait_for_tick(tmp_path)
    mirror = Mirror(tmp_path / "copy")
    mirror.update(project.root, stat_files(project.root, FILES))
    shutil.rmtree(mirror.folder / "tests")
    (mirror.folder / "tests").symlink_to(project.root / "pkg")

    mirror.update(project.root, stat_files(project.root, FILES))

    assert all_files(project.root) == all_files(mirror.folder) == list(FILES)
