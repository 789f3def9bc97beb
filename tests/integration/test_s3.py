import json
import random
import shutil

import pytest
import requests

from cardrun.base.errors import Unavailable
from cardrun.store.download import fetch
from cardrun.store.remote import Access
from cardrun.store.s3 import S3Store
from programs import TINYSERVE
from throwaway import FAILED, NOXFILE, PYPROJECT, UNAVAILABLE, Project, Ran

NO_KEYS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}


def remote(seaweed, store):
    return f"store = '{store}'\nstore-endpoint = '{seaweed.endpoint}'\n"


def test_machines_that_share_only_a_bucket_get_the_coverage_of_one(seaweed, tmp_path):
    settings = remote(seaweed, seaweed.store()) + TINYSERVE
    origin = Project(tmp_path / "archive").tinyserve(settings)

    def machine(name):
        return Project(tmp_path / name).write({"noxfile.py": NOXFILE, "cardrun.toml": settings})

    urls = {"CARDRUN_ARCHIVE_URL": origin.nox("archive").value("archive_url")}
    origin.run("nox", "-t", "xpu", CARDRUN_STORE=tmp_path / "alone")
    expected = origin.json("report/coverage.json")["files"]
    shutil.rmtree(origin.root)
    urls["CARDRUN_WHEEL_URL"] = machine("build").nox("xpu_build", **urls).value("wheel_url")
    for job in ("xpu_unit", "xpu_4cards", "xpu_8cards"):
        assert (
            machine(job).nox(job, **urls, CARDRUN_RUN=1).value("coverage_url").startswith("s3://")
        )
    (last := machine("report")).report(**urls, CARDRUN_RUN=1)

    assert last.summary["complete"] and len(last.summary["inputs"]) == 3
    assert last.json("report/coverage.json")["files"] == expected
    assert "no bundle of the run '2'" in last.report(**urls, CARDRUN_RUN=2, code=UNAVAILABLE).text


def test_a_pull_request_reads_the_main_part_and_writes_only_its_own(seaweed, project):
    test = "import os, pkg\ndef test(): assert 'AWS_SECRET_ACCESS_KEY' not in os.environ"
    store = seaweed.store()
    files = {"tests/test_a.py": test, "src/pkg/__init__.py": "VALUE = 1"}
    project.package(remote(seaweed, store) + "unit = ['tests']", files)
    project.run("nox", "-t", "cpu", GITHUB_REF="refs/pull/7/merge")
    assert {key[:5] for key in seaweed.keys(store)} == {"pr/7/"}
    assert "Building" in project.nox("cpu_build").text
    assert "/pr/" not in project.nox("cpu_build", GITHUB_REF="refs/pull/8/merge").value("wheel_url")


def test_readers_without_keys_get_public_and_signed_urls(seaweed, project):
    store = seaweed.store("public")
    public = store.replace("s3:/", seaweed.endpoint)
    project.package(remote(seaweed, store) + f"store-public-url = '{public}'")
    url = project.nox("archive").value("archive_url")
    assert url.startswith(public)
    project.nox("fetch", "--archive-url", url, **NO_KEYS)

    hidden = project.nox("archive", CARDRUN_STORE=seaweed.store()).value("archive_url")
    assert (
        "no keys" in project.nox("fetch", "--archive-url", hidden, **NO_KEYS, code=UNAVAILABLE).text
    )
    signed = project.run("cardrun", "sign", hidden).text.strip()
    assert requests.get(signed.partition("?")[0], timeout=30).status_code == 403
    said = project.nox("fetch", "--archive-url", signed, **NO_KEYS, CARDRUN_HTTP_TOKEN="t").text
    assert "Signature" not in said


def test_large_files_go_in_parts_and_are_checked(seaweed, tmp_path):
    store = S3Store(seaweed.store("public"), access := Access(endpoint=seaweed.endpoint))
    (file := tmp_path / "large").write_bytes(random.Random(0).randbytes(40 << 20))
    url = store.put("a/1.0+xpu.whl", file)
    where = {"Bucket": "public", "Key": url.removeprefix("s3://public/")}
    head = seaweed.client.head_object(**where)
    assert head["ETag"].endswith('-3"')
    assert fetch(url, tmp_path / "copy", access).read_bytes() == file.read_bytes()

    seaweed.client.put_object(**where, Body=b"damaged", Metadata=head["Metadata"])
    for each in (url, url.replace("s3:/", seaweed.endpoint).replace("+", "%2B")):
        with pytest.raises(Unavailable, match="checksum"):
            fetch(each, tmp_path / "copy", access)


@pytest.mark.parametrize("listing_is_stale", [False, True])
def test_the_first_writer_can_win(seaweed, tmp_path, monkeypatch, listing_is_stale):
    store = S3Store(seaweed.store(), access := Access(endpoint=seaweed.endpoint))
    if listing_is_stale:
        monkeypatch.setattr(S3Store, "keys", lambda *_: [])
    for text in ("first", "second"):
        (file := tmp_path / "file").write_text(text)
        url = store.put("a/pinned", file, replace=False)
    assert fetch(url, file, access).read_text() == "first"


