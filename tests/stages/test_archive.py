import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from cardrun.store.download import local_path
from cardrun.store.unpack import zstd
from throwaway import Project

pytestmark = pytest.mark.slow


def fetched(project, url, code=0):
    text = project.nox("fetch", "--archive-url", url, code=code).text
    return text if code else Path(next(line for line in text.splitlines() if line.startswith("/")))


def test_the_archive_records_its_source_and_no_credential(project, tmp_path, web):
    base = project.package("").commit({"src/pkg/a.py": "a = 1\n"})
    project.git("remote", "add", "origin", "https://user:SECRET@example.invalid/r.git")
    project.git("config", "http.extraheader", "AUTHORIZATION: SECRET")
    project.write({"src/pkg/a.py": "a = 1\nb = 2\n"})

    url = project.nox("archive", "--base", "main", GITHUB_OUTPUT=tmp_path / "out").value(
        "archive_url"
    )

    assert (tmp_path / "out").read_text() == f"archive_url={url}\n"
    with tarfile.open(local_path(url)) as tar:
        contents = {each.name: tar.extractfile(each).read() for each in tar}
    assert not any(b"SECRET" in each for each in contents.values())
    manifest = json.loads(contents["cardrun-manifest.json"])
    assert manifest["commit"] == manifest["changes"]["merge_base"] == base
    assert manifest["changes"]["lines"] == {"src/pkg/a.py": [2]}
    assert ".cardrun" not in project.git("status", "--porcelain")
    folder = fetched(project, web(local_path(url).read_bytes()))
    assert (folder.name, (folder / "src/pkg/a.py").read_text()) == (
        manifest["content_id"],
        "a = 1\nb = 2\n",
    )

    with tarfile.open(tmp_path / "edited.tar", "w") as tar:
        for name, content in (contents | {"source/src/pkg/a.py": b"other"}).items():
            (info := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(info, io.BytesIO(content))
    assert "do not match its manifest" in fetched(project, tmp_path / "edited.tar", code=3)


@pytest.mark.parametrize(
    ("form", "top"), [("gztar", "top"), ("zip", "."), ("zip", "top"), ("zst", ".")]
)
def test_ordinary_archives_are_fetched(project, tmp_path, form, top):
    Project(tmp_path / "tree" / top).write({"setup.py": "s", "pkg/a.py": "a"})
    file = Path(shutil.make_archive(tmp_path / "a", form.replace("zst", "tar"), tmp_path / "tree"))
    if form == "zst":
        file.write_bytes(zstd.compress(file.read_bytes()))
    folder = fetched(project.package(""), file.rename(tmp_path / "no-extension"))
    assert sorted(each.name for each in folder.iterdir()) == ["pkg", "setup.py"]


def test_an_unreachable_url_is_one_clear_message(project, web):
    url = web(lambda handler: handler.reply(404))
    assert f"error: {url} cannot be fetched: HTTP 404" in fetched(project.package(""), url, code=3)


def test_a_version_from_git_is_the_same_from_the_archive(project, tmp_path):
    pyproject = """
        [build-system]
        requires = ["setuptools", "setuptools-scm"]
        build-backend = "setuptools.build_meta"
        [project]
        name = "pkg"
        dynamic = ["version"]
        [tool.setuptools_scm]
    """
    project.package("", {"pyproject.toml": pyproject, "src/pkg/table.json": "{}"}).commit()
    project.git("tag", "v1.2")
    commit = project.commit()
    url = project.nox("archive").value("archive_url")
    elsewhere = Project(tmp_path / "elsewhere").package("")

    wheel = local_path(elsewhere.nox("cpu_build", "--archive-url", url).value("wheel_url"))

    assert wheel.name.startswith(f"pkg-1.3.dev1+g{commit[:7]}")
    with zipfile.ZipFile(wheel) as files:
        assert "pkg/table.json" in files.namelist()  # Found through git alone.
    project.git("tag", "v2.0")
    url = project.nox("archive").value("archive_url")
    assert "Built pkg-2.0-" in elsewhere.nox("cpu_build", "--archive-url", url).text
