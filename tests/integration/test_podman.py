import json
import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import psutil
import pytest

from programs import SLEEPER, TINYSERVE, output, program
from terminal import on_terminal
from throwaway import FAILED, UNAVAILABLE, Project, eventually, mock_program

# The package index is reached as it is from the host.
IN_IMAGE = """
image = "localhost/cardrun-test"
container-engine = "podman"
mounts = ["/etc/ssl/certs:ro", "../models:/models:ro,create"]
pass-env = ["SSL_CERT_FILE", "UV_*INDEX*", "PIP_INDEX_URL", "http*_proxy", "no_proxy", "*_PROXY", "PASSED"]
shm-size = "48m"
"""
CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
tmp_dir = "{folder}/tmp"
"""


@pytest.fixture(scope="module", autouse=True)
def _image(tmp_path_factory):
    """Debian's Python and a shell, and nothing else, at a path that the host lacks."""
    folder = tmp_path_factory.mktemp("podman")
    python, root = Path("/usr/bin/python3").resolve(), folder / "root"
    shutil.copytree(f"/usr/lib/{python.name}", root / "opt/image/lib" / python.name, symlinks=True)
    copies = {python: "opt/image/bin/python3", "/bin/sh": "bin/sh"}
    needed = output("ldd", python, "/bin/sh", *root.glob("**/lib-dynload/*.so"))
    libraries = {*re.findall(r"(?m)^\s.*?(/\S+) \(", needed)}
    home = Path(next(each for each in libraries if "/libc.so" in each)).parent
    # uv needs these, which every distribution has.
    for pattern in ("libgcc_s.so.1", "libdl.so.2", "librt.so.1", "libpthread.so.0", "libutil.so.1"):
        libraries |= set(map(str, home.glob(pattern)))
    for source, target in (copies | {each: each[1:] for each in libraries}).items():
        (root / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / target)
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)
    (folder / "containers.conf").write_text(CONTAINERS_CONF.format(folder=folder))
    # With a run folder of over 50 characters, podman's clean-up fails and each run waits 20 s for it.
    with tempfile.TemporaryDirectory(dir="/tmp") as run, pytest.MonkeyPatch.context() as patch:
        storage = f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/graph"\nrunroot = "{run}"\n'
        (folder / "storage.conf").write_text(storage)
        patch.setenv("CONTAINERS_CONF", str(folder / "containers.conf"))
        patch.setenv("CONTAINERS_STORAGE_CONF", str(folder / "storage.conf"))
        output("tar", "-C", root, "-cf", folder / "image.tar", ".")
        changes = ["--change=ENV PATH=/opt/image/bin:/bin", "--change=ENV OF_IMAGE=1"]
        output(
            program("podman"), "import", *changes, folder / "image.tar", "localhost/cardrun-test"
        )
        yield root
        output("podman", "rm", "--all", "--force")


def containers():
    return output("podman", "ps", "--all", "--quiet").split()


def test_tinyserve_is_built_and_tested_in_the_image(project):
    inside = """
        import os, shutil, sys, pytest
        @pytest.mark.cards(2)
        def test_place(cards):
            assert sys.base_prefix == "/opt/image" and os.environ["OF_IMAGE"] == "1"
            assert os.environ["PASSED"] == "1" and "ftp_proxy" not in os.environ
            assert os.path.isdir("/models") and not os.access("/models", os.W_OK)
            assert shutil.disk_usage("/dev/shm").total == 48 << 20
            assert min(cards) >= 4 and os.environ["XPU_VISIBLE_DEVICES"] == "0,1"
    """
    project.tinyserve(IN_IMAGE + TINYSERVE.replace("[4, 8]", "[4]"))
    project.write({"tests/cases/test_inside.py": inside})
    (project.root / "tests/cases/test_eight_cards.py").unlink()
    env = {"PASSED": 1, "ftp_proxy": "http://127.0.0.1:9", "XPU_VISIBLE_DEVICES": "4,5,6,7"}
    project.run("nox", "-t", "xpu", **env)

    assert project.junit("xpu_4cards")["test_place"] is None
    workers = {"src/tinyserve/worker.py", "src/tinyserve/collectives.py"}
    assert workers <= project.summary["alone"]["xpu_4cards"].keys()
    assert containers() == []
    again = project.nox("xpu_unit", **env).text
    assert "Reusing the wheel" in again and "Reusing the environment" in again
    assert "in localhost/cardrun-test" in project.run("cardrun", "doctor").text


