import shutil
from types import SimpleNamespace

import pytest

from cardrun.base.toml import read_toml
from throwaway import PYPROJECT, ROOT, USAGE, mock_program

pytestmark = pytest.mark.slow


TEST = "import pkg\ndef test(): assert pkg.A\n"
MARKED = "import pytest\n@pytest.mark.cards({})\ndef test(): pass\n"
BASE = {"pyproject.toml": PYPROJECT, "src/pkg/__init__.py": "A = 1\n"}
IN_TESTS = {"tests/test_a.py": TEST}


@pytest.fixture
def no_cards(tmp_path):
    """A PATH without the vendors' tools that this host may have."""
    (tmp_path / "git").symlink_to(shutil.which("git"))
    return tmp_path


def test_a_new_project_needs_no_edit(project):
    files = {
        "tests/test_b.py": "import helper\ndef test(mocker): pass",
        "tests/helper.py": "",
    }
    project.write(BASE | IN_TESTS | files)
    project.run("cardrun", "init")

    project.run("nox", "-t", "cpu")
    assert project.result("cpu_unit")["tests"]["passed"] == 2
    assert "100" in project.run("invoke", "coverage-report").text


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"src/pkg/tests/test_a.py": TEST, "docs/test_b.py": TEST}, {"unit": ["src/pkg/tests"]}),
        ({"test_a.py": TEST}, {"unit": ["test_a.py"]}),
        ({}, {"unit": ["tests"]}),
        (
            {"tests/test_a.py": "import rich", "suite/test_b.py": "import other"}
            | {
                "tox.ini": "[testenv]\ndeps =\n  attrs>=20\n  py310: tomli\n  -r x.txt\ncommands = a"
            },
            {"unit": ["tests"], "dependencies": ["attrs>=20"]},
        ),
        (
            IN_TESTS
            | {
                "pyproject.toml": "[tool.poetry]\n[tool.poetry.group.test.dependencies]\nrich = '^13'"
            },
            {"unit": ["tests"], "dependencies": ["rich"]},
        ),
        (
            IN_TESTS
            | {"t/test_b.py": TEST, "pytest.ini": "[pytest]\ntestpaths = t/\naddopts = --cov"},
            {"unit": ["t"], "dependencies": ["pytest-cov"]},
        ),
        (
            IN_TESTS
            | {"pyproject.toml": "[tool.ruff]", "python/setup.py": "extras_require={'tests': []}"},
            {"build-dir": "python", "unit": ["tests"], "extras": ["tests"]},
        ),
        (
            IN_TESTS | {"requirements/tests.in": "", "requirements/tests.txt": ""},
            {"unit": ["tests"], "requirements": ["requirements/tests.txt"]},
        ),
        (
            IN_TESTS
            | {
                "pyproject.toml": PYPROJECT + "[dependency-groups]\nbase = ['rich', 'pkg[fast]']\n"
                "tests = ['pytest', {include-group = 'base'}]"
            },
            {"unit": ["tests"], "extras": ["fast"], "dependencies": ["rich"]},
        ),
        (
            IN_TESTS | {f"tests/xpu_ci/{n}cards_cases/test_c.py": TEST for n in (4, 8)},
            {
                "unit": ["tests"],
                "cases": ["tests/{backend}_ci/{cards}cards_cases"],
                "backends": {"cpu": {}, "xpu": {"simulate": 8, "cards": [4, 8]}},
                "jobs": {"cpu_1card": {"cases": []}},
            },
        ),
        (
            IN_TESTS
            | {"tests/test_b.py": MARKED.format(2), "bench/test_c.py": "def test(benchmark): 0"},
            {
                "cases": ["tests"],
                "case-cards": 1,
                "bench": ["bench"],
                "dependencies": ["pytest-benchmark"],
                "backends": {"cpu": {"cards": [2]}},
            },
        ),
    ],
)
def test_settings_follow_the_layout(project, no_cards, files, expected):
    project.write(BASE | files).run("cardrun", "init", PATH=no_cards)

    usual = {"install": str(ROOT), "backends": {"cpu": {}}}
    assert read_toml(project.root / "cardrun.toml") == usual | expected


def test_the_cards_of_this_host_get_a_backend(project, tmp_path):
    cards = "\n".join(f"{n}, GPU-{n}, H100, 0, 81559" for n in range(2))
    path = mock_program(tmp_path / "bin", "nvidia-smi", f"echo '{cards}'")
    files = {f"tests/cases/test_{n}.py": MARKED.format(n) for n in (2, 8)}
    mock_program(tmp_path / "bin", "rocm-smi", "exit 1")

    ran = project.write(BASE | files).run("cardrun", "init", PATH=path)

    assert "2 cuda cards" in ran.text
    assert "rocm is left out" in ran.text
    backends = read_toml(project.root / "cardrun.toml")["backends"]
    assert backends == {"cpu": {"cards": [8]}, "cuda": {"cards": [2]}}


@pytest.fixture(
    scope="module",
    params=["", "ns = invoke.Collection(mine)\n"],
    ids=["plain tasks", "own collection"],
)
def adopted(request, new_project):
    """A project with a noxfile and tasks of its own, to which the lines that init prints are added."""
    own = {
        "noxfile.py": "import nox\n@nox.session\ndef mine(session): pass\n",
        "tasks.py": f"import invoke\n@invoke.task\ndef mine(c): pass\n{request.param}",
    }
    project = new_project().write(BASE | IN_TESTS | own)

    printed = project.run("cardrun", "init").text
    after_init = {name: project.read(name) for name in own}

    advice = printed.partition("Next:")[0]
    _, for_nox, for_invoke = advice.split(" exists. Add these lines at its end:")
    project.write({"noxfile.py": own["noxfile.py"] + for_nox.removesuffix("tasks.py")})
    project.write({"tasks.py": own["tasks.py"] + for_invoke})
    return SimpleNamespace(project=project, own=own, after_init=after_init)


def test_an_existing_noxfile_and_tasks_file_are_not_changed(adopted):
    assert adopted.after_init == adopted.own


def test_the_printed_lines_add_the_sessions(adopted):
    listed = adopted.project.run("nox", "--list").text.split()

    assert "mine" in listed
    assert "cpu_unit" in listed


def test_the_printed_lines_add_the_tasks(adopted):
    listed = adopted.project.run("invoke", "--list").text.split()

    assert "mine" in listed
    assert "coverage-report" in listed


def test_a_second_init_leaves_everything_alone(adopted):
    ran = adopted.project.run("cardrun", "init")

    assert ran.text.count("uses cardrun already") == 2
    assert "left alone" in ran.text


def test_a_main_branch_with_another_name_is_written_down(project):
    project.commit(BASE)
    project.git("branch", "-m", "master")

    assert 'branches = ["master"]' in project.run("cardrun", "init").text


def test_a_broken_dependency_group_is_refused(project):
    project.commit(BASE | {"pyproject.toml": f"{PYPROJECT}[dependency-groups]\ntest = [3]"})

    assert "not well formed" in project.run("cardrun", "init", code=USAGE).text
    assert not (project.root / "cardrun.toml").exists()


def test_a_folder_with_no_package_gets_no_files(project):
    ran = project.write(IN_TESTS).run("cardrun", "init", code=USAGE)

    assert "no package to build" in ran.text
    assert [path.name for path in project.root.iterdir()] == ["tests"]
