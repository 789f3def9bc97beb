"""The first settings of larger projects."""

import shutil

import pytest

from cardrun.base.console import Console
from cardrun.base.toml import read_toml
from cardrun.commands.init.settings_text import settings_text
from cardrun.config.host import read_host
from cardrun.source.files import all_files
from throwaway import PYPROJECT, ROOT, mock_program

BASE = {"pyproject.toml": PYPROJECT, "pkg/__init__.py": "", "tests/test_a.py": "def test(): 0"}
HEAVY_TEST = {"tests/test_b.py": "import torch, torch_npu, paddle\nimport ray, yaml as y\n"}
COMPUTED_EXTRAS = """
extras = {}
extras["base"] = ["pytest"]
extras["%s"] = extras["base"] + ["rich"]
setup(name="pkg", extras_require=extras)
"""


@pytest.fixture
def init(project, tmp_path_factory):
    """Writes the settings for these files. Returns their text, and what is no comment."""
    no_tools = tmp_path_factory.mktemp("path")
    host = read_host({"PATH": str(no_tools)})

    def run(files):
        shutil.rmtree(project.root)
        project.write(files)
        text = settings_text(project.root, all_files(project.root), None, host, Console())
        return text, read_toml(project.write({"cardrun.toml": text}).root / "cardrun.toml")

    return run


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"setup.py": COMPUTED_EXTRAS % "testing"}, {"extras": ["testing"]}),
        ({"setup.py": COMPUTED_EXTRAS % "dev"}, {"extras": ["dev"]}),
        ({"setup.cfg": "[options.extras_require]\ntest =\n  rich"}, {"extras": ["test"]}),
        ({"setup.py": "setup(tests_require=['rich'])"}, {"dependencies": ["rich"]}),
        ({"requirements-dev.txt": "pytest>=8"}, {"requirements": ["requirements-dev.txt"]}),
        ({"requirements-dev.txt": "ruff"}, {}),
        (
            {"pyproject.toml": PYPROJECT + "[dependency-groups]\ndev = ['pytest', 'rich']"},
            {"dependencies": ["rich"]},
        ),
        (
            {f"requirements/test/{name}": "" for name in ("cpu.in", "cpu.txt", "cuda.txt")},
            {"backends": {"cpu": {"requirements": ["requirements/test/cpu.txt"]}}},
        ),
    ],
)
def test_what_the_project_declares_is_taken(init, files, expected):
    _, settings = init(BASE | HEAVY_TEST | files)

    assert settings == {"unit": ["tests"], "install": str(ROOT), "backends": {"cpu": {}}} | expected


def test_an_imported_framework_is_left_to_the_user(init):
    text, settings = init(BASE | HEAVY_TEST)

    assert "dependencies" not in settings
    assert "# system-site-packages = true" in text


@pytest.mark.parametrize(
    ("files", "framework"),
    [
        ({"setup.py": "from torch.utils import cpp_extension"}, "torch"),
        ({"CMakeLists.txt": "find_package(Torch REQUIRED)"}, "torch"),
        ({"pyproject.toml": "[build-system]\nrequires = ['paddlepaddle-gpu==3']"}, "paddle"),
    ],
)
def test_the_vendors_python_is_proposed(init, files, framework):
    text, settings = init(BASE | files)

    assert f"# The build needs {framework}." in text
    assert "python" not in settings


def test_the_main_package_and_the_further_wheels_are_found(init):
    files = {
        "pyproject.toml": "[tool.ruff]",
        "engine/pyproject.toml": PYPROJECT + "dependencies = ['base']",
        "base/pyproject.toml": PYPROJECT.replace("pkg", "base"),
        "fast-ops/setup.py": "",
        "fast-ops/csrc/a.cu": "",
        "gateway/setup.py": "",
        "examples/demo/setup.py": "",
    }
    text, settings = init(files)

    assert settings["build-dir"] == "engine"
    assert settings["wheels"] == {"base": {"build-dir": "base"}}
    assert "# [wheels.gateway]" in text
    assert "demo" not in text


@pytest.mark.parametrize(
    ("file", "source", "is_proposed"),
    [
        ("tests/test_b.py", "@multi_gpu_test(2)\ndef test(): 0", True),
        ("tests/test_b.py", "@pytest.mark.distributed(num_gpus=2)\ndef test(): 0", True),
        ("tests/test_b.py", "register_cuda_ci(est_time=9)", True),
        ("tests/two_card/test_b.py", "", True),
        ("autotest/test_b.py", "@pytest.mark.gpu_num_2\ndef test(): 0", True),
        ("tests/test_b.py", "@pytest.mark.cards(2)\ndef test(): 0", False),
        ("tests/test_b.py", "@requires_gpu\ndef test(): 0", False),
    ],
)
def test_a_router_is_proposed_for_card_counts(init, file, source, is_proposed):
    text, _ = init(BASE | {file: source})

    assert ("# router =" in text and "moving-in.md" in text) == is_proposed


@pytest.mark.parametrize(
    ("options", "unit"), [("--doctest-modules", ["pkg", "tests"]), ("-q", ["tests"])]
)
def test_doctests_keep_a_folder_without_test_files(init, options, unit):
    ini = f"[pytest]\ntestpaths = tests pkg gone\naddopts = {options}"

    assert init(BASE | {"pytest.ini": ini})[1]["unit"] == unit


def test_only_a_native_project_gets_no_rebuild_and_as_a_comment(init):
    native, _ = init(BASE | {"setup.py": "", "csrc/ops.cpp": ""})
    pure, _ = init(BASE | {"docs/example.cpp": ""})

    assert '\n# no-rebuild = ["*.py", "tests/**", "*.md", "*.rst"]' in native
    assert "no-rebuild" not in pure


def test_a_script_that_makes_the_wheel_is_the_build(init):
    _, makes_wheel = init(BASE | {"build.sh": "python setup.py bdist_wheel"})
    text, other = init(BASE | {"build.sh": "# -m build\nmake"})
    _, uploads = init(BASE | {"build.sh": "python -m build && twine upload dist/*"})

    assert makes_wheel["build"] == "bash build.sh" and makes_wheel["build-dependencies"]
    assert "build" not in other | uploads and '# build = "bash build.sh &&' in text


@pytest.mark.parametrize(
    ("file", "backend"),
    [
        ("tests/xpu_ci/4cards_cases/test_a.py", "xpu"),
        ("tests/rocm/test_a.py", "rocm"),
        ("csrc/a.cu", "cuda"),
    ],
)
def test_the_projects_backend_comes_first_and_is_simulated_without_cards(init, file, backend):
    _, settings = init(BASE | {file: "def test(): pass"})

    assert list(settings["backends"]) == [backend, "cpu"]
    assert settings["backends"][backend]["simulate"] == 8


@pytest.mark.parametrize("is_installed", [True, False])
def test_a_required_framework_comes_from_the_python_that_has_it(project, tmp_path, is_installed):
    project.write(
        BASE | {"pyproject.toml": '[project]\nname = "a"\ndependencies = ["paddlepaddle-xpu"]'}
    )
    mock_program(tmp_path / "bin", "python3", "echo /opt/python" if is_installed else "")
    host = read_host({"PATH": str(tmp_path / "bin")})

    text = settings_text(project.root, all_files(project.root), None, host, Console())

    assert "The project requires paddle." in text
    assert ('\npython = "/opt/python"\nsystem-site-packages = true' in text) == is_installed
