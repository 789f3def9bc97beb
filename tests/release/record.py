"""Record what the cardrun beside this interpreter stores. README.md has the command."""

import os
import shutil
import sys
import tarfile
from functools import partial
from pathlib import Path

from release import demo, engine
from throwaway import Project

# Logs and tickets hold paths, so these must say nothing about the machine.
FOLDER = Path("/tmp/demo")
PYTHON = "/usr/bin/python3"
# Long ago on every machine, so that `clean` finds the files old.
MODIFIED = 1_600_000_000
PLAYS = {"demo": partial(demo.play, slow_seconds=5), "engine": engine.play}


def main(project, tarball):
    FOLDER.mkdir()
    try:
        _make_environment_neutral()
        PLAYS[project](Project(FOLDER / "project"), FOLDER / "state")
        with tarfile.open(tarball, "w:xz") as tar:
            tar.add(FOLDER / "state", ".", filter=_without_owner)
    finally:
        shutil.rmtree(FOLDER)


def _make_environment_neutral():
    config = FOLDER / "gitconfig"
    config.write_text("[user]\nname = test\nemail = test@example.invalid\n")
    os.environ.update(
        GIT_CONFIG_GLOBAL=str(config),
        LOGNAME="test",
        TMPDIR=str(FOLDER),
        CARDRUN_LOCK_DIR=str(FOLDER / "locks"),
        CARDRUN_CACHE_DIR=str(FOLDER / "cache"),
        CARDRUN_PYTHON=PYTHON,
    )


def _without_owner(info):
    return info.replace(uid=0, gid=0, uname="", gname="", mtime=MODIFIED, deep=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
