import pytest

from cardrun.base.errors import UsageError
from cardrun.coverage_data.project import Project, read_coverage_config
from cardrun.coverage_data.scope import counted_files, without_tests

PKG = {"src/pkg/__init__.py", "src/pkg/a.py", "src/pkg/no_init/new.py"}
OTHERS = {"setup.py", "docs/conf.py", "tests/test_a.py", "tools/gen.py", "pkg/kernel.cc"}


def open_project(project, coveragerc, more_files):
    files = dict.fromkeys(PKG | OTHERS, "") | more_files
    project.write(files | {".coveragerc": coveragerc})
    return Project(
        folder=project.root,
        checkout=project.root,
        files=list(files),
        build_dir=".",
        config=read_coverage_config(project.root),
    )


def count_for_a_bundle(project, note):
    return counted_files(
        open_project(project, "[run]\nsource = nowhere", {}),
        packages=["src/pkg"],
        from_bundles={"src/pkg/a.py", "tests/test_a.py"},
        from_plain=set(),
        diff_include=["tools/**", "*.py"],
        note=note,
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
    counted = counted_files(
        open_project(project, f"[run]\n{settings}", {"src/new.py": ""}),
        packages=[],
        from_bundles=set(),
        from_plain={"src/pkg/a.py"},
        diff_include=[],
        note=pytest.fail,
    )

    assert counted == expected


def test_a_bundle_counts_the_wheels_packages_and_what_the_gate_asks_for(project):
    assert count_for_a_bundle(project, note=print) == PKG | {"tools/gen.py"}


def test_a_source_that_names_nothing_gets_a_note(project):
    notes = []

    count_for_a_bundle(project, note=notes.append)

    assert "names nowhere" in notes[0]


def test_tests_do_not_pad_the_gate_wherever_they_are(project):
    files = {
        "src/pkg/test/test_n.py": "def test(): ...",
        "src/pkg/n_test.py": "class TestN: ...",
        "src/pkg/test_utils.py": "def make(): ...",
    }

    kept = without_tests([*files, "tests/test_a.py"], open_project(project, "", files))

    assert kept == {"src/pkg/test_utils.py"}


def test_tests_stay_in_the_gate_if_the_source_names_their_folder(project):
    opened = open_project(project, "[run]\nsource = pkg, tests", {})

    assert without_tests(["tests/test_a.py"], opened) == {"tests/test_a.py"}


@pytest.mark.parametrize("name", [".coveragerc", "setup.cfg", "pyproject.toml"])
def test_a_settings_file_in_another_encoding_is_refused(project, name):
    project.write({name: "[run]\n# caf\xe9\n".encode("latin-1")})

    with pytest.raises(UsageError, match=r"settings file in .* is not UTF-8"):
        read_coverage_config(project.root)
