"""The tests run the source's code, and no other."""

import subprocess
import sys

import pytest

from throwaway import FAILED, PYPROJECT, Project

pytestmark = pytest.mark.slow

OLD_FILES = {
    "pkg/__init__.py": "",
    "pkg/_cuda.py": "",
    "kernels/__init__.py": "",
    "pkg_plugin.py": "",
    "shared/ours.py": "",
    "pkg-0.9.dist-info/entry_points.txt": """
        [console_scripts]
        old-tool = pkg:main
        [engine.plugins]
        old = pkg_plugin
    """,
}
LOOKS_FOR_THE_OLD_COPY = """
    import importlib.util, subprocess, sys
    from importlib import metadata
    import pytest

    @pytest.mark.parametrize("name", ["kernels", "pkg_plugin", "pkg._cuda", "shared.ours"])
    def test_module(name):
        assert importlib.util.find_spec(name) is None

    def test_module_in_a_child():
        assert subprocess.call([sys.executable, "-c", "import kernels"], env={}) == 1

    def test_script():
        assert subprocess.call(["old-tool"]) == 127

    def test_metadata():
        assert [each.version for each in metadata.distributions(name="pkg")] == ["1.0"]
        assert not metadata.entry_points(group="engine.plugins")

    def test_another_package_in_the_same_namespace():
        import shared.theirs

    def test_pip_is_the_jobs():
        assert sys.prefix in subprocess.getoutput("pip show pytest")

    def test_pip_is_real():
        assert subprocess.call(["pip", "wheel", "--help"]) == 0
"""
# Like make, it compiles only a source that is newer than its output.
COMPILES_A_KERNEL = """
    import os, pathlib
    def test():
        source = pathlib.Path("tests/kernel.cc")
        binary = pathlib.Path(os.environ["KERNELS"], "kernel.so")
        if not binary.exists() or source.stat().st_mtime_ns > binary.stat().st_mtime_ns:
            binary.write_text(source.read_text())
            print("compiled")
        assert binary.read_text() == "good"
"""


@pytest.mark.parametrize("old_name", ["pkg", "pkg_xpu"])
def test_an_inherited_copy_of_the_project_is_hidden_whole(project, tmp_path, old_name):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "vendor"], check=True)
    record = "".join(f"{file},,\n" for file in OLD_FILES)
    site = Project(next(tmp_path.glob("vendor/lib/*/site-packages")))
    site.write(OLD_FILES | {"pkg-0.9.dist-info/RECORD": record, "shared/theirs.py": ""})
    site.write({"pkg-0.9.dist-info/METADATA": f"Name: {old_name}\nVersion: 0.9\n"})
    (site.root / "pkg-0.9.dist-info").rename(site.root / f"{old_name}-0.9.dist-info")
    settings = f"""
        unit = ["tests"]
        python = "{tmp_path}/vendor/bin/python"
        system-site-packages = true
    """

    project.package(settings, {"tests/test_a.py": LOOKS_FOR_THE_OLD_COPY}).nox("cpu_unit")

    assert project.result("cpu_unit")["tests"]["passed"] == 10


@pytest.mark.parametrize("module", ["latest", "testing"])
def test_no_name_lets_a_module_import_what_the_wheel_lacks(project, module):
    files = {
        "pyproject.toml": f"{PYPROJECT}entry-points.pytest11.pkg = 'pkg'",
        "conftest.py": "",
        "tables.py": "",
        f"src/pkg/{module}.py": "import tables",
        "tests/test_a.py": f"def test():\n    import pkg.{module}",
    }

    ran = project.package('unit = ["tests"]', files).nox("cpu_unit", code=FAILED)

    assert "tables" in ran.text


def test_a_file_is_newer_than_a_cache_only_if_the_cache_last_saw_other_content(project):
    settings = 'unit = ["tests"]\ncaches = ["KERNELS"]\npytest-args = ["-s"]'
    project.package(settings, {"tests/test_a.py": COMPILES_A_KERNEL, "tests/kernel.cc": "broken"})
    older_archive = project.nox("archive").value("archive_url")
    project.write({"tests/kernel.cc": "good"})

    assert "compiled" in project.nox("cpu_unit").text
    (project.root / "tests/kernel.cc").touch()
    assert "compiled" not in project.nox("cpu_unit").text
    assert (
        "'broken' ==" in project.nox("cpu_unit", "--archive-url", older_archive, code=FAILED).text
    )
