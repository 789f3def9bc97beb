import hashlib
import socket
import threading

import pytest
import requests

from cardrun.base.errors import Unavailable
from cardrun.config.schema import Limits
from cardrun.store import download
from cardrun.store.remote import Access

MIB = 1 << 20


@pytest.fixture
def pauses(monkeypatch):
    """Record the pauses between attempts instead of sleeping."""
    seconds = []
    monkeypatch.setattr(download.time, "sleep", seconds.append)
    return seconds


def echo_authorization(request):
    request.reply(200, str(request.headers["Authorization"]).encode())


def test_transient_faults_are_retried_and_retry_after_is_honoured(web, tmp_path, pauses):
    url = web(
        lambda request: request.reply(429, Retry_After=7),
        lambda request: request.connection.shutdown(socket.SHUT_RDWR),
        lambda request: threading.Event().wait(1.5),
        lambda request: request.reply(200, b"da", Content_Length=4),
        b"data",
    )

    file = download.fetch(url, tmp_path / "file", Access(Limits(stall_seconds=1)))

    assert file.read_bytes() == b"data"
    assert pauses == [7, 0.5, 1, 2]


def test_a_download_is_tried_again_until_it_matches_its_checksum(web, tmp_path):
    checksum = hashlib.sha256(b"good").hexdigest()
    url = web(
        lambda request: request.reply(200, b"evil", x_amz_meta_sha256=checksum),
        lambda request: request.reply(200, b"good", x_amz_meta_sha256=checksum),
    )

    assert download.fetch(url, tmp_path / "file", Access()).read_bytes() == b"good"


@pytest.mark.parametrize(
    ("answer", "cause", "retries"),
    [
        (lambda request: request.reply(404), "HTTP 404", 0),
        (lambda request: request.reply(403), "HTTP 403", 0),
        (lambda request: request.reply(503), "HTTP 503.*tried 5 times", 4),
        (lambda request: request.reply(429, Retry_After=9999), "retry after 9999 s", 0),
        (lambda request: request.reply(200, b"da", Content_Length=4), "cut short", 4),
        (lambda request: request.reply(200, Content_Length=2 * MIB), "download-mib", 0),
        (
            lambda request: request.reply(200, bytes(MIB + 1), Content_Length=None),
            "download-mib",
            0,
        ),
    ],
)
def test_a_failure_names_its_url_and_cause_but_no_signature(
    web, tmp_path, pauses, answer, cause, retries
):
    url = web(answer)

    with pytest.raises(Unavailable, match=f"{url} cannot be fetched.*{cause}") as error:
        download.fetch(f"{url}?sig=SECRET", tmp_path / "file", Access(Limits(download_mib=1)))

    assert "SECRET" not in str(error.value)
    assert len(pauses) == retries


def test_a_closed_port_is_named(tmp_path, pauses):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        port = not_listening.getsockname()[1]

        with pytest.raises(Unavailable, match="Connection refused"):
            download.fetch(f"http://127.0.0.1:{port}/", tmp_path / "file", Access())


def test_local_files_are_used_where_they_lie(tmp_path):
    file = tmp_path / "a b#c"
    file.touch()

    assert download.fetch(str(file), tmp_path / "copy", Access()) == file
    assert download.fetch(file.as_uri(), tmp_path / "copy", Access()) == file


@pytest.mark.parametrize(
    ("query", "hosts", "header"),
    [
        ("", (), "None"),
        ("", ("127.0.0.1",), "Bearer hush"),
        ("", ("other.example",), "None"),
        ("?X-Amz-Signature=1", ("127.0.0.1",), "None"),
    ],
)
def test_the_token_goes_only_to_listed_hosts_and_unsigned_urls(web, tmp_path, query, hosts, header):
    url = web(echo_authorization) + query
    access = Access(token="hush", token_hosts=hosts)

    assert download.fetch(url, tmp_path / "file", access).read_text() == header


def test_the_token_does_not_travel_in_the_clear(tmp_path, monkeypatch):
    """No request is sent. With a proxy, even one for loopback would leave the host."""
    monkeypatch.setenv("http_proxy", "http://proxy.invalid")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    sent = []

    def refuse(request, **_):
        sent.append(request.headers.get("Authorization"))
        raise requests.TooManyRedirects

    monkeypatch.setattr(requests.Session, "send", staticmethod(refuse))
    access = Access(token="hush", token_hosts=("files.invalid", "127.0.0.1"))
    for url in ("http://files.invalid/a", "http://127.0.0.1:1/a", "https://files.invalid/a"):
        with pytest.raises(Unavailable):
            download.fetch(url, tmp_path / "file", access)

    assert sent == [None, None, "Bearer hush"]


def test_a_refusal_says_why_the_token_was_not_sent(web, tmp_path):
    url = web(lambda handler: handler.reply(404))

    with pytest.raises(Unavailable, match="CARDRUN_HTTP_TOKEN_HOSTS"):
        download.fetch(url, tmp_path / "file", Access(token="hush"))
