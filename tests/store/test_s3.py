"""Reading and writing, against a loopback server. The integration tests have a real S3 server."""

import hashlib
from dataclasses import replace

import pytest

from cardrun.base.errors import Unavailable
from cardrun.store import s3
from cardrun.store.download import fetch
from cardrun.store.remote import Access
from cardrun.store.s3 import S3Store, signed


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
    location, access = as_bucket(web(lambda request: request.reply(501)))
    file = tmp_path / "file"
    file.touch()

    with pytest.raises(Unavailable, match="cannot be written: 501"):
        S3Store(location, access).put("file", file)


def bucket_in(region):
    """Answer as AWS does: a request that is signed for another region learns the right one."""

    def answer(request):
        is_right = f"/{region}/s3/" in request.headers["Authorization"]
        request.reply(200 if is_right else 400, x_amz_bucket_region=region)

    return answer


@pytest.mark.parametrize("region", [None, "us-west-2", "eu-south-1"])
def test_a_url_is_signed_for_the_buckets_region(web, region):
    location, access = as_bucket(web(bucket_in("eu-south-1")))

    url = signed(f"{location}/file", replace(access, region=region), 60)

    assert "%2Feu-south-1%2Fs3%2F" in url


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "region"), [("", "ap-east-1"), ("store-region = 'auto'", "auto")]
)
def test_the_region_comes_from_the_setting_or_from_aws_region(project, web, setting, region):
    location, access = as_bucket(web(b""))
    project.package(f"store-endpoint = '{access.endpoint}'\n{setting}")

    ran = project.run("cardrun", "sign", f"{location}/file", AWS_REGION="ap-east-1")

    assert f"%2F{region}%2Fs3%2F" in ran.text


@pytest.mark.parametrize(
    ("endpoint", "addressing", "start"),
    [
        ("https://oss.example", None, "https://oss.example/bucket/key?"),
        ("https://oss.example", "virtual", "https://bucket.oss.example/key?"),
        (None, None, "https://bucket.s3.eu-south-1.amazonaws.com/key?"),
        (None, "path", "https://s3.eu-south-1.amazonaws.com/bucket/key?"),
    ],
)
def test_addressing_puts_the_bucket_in_the_host_or_the_path(
    monkeypatch, endpoint, addressing, start
):
    # Without the look-up, signing sends no request.
    monkeypatch.setattr(s3, "_accepted_region", lambda *_: "eu-south-1")

    url = signed("s3://bucket/key", Access(endpoint=endpoint, addressing=addressing), 60)

    assert url.startswith(start)


def test_a_conflict_with_another_request_is_retried(web, tmp_path):
    stored = []

    def refuse(request):
        request.rfile.read(int(request.headers["Content-Length"]))
        request.reply(409, b"<Error><Code>ConditionalRequestConflict</Code></Error>")

    def accept(request):
        stored.append(request.rfile.read(int(request.headers["Content-Length"])))
        request.reply(200)

    location, access = as_bucket(web(b"<ListBucketResult/>", refuse, accept))
    (tmp_path / "file").write_text("data")

    S3Store(location, access).put("file", tmp_path / "file", replace=False)

    assert stored == [b"data"]
