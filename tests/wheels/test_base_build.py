"""Which edits are laid over a wheel, and which need a build. The wheels are written by the tests."""

import os
import zipfile

import pytest

from cardrun.base.toml import read_toml
from cardrun.config.job_settings import JobSettings
from cardrun.model.manifests import Edits
from cardrun.source.files import Listing, all_files
from cardrun.source.git import Git
from cardrun.source.tree import describe_tree
from cardrun.store.pack import pack
from cardrun.wheels.overlay.base_build import EditableSource

PROJECT = '[project]\nname = "pkg"\nversion = "1"\nreadme = "README.md"\n'
FILES = {
    "pyproject.toml": PROJECT,
    "README.md": "Read me.\n",
    "src/pkg/__init__.py": "",
    "src/pkg/a.py": "A = 1\n",
    "src/pkg/b.py": "B = 1\n",
    "src/pkg/sub/__init__.py": "",
    "tests/__init__.py": "",
    "tests/test_a.py": "def test(): pass\n",
    "docs/guide.md": "A guide.\n",
}
A = "src/pkg/a.py"
EDIT_A = {A: "A = 2\n"}


def source_of(project, settings):
    files = all_files(project.root)
    git = Git(project.root, os.environ) if (project.root / ".git").exists() else None
    tree = describe_tree(project.root, Listing(files, {}), git, None)
    return EditableSource(tree, settings, read_toml(project.root / "pyproject.toml"), set(files))


def build(project, files=(), members=(), artifacts=None, **settings):
    """Record a wheel with src/ and these members. Return a function that edits, and judges that."""
    project.write(FILES | dict(files))
    settings = JobSettings(**settings)

    names = all_files(project.root / "src")
    contents = {name: project.read(f"src/{name}") for name in names}
    contents["pkg-1.dist-info/METADATA"] = "Name: pkg\n\n" + project.read("README.md")

    wheel = project.root.with_name("pkg.whl")
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in (contents | dict(members)).items():
            if content is not None:
                archive.writestr(name, content)
    base = source_of(project, settings).record(wheel, artifacts, "prefix")

    def judge(edits=()):
        project.write(dict(edits))
        return source_of(project, settings).edits_since(base)

    return judge


def test_an_edited_module_replaces_each_of_its_copies(project):
    judge = build(project, members={"other/a.py": "A = 1\n"})

    assert judge(EDIT_A) == Edits({"pkg/a.py": A, "other/a.py": A})


def test_an_empty_file_replaces_only_its_own_copy(project):
    edits = build(project)({"src/pkg/sub/__init__.py": "X = 1\n", "tests/__init__.py": "Y = 1\n"})

    assert edits == Edits({"pkg/sub/__init__.py": "src/pkg/sub/__init__.py"})


def test_identical_modules_are_told_apart(project):
    assert build(project, {"src/pkg/c.py": "A = 1\n"})(EDIT_A) == Edits({"pkg/a.py": A})


def test_a_renamed_package_is_understood(project):
    files = {"lib/__init__.py": "", "lib/c.py": "C = 1\n"}
    judge = build(project, files, {"new/__init__.py": "", "new/c.py": "C = 1\n"})

    assert judge({"lib/__init__.py": "X = 1\n"}) == Edits({"new/__init__.py": "lib/__init__.py"})
    assert "added to a folder that the wheel ships" in judge({"lib/notes.md": "x"})


