import os

import pytest

from cardrun.base.masking import Secrets
from cardrun.job.logs.uploadable import publish_logs

SECRET = "hush-hush-hush"


def publish(drafts):
    logs = drafts.with_name("published")
    assert publish_logs(drafts, logs, Secrets([SECRET])) == []
    return contents(logs)


def contents(folder):
    files = [path for path in folder.rglob("*") if not path.is_dir()]
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@pytest.mark.parametrize("sign", [*':"<>|*?\\\r\n', os.fsdecode(b"\xff")], ids=ascii)
def test_a_refused_sign_is_replaced_in_files_and_folders(project, sign):
    project.write({f"logs/a{sign}b/c{sign}d.log": "text", "logs/001-tést.log": "own"})

    assert publish(project.root) == {"logs/a_b/c_d.log": "text", "logs/001-tést.log": "own"}


@pytest.mark.parametrize("stem", ["a", "é" * 125], ids=["short", "long"])
def test_a_new_name_overwrites_nothing(project, stem):
    project.write({f"{stem}_.log": "fine", f"{stem}:.log": "colon", f"{stem}?.log": "mark"})

    published = publish(project.root)

    assert published[f"{stem}_.log"] == "fine"
    assert sorted(published.values()) == ["colon", "fine", "mark"]


def test_a_pipe_is_removed(project):
    os.mkfifo(project.root / "pipe")

    assert publish(project.root) == {}


def test_a_link_becomes_a_masked_file_and_no_target_is_changed(project):
    project.write({"outside/a:b": SECRET, "job/log": "log"})
    job = project.root / "job"
    targets = {
        "file": "../outside/a:b",
        "folder": "../outside",
        "circle": "circle",
        "up": ".",
        "near": "log",
    }
    for name, target in targets.items():
        (job / name).symlink_to(target)

    os.link(project.root / "outside/a:b", job / "hard")

    assert publish(job) == {
        "log": "log",
        "near": "log",
        **dict.fromkeys(["file", "hard"], "*" * len(SECRET)),
        **{name: f"This was a link to {targets[name]}\n" for name in ("folder", "circle", "up")},
    }
    assert project.read("outside/a:b") == SECRET


def test_a_name_is_masked_too(project):
    project.write({f"{SECRET}/a.txt": "text"})

    assert publish(project.root) == {"_" * len(SECRET) + "/a.txt": "text"}
