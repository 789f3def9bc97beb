"""No planted secret reaches a workflow's artifacts or a store outside the checkout."""

import gzip
import io
import subprocess
import tarfile
import tempfile
import zipfile

import pytest

from cardrun.source.git import Git, GitError
from throwaway import FAILED, USAGE, eventually, is_alive, mock_program

pytestmark = pytest.mark.slow

# Every secret starts with this. The source has it only in two halves.
MARK = "planted"
VARIABLES = {
    "DECLARED": f"{MARK}-declared",
    "HF_TOKEN": f"{MARK}-by-its-name",
    "MODEL_URL": f"https://user:{MARK}-password@example.invalid/model?sig={MARK}-signature",
}
TESTS = """
    import json, logging, os, pathlib, time
    import pkg

    def test_prints_its_variables(record_property):
        values = [value for value in os.environ.values() if "plan" + "ted" in value]
        assert len(values) == 3
        text = json.dumps(values)

        logs = pathlib.Path(os.environ["CARDRUN_LOGS"])
        (logs / "workers").mkdir()
        for name in ("server.log.1", "workers/workerlog.0", "args.json", os.environ["HF_TOKEN"]):
            (logs / name).write_text(text)
        pathlib.Path("server.log").write_text(text)
        record_property("variables", text)
        logging.error(text)
        print(text, flush=True)

        if mark := os.environ.get("HANGS"):
            pathlib.Path(mark).write_text(str(os.getppid()))
            time.sleep(600)
        raise ValueError(text)
"""
SETTINGS = """
    unit = ["tests"]
    store = "../store"
    own-workdir = true
    pytest-args = ["-s"]
    setup = ["env"]
    build = "env; python -m build --wheel"
    workflow.secrets = ["DECLARED"]
"""


def contents(name, content):
    """A file's name and content, and those of all that is packed into it."""
    yield name, name.encode() + content
    if name.endswith(".whl"):
        with zipfile.ZipFile(io.BytesIO(content)) as wheel:
            for member in wheel.namelist():
                yield from contents(f"{name}/{member}", wheel.read(member))
    elif name.endswith(".tar.gz"):
        with tarfile.open(fileobj=io.BytesIO(content)) as tar:
            for member in filter(tarfile.TarInfo.isfile, tar):
                yield from contents(f"{name}/{member.name}", tar.extractfile(member).read())
    elif name.endswith(".gz"):
        yield from contents(name.removesuffix(".gz"), gzip.decompress(content))
    elif content.startswith(b"PACK"):
        script = "git init -q; git unpack-objects -q; git cat-file --batch-all-objects --batch"
        with tempfile.TemporaryDirectory() as folder:
            yield name, subprocess.check_output(script, shell=True, cwd=folder, input=content)


def published(project):
    """All that lies in the store, and in the folders that a workflow uploads."""
    folders = ["../store", ".cardrun/jobs", ".cardrun/report"]
    files = [file for name in folders for file in (project.root / name).rglob("*")]
    return [
        found
        for file in files
        if file.is_file()
        for found in contents(str(file), file.read_bytes())
    ]


def leaks(project):
    return [name for name, content in published(project) if MARK.encode() in content]


def commit_aside(project, ref):
    """Leave a commit with a secret that only this ref reaches."""
    project.git("checkout", "-q", "--detach")
    project.git("update-ref", ref, project.commit({"keys.txt": f"{MARK} in {ref}"}))
    project.git("checkout", "-q", "main")


@pytest.fixture(scope="module")
def engine(new_project):
    project = new_project().package(SETTINGS, {"tests/test_a.py": TESTS})
    project.commit({"src/pkg/__init__.py": "A = 1", "gone.txt": "public history"})
    project.git("rm", "-q", "gone.txt")
    project.commit()
    for ref in ("heads/private", "tags/scratch", "original/refs/heads/main", "stash"):
        commit_aside(project, f"refs/{ref}")
    project.git("notes", "add", "-m", f"{MARK} in a note")
    project.write({".env": f"{MARK} in a file", "tests/data/keys.json": f"{MARK} in a file"})

    project.archive = project.nox("archive", **VARIABLES)
    url = project.archive.value("archive_url")
    project.nox("cpu_unit", "--archive-url", url, code=FAILED, **VARIABLES)
    project.report("--archive-url", url, **VARIABLES)
    return project


def test_the_search_looks_into_archives_packs_and_logs(engine):
    everything = b"".join(content for _, content in published(engine))

    assert b"public history" in everything
    assert b"workers/workerlog.0" in everything
    assert b"DECLARED=****" in everything


def test_a_failed_run_publishes_no_secret(engine):
    assert leaks(engine) == []


def test_the_archive_names_the_files_that_it_lacks(engine):
    assert "does not track: .env, tests/data/keys.json" in engine.archive.text


def test_a_killed_job_publishes_no_secret(engine, tmp_path):
    mark = tmp_path / "keeper"
    with engine.start("nox", "-s", "cpu_unit", HANGS=mark, **VARIABLES) as job:
        try:
            keeper = eventually(lambda: mark.exists() and mark.read_text())
            leaks_while_running = leaks(engine)
        finally:
            job.kill()
    eventually(lambda: not is_alive(keeper))

    assert leaks_while_running == leaks(engine) == []
    assert "****" in engine.read(".cardrun/jobs/cpu_unit/logs/001-unit-tests.log")


@pytest.mark.parametrize(
    ("session", "file"),
    [
        ("archive", "tests/test_new.py"),
        ("archive", "tests/test_guide.txt"),
        ("cpu_build", "src/pkg/keys.json"),
        ("cpu_build", "deps/keys.json"),
    ],
)
def test_an_untracked_file_that_cannot_be_left_out_is_an_error(project, session, file):
    project.package("store = '../store'\nartifacts = ['deps']", {"deps/lib": ""}).commit()

    ran = project.write({file: f"{MARK} = 1"}).nox(session, code=USAGE)

    assert f"git add -N {file}" in ran.text
    assert leaks(project) == []


def test_an_archive_that_stays_in_the_checkout_has_the_untracked_files(project):
    project.package("").commit()

    project.write({"tests/test_new.py": ""}).nox("archive")

    (archive,) = project.root.glob(".cardrun/store/archives/*/*/source.tar.gz")
    with tarfile.open(archive) as tar:
        assert "source/tests/test_new.py" in tar.getnames()


def test_an_error_of_git_is_masked(tmp_path):
    path = mock_program(tmp_path, "git", 'echo "cannot reach $MODEL_URL as $HF_TOKEN" >&2; exit 1')

    with pytest.raises(GitError, match="cannot reach") as raised:
        Git(tmp_path, {"PATH": path, **VARIABLES}).text("fetch")

    assert MARK not in str(raised.value)
