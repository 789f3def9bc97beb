import pytest

from cardrun.suite.outcome.junit_dialects import read_junit
from cardrun.suite.outcome.process_record import ProcessEnd, ProcessRecord


def read(tmp_path, content, *, succeeded=True):
    (tmp_path / "junit.xml").write_bytes(content)
    return read_junit(tmp_path / "junit.xml", "all", succeeded=succeeded)


@pytest.mark.parametrize(
    ("case", "succeeded", "outcome"),
    [
        ('name="a"><skipped message="tolerated"/><failure/>', True, "skipped"),
        (
            'name="a"><skipped message="TEST_CASE tagged with !mayfail"/><failure/>',
            False,
            "skipped",
        ),
        ('name="a"><skipped message="later"/><failure/>', False, "failed"),
        ('name="a"><failure/>', True, "failed"),
        ('name="a"><skipped message="Unable to find executable"/>', False, "failed"),
        ('name="a"><flakyFailure message="once"/>', True, "flaky"),
        ('name="a"><flakyError/>', True, "flaky"),
        ('name="a"><failure/><rerunFailure/>', False, "failed"),
        ('name="a" status="run" result="skipped">', True, "skipped"),
        ('name="a" status="notrun" result="suppressed">', True, "skipped"),
        ('name="a" status="fail">', False, "failed"),
        ('name="a" status="run" result="completed">', True, "passed"),
    ],
)
def test_each_way_to_write_an_outcome(tmp_path, case, succeeded, outcome):
    content = f"<testsuite><testcase {case}</testcase></testsuite>".encode()

    (test,) = read(tmp_path, content, succeeded=succeeded)

    assert test.outcome == outcome


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b'<?xml version="1.0" encoding="UTF-8"?><testcase name="caf\xe9"/>', "caf\ufffd"),
        (b'<?xml version="1.0" encoding="ISO-8859-1"?><testcase name="caf\xe9"/>', "caf\xe9"),
        ('<?xml version="1.0" encoding="UTF-16"?><testcase name="a"/>'.encode("utf-16"), "a"),
        (b'\xef\xbb\xbf<?xml version="1.0"?><testcase name="a"/>', "a"),
        (b'<testcase name="a\x1b&#x1B;&#27;&#0;&#65;"/>', "aA"),
    ],
)
def test_any_bytes_can_be_read(tmp_path, content, name):
    assert [test.id for test in read(tmp_path, content)] == [f"all::{name}"]


@pytest.mark.parametrize(
    ("text", "seconds"), [("1,234.5", 1234.5), ("0,5", 0.5), ("2s", 2), ("", 0), ("NaN", 0)]
)
def test_each_way_to_write_a_time(tmp_path, text, seconds):
    (test,) = read(tmp_path, f'<testcase name="a" time="{text}"/>'.encode())

    assert test.seconds == seconds


def test_a_file_that_is_cut_off_is_refused(tmp_path):
    with pytest.raises(ValueError, match="no element found"):
        read(tmp_path, b'<testsuite><testcase name="a"/>')


@pytest.mark.parametrize(("last", "outcome"), [("<failure/>", "failed"), ("", "flaky")])
def test_the_empty_records_of_pytests_reruns_are_no_passes(tmp_path, last, outcome):
    cases = f'<testcase name="a"/><testcase name="a">{last}</testcase>'
    content = f'<testsuites><testsuite name="pytest">{cases}</testsuite></testsuites>'
    record = ProcessRecord("all")

    record.end_command(read(tmp_path, content.encode()), ProcessEnd(0, False, "", ""))

    assert [test.outcome for test in record.results.values()] == [outcome]
