import hashlib

import pytest

from cardrun.base.errors import Unavailable
from cardrun.store import download
from cardrun.store.durations import Durations
from cardrun.store.records import Records
from cardrun.store.remote import Access
from cardrun.store.stores import FolderStore


def test_a_damaged_file_is_refused_and_a_replaced_one_is_not(tmp_path):
    store, file = FolderStore(tmp_path / "store"), tmp_path / "file"
    for text in ("first", "second"):
        file.write_text(text)
        url = store.put("a/b", file)
        assert download.fetch(url, file, Access()).read_text() == text
    assert store.keys("a") == ["a/b"]
    (store.folder / "a/b").write_text("secomd")
    with pytest.raises(Unavailable, match="checksum"):
        download.fetch(url, file, Access())


def test_a_download_is_tried_again_until_it_matches_its_checksum(web, tmp_path):
    header = {"x_amz_meta_sha256": hashlib.sha256(b"good").hexdigest()}
    url = web(lambda h: h.reply(200, b"evil", **header), lambda h: h.reply(200, b"good", **header))
    assert download.fetch(url, tmp_path / "f", Access()).read_bytes() == b"good"


@pytest.mark.parametrize(
    ("query", "hosts", "sent"),
    [
        ("", (), "Bearer hush"),
        ("", ("127.0.0.1",), "Bearer hush"),
        ("", ("other.example",), "None"),
        ("?X-Amz-Signature=1", (), "None"),
    ],
)
def test_who_gets_the_token(web, tmp_path, query, hosts, sent):
    url = web(lambda h: h.reply(200, str(h.headers["Authorization"]).encode()))
    access = Access(token="hush", token_hosts=hosts)
    assert download.fetch(url + query, tmp_path / "f", access).read_text() == sent


def test_the_public_store_gets_no_token(web, tmp_path):
    url = web(lambda h: h.reply(200, str(h.headers["Authorization"]).encode()))
    access = Access(token="hush", public_url=url.rpartition("/")[0])
    assert download.fetch(url, tmp_path / "f", access).read_text() == "None"


@pytest.mark.slow
def test_secrets_reach_no_log_and_no_result(project, web):
    test = """
        import os, pathlib, pytest
        @pytest.mark.parametrize("token", [os.environ["HF_TOKEN"]])
        def test(record_property, token):
            url = os.environ["MODEL"]
            pathlib.Path(os.environ["CARDRUN_LOGS"], "server.log").write_text(token + url)
            record_property("token", token)
            raise ValueError(f"{token} {url}")
    """
    settings = "unit = ['tests']\nworkflow.secrets = ['HF_TOKEN']"
    project.package(settings, {"tests/test_a.py": test})
    env = {
        "HF_TOKEN": "hush-hush-1",
        "MODEL": "https://u:hush@a.example/m?X-Amz-Signature=hush&n=1",
    }
    said = project.nox("cpu_unit", code=1, **env).text
    assert "*********** https://******@a.example/m?X-Amz-Signature=****&n=1" in said
    signed = web(lambda h: h.reply(404), name="a-1-py3-none-any.whl?sig=hush")
    project.write({"cardrun.toml": f"build-dependencies = ['a @ {signed}']"})
    said += project.nox("cpu_build", code=1).text
    files = [path for path in project.root.glob(".cardrun/jobs/**/*") if path.is_file()]
    assert "hush" not in said and [path for path in files if b"hush" in path.read_bytes()] == []


@pytest.mark.slow
def test_shards_with_a_store_each_split_alike(project, tmp_path):
    files = {f"tests/test_{n}.py": "import pkg\ndef test(): pass" for n in "abc"}
    project.package("cases = ['tests']", files).nox("archive")
    known = Durations(
        [FolderStore(tmp_path / "1")], Records(Access(), tmp_path / "r"), "cpu", False
    )
    known.record(
        "cpu_1card", {f"tests/test_{n}.py@1": t for n, t in zip("abc", (1, 9, 1), strict=True)}
    )
    taken = []
    for shard in (1, 2):
        options = ("--shard", f"{shard}/2", "--archive-url", ".cardrun/jobs/archive/source.tar.gz")
        project.nox(
            "cpu_1card", *options, GITHUB_ACTIONS="true", CARDRUN_STORE=tmp_path / str(shard)
        )
        taken += project.result("cpu_1card")["shard"]["pieces"]
    assert sorted(taken) == [f"{name}@1" for name in files]

    next(tmp_path.glob("1/durations/**/cpu_1card.json")).write_text("damaged")
    assert "durations are not used" in project.nox("cpu_1card", CARDRUN_STORE=tmp_path / "1").text


@pytest.mark.slow
def test_the_main_branch_takes_nothing_from_a_pull_request(project):
    test = "import os\ndef test(): assert 'CARDRUN_HTTP_TOKEN' not in os.environ"
    project.package("unit = ['tests']", {"tests/test_a.py": test})
    project.nox("cpu_unit", GITHUB_REF="refs/pull/7/merge", CARDRUN_HTTP_TOKEN="hush")
    assert [each.name for each in project.root.glob(".cardrun/store/[!.]*")] == ["pr"]
    assert "Building" in project.nox("cpu_build").text
    assert "/pr/" not in project.nox("cpu_build", CARDRUN_PULL_REQUEST=8).value("wheel_url")