def test_wrong_keys_are_named(seaweed, project):
    project.package(remote(seaweed, seaweed.store()))
    said = project.nox("archive", AWS_SECRET_ACCESS_KEY="hush", code=UNAVAILABLE).text
    assert "Check AWS_ACCESS_KEY_ID" in said and "hush" not in said


def test_another_machine_lays_its_edits_over_the_buckets_build(seaweed, tmp_path):
    settings = remote(seaweed, seaweed.store()) + "unit = ['tests']\nno-rebuild = ['*.py']"

    def machine(name, value):
        test = f"import pkg\ndef test(): assert pkg.VALUE == {value}"
        files = {"tests/test_a.py": test, "src/pkg/__init__.py": f"VALUE = {value}"}
        return Project(tmp_path / name).package(settings, files)

    machine("first", 1).nox("cpu_build")
    built = machine("second", 2).nox("cpu_build")
    third = machine("third", 2)
    third.nox("cpu_unit", "--wheel-url", built.value("wheel_url"))
    at_desk = machine("third", 3).nox("cpu_unit")

    assert "Building" not in built.text + at_desk.text
    assert third.result("cpu_unit")["overlay"]["edited_files"] == 1


def test_the_history_is_read_from_a_bucket_and_then_from_the_cache(seaweed, project, tmp_path):
    settings = remote(seaweed, seaweed.store()) + "unit = ['tests']"
    project.package(settings, {"tests/test_a.py": "import pkg\ndef test(): assert 0"}).commit()
    project.git("checkout", "-q", "-b", "release/1.0")
    for _ in range(2):
        project.nox("cpu_unit", code=FAILED)

    for _ in range(2):
        printed = project.run("cardrun", "history", "--json", CARDRUN_CACHE_DIR=tmp_path / "cache")
        (test,) = json.loads(printed.text)["tests"]
        assert (test["failed"], test["failing_since"]["branch"]) == (2, "release/1.0")
        # There are two records, and the list of tests that they share.
        assert len(list(tmp_path.glob("cache/history-*/*"))) == 3


def test_a_pass_in_the_bucket_serves_a_pull_request_in_another_checkout(seaweed, tmp_path):
    settings = remote(seaweed, seaweed.store()) + "unit = ['tests']\nreuse-passes = true\n"
    files = {"tests/test_a.py": "import pkg\ndef test(): pass", "src/pkg/__init__.py": "VALUE = 1"}
    first, second = (Project(tmp_path / name).package(settings, files) for name in "ab")

    first.nox("cpu_unit", GITHUB_ACTIONS="true", GITHUB_RUN_ID=1, GITHUB_REF="refs/heads/main")
    second.nox("cpu_unit", GITHUB_ACTIONS="true", GITHUB_RUN_ID=2, GITHUB_REF="refs/pull/7/merge")

    assert second.result("cpu_unit")["reused"] == ["tests/test_a.py"]
    assert second.lines("jobs/cpu_unit/.coverage.cardrun")["src/pkg/__init__.py"] == {1}


@pytest.mark.parametrize("kind", ["bucket", "folder"])
def test_two_runs_that_publish_at_once_are_both_on_the_page(seaweed, tmp_path, kind):
    settings = f"store = '{tmp_path}/store'\n"
    if kind == "bucket":
        store = seaweed.store("public")
        public = store.replace("s3:/", seaweed.endpoint)
        settings = remote(seaweed, store) + f"store-public-url = '{public}'\n"
    projects = {version: Project(tmp_path / version) for version in ("1.0", "1.1+cu12")}
    for version, project in projects.items():
        files = {
            "pyproject.toml": PYPROJECT.replace('"1.0"', f'"{version}"'),
            "src/pkg/__init__.py": "A = 1",
            "tests/test_a.py": "import pkg\ndef test(): assert pkg.A",
        }
        project.package(settings + "unit = ['tests']", files).commit()
        project.nox("cpu_unit")

    processes = [project.start("cardrun", "publish-wheels") for project in projects.values()]
    (url,) = {Ran(0, process.communicate()[0]).value("index_url") for process in processes}

    for version, project in projects.items():
        for installer in (["python", "-m", "pip"], ["uv", "pip"]):
            target = project.root / installer[0]
            options = ["--no-index", "--no-cache-dir", "-f", url, "--target", target]
            project.run(*installer, "install", *options, f"pkg=={version}")
            assert (target / f"pkg-{version}.dist-info").is_dir()


# This ends the server, so it comes last.
def test_an_outage_in_mid_run_keeps_the_bundle(seaweed, project):
    """It ends the server, so it comes last."""
    test = f"import os, pkg\ndef test(): os.kill({seaweed.process.pid}, 9)"
    files = {"tests/test_a.py": test, "src/pkg/__init__.py": "VALUE = 1"}
    project.package(remote(seaweed, seaweed.store()) + "unit = ['tests']", files)
    said = project.nox("cpu_unit", code=UNAVAILABLE).text
    assert f"cannot be written: Connection refused at {seaweed.endpoint}" in said
    assert project.result("cpu_unit")["status"] == "error"
    project.report("--url", said.partition("kept in ")[2].partition(".\n")[0])
    assert project.summary["total"]["percent"] == 100
