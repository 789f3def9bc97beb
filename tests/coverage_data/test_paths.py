from pathlib import Path

import pytest

from cardrun.base.errors import Unavailable
from cardrun.coverage_data.paths import map_paths
from cardrun.coverage_data.project import CoverageConfig, Project

FLAT = ["pkg/__init__.py", "pkg/a.py"]
SRC = [f"src/{name}" for name in FLAT]
SITE = "/venv/site-packages/"


def mapped(files, measured, paths=()):
    project = Project(
        folder=Path("/work/repo"),
        checkout=Path("/work/repo"),
        files=files,
        build_dir=".",
        config=CoverageConfig(paths=list(paths)),
    )
    return map_paths(measured, project)


@pytest.mark.parametrize(("files", "module"), [(FLAT, "pkg/a.py"), (SRC, "src/pkg/a.py")])
def test_every_machines_form_is_one_file(files, module):
    measured = [
        "/a/site-packages/pkg/a.py",
        "/b/dist-packages/pkg/a.py",
        r"C:\ci\pkg\a.py",
        r"pkg\a.py",
        "/work/repo/repo/pkg/a.py",
        "/ci/build/lib/pkg/a.py",
        f"/ci/{module}",
    ]

    assert mapped(files, measured) == dict.fromkeys(measured, module)


@pytest.mark.parametrize(
    ("files", "ours", "others"),
    [
        (
            ["a/utils.py", "b/utils.py"],
            {"/ci/a/utils.py": "a/utils.py"},
            [f"{SITE}other/utils.py", "/opt/other/utils.py"],
        ),
        (
            ["utils.py", "a/utils.py"],
            {"/ci/a/utils.py": "a/utils.py", "/ci/utils.py": "utils.py"},
            ["/opt/o/utils.py"],
        ),
        (
            ["app.py", "utils.py"],
            {"/ci/app.py": "app.py", "/ci/utils.py": "utils.py"},
            ["/opt/o/utils.py"],
        ),
        (["app.py", "utils.py"], {"app.py": "app.py"}, ["generated/utils.py", "/opt/o/utils.py"]),
        (["app.py"], {"/m1/app.py": "app.py", "/m2/app.py": "app.py"}, []),
        (
            FLAT,
            {},
            [
                "/opt/o/__init__.py",
                "/opt/o/vendor/pkg/a.py",
                f"{SITE}o/pkg/a.py",
                f"{SITE}pkg/built.py",
            ],
        ),
        (["ns/yaml/loader.py"], {}, [f"{SITE}yaml/__init__.py", f"{SITE}yaml/loader.py"]),
        (["tools/six.py"], {}, [f"{SITE}six.py"]),
        ([*SRC, "tests/pkg/a.py", "build/lib/pkg/a.py"], {f"{SITE}pkg/a.py": "src/pkg/a.py"}, []),
        (
            [*FLAT, "repo/pkg/a.py", "setup.py"],
            {
                "/x/repo/pkg/a.py": "pkg/a.py",
                "/x/repo/repo/pkg/a.py": "repo/pkg/a.py",
                "/x/repo/setup.py": "setup.py",
            },
            [],
        ),
    ],
)
def test_nothing_is_credited_to_the_wrong_file(files, ours, others):
    assert mapped(files, [*ours, *others]) == ours


@pytest.mark.parametrize(
    ("files", "measured", "expected"),
    [
        (["a/pkg/u.py", "b/pkg/u.py"], [f"{SITE}pkg/u.py"], "a/pkg/u.py"),
        (["app.py", "utils.py"], ["/ci/app.py", "/opt/o/utils.py"], "app.py"),
    ],
)
def test_an_ambiguity_shows_the_entry_that_settles_it(files, measured, expected):
    with pytest.raises(Unavailable, match=r"(?s)ambiguous.*\[paths\]") as error:
        mapped(files, measured)

    entry = str(error.value).partition("source =")[2].split()
    assert mapped(files, measured, [entry]) == {measured[0]: expected}
