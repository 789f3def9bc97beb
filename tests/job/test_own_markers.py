"""A marker that the project registers itself is the project's, whatever its name."""

import pytest

pytestmark = pytest.mark.slow

TESTS = """
    import pytest
    @pytest.mark.suite("smoke")
    def test_suite(): pass
    @pytest.mark.memory("2 GB")
    def test_memory(): pass
    @pytest.mark.backends("mysql")
    def test_backends(): pass
    @pytest.mark.skip_backend("cpu")
    def test_cardruns(): assert False
"""
FILES = {
    "pytest.ini": """
        [pytest]
        markers =
            suite: our tiers
            memory(size): for our reports
            skip_backend: see cardrun
    """,
    "tests/conftest.py": """
        def pytest_configure(config):
            config.addinivalue_line("markers", "backends(name): a database")
    """,
    "tests/test_a.py": TESTS,
}


def test_only_a_marker_that_is_registered_as_cardruns_is_obeyed(project):
    project.package('unit = ["tests"]', FILES).nox("cpu_unit")

    ran = [name for name, outcome in project.junit("cpu_unit").items() if outcome is None]
    assert sorted(ran) == ["test_backends", "test_memory", "test_suite"]
