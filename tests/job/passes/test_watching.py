"""What a real process is seen to depend on. It runs under the guest's watcher, without a job."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cardrun.base.watcher import watching
from cardrun.envs.watching.variables import RUN_PREFIXES
from cardrun.job.logs.workdir import make_workdir
from cardrun.job.passes.notes import NoteReader

FILES = {
    "docs/a.md": "a",
    "docs/deep/b.md": "b",
    "tests/test_a.py": "",
    "tests/test_b.py": "",
    "tests/helper.py": "",
    "show.sh": "cat docs/a.md; echo $GITHUB_RUN_ID",
    "tests/settings.py": "import os; {k.lower(): v for k, v in os.environ.items()}['github_run_id']",
}
START = """
import os, pathlib, subprocess, sys
from importlib import import_module, metadata
from cardrun.guest.watching import start_watching
sys.path[:0] = ["tests", "../site"]
start_watching({watch!r}, "process", is_test_process=False)
"""

EDIT_DOC = {"texts": FILES | {"docs/a.md": "new"}}
EDIT_DEEP_DOC = {"texts": FILES | {"docs/deep/b.md": "new"}}
EDIT_TEST = {"texts": FILES | {"tests/test_b.py": "new"}}
NEW_TEST = {"texts": FILES | {"tests/test_c.py": ""}}
SHADOWING_TEST = {"texts": FILES | {"other/test_b.py": ""}}
SHADOWING_DOC = {"texts": FILES | {"docs/colorsys.py": ""}}
NO_DOCS = {"texts": {name: text for name, text in FILES.items() if "docs/" not in name}}
NEW_RUN = {"texts": FILES, "env": {"GITHUB_RUN_ID": "2"}}
NEW_VERSION = {"texts": FILES, "version": "2"}
NEW_README = {"texts": FILES, "description": "new"}


@pytest.fixture
def usage_of(project, tmp_path, inputs_of):
    copy = project.write(FILES).root
    project.write({"../site/pkg-1.dist-info/METADATA": "Name: pkg\nVersion: 1\n\ntext"})
    watch = {
        "notes_folder": str(tmp_path / "notes"),
        "kept": [],
        "skipped": [],
        "variables": list(RUN_PREFIXES),
    }
    (tmp_path / "notes").mkdir()

    def run(code, **env):
        program = START.format(watch=watch) + code
        env = {"PATH": "/usr/bin:/bin", "GITHUB_RUN_ID": "1", **env}
        reader = NoteReader(inputs_of(FILES), copy, Path(sys.prefix), time.time_ns())
        with watching(copy, Path.read_bytes) as seen:
            subprocess.run([sys.executable, "-c", program], cwd=copy, env=env, check=True)
        usage = reader.read(tmp_path / "notes/process")
        if usage:
            usage.inputs |= reader.inputs_of_all(seen, [usage])
        return usage

    return run


@pytest.mark.parametrize(
    ("code", "change"),
    [
        ("open('docs/a.md').read()", EDIT_DOC),
        ("os.chdir('docs/deep'); pathlib.Path('../a.md').read_text()", EDIT_DOC),
        ("import shutil; shutil.copytree('docs', '../elsewhere')", EDIT_DEEP_DOC),
        ("os.symlink(os.path.abspath('docs'), '../link')", EDIT_DEEP_DOC),
        ("os.open('deep/b.md', os.O_RDONLY, dir_fd=os.open('docs', os.O_RDONLY))", EDIT_DEEP_DOC),
        ("import test_b", EDIT_TEST),
        ("import runpy; runpy.run_path('tests/test_b.py')", EDIT_TEST),
        ("import_module('test_b')", SHADOWING_TEST),
        ("open('../site/test_c.py', 'w').close(); import test_c", NEW_TEST),
        ("sys.path.insert(0, 'docs'); import colorsys", SHADOWING_DOC),
        ("os.listdir('tests')", NEW_TEST),
        ("list(pathlib.Path().rglob('*.py'))", NEW_TEST),
        ("import pkgutil; list(pkgutil.iter_modules(['tests']))", NEW_TEST),
        ("os.path.exists('tests/test_c.py')", NEW_TEST),
        ("import glob; glob.glob('t*/test_c.py')", NEW_TEST),
        ("os.access('tests/test_c.py', os.R_OK)", NEW_TEST),
        ("pathlib.Path('docs').is_dir()", NO_DOCS),
        ("try: import_module('test_c')\nexcept ImportError: pass", NEW_TEST),
        ("subprocess.run(['cat', 'docs/a.md'])", EDIT_DOC),
        ("os.system('cat docs/*.md')", EDIT_DOC),
        ("subprocess.run('cd tests; cat *.py', shell=True)", EDIT_TEST),
        ("subprocess.run([sys.executable, '-S', '-c', 'pass'])", EDIT_TEST),
        ("os.getenv('GITHUB_RUN_ID')", NEW_RUN),
        ("os.getenvb(b'GITHUB_RUN_ID')", NEW_RUN),
        ("os.environ.copy(); 'GITHUB_RUN_ID' in os.environ", NEW_RUN),
        ("os.system('true $GITHUB_RUN_ID')", NEW_RUN),
        ("subprocess.run(['sh', 'show.sh'])", NEW_RUN),
        ("subprocess.run(['sh', 'show.sh'])", EDIT_DOC),
        ("os.system('test -e docs')", NO_DOCS),
        ("import settings", NEW_RUN),
        ("import ctypes; ctypes.CDLL(None).open(b'docs/a.md', 0)", EDIT_DOC),
        ("import ctypes; ctypes.CDLL(None).open(b'tests/test_b.py', 0)", EDIT_TEST),
        ("import sqlite3; sqlite3.connect('file:docs/a.md?mode=ro', uri=True)", EDIT_DOC),
        ("[entry.stat() for entry in os.scandir('docs')]", EDIT_DOC),
        ("list(pathlib.Path().glob('*/test_c.py'))", NEW_TEST),
        ("metadata.version('pkg')", NEW_VERSION),
        ("metadata.metadata('pkg')", NEW_README),
    ],
)
def test_a_change_to_what_the_process_used_counts(usage_of, inputs_of, code, change):
    before = inputs_of(FILES).values(usage_of(code).inputs)

    assert not inputs_of(FILES).changed(before)
    assert inputs_of(**change).changed(before)


@pytest.mark.parametrize(
    ("code", "changes"),
    [
        ("import test_a, helper", [EDIT_DOC, EDIT_TEST, NEW_TEST, NEW_RUN, NEW_VERSION]),
        ("import colorsys", [SHADOWING_DOC]),
        ("metadata.entry_points()", [NEW_TEST, NEW_README]),
        ("metadata.version('pkg')", [NEW_README]),
        (
            "os.environ.copy(); dict(os.environ); {**os.environ}; list(os.environ.items())",
            [NEW_RUN],
        ),
        ("subprocess.run(['uname', '-p'])", [EDIT_DOC, EDIT_TEST]),
        ("subprocess.run([sys.executable, '-c', 'pass'])", [EDIT_DOC, EDIT_TEST]),
        ("os.system('true')", [EDIT_DOC]),
    ],
)
def test_other_changes_do_not_count(usage_of, inputs_of, code, changes):
    before = inputs_of(FILES).values(usage_of(code).inputs)

    assert [inputs_of(**change).changed(before) for change in changes] == [[]] * len(changes)


@pytest.mark.parametrize("has_prefix", [False, True])
def test_a_module_counts_even_if_only_its_bytecode_is_opened(usage_of, tmp_path, has_prefix):
    env = {"PYTHONPYCACHEPREFIX": str(tmp_path / "bytecode")} if has_prefix else {}
    usage_of("import test_b", **env)
    (tmp_path / "notes/process").unlink()

    assert "file:tests/test_b.py" in usage_of("import test_b", **env).inputs


def test_a_folder_that_was_searched_before_the_watch_began_counts(usage_of):
    assert "list:docs" in usage_of("pass", PYTHONPATH="docs").inputs


def test_writes_are_noted(usage_of):
    assert usage_of("open('out.txt', 'w').close()").written == {"out.txt"}


@pytest.mark.parametrize(
    "code",
    [
        "open('../models/a/config').read()",
        "os.path.exists('../models/a/new')",
        "list(pathlib.Path('../models').glob('*/new'))",
        "os.listdir('../models/a')",
        "os.symlink(os.path.abspath('../models/a'), 'link'); open('link/config').read()",
    ],
)
def test_what_python_looks_at_outside_the_source_counts(project, usage_of, inputs_of, code):
    project.write({"../models/a/config": "1"})
    before = usage_of(code).outside
    assert not inputs_of(FILES).changed(before)

    project.write({"../models/a/config": "2", "../models/a/new": ""})

    assert inputs_of(FILES).changed(before)


def test_an_outside_file_that_the_process_has_written_does_not_count(usage_of):
    usage = usage_of("open('../cache', 'w').close(); open('../cache').read()")

    assert not [name for name in usage.outside if name.endswith("/cache")]


def test_a_file_of_the_checkout_is_looked_up_in_the_next_runs_checkout(
    project, usage_of, inputs_of
):
    project.write({"../checkout/data": "1", "../same/data": "1", "../other/data": "2"})
    before = usage_of("open('../checkout/data').read()").outside

    assert not inputs_of(FILES, checkout="same").changed(before)
    assert inputs_of(FILES, checkout="other").changed(before)


def test_the_watched_functions_behave_as_before(usage_of):
    code = """
import pickle
assert os.stat in os.supports_dir_fd and pickle.loads(pickle.dumps(os.stat)) is os.stat
assert os.stat(path='docs') == os.stat(os.open('docs', os.O_RDONLY)) == os.stat(b'docs')
os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')
assert not os.path.exists('file') and not os.path.exists('a\\0b')
"""
    assert usage_of(code) is not None


def test_damaged_notes_tell_nothing(usage_of, tmp_path):
    (tmp_path / "notes/process").write_text('["read", "/tor')

    assert usage_of("pass") is None


def test_a_working_folder_of_the_process_stands_for_the_copy(project, tmp_path, inputs_of):
    copy = project.write(FILES | {"README.md": ""}).root
    (tmp_path / "processes/001-a").mkdir(parents=True)
    workdir = make_workdir(copy, tmp_path / "processes/001-a/workdir")
    notes = [json.dumps(["read", f"{workdir}/{name}"]) for name in ("README.md", "docs/a.md")]
    (tmp_path / "notes").write_text("\n".join(notes))

    usage = NoteReader(inputs_of(FILES), copy, Path(sys.prefix), 0).read(tmp_path / "notes")

    assert usage.inputs == {"file:README.md", "file:docs/a.md"}
