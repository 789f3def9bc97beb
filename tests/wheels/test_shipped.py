import cProfile
import pstats

import pytest

from cardrun.source.mirror import Mirror
from cardrun.suite.discover.discovery import PytestSettings
from cardrun.wheels.mapping.links import links_to_wheel
from cardrun.wheels.mapping.shipped import match_wheel
from throwaway import Project

WHEEL = {"pkg/__init__.py": "", "pkg/a.py": "a = 1"}


def matched(tmp_path, source, wheel):
    site, root = (
        Project(tmp_path / "site").write(wheel).root,
        Project(tmp_path / "s").write(source).root,
    )
    return match_wheel(site, list(wheel), root, list(source), PytestSettings())


@pytest.mark.parametrize("folder", ["pkg", "src/pkg", "python/pkg", "lib"])
def test_the_package_is_found_in_any_layout_among_look_alikes(tmp_path, folder):
    decoys = {
        "build/lib/pkg/__init__.py": "",
        "build/lib/pkg/a.py": "a = 1",
        "tests/pkg/a.py": "x",
        "tests/pkg/__init__.py": "",
    }
    shipped = matched(
        tmp_path, {f"{folder}/__init__.py": "", f"{folder}/a.py": "a = 1", **decoys}, WHEEL
    )
    assert shipped.origins == {name: name.replace("pkg", folder) for name in WHEEL}


def test_rewritten_files_and_tests_inside_are_told_apart(tmp_path):
    source = WHEEL | dict.fromkeys(
        ["pkg/tests/test_a.py", "pkg/test_b.py", "pkg/forgotten/x.py", "tests/t.py"], ""
    )
    shipped = matched(
        tmp_path,
        source | {"pkg/v.py": "git", "pkg/_version.py": "", "pkg/b.py": "__version__ = 0"},
        WHEEL
        | {
            "pkg/v.py": "1.0",
            "pkg/_version.py": "1",
            "pkg/b.py": "__version__ = 1",
            "tests/t.py": "",
        },
    )
    assert shipped.top_level_names == ["pkg"]
    assert (shipped.rewritten, shipped.generated) == (["pkg/v.py"], ["pkg/_version.py"])
    assert shipped.inner_tests == {"pkg.tests": "pkg/tests", "pkg.test_b": "pkg/test_b.py"}


def test_linking_never_writes_through_a_link_out_of_the_copy(tmp_path):
    wheel = WHEEL | {"pkg/_c.so": "", "pkg/models/m.json": "wheel"}
    shipped = matched(tmp_path, WHEEL, wheel)
    outside = Project(tmp_path / "outside").write({"m.json": "precious"}).root
    (tmp_path / "s/pkg/models").symlink_to(outside)

    Mirror(tmp_path / "s").show_links(
        links_to_wheel(shipped, tmp_path / "site", list(wheel), tmp_path / "s")
    )

    assert (tmp_path / "s/pkg/_c.so").resolve() == tmp_path / "site/pkg/_c.so"
    assert (outside / "m.json").read_text() == "precious"


@pytest.mark.parametrize("layout", ["pkg/sub{}", "top{}"])
def test_matching_grows_in_step_with_the_packages(tmp_path, layout):
    def calls_for(count):
        files = {f"{layout.format(number)}/__init__.py": "# Licence" for number in range(count)}
        site = Project(tmp_path / f"site{count}").write(files).root
        # Half of the wheel's packages are generated, and so have only namesakes in the source.
        source = {f"src/{name}": files[name] for name in list(files)[::2]}
        root = Project(tmp_path / f"source{count}").write(source).root

        with cProfile.Profile() as profile:
            match_wheel(site, list(files), root, list(source), PytestSettings())
        return pstats.Stats(profile).total_calls

    assert calls_for(400) < 5 * calls_for(100)
