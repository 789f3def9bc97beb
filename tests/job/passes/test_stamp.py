from types import SimpleNamespace

import pytest

from cardrun.config.job_settings import JobSettings
from cardrun.job.passes.source import Source
from cardrun.job.passes.stamp import describe_packages, describe_wheels


@pytest.fixture
def packages_of(project):
    def describe(files, python_path=""):
        site_packages = project.write(files).root / "site"
        venv = SimpleNamespace(site_packages=site_packages, inherited=None, settings=JobSettings())
        return describe_packages(venv, [], project.root / "copy", python_path)

    return describe


def test_a_package_that_lists_no_hashes_counts_by_its_content(packages_of):
    before = packages_of({"site/a-1.dist-info/RECORD": "a.py,,\n", "site/a.py": "1"})

    assert packages_of({"site/a.py": "2"}) != before


def test_the_place_of_the_environment_does_not_show_in_a_package(packages_of):
    def record(script_hash):
        return {"site/a-1.dist-info/RECORD": f"a.py,sha256=1,1\n../../../bin/a,{script_hash},1\n"}

    assert packages_of(record("sha256=2")) == packages_of(record("sha256=3"))


def test_a_folder_on_pythonpath_counts_by_its_content(packages_of, project):
    folder = str(project.root / "outside")
    before = packages_of({"outside/a.py": "1"}, folder)

    assert packages_of({"outside/a.py": "2"}, folder) != before


def test_what_setup_adds_counts_except_for_logs_and_the_links_to_the_wheel(project):
    copy = project.write({"driver.txt": "550", "setup.log": "12:00"}).root
    (copy / "models").symlink_to("/models/v2")
    (copy / "shipped.py").symlink_to(copy.parent / "site/shipped.py")
    names = [path.name for path in copy.iterdir()]

    source = Source({}, [], []).with_additions(copy, names, copy.parent / "site")

    assert source.common.keys() == {"driver.txt", "models"}


def test_the_order_of_a_wheels_requirements_counts_only_for_tests_that_read_them(project):
    def describe(*names):
        text = "".join(f"Requires-Dist: {name}\n" for name in names)
        wheel = SimpleNamespace(name="a", version="1", files={"a-1.dist-info/METADATA": 0})
        return describe_wheels([wheel], project.write({"a-1.dist-info/METADATA": text}).root)

    files, metadata = describe("six", "idna")
    other_files, other_metadata = describe("idna", "six")

    assert files == other_files and metadata != other_metadata