def test_a_container_gets_the_devices_of_its_cards_alone(project, tmp_path):
    for index in range(2):
        os.mknod(tmp_path / f"npu{index}", 0o20660, os.makedev(1, 3))
        os.chown(tmp_path / f"npu{index}", 0, 4321)
    mock_program(tmp_path, "probe", f"echo '{json.dumps([{'index': 0}, {'index': 1}])}'")
    test = """
        import glob, os
        def test():
            assert glob.glob("/dev/npu*") == ["/dev/npu1"] and 4321 in os.getgroups()
            assert os.environ["NPUS"] == "0"
    """
    vendor = f"variable = 'NPUS'\nprobe = '{tmp_path}/probe'\n"
    vendor += f"devices = ['{tmp_path}/npu{{index}}:/dev/npu{{index}}']"
    project.package(
        f"{IN_IMAGE}unit = ['tests']\n[backends.npu]\n{vendor}", {"tests/test_a.py": test}
    )
    project.nox("npu_unit", NPUS=1)

    (tmp_path / "npu1").unlink()
    assert "did not get its container" in project.nox("npu_unit", NPUS=1, code=UNAVAILABLE).text
    assert project.result("npu_unit")["status"] == "error"


def test_a_privileged_container_sees_every_device_so_its_cards_keep_their_numbers(
    project, tmp_path
):
    for index in range(4):
        os.mknod(tmp_path / f"npu{index}", 0o20660, os.makedev(1, 3))
    mock_program(tmp_path, "probe", f"echo '{json.dumps([{'index': each} for each in range(4)])}'")
    test = """
        import os, pytest
        @pytest.mark.cards(2)
        def test(record_property):
            record_property("seen", f"{os.environ['NPUS']} {os.path.exists('/dev/kmsg')}")
    """
    vendor = f"variable = 'NPUS'\nprobe = '{tmp_path}/probe'\ncards = [2]\n"
    vendor += f"devices = ['{tmp_path}/npu{{index}}:/dev/npu{{index}}']"
    project.package(
        f"{IN_IMAGE}cases = ['tests']\n[backends.npu]\n{vendor}", {"tests/test_a.py": test}
    )

    # /dev/kmsg stands for the host's devices that we did not pass.
    for options, seen in (("[]", "0,1 False"), ("['--privileged']", "2,3 True")):
        project.nox("npu_2cards", "--set", f"container-options={options}", NPUS="2,3")
        assert f'value="{seen}"' in project.read(".cardrun/jobs/npu_2cards/junit.xml")
        assert project.result("npu_2cards")["cards"] == [2, 3]


def test_no_container_outlives_a_timeout_a_cancel_or_a_kill(project):
    project.package(
        IN_IMAGE + "cases = ['tests']\nbackends.cpu.cards = [8]", {"tests/test_a.py": SLEEPER}
    )
    project.nox("cpu_8cards", "--set", "timeout=8", code=FAILED)
    assert "in test_sleeps" in project.result("cpu_8cards")["remarkable"][0]["detail"]
    assert containers() == []

    for signum in (signal.SIGTERM, signal.SIGKILL):
        shutil.rmtree(project.root / ".cardrun/work")
        process = project.start("nox", "-s", "cpu_8cards")
        eventually(lambda: list(project.root.glob(".cardrun/work/*/running/logs/*/asleep")))
        assert len(containers()) == 1
        process.send_signal(signum)
        process.communicate(timeout=60)
        if signum == signal.SIGKILL:
            eventually(lambda: not containers(), 30)
        assert containers() == []

    shutil.rmtree(project.root / ".cardrun/work")
    process = project.start("nox", "-s", "cpu_8cards")
    eventually(lambda: list(project.root.glob(".cardrun/work/*/running/logs/*/asleep")))
    (keeper,) = psutil.Process(process.pid).children()
    keeper.kill()
    assert "killed cardrun's keeper" in process.communicate(timeout=60)[0]
    assert containers() == []


def test_caches_and_the_limit_for_one_test_work_in_a_container(project):
    tests = """
        import os, time
        def test_hangs(): time.sleep(600)
        def test_is_warm(): assert os.listdir(os.environ["KERNELS"]) == ["warm"]
    """
    settings = """
unit = ["tests"]
test-timeout = 3
caches = ["KERNELS"]
setup = [": > $KERNELS/warm"]
"""
    project.package(IN_IMAGE + settings, {"tests/test_a.py": tests})

    project.nox("cpu_unit", code=FAILED)

    outcomes = project.junit("cpu_unit")
    assert "test-timeout" in outcomes["test_hangs"][1]
    assert outcomes["test_is_warm"] is None
    assert list(Path(os.environ["CARDRUN_CACHE_DIR"]).glob("caches-*/cpu-*/KERNELS/warm"))