def test_tests_and_documents_may_come_change_and_go(project):
    judge = build(project)
    (project.root / "docs/guide.md").unlink()

    assert judge({"tests/test_a.py": "", "tests/test_b.py": "", "docs/new.md": "x"}) == Edits({})


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": PROJECT + '[tool.ruff]\ninclude = ["src/pkg/a.py"]'},
        {"setup.py": '"""See src/pkg/a.py."""\n# src/pkg/a.py\nfind(exclude=["*.py"])'},
        {"setup.py": 'os.walk("src/pkg")'},
        {"src/pkg/meson.build": "py.install_sources(\n  ['a.py', 'b.py'],\n  subdir: 'pkg'\n)"},
        {"src/pkg/meson.build": "py.install_sources(files('a.py'))"},
        {"src/pkg/meson.build": "all = [\n  'a.py', # (x)\n  'b.py'\n]\npy.install_sources(all)"},
        {
            "src/pkg/meson.build": "tree = [fs.copyfile('__init__.py')]",
            "src/pkg/__init__.py": "from . import a",
        },
        {"CMakeLists.txt": "install(FILES src/pkg/a.py DESTINATION pkg)"},
        {
            "csrc/CMakeLists.txt": "touch ${OUT}/__init__.py",
            "src/pkg/sub/__init__.py": "import pkg.a",
        },
        {
            "setup.py": 'read("src/pkg/__init__.py")',
            "src/pkg/__init__.py": 'from . import a\n__version__ = "1"\n',
        },
        {"setup.py": 'load("src/pkg/b.py")', "src/pkg/b.py": "def f():\n    import pkg.a\n"},
    ],
)
def test_a_mention_that_is_no_use_needs_no_build(project, files):
    assert build(project, files)(EDIT_A) == Edits({"pkg/a.py": A})


@pytest.mark.parametrize(
    ("files", "members", "reason"),
    [
        ({}, {"pkg/a.py": "A = 'built'\n"}, "no exact copy"),
        ({}, {"pkg/a.py": None, "pkg/a.pyc": "\0"}, "no exact copy"),
        ({}, {"pkg/a.cpython-311-x86_64-linux-gnu.so": "\0"}, "makes pkg/a.cpython"),
        ({}, {"pkg/__pycache__/a.cpython-311.pyc": "\0"}, "makes pkg/__pycache__"),
        ({}, {"pkg/a.pyi": "A: int\n"}, "makes pkg/a.pyi"),
        ({}, {"pkg/b.py": "B = 'hip'\n"}, "may rewrite it, as it does src/pkg/b.py"),
        ({}, {"pkg-1.data/scripts/run": "A = 1\n"}, "has it as pkg-1.data/scripts/run"),
        ({"variants/a.py": "A = 1\n"}, {}, "not certain"),
        ({"setup.py": "from pkg.a import A"}, {}, "imports it from setup.py"),
        ({"setup.py": "import pkg.b", "src/pkg/b.py": "from . import a"}, {}, "imports it"),
        ({"setup.py": 'open(join("src", "pkg", "a.py"))'}, {}, "setup.py names it"),
        ({"setup.py": 'glob("src/pkg/*.py"); file.write(x)'}, {}, "looks for src/pkg/*.py"),
        ({"setup.py": 'listdir("src/pkg")'}, {"pkg/all.json": "[]"}, "generate pkg/all.json"),
        (
            {"setup.py": 'TOP = "src/pkg"\ndef find(folder): walk(folder)\nfind(TOP)'},
            {"pkg/all.json": "[]"},
            "generate pkg/all.json",
        ),
        ({"x/CMakeLists.txt": "COMMAND python -m pkg.a"}, {}, "imports it"),
        ({"x.cmake": "python ${TOP}/tools/gen.py", "tools/gen.py": "import pkg.a"}, {}, "gen.py"),
        ({"csrc/x.cpp": '#include "../src/pkg/a.py"'}, {}, "csrc/x.cpp includes it"),
        ({"csrc/x.cpp": "#include <pkg/a.py>"}, {}, "csrc/x.cpp includes it"),
        ({"csrc/x.pyx": "include 'a.py'"}, {}, "csrc/x.pyx includes it"),
        ({"src/pkg/meson.build": "py.install_sources('a.py')\nrun('a.py')"}, {}, "names it"),
        ({"src/pkg/meson.build": "x = ['a.py']\npy.install_sources(x)\nrun(x)"}, {}, "names it"),
        ({"src/pkg/meson.build": "x = files('a.py')\npy.install_sources(x)"}, {}, "names it"),
        ({"src/pkg/meson.build": "py.install_sources(generate('a.py'))"}, {}, "names it"),
        ({"setup.cfg": "[metadata]\nversion = attr: pkg.a.A\n"}, {}, "setup.cfg has the build"),
        (
            {"pyproject.toml": '[tool.setuptools.dynamic]\nversion.attr = "pkg.a.A"'},
            {},
            "pyproject.toml has the build",
        ),
        (
            {"pyproject.toml": '[tool.hatch.version]\npath = "src/pkg/a.py"'},
            {},
            "pyproject.toml names it",
        ),
    ],
)
def test_a_module_that_the_build_uses_needs_a_build(project, files, members, reason):
    assert reason in build(project, files, members)(EDIT_A)


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        ("src/pkg/new.py", "added to a folder that the wheel ships"),
        ("src/other/test_x.py", "may take it for a package"),
        ("tests/unit/__init__.py", "may take it for a package"),
        ("tests/kernel.cu", "a compiler may read it"),
        ("LICENSE.md", "a build file"),
        ("tests/CMakeLists.txt", "a build file"),
        ("tools/table.json", "neither shipped nor a test"),
    ],
)
def test_an_added_file_may_need_a_build(project, file, reason):
    assert reason in build(project)({file: "x"})


