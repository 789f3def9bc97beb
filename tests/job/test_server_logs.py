"""A failed test gets the logs of its own servers, and those that have no known owner."""

import pytest

from cardrun.guest.testing.log_names import server_log_prefix
from cardrun.job.logs.server_logs import excerpt, with_server_logs
from made_up_runs import failed, passed

FOLDER = "logs/001-test_a"


def log_of(owner):
    return f"{FOLDER}/{server_log_prefix(80, owner)}x.log"


def test_the_log_of_another_tests_server_is_left_out(project):
    own = [log_of("a.py::bad"), log_of("a.py"), f"{FOLDER}/ranks/0.log"]
    project.write(dict.fromkeys([*own, log_of("a.py::good")], ""))
    project.write({f"{FOLDER}/core": "\x7fELF\0"})

    bad, good = with_server_logs([failed("a.py::bad"), passed("a.py::good")], project.root)

    assert sorted(bad.server_logs) == sorted(own)
    assert good.server_logs == []


@pytest.mark.parametrize(
    "cause", ["Traceback (most recent call last):\n  File\nKeyError: 'x'", "RuntimeError: no card"]
)
def test_an_excerpt_has_a_cause_that_many_lines_follow(tmp_path, cause):
    (tmp_path / "log").write_text(f"start\n{cause}\n" + "polling\n" * 5000)

    assert excerpt(tmp_path / "log").startswith(f"{cause}\n[...]\npolling")
