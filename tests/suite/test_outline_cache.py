import os

import pytest

from cardrun.suite.discover.discovery import PytestSettings
from cardrun.suite.discover.outline_cache import cached_outlines


@pytest.fixture
def read(project, tmp_path):
    """Read test_a.py through the cache. Give its tests, and whether it was parsed."""
    project.write({"test_a.py": "def test_a(): ...\ndef check_b(): ..."})

    def read(**settings):
        with cached_outlines(project.root, tmp_path / "cache", project.root) as outlines:
            outline = outlines.read("test_a.py", PytestSettings(**settings))
        return list(outline.tests), outlines.has_new_entries

    assert read() == (["test_a"], True)
    return read


def test_an_unchanged_file_is_not_parsed_again(read):
    assert read() == (["test_a"], False)


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(project, read):
    file = project.root / "test_a.py"
    status = file.stat()
    file.write_text(file.read_text().replace("test_a", "test_z"))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

    assert read() == (["test_z"], True)


def test_other_settings_of_pytest_give_another_outline(read):
    assert read(python_functions=["check"]) == (["check_b"], True)


@pytest.mark.parametrize(
    "spoil",
    [lambda file: file.write_bytes(file.read_bytes()[:-20]), lambda file: file.chmod(0o666)],
    ids=["cut off", "writable by others"],
)
def test_a_cache_that_cannot_be_trusted_is_passed_over(tmp_path, read, spoil):
    (file,) = tmp_path.glob("cache/*/*")
    spoil(file)

    assert read() == (["test_a"], True)


def test_a_pull_request_leaves_nothing_in_the_cache(project, tmp_path):
    project.write({"test_a.py": "def test_a(): pass"})

    with cached_outlines(project.root, tmp_path / "cache", project.root, "7") as outlines:
        outlines.read("test_a.py", PytestSettings())

    assert outlines.has_new_entries
    assert not (tmp_path / "cache").exists()