def test_a_removed_module_needs_a_build(project):
    judge = build(project)
    (project.root / A).unlink()

    assert judge() == "src/pkg/a.py was removed, and the wheel has it."


def test_a_file_that_git_did_not_track_needs_a_build_once_it_does(project):
    project.commit(FILES)
    judge = build(project, {"src/pkg/data.json": "{}"}, {"pkg/data.json": None})
    assert judge() == Edits({})

    project.commit()
    assert "src/pkg/data.json was not in git" in judge()


def test_a_shipped_file_that_leaves_git_needs_a_build(project):
    project.commit(FILES | {"src/pkg/data.json": "{}"})
    judge = build(project)
    project.git("rm", "--cached", "tests/test_a.py")
    assert judge() == Edits({})

    project.git("rm", "--cached", "src/pkg/data.json")
    assert "src/pkg/data.json was taken out of git" in judge()


def test_a_file_that_ships_without_git_may_stay_out_of_it_or_enter_it(project):
    project.commit(FILES)
    judge = build(project, {"src/pkg/new.py": "N = 1\n"})
    assert judge() == Edits({})

    project.commit()
    assert judge() == Edits({})


def test_a_new_executable_bit_needs_a_build(project):
    judge = build(project)
    (project.root / A).chmod(0o755)

    assert "executable bit" in judge()


def test_a_file_that_a_shipped_link_leads_to_needs_a_build(project):
    project.write(FILES)
    (project.root / "src/pkg/help.txt").symlink_to("../../docs/guide.md")

    assert "the link src/pkg/help.txt" in build(project)({"docs/guide.md": "x"})


def test_a_script_of_the_build_command_is_followed(project):
    judge = build(project, {"ci/build.sh": "cat docs/guide.md"}, build="sh ci/build.sh")

    assert "ci/build.sh names it" in judge({"docs/guide.md": "x"})


def test_test_data_among_the_artifacts_needs_a_build(project, tmp_path):
    pack(tmp_path / "artifacts.tar.gz", {"out/input.txt": b"1 2 3"})
    judge = build(project, {"tests/data.txt": "1 2 3"}, artifacts=tmp_path / "artifacts.tar.gz")

    assert "the artifacts have it as out/input.txt" in judge({"tests/data.txt": "4"})


def test_an_edit_to_the_readme_that_the_wheel_describes_itself_by_needs_a_build(project):
    assert "pyproject.toml names it" in build(project)({"README.md": "Other.\n"})