def test_a_second_job_gets_the_card_that_a_running_container_cannot_reach(project, tmp_path):
    for index in range(2):
        os.mknod(tmp_path / f"npu{index}", 0o20660, os.makedev(1, 3))
    mock_program(tmp_path, "probe", f"echo '{json.dumps([{'index': 0}, {'index': 1}])}'")
    case = """
        import glob, os, time
        def test():
            while not os.path.exists("/meet/unit"):
                time.sleep(0.05)
            assert glob.glob("/dev/npu*") == ["/dev/npu0"]
    """
    unit = """
        import glob
        def test():
            open("/meet/unit", "w").close()
            assert glob.glob("/dev/npu*") == ["/dev/npu1"]
    """
    settings = IN_IMAGE.replace("../models:/models:ro", "../meet:/meet:rw")
    settings += "unit = ['tests']\ncases = ['cases']\ncase-cards = 1\ntimeout = 240\n"
    settings += f"[backends.npu]\nvariable = 'NPUS'\nprobe = '{tmp_path}/probe'\ncards = [2]\n"
    settings += f"devices = ['{tmp_path}/npu{{index}}:/dev/npu{{index}}']"
    project.package(settings, {"cases/test_a.py": case, "tests/test_b.py": unit})

    with project.start("nox", "-s", "npu_2cards", CI=1) as first:
        assert any("gives back card 1" in line for line in first.stdout)
        project.nox("npu_unit")
        text = first.communicate()[0]

    assert first.returncode == 0, text


def test_a_missing_interpreter_is_named(project):
    project.package(IN_IMAGE + "python = '3.99'")
    assert "python3.99 does not run in the image" in project.nox("cpu_build", code=UNAVAILABLE).text
    assert containers() == []


def test_the_debugger_and_the_shell_work_in_a_container(project):
    test = "import sys\ndef test_a():\n    breakpoint()\n    assert sys.base_prefix"
    project.package(IN_IMAGE + "unit = ['tests']", {"tests/test_a.py": test})

    with on_terminal(project, "nox", "-s", "cpu_unit") as terminal:
        assert "-> assert sys.base_prefix" in terminal.expect("(Pdb) ", seconds=240)
        terminal.type("p sys.base_prefix\n")
        terminal.expect("'/opt/image'")
        terminal.type("continue\n")
        assert terminal.wait() == 0

    with on_terminal(project, "cardrun", "shell", "cpu_unit") as terminal:
        terminal.expect("(cpu_unit) ")
        terminal.type("python -c 'import pkg, sys; print(sys.base_prefix, sys.stdin.isatty())'\n")
        terminal.expect("/opt/image True")
        terminal.type("exit 3\n")
        assert terminal.wait() == 3
    assert containers() == []


@pytest.fixture
def other_user(project, tmp_path, _image):
    """Variables for a user who may use root's engine, like a member of the group docker.

    The image localhost/for-root has caches and a Python that are closed to that user.
    """
    root = Project(shutil.copytree(_image, tmp_path / "root", symlinks=True))
    root.write({"etc/passwd": "root:x:0:0::/root:/bin/sh\n", "opt/uv/cache/CACHEDIR.TAG": ""})
    (root.root / "root").mkdir(mode=0o700)
    (root.root / "root/python").symlink_to("/opt/image/bin/python3")
    output("tar", "-C", root.root, "-cf", tmp_path / "image.tar", ".")
    variables = ["PATH=/root:/opt/image/bin:/bin", "UV_CACHE_DIR=/opt/uv/cache", "HF_HOME=/root/hf"]
    changes = [f"--change=ENV {variable}" for variable in variables]
    output("podman", "import", *changes, tmp_path / "image.tar", "localhost/for-root")

    # On the host, the user must reach the tests' Python and folders. The container gets no rights.
    rights = "+dac_override,+setuid,+setgid,+setpcap"
    project.prefix = ["setpriv", "--reuid=4321", "--regid=4321", "--clear-groups"]
    project.prefix += [f"--inh-caps={rights}", f"--ambient-caps={rights}"]
    project.prefix += ["--securebits=+no_setuid_fixup"]
    as_root = "setpriv --reuid=0 --regid=0 --clear-groups --securebits=-no_setuid_fixup"
    path = mock_program(tmp_path / "bin", "podman", f'exec {as_root} {program("podman")} "$@"')
    return {"PATH": path, "CARDRUN_LOCK_DIR": tmp_path / "locks"}


