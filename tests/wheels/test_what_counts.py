"""What needs a build besides the files that it has read, and what `no-rebuild` lets pass."""

import json
import shutil
import subprocess
import time

import pytest
from uv import find_uv_bin

from throwaway import PYPROJECT, Project, mock_program

pytestmark = pytest.mark.slow

# flit builds the wheel, after a script that stands for a compiler.
BACKEND = """
    import subprocess
    from flit_core import buildapi
    def build_wheel(*arguments):
        subprocess.run(["sh", "compile.sh"], check=True)
        return buildapi.build_wheel(*arguments)
"""
NATIVE = {
    "pyproject.toml": PYPROJECT.replace('"flit_core.buildapi"', '"backend"\nbackend-path = ["."]'),
    "backend.py": BACKEND,
    "compile.sh": "cat csrc/* > src/pkg/kernels.bin",
    "csrc/a.cu": "1",
    "src/pkg/model.py": "VALUE = 1\n",
    "tests/test_a.py": "",
}
PROMISE = 'no-rebuild = ["*.py", "tests/**"]\n'


def why_built(project, session="cpu_build", **env):
    """None if the wheel was reused."""
    project.nox(session, **env)
    (reason,) = project.result(session)["reasons"]
    return None if reason.startswith("Reusing") else reason


def test_a_new_compiler_sdk_or_model_of_card_needs_a_build(project, tmp_path):
    probe = """echo '[{"index": 0, "name": "'$(cat %s)'", "used_mib": 0, "total_mib": 9}]'"""
    path = mock_program(tmp_path / "bin", "acme-smi", probe % (tmp_path / "model"))
    project.package('backends.acme = { variable = "ACME", probe = "acme-smi" }', NATIVE)
    project.write({"../model": "A1", "../sdk/include/a.h": "1"})
    env = {"PATH": path, "CUDA_HOME": tmp_path / "sdk"}
    assert why_built(project, "acme_build", **env)
    assert not why_built(project, "acme_build", UNREAD="1", MAX_JOBS=3, **env)

    mock_program(tmp_path / "bin", "nvcc", "")
    assert "the host's programs (nvcc)" in why_built(project, "acme_build", **env)

    project.write({"../sdk/include/a.h": "2"})
    assert f"{tmp_path}/sdk" in why_built(project, "acme_build", **env)

    project.write({"../model": "B2"})
    assert "cards (A1, B2)" in why_built(project, "acme_build", **env)


def test_cardruns_own_settings_for_tests_need_no_build(project):
    project.package("", NATIVE)
    (project.root / "cardrun.toml").unlink()
    for retries in (1, 2):
        settings = f"[tool.cardrun]\nretries = {retries}\n"
        reason = why_built(project.write({"pyproject.toml": NATIVE["pyproject.toml"] + settings}))

    assert reason is None


def test_a_second_runner_reuses_the_first_ones_wheel(project, tmp_path):
    project.package(f'store = "{tmp_path}/store"', NATIVE).commit()
    second = Project(shutil.copytree(project.root, tmp_path / "second"))

    def runner(number, checkout):
        cache = tmp_path / f"cache{number}"
        return {"GITHUB_RUN_ID": number, "GITHUB_WORKSPACE": checkout, "CARDRUN_CACHE_DIR": cache}

    assert why_built(project, **runner(1, project.root))
    assert not why_built(second, **runner(2, second.root))


