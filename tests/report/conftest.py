import tempfile
from pathlib import Path

import pytest

from coverage_inputs import FOUR_LINES, MEASURED
from throwaway import data_file


@pytest.fixture(scope="module")
def new_repo(new_project):
    """Makes a repository with pkg/m.py, on the branch `work`, which has just left `main`."""

    def make():
        project = new_project()
        project.commit({"pkg/__init__.py": "", "pkg/m.py": FOUR_LINES})
        project.git("checkout", "-q", "-b", "work")
        return project

    return make


@pytest.fixture
def repo(new_repo):
    return new_repo()


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """data(1, 2) gives a new folder, whose file .coverage says that these lines of pkg/m.py ran."""

    def make(*lines, file=MEASURED, others=()):
        folder = Path(tempfile.mkdtemp(dir=tmp_path_factory.mktemp("data")))
        data_file(folder / ".coverage", {file: lines} | dict(others))
        return folder

    return make
