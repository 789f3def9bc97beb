"""The sessions `archive` and `fetch`, and building from an archive."""

import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from backports import zstd

from cardrun.store.download import local_path
from throwaway import UNAVAILABLE, Project

pytestmark = pytest.mark.slow

EDITED = "a = 1\nb = 2\n"
VERSION_FROM_GIT = """
    [build-system]
    requires = ["setuptools", "setuptools-scm"]
    build-backend = "setuptools.build_meta"
    [project]
    name = "pkg"
    dynamic = ["version"]
    [tool.setuptools_scm]
"""


def fetch(project, url):
    """Return the folder that the session prints."""
    lines = project.nox("fetch", "--archive-url", url).text.splitlines()
    return Path(next(line for line in lines if line.startswith("/")))


@pytest.fixture(scope="module")
def archive(new_project):
    """The archive of a checkout that has an uncommitted edit, and credentials in git's settings."""
    project = new_project().package("")
    commit = project.commit({"src/pkg/a.py": "a = 1\n"})
    project.git("remote", "add", "origin", "https://user:SECRET@example.invalid/r.git")
    project.git("config", "http.extraheader", "AUTHORIZATION: SECRET")
    project.write({"src/pkg/a.py": EDITED})

    outputs = project.root.parent / "outputs"
    url = project.nox("archive", "--base", "main", GITHUB_OUTPUT=outputs).value("archive_url")

    with tarfile.open(local_path(url)) as tar:
        files = {member.name: tar.extractfile(member).read() for member in tar}
    manifest = json.loads(files["cardrun-manifest.json"])
    return SimpleNamespace(
        project=project, commit=commit, outputs=outputs, url=url, files=files, manifest=manifest
    )


def test_the_url_is_an_output_of_the_step(archive):
    assert archive.outputs.read_text() == f"archive_url={archive.url}\n"


def test_the_archive_holds_no_credential(archive):
    assert [name for name, content in archive.files.items() if b"SECRET" in content] == []


def test_the_manifest_records_the_commit_and_the_changed_lines(archive):
    assert archive.manifest["commit"] == archive.commit
    assert archive.manifest["changes"]["merge_base"] == archive.commit
    assert archive.manifest["changes"]["lines"] == {"src/pkg/a.py": [2]}


def test_git_ignores_the_state_folder(archive):
    assert ".cardrun" not in archive.project.git("status", "--porcelain")


def test_fetch_unpacks_into_a_folder_named_by_the_content_id(archive, project, web):
    url = web(local_path(archive.url).read_bytes())

    folder = fetch(project.package(""), url)

    assert folder.name == archive.manifest["content_id"]
    assert (folder / "src/pkg/a.py").read_text() == EDITED


def test_fetch_refuses_files_that_differ_from_the_manifest(archive, project, tmp_path):
    files = archive.files | {"source/src/pkg/a.py": b"other"}
    with tarfile.open(tmp_path / "edited.tar", "w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))

    ran = project.package("").nox(
        "fetch", "--archive-url", tmp_path / "edited.tar", code=UNAVAILABLE
    )

    assert "do not match its manifest" in ran.text


@pytest.mark.parametrize(
    ("form", "top"), [("gztar", "top"), ("zip", "."), ("zip", "top"), ("zst", ".")]
)
def test_ordinary_archives_are_fetched(project, tmp_path, form, top):
    Project(tmp_path / "tree" / top).write({"setup.py": "s", "pkg/a.py": "a"})
    file = Path(shutil.make_archive(tmp_path / "a", form.replace("zst", "tar"), tmp_path / "tree"))
    if form == "zst":
        file.write_bytes(zstd.compress(file.read_bytes()))

    folder = fetch(project.package(""), file.rename(tmp_path / "no-extension"))

    assert sorted(path.name for path in folder.iterdir()) == ["pkg", "setup.py"]


def test_an_unreachable_url_is_one_clear_message(project, web):
    url = web(lambda handler: handler.reply(404))

    ran = project.package("").nox("fetch", "--archive-url", url, code=UNAVAILABLE)

    assert f"error: {url} cannot be fetched: HTTP 404" in ran.text


@pytest.fixture(scope="module")
def versioned(new_project):
    """Two builds from archives, in a folder without git: before and after a new tag."""
    origin = new_project()
    origin.package("", {"pyproject.toml": VERSION_FROM_GIT, "src/pkg/table.json": "{}"}).commit()
    origin.git("tag", "v1.2")
    commit = origin.commit()
    elsewhere = new_project().package("")

    def build():
        url = origin.nox("archive").value("archive_url")
        return elsewhere.nox("cpu_build", "--archive-url", url)

    wheel = local_path(build().value("wheel_url"))
    origin.git("tag", "v2.0")
    return SimpleNamespace(commit=commit, wheel=wheel, after_new_tag=build())


def test_a_version_from_git_is_the_same_from_the_archive(versioned):
    assert versioned.wheel.name.startswith(f"pkg-1.3.dev1+g{versioned.commit[:7]}")


def test_data_files_that_only_git_lists_are_shipped_from_the_archive(versioned):
    with zipfile.ZipFile(versioned.wheel) as wheel:
        assert "pkg/table.json" in wheel.namelist()


def test_a_new_tag_on_the_same_files_gives_a_new_wheel(versioned):
    assert "Built pkg-2.0-" in versioned.after_new_tag.text