def test_what_a_program_may_have_downloaded_serves_for_a_day(project):
    why_built(project.package("", NATIVE))
    (file,) = project.root.glob(".cardrun/store/wheels/cpu/builds/*/build.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"finished": time.time() - 90000}))
    for checksum in file.parent.glob(".*"):
        checksum.unlink()

    assert "over 24 hours ago" in why_built(project)
    assert "scheduled run" in why_built(project, GITHUB_RUN_ID=2, GITHUB_EVENT_NAME="schedule")


def test_the_promise_covers_shipped_modules_and_new_tests_but_nothing_that_was_read(project):
    why_built(project.package(PROMISE, NATIVE))

    assert not why_built(project.write({"src/pkg/model.py": "", "tests/test_b.py": ""}))
    assert "read (backend.py)" in why_built(project.write({"backend.py": BACKEND + "\n\n"}))
    assert "list of files (src/pkg/new.py)" in why_built(project.write({"src/pkg/new.py": ""}))


@pytest.mark.parametrize(
    "script",
    [
        "md5sum src/pkg/model.py > src/pkg/sum",
        "sed -i s/cuda/hip/ src/pkg/model.py",
        "ln src/pkg/model.py link; cat link > src/pkg/sum",
        "echo compiled > src/pkg/model.cpython-311-x86_64-linux-gnu.so",
    ],
)
def test_a_broken_promise_is_noticed(project, script):
    why_built(project.package(PROMISE, NATIVE | {"compile.sh": script}))

    assert "read (src/pkg/model.py)" in why_built(project.write({"src/pkg/model.py": "cuda = 1"}))


def test_a_generated_version_does_not_defeat_the_promise(project):
    script = "git rev-parse HEAD > src/pkg/_version.py"
    project.package(PROMISE, NATIVE | {"compile.sh": script}).commit()
    why_built(project)

    project.commit({"src/pkg/model.py": "VALUE = 2\n"})

    assert not why_built(project)


def test_empty_and_identical_modules_are_told_apart_and_an_undone_edit_goes(project):
    modules = {"src/pkg/a.py": "A = 1\n", "src/pkg/b.py": "A = 1\n", "src/pkg/sub/__init__.py": ""}
    test = "import pkg.a, pkg.b, pkg.sub\ndef test(): assert {}\n".format
    first = {"tests/test_a.py": test("pkg.a.A == 1 and not hasattr(pkg.sub, 'B')")}
    project.package('unit = ["tests"]', modules | first).nox("cpu_unit")

    edits = {"src/pkg/a.py": "A = 2\n", "src/pkg/sub/__init__.py": "B = 1\n"}
    second = {
        "tests/test_a.py": test("(pkg.a.A, pkg.b.A, pkg.sub.B, 'B' in dir(pkg)) == (2, 1, 1, 0)")
    }

    assert "Building" not in project.write(edits | second).nox("cpu_unit").text
    assert "Building" not in project.write(modules | first).nox("cpu_unit").text


def test_a_new_build_keeps_the_bytecode_of_the_modules_that_stay(project):
    files = {"src/pkg/a.py": "A = 1\n", "tests/test_a.py": "import pkg.a\ndef test(): pass\n"}
    project.package('unit = ["tests"]', files).nox("cpu_unit")
    test = """
        import importlib.util, marshal, os, struct
        def test():
            spec = importlib.util.find_spec("pkg.a")
            stamp = struct.unpack("<I", open(spec.cached, "rb").read()[8:12])
            assert stamp == (int(os.stat(spec.origin).st_mtime),)
    """

    ran = project.write({"src/pkg/new.py": "", "tests/test_a.py": test}).nox("cpu_unit")

    assert "Building" in ran.text


SDK = {
    "../sdk/include/a.h": "1",
    "../sdk/lib/pkgconfig/a.pc": "",
    "../sdk/env.sh": "echo $SDK_MODE",
    "../real/compiler": "1",
}


def test_what_a_toolchain_finds_by_itself_counts(project, tmp_path):
    path = mock_program(tmp_path / "bin", "gcc", f"exec {tmp_path}/real/compiler")
    script = f". {tmp_path}/sdk/env.sh; true ${{HOME}}/include"
    project.package("", NATIVE | SDK | {"compile.sh": script})
    env = {
        "PATH": path,
        "PKG_CONFIG_PATH": tmp_path / "sdk/lib/pkgconfig",
        "HOME": tmp_path / "home",
    }
    env["UV_CACHE_DIR"] = subprocess.check_output(
        [find_uv_bin(), "cache", "dir"], text=True
    ).strip()
    why_built(project, **env)

    project.write({"../sdk/include/a.h": "2", "../real/compiler": "2", "../home/include/b.h": ""})
    reason = why_built(project, SDK_MODE=1, **env)

    assert all(name in reason for name in ("sdk/include", "real/compiler", "~/include", "SDK_MODE"))


def test_a_size_a_link_and_a_folder_that_python_has_asked_about_count(project, tmp_path):
    code = f"""
    import os
    os.path.getsize("notes"), os.path.exists("unread"), os.path.realpath("{tmp_path}/latest")
    os.makedirs("{tmp_path}/parts", exist_ok=True), os.listdir("{tmp_path}/parts")
    from flit_core.buildapi import build_wheel
    """
    files = {"backend.py": code, "notes": "", "unread": "", "../parts/a": "", "../v2/a": ""}
    (tmp_path / "latest").symlink_to("parts")
    why_built(project.package("", NATIVE | files))

    (tmp_path / "latest").unlink()
    (tmp_path / "latest").symlink_to("v2")
    reason = why_built(project.write({"notes": "1", "unread": "1", "../parts/b": ""}))

    assert all(
        name in reason for name in ("read (notes)", "/latest", f"listing of {tmp_path}/parts")
    )
