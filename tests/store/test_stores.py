import hashlib

import pytest

from cardrun.base.errors import Unavailable
from cardrun.store import download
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
