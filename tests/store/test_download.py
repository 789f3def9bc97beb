import socket
import threading

import pytest

from cardrun.base.errors import Unavailable
from cardrun.config.schema import Limits
from cardrun.store import download
from cardrun.store.remote import Access


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(download.time, "sleep", (taken := []).append)
    return taken


def test_passing_faults_are_retried_and_retry_after_is_honoured(web, tmp_path, pauses):
    url = web(
        lambda h: h.reply(429, Retry_After=7),
        lambda h: h.connection.shutdown(socket.SHUT_RDWR),
        lambda h: threading.Event().wait(1.5),
        lambda h: h.reply(200, b"da", Content_Length=4),
        b"data",
    )
    assert (
        download.fetch(url, tmp_path / "f", Access(Limits(stall_seconds=1))).read_bytes() == b"data"
    )
    assert pauses == [7, 0.5, 1, 2]


@pytest.mark.parametrize(
    ("answer", "cause", "retries"),
    [
        (lambda h: h.reply(404), "HTTP 404", 0),
        (lambda h: h.reply(403), "HTTP 403", 0),
        (lambda h: h.reply(503), "HTTP 503.*tried 5 times", 4),
        (lambda h: h.reply(429, Retry_After=9999), "retry after 9999 s", 0),
        (lambda h: h.reply(200, b"da", Content_Length=4), "cut short", 4),
        (lambda h: h.reply(200, Content_Length=2 << 20), "download-mib", 0),
        (lambda h: h.reply(200, bytes((1 << 20) + 1), Content_Length=None), "download-mib", 0),
    ],
)
def test_a_failure_names_its_url_and_cause_but_no_signature(
    web, tmp_path, pauses, answer, cause, retries
):
    url = web(answer)
    with pytest.raises(Unavailable, match=f"{url} cannot be fetched.*{cause}") as error:
        download.fetch(f"{url}?sig=SECRET", tmp_path / "f", Access(Limits(download_mib=1)))
    assert "SECRET" not in str(error.value)
    assert len(pauses) == retries


def test_a_closed_port_is_named(tmp_path, pauses):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(Unavailable, match="Connection refused"):
            download.fetch(f"http://127.0.0.1:{ours.getsockname()[1]}/", tmp_path / "f", Access())


def test_local_files_are_used_where_they_lie(tmp_path):
    (file := tmp_path / "a b#c").touch()
    assert {
        download.fetch(url, tmp_path / "f", Access()) for url in (str(file), file.as_uri())
    } == {file}
