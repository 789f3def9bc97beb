import os
import subprocess
from pathlib import Path

import pytest
from inotify_simple import Event, INotify, flags

from cardrun.base.watcher import watching


@pytest.fixture
def top(project):
    return project.write({"a/one": "", "a/two": "", "b/three": ""}).root


def test_the_opens_and_listings_of_any_program_are_seen(top):
    with watching(top, Path.read_bytes) as seen:
        subprocess.run(["sh", "-c", "cat a/one a/one a/two; ls b"], cwd=top, check=True)

    assert (seen.opens, seen.listed) == ({"a/one": 2, "a/two": 1}, {"b"})
    assert sorted(os.listdir(top)) == ["a", "b"]


def test_if_the_commands_opens_are_out_of_sight_everything_was_read(top):
    with watching(top, lambda _: None) as seen:
        pass

    assert (set(seen.opens), seen.listed) == ({"a/one", "a/two", "b/three"}, {".", "a", "b"})


def test_after_a_full_queue_everything_was_read(top, monkeypatch):
    read = INotify.read
    overflow = Event(-1, flags.Q_OVERFLOW, 0, "")
    monkeypatch.setattr(INotify, "read", lambda *arguments: [*read(*arguments), overflow])

    with watching(top, Path.read_bytes) as seen:
        pass

    assert seen.opens["b/three"] > 1