def test_builds_and_tests_are_watched_in_the_image_for_another_user(project, other_user):
    test = "import os, pkg\ndef test(): assert os.system('read a < docs/a; test $a = 1') == pkg.A\n"
    settings = "unit = ['tests']\nreuse-passes = true\nno-retest = ['docs/**']"
    files = {"tests/test_a.py": test, "src/pkg/__init__.py": "A = 0", "docs/a": "1", "docs/b": ""}
    project.package(IN_IMAGE + settings, files).nox("cpu_unit", **other_user)

    unread = project.write({"docs/b": "new"}).nox("cpu_unit", **other_user)
    assert "Building" not in unread.text and project.result("cpu_unit")["reused"]

    project.write({"docs/a": "2"}).nox("cpu_unit", code=FAILED, **other_user)
    assert (
        "Building"
        not in project.write({"src/pkg/__init__.py": "A = 256"}).nox("cpu_unit", **other_user).text
    )


def test_an_image_that_assumes_root_serves_another_user(project, other_user):
    test = """
        import os, pathlib, pwd
        def test():
            assert os.getuid() == 4321 and not os.access("/opt/uv/cache", os.W_OK)
            assert pwd.getpwuid(4321).pw_dir == os.environ["HOME"]
            assert os.listdir(os.environ["UV_CACHE_DIR"])
            assert "/root" not in os.get_exec_path() and "/bin" in os.get_exec_path()
            pathlib.Path(os.environ["HF_HOME"], "model").touch()
    """
    # podman would add the user to /etc/passwd itself, which docker does not.
    settings = "unit = ['tests']\ncontainer-options = ['--passwd=false']"
    project.package(
        IN_IMAGE.replace("cardrun-test", "for-root") + settings, {"tests/test_a.py": test}
    )

    project.nox("cpu_unit", **other_user)
    closed = project.nox("cpu_unit", "--set", "python=python", code=UNAVAILABLE, **other_user)

    assert "Only root can run /root/python" in closed.text


def test_processes_in_a_container_are_watched_for_the_reuse_of_passes(project):
    reader = """
        import subprocess, sys
        def test(): subprocess.run([sys.executable, "-c", "import tests.test_c"], env={}, check=True)
    """
    project.package(
        IN_IMAGE + "cases = ['tests']\nreuse-passes = true\nno-retest = ['*.md']\n",
        {
            "tests/test_c.py": "",
            "tests/test_a.py": "import pkg\ndef test(): pass",
            "tests/test_b.py": reader,
        },
    )
    project.nox("cpu_1card")

    project.write({"tests/test_c.py": "A = 1"}).nox("cpu_1card", CARDRUN_PULL_REQUEST=7)

    assert project.result("cpu_1card")["reused"] == ["tests/test_a.py"]


def test_a_daemon_that_has_only_the_work_folder_is_named_and_the_advice_works(project, tmp_path):
    """As beside a runner's pod, the engine sees empty folders in place of two of ours."""
    private, shared = Path(tempfile.mkdtemp(dir="/tmp")), project.root.parent
    script = f"""
        [ "$1" = run ] || exec podman "$@"
        exec unshare --mount sh -ec '
            mount -t tmpfs none {private}
            for word; do
                case $word in --volume={private}*) word=${{word#*=}}; mkdir -p "${{word%%:*}}";; esac
            done
            exec podman "$@"' sh "$@"
    """
    mock_program(tmp_path, "sidecar", script)
    settings = IN_IMAGE.replace('"podman"', f'"{tmp_path}/sidecar"') + "unit = ['tests']"
    project.package(settings, {"tests/test_a.py": "def test(): pass"}).commit()

    def run(*command, code, **folders):
        folders = {"TMPDIR": "/tmp", "CARDRUN_CACHE_DIR": shared / "cache"} | folders
        return project.run("cardrun", *command, code=code, GITLAB_CI="true", **folders).text

    try:
        advice = f"daemon does not see what is in {private}"
        assert advice in run("doctor", code=UNAVAILABLE, TMPDIR=private)
        assert advice in run("run", "cpu_unit", code=UNAVAILABLE, CARDRUN_CACHE_DIR=private)
        run("run", "cpu_unit", code=0)

        (private / "weights").touch()
        project.write({"cardrun.toml": settings.replace("../models", str(private))})
        assert advice in run("doctor", code=UNAVAILABLE)
    finally:
        shutil.rmtree(private)
