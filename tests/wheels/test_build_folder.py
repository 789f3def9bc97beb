"""Where a build runs."""

from types import SimpleNamespace

import pytest

from cardrun.base.errors import Unavailable
from cardrun.wheels.build.folder import choose_build_folder
from throwaway import USAGE, Project


@pytest.fixture
def locations(tmp_path):
    return [tmp_path / ".cache/first", tmp_path / "second"]


def choose(locations, *patterns, warn=pytest.fail):
    """Return the location of the chosen folder."""
    console = SimpleNamespace(warn=warn)
    return choose_build_folder(locations, "owner", patterns, console).path.parent


def test_the_first_location_serves_if_no_pattern_matches_it(locations):
    assert choose(locations, ".cardrun/", "build*", "/first") == locations[0]


@pytest.mark.parametrize("pattern", [".cache", ".cache/", ".*", "**/.cache/**", "fir?t"])
def test_a_location_that_the_project_ignores_is_passed_over(locations, pattern):
    assert choose(locations, pattern) == locations[1]


def test_a_location_in_another_repository_is_passed_over(locations):
    (locations[0].parent / ".git").mkdir(parents=True)

    assert choose(locations) == locations[1]


def test_a_location_that_others_may_write_to_is_passed_over(locations):
    locations[0].mkdir(parents=True)
    locations[0].chmod(0o777)

    assert choose(locations) == locations[1]


def test_a_link_in_place_of_the_only_location_is_refused(locations, tmp_path):
    locations[1].symlink_to(tmp_path)

    with pytest.raises(Unavailable, match="CARDRUN_CACHE_DIR"):
        choose(locations[1:])


def test_a_pattern_that_matches_every_location_gives_a_warning(locations):
    warnings = []

    assert choose(locations, "source", warn=warnings.append) == locations[0]
    assert "CARDRUN_CACHE_DIR" in warnings[0]


@pytest.mark.slow
def test_a_build_dir_that_leads_out_of_the_project_is_refused(project, tmp_path):
    outside = Project(tmp_path / "outside").package("", {"dist/precious-1-py3-none-any.whl": ""})
    project.package('build-dir = "linked"')
    (project.root / "linked").symlink_to(outside.root)

    ran = project.nox("cpu_build", code=USAGE)

    assert "leads out of the project" in ran.text
    assert (outside.root / "dist/precious-1-py3-none-any.whl").exists()


@pytest.mark.slow
def test_an_ignored_file_that_a_setting_ships_is_named(project):
    pyproject = """
        build-system = { requires = ["hatchling"], build-backend = "hatchling.build" }
        project = { name = "pkg", version = "1" }
        tool.hatch.build.artifacts = ["*.mo"]
    """
    files = {".gitignore": "*.mo\n*.log", "src/pkg/de/pkg.mo": "", "src/pkg/debug.log": ""}
    project.package("", files | {"pyproject.toml": pyproject}).commit()

    ran = project.nox("cpu_build")

    assert "this checkout: src/pkg/de/pkg.mo." in ran.text


@pytest.mark.parametrize("pattern", ["build\\", "*.[z-a]"])
def test_a_pattern_that_only_git_accepts_matches_nothing(locations, pattern):
    assert choose(locations, pattern) == locations[0]
