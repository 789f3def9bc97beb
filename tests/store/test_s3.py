"""Reading and signing, against a loopback server. The integration tests have a real S3 server."""

import hashlib

import pytest

from cardrun.base.errors import Unavailable
from cardrun.store.download import fetch
from cardrun.store.remote import Access
from cardrun.store.s3 import S3Store


def bucket(url):
    endpoint, name, _ = url.rsplit("/", 2)
    return f"s3://{name}", Access(endpoint=endpoint)


def test_a_cut_or_damaged_object_is_read_again(web, tmp_path):
    checksum = {"x_amz_meta_sha256": hashlib.sha256(b"data").hexdigest()}
    location, access = bucket(
        web(
            lambda h: h.reply(200, b"da", Content_Length=4),
            lambda h: h.reply(200, b"dada", **checksum),
            lambda h: h.reply(200, b"data", **checksum),
        )
    )
    assert fetch(f"{location}/file", tmp_path / "f", access).read_bytes() == b"data"


def test_a_refusal_names_the_keys(web, tmp_path):
    refusal = b"<Error><Code>AccessDenied</Code><Message>No.</Message></Error>"
    location, access = bucket(web(lambda h: h.reply(403, refusal)))
    with pytest.raises(Unavailable, match=r"AccessDenied \(No\). Check AWS_ACCESS_KEY_ID"):
        fetch(f"{location}/file", tmp_path / "f", access)
    with pytest.raises(Unavailable, match="cannot be written: 501"):
        (file := tmp_path / "f").touch()
        S3Store(location, access).put("file", file)  # The server knows no PUT.
