import os
import random
import shutil
import time
from contextlib import ExitStack

import pytest

from cardrun.base.files import remove
from cardrun.job.source_copy import CopyWatcher, take_snapshot

# The times of files advance in steps that are shorter than this.
CLOCK_STEP = 0.02


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_text() if path.is_file() else None
        for path in folder.rglob("*")
    }


def test_undo_reverses_writes_removals_and_changes_of_kind(project, stack):
    folder = project.root / "source"
    project.write({f"source/{name}": name for name in ("a", "b", "c", "d/e", "f/g")})
    before = contents(folder)
    watcher = CopyWatcher(folder, stack)
    start = watcher.snapshot()

    time.sleep(CLOCK_STEP)
    (folder / "b").unlink()
    (folder / "c").unlink()
    shutil.rmtree(folder / "d")
    project.write({f"source/{name}": "new" for name in ("a", "c/inner", "d", "f/h", "new/x")})
    kept = watcher.undo(watcher.changes_to_undo(start, failed_at=0))

    assert contents(folder) == before
    assert (kept / "new/x").read_text() == "new"


def test_undo_leaves_the_files_behind_a_new_link_alone(project, stack):
    folder = project.root / "source"
    project.write({"source/models/weights": "small", "models/weights": "precious"})
    watcher = CopyWatcher(folder, stack)
    start = watcher.snapshot()

    shutil.rmtree(folder / "models")
    (folder / "models").symlink_to(project.root / "models")
    watcher.undo(watcher.changes_to_undo(start, failed_at=0))

    assert project.read("models/weights") == "precious"
    assert project.read("source/models/weights") == "small"


def test_what_an_earlier_process_removed_or_edited_stays_so(project, stack):
    folder = project.root / "source"
    project.write({"source/removed": "original", "source/edited": "original"})
    watcher = CopyWatcher(folder, stack)
    time.sleep(CLOCK_STEP)
    (folder / "removed").unlink()
    (folder / "edited").write_text("earlier")
    start = watcher.snapshot()
    time.sleep(CLOCK_STEP)

    (folder / "edited").write_text("later")

    assert watcher.changes_to_undo(start, failed_at=0) == {}


def test_a_folder_that_was_renamed_after_the_failure_comes_back(project, stack):
    folder = project.root / "source"
    project.write({"source/staging/table": "rows"})
    watcher = CopyWatcher(folder, stack)
    start = watcher.snapshot()
    time.sleep(CLOCK_STEP)

    (folder / "staging").rename(folder / "out")
    watcher.undo(watcher.changes_to_undo(start, failed_at=max(start.values()) + 1))

    assert contents(folder) == {"staging": None, "staging/table": "rows"}


def test_a_tests_own_value_in_pytests_cache_counts_as_a_change(project, stack):
    project.write({"source/a": ""})
    watcher = CopyWatcher(project.root / "source", stack)
    start = watcher.snapshot()

    names = ("README.md", "v/cache/lastfailed", "v/key")
    project.write({f"source/.pytest_cache/{name}": "" for name in names})

    assert list(watcher.changes_to_undo(start, failed_at=0)) == [".pytest_cache/v/key"]


@pytest.mark.parametrize("seed", range(5))
def test_a_snapshot_has_the_files_that_a_walk_finds(project, stack, seed):
    chance = random.Random(seed)
    folder = project.write({"source/a/b": "", "source/c": ""}).root / "source"
    watcher = CopyWatcher(folder, stack)

    for number in range(60):
        path = chance.choice(sorted(folder.rglob("*")) or [folder])
        new = chance.choice([folder, path.parent if path != folder else folder]) / f"n{number}"
        kind = chance.choice(["write", "add", "add", "folder", "move", "remove"])
        if kind == "folder":
            project.write({f"{new.relative_to(project.root)}/inner": ""})
        elif kind == "add" or path == folder:
            new.touch()
        elif kind == "move":
            path.rename(new)
        elif kind == "remove":
            remove(path)
        elif path.is_file():
            path.write_text(str(number))

        differing = watcher.snapshot().items() ^ take_snapshot(folder).items()
        assert all(name.endswith("/") for name, _ in differing)


def test_a_snapshot_walks_nothing_after_a_test_has_written_a_log(project, stack, monkeypatch):
    folder = project.write({"source/a/b": ""}).root / "source"
    watcher = CopyWatcher(folder, stack)
    project.write({"source/a/server.log": "", "source/a/__pycache__/b.pyc": ""})

    monkeypatch.delattr(os, "listdir")
    names = watcher.snapshot().keys()
    monkeypatch.undo()

    assert names == {"a/", "a/b", "a/server.log"}
