"""The markers and fixtures under plain pytest, which is what runs this file."""

import os
import sys

import pytest

from cardrun.guest.testing.servers import free_port
from throwaway import is_alive

SERVER = """
import http.server, os, subprocess, sys
print(subprocess.Popen(["sleep", "600"]).pid, flush=True)
answers = iter([503, 503, 200])
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(next(answers) if self.path == "/ready" else 404)
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@pytest.mark.cards(4)
@pytest.mark.duration(1)
def test_cards_follow_the_marker(cards):
    assert cards == [0, 1, 2, 3]


def test_serve_waits_until_the_server_is_healthy(serve, port):
    server = serve([sys.executable, "-c", SERVER, "{port}"], health="/ready")

    assert server.url == f"http://127.0.0.1:{port}"
    assert server.tail().count("GET /ready") == 3


def test_stopping_a_server_ends_its_workers(serve):
    server = serve([sys.executable, "-c", SERVER, "{port}"], health="/ready")
    worker = server.log.read_text().split()[0]

    server.stop()

    assert not is_alive(worker)


def test_serve_fails_at_once_with_the_logs_tail(serve):
    with pytest.raises(pytest.fail.Exception, match=r"(?s)exited with code 3.*no weights on \d+"):
        serve("sh -c 'echo no weights on $PORT; exit 3'", timeout=9999)


def test_serve_gives_up_on_a_server_that_never_answers(serve):
    with pytest.raises(pytest.fail.Exception, match="was not healthy"):
        serve(["sleep", "600"], timeout=0.2)


@pytest.fixture
def marked(project):
    tests = """
        import pytest
        @pytest.mark.backends("cuda")
        def test_a(): pass
        @pytest.mark.skip_backend("rocm", reason="no kernel")
        def test_b(): pass
    """
    return project.write({"test_a.py": tests})


@pytest.mark.slow
def test_backend_markers_skip_nothing_where_no_backend_is_named(marked):
    assert "CARDRUN_BACKEND" not in os.environ
    assert "2 passed" in marked.run("pytest", "--strict-markers").text


@pytest.mark.slow
def test_backend_markers_apply_where_a_backend_is_named(marked):
    assert "no kernel" in marked.run("pytest", "-rs", CARDRUN_BACKEND="rocm").text


def test_an_xdist_worker_beyond_the_leased_ports_still_gets_one(monkeypatch):
    monkeypatch.setenv("CARDRUN_PORTS", "21000-21049")
    monkeypatch.setenv("PYTEST_XDIST_WORKER", "gw60")
    monkeypatch.setenv("PYTEST_XDIST_WORKER_COUNT", "64")

    assert free_port() not in (0, *range(21000, 21050))
