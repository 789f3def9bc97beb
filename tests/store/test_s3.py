"""Reading and writing, against a loopback server. The integration tests have a real S3 server."""

import hashlib

import pytest

from cardrun.base.errors import Unavailable
from cardrun.store.download import fetch
from cardrun.store.remote import Access
from cardrun.store.s3 import S3Store


def as_bucket(url):
    """Turn the URL of a served file into the location of its bucket, and the way to reach it."""
    endpoint, name, _ = url.rsplit("/", 2)
    return f"s3://{name}", Access(endpoint=endpoint)


def test_a_cut_or_damaged_object_is_read_again(web, tmp_path):
    checksum = hashlib.sha256(b"data").hexdigest()
    url = web(
        lambda request: request.reply(200, b"da", Content_Length=4),
        lambda request: request.reply(200, b"dada", x_amz_meta_sha256=checksum),
        lambda request: request.reply(200, b"data", x_amz_meta_sha256=checksum),
    )
    location, access = as_bucket(url)

    assert fetch(f"{location}/file", tmp_path / "file", access).read_bytes() == b"data"


def test_a_refusal_names_the_keys(web, tmp_path):
    refusal = b"<Error><Code>AccessDenied</Code><Message>No.</Message></Error>"
    location, access = as_bucket(web(lambda request: request.reply(403, refusal)))

    with pytest.raises(Unavailable, match=r"AccessDenied \(No\). Check AWS_ACCESS_KEY_ID"):
        fetch(f"{location}/file", tmp_path / "file", access)


def test_a_failed_upload_names_the_status(web, tmp_path):
    location, access = as_bucket(web(b""))
    file = tmp_path / "file"
    file.touch()

    # The server does not implement PUT.
    with pytest.raises(Unavailable, match="cannot be written: 501"):
        S3Store(location, access).put("file", file)
