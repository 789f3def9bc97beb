"""A failed test gets the logs of its own servers, and those that have no known owner."""

from cardrun.guest.testing.log_names import server_log_prefix
from cardrun.job.execute.server_logs import with_server_logs
from made_up_runs import failed, passed

FOLDER = "logs/001-test_a"


def log_of(owner):
    return f"{FOLDER}/{server_log_prefix(80, owner)}x.log"


def test_the_log_of_another_tests_server_is_left_out(project):
    own = [log_of("a.py::bad"), log_of("a.py"), f"{FOLDER}/ranks/0.log"]
    project.write(dict.fromkeys([*own, log_of("a.py::good"), f"{FOLDER}/core"], ""))

    bad, good = with_server_logs([failed("a.py::bad"), passed("a.py::good")], project.root)

    assert sorted(bad.server_logs) == sorted(own)
    assert good.server_logs == []
