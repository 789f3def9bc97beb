import pytest

from cardrun.coverage_data.project import Project, read_rules
from cardrun.coverage_data.scope import counted_files, without_tests

PKG = {"src/pkg/__init__.py", "src/pkg/a.py", "src/pkg/no_init/new.py"}
BESIDE = {"setup.py", "docs/conf.py", "tests/test_a.py", "tools/gen.py", "pkg/kernel.cc"}


def opened(project, settings, files):
    project.write(dict.fromkeys(PKG | BESIDE, "") | files | {".coveragerc": settings})
    return Project(
        project.root, project.root, [*PKG, *BESIDE, *files], ".", read_rules(project.root)
    )


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", PKG | {"src/new.py"}),
        ("source = pkg", PKG),
        ("source_pkgs = pkg", PKG),
        ("source = /usr/lib/python3/dist-packages/pkg", PKG),
        ("source = pkg, tests", PKG | {"tests/test_a.py"}),
        ("source = .", PKG | {"src/new.py", "setup.py"}),
        ("source = pkg\ninclude = */a.py", PKG),
        ("include = */site-packages/pkg/*", PKG),
        ("source = pkg\nomit = */no_init/*", PKG - {"src/pkg/no_init/new.py"}),
        ("source = pkg\nomit = */site-packages/pkg/no_init/*", PKG - {"src/pkg/no_init/new.py"}),
        ("source = pkg\nomit = */site-packages/*", PKG),
    ],
)
def test_files_count_whether_or_not_they_were_imported(project, settings, expected):
    view = opened(project, f"[run]\n{settings}", {"src/new.py": ""})
    assert counted_files(view, [], set(), {"src/pkg/a.py"}, [], pytest.fail) == expected


def test_a_bundle_counts_the_wheels_packages_and_what_the_gate_asks_for(project):
    view, measured = (
        opened(project, "[run]\nsource = nowhere", {}),
        {"src/pkg/a.py", "tests/test_a.py"},
    )
    counted = counted_files(
        view, ["src/pkg"], measured, set(), ["tools/**", "*.py"], (notes := []).append
    )
    assert counted == PKG | {"tools/gen.py"}
    assert "names nowhere" in notes[0]


def test_tests_do_not_pad_the_gate_wherever_they_are(project):
    files = {
        "src/pkg/test/test_n.py": "def test(): ...",
        "src/pkg/n_test.py": "class TestN: ...",
        "src/pkg/test_utils.py": "def make(): ...",
    }
    assert without_tests([*files, "tests/test_a.py"], opened(project, "", files)) == {
        "src/pkg/test_utils.py"
    }
