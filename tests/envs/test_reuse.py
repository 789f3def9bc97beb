"""When an environment is reused, with real installs of small local wheels and no index."""

import os
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest

from cardrun.base.errors import BuildFailed, InstallFailed, Unavailable
from cardrun.base.hashing import sha256_of
from cardrun.config.job_settings import JobSettings
from cardrun.envs.interpreter import find_interpreter
from cardrun.envs.reuse import EnvironmentReuse, prepare_build_environment
from cardrun.envs.venv import Venv
from cardrun.process.run import Shell
from cardrun.wheels.build.backend import build_with_command
from throwaway import Project

WHEEL = "lib-1-py3-none-any.whl"
# A backend that needs nothing installed. It packs lib.py.
BACKEND = f"""
    import zipfile
    def build_wheel(folder, config_settings=None, metadata_directory=None):
        with zipfile.ZipFile(folder + "/{WHEEL}", "w") as wheel:
            wheel.write("lib.py")
            wheel.writestr("lib-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: lib\\nVersion: 1\\n")
            wheel.writestr("lib-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
            wheel.writestr("lib-1.dist-info/RECORD", "")
        return "{WHEEL}"
"""
PACKAGE = {
    "lib/pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
    "lib/backend.py": BACKEND,
    "lib/lib.py": "VALUE = 1",
}


def write_wheel(folder, code="VALUE = 1", name="lib", requires=""):
    folder.mkdir(exist_ok=True)
    path = folder / f"{name}-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", code)
        wheel.writestr(
            f"{name}-1.dist-info/METADATA",
            f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{requires}",
        )
        wheel.writestr(
            f"{name}-1.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")
    return path


@pytest.fixture(scope="module")
def interpreter(tmp_path_factory):
    return find_interpreter(None, tmp_path_factory.getbasetemp(), os.environ)


@pytest.fixture
def site(tmp_path, interpreter):
    """An environment, a shell that installs into it, and the files around that shell's folder."""
    files = Project(tmp_path).write({"source/README": ""})
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path / "home"),
        "UV_CACHE_DIR": str(tmp_path / "cache"),
        "UV_DEFAULT_INDEX": (tmp_path / "no-index").as_uri(),
    }
    venv = Venv(tmp_path / "venv", interpreter, JobSettings())
    shell = Shell(tmp_path / "source", env, tmp_path / "log", timeout=120)

    def prepare(*arguments):
        prepare_build_environment(venv, shell, [str(word) for word in arguments], fresh=False)

    def obstacle(*arguments):
        return EnvironmentReuse(venv, shell, [str(word) for word in arguments]).obstacle()

    return SimpleNamespace(
        root=tmp_path,
        write=files.write,
        env=env,
        venv=venv,
        shell=shell,
        prepare=prepare,
        obstacle=obstacle,
        installed=lambda: (venv.site_packages / "lib.py").read_text(),
    )


SPELLINGS = {
    "-r and its value apart": (["-r", "../list.txt"], {}, {}),
    "-r and its value together": (["-r../list.txt"], {}, {}),
    "--constraint=": (["--constraint={root}/list.txt"], {}, {}),
    "--override": (["--override", "{root}/list.txt"], {}, {}),
    "a file: URL": (["-c", "file://{root}/list.txt"], {}, {}),
    "a continued line": (["-r../a/b.txt"], {"a/b.txt": "-c \\\n ../list.txt # why"}, {}),
    "a variable in a file": (["-r../a.txt"], {"a.txt": "-r ${NAME}.txt"}, {"NAME": "list"}),
    "UV_CONSTRAINT": ([], {}, {"UV_CONSTRAINT": "../list.txt"}),
    "UV_BUILD_CONSTRAINT": ([], {}, {"UV_BUILD_CONSTRAINT": "../list.txt"}),
    "a package's folder": (["../lib"], {}, {}),
    "an editable with extras": (["-e", "../lib[more]"], {}, {}),
    "a name and a URL": (["lib @ file://{root}/lib ; os_name == 'posix'"], {}, {}),
    "--find-links": (["--find-links", "../lib"], {}, {}),
    "UV_FIND_LINKS": ([], {}, {"UV_FIND_LINKS": "../source,../lib"}),
    "uv.toml": ([], {"uv.toml": 'find-links = ["lib"]'}, {}),
    "[tool.uv]": ([], {"source/pyproject.toml": 'tool.uv.pip.find-links = ["../lib"]'}, {}),
    "the user's uv.toml": ([], {"home/.config/uv/uv.toml": 'find-links = ["../../../lib"]'}, {}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_input_is_followed_however_it_is_spelt(site, spelling):
    arguments, files, variables = SPELLINGS[spelling]
    arguments = [argument.format(root=site.root) for argument in arguments]
    site.write(PACKAGE | files | {"list.txt": "six==1"})
    site.env.update(variables)
    Project(site.venv.folder).write({"lib/python3/site-packages/a.py": ""})
    EnvironmentReuse(site.venv, site.shell, arguments).save()
    assert site.obstacle(*arguments) is None

    site.write({"list.txt": "six==2", "lib/lib.py": "VALUE = 2"})

    assert "Changed since it was made" in site.obstacle(*arguments)


def test_an_edit_to_a_package_that_another_requires_is_installed(site):
    site.write(PACKAGE)
    requires = f"Requires-Dist: lib @ {site.root.as_uri()}/lib\n"
    wheel = write_wheel(site.root / "wheels", name="top", requires=requires)
    site.prepare(wheel)
    assert site.obstacle(wheel) is None

    site.write({"lib/lib.py": "VALUE = 2"})
    site.prepare(wheel)

    assert site.installed() == "VALUE = 2"
    assert f"The local package {site.root}/lib may have changed." in site.shell.log.read_text()


def test_a_wheel_that_was_replaced_in_a_find_links_folder_is_installed(site):
    for code in ("VALUE = 1", "VALUE = 2"):
        write_wheel(site.root / "wheels", code)
        site.prepare("--find-links=../wheels", "lib")

    assert site.installed() == "VALUE = 2"


def edit_and_restore_the_time(folder):
    before = (folder / "lib.py").stat()
    (folder / "lib.py").write_text("VALUE = 7")
    os.utime(folder / "lib.py", ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "an edit": edit_and_restore_the_time,
    "a removal": lambda folder: (folder / "lib.py").unlink(),
    "a new file": lambda folder: (folder / "lib.pth").touch(),
    "a new folder": lambda folder: (folder / "lib_folder").mkdir(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_environment_is_made_anew(site, change):
    wheel = write_wheel(site.root / "wheels")
    site.prepare(wheel)
    clean = sorted(os.listdir(site.venv.site_packages))

    CHANGES[change](site.venv.site_packages)
    site.prepare(wheel)

    assert "Its files were changed after the install: lib" in site.shell.log.read_text()
    assert sorted(os.listdir(site.venv.site_packages)) == clean
    assert site.installed() == "VALUE = 1"


def test_bytecode_is_no_change(site):
    wheel = write_wheel(site.root / "wheels")
    site.prepare(wheel)

    subprocess.run([site.venv.python, "-c", "import lib"], check=True)

    assert (site.venv.site_packages / "__pycache__").is_dir()
    assert site.obstacle(wheel) is None


def test_a_remote_requirement_file_prevents_reuse(site, web):
    url = web(b"", name="list.txt")
    site.prepare("-r", url)

    assert site.obstacle("-r", url) == f"The file {url} may have changed."


def test_only_a_commit_pins_a_repository(site):
    commit = Project(site.write(PACKAGE).root / "lib").commit()
    url = f"lib @ git+{site.root.as_uri()}/lib"

    site.prepare(f"{url}@main")
    assert "Pin it with a commit" in site.obstacle(f"{url}@main")

    site.prepare(f"{url}@{commit}")
    assert site.obstacle(f"{url}@{commit}") is None


def test_only_a_hash_pins_a_url(site):
    wheel = write_wheel(site.root / "wheels")
    argv = [sys.executable, "-u", "-m", "http.server", "--bind=127.0.0.1", "0"]
    with subprocess.Popen(argv, cwd=wheel.parent, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = server.stdout.readline().split()[5]
            url = f"lib @ http://127.0.0.1:{port}/{WHEEL}"
            site.prepare(url)
            assert "#sha256=" in site.obstacle(url)

            pinned = f"{url}#sha256={sha256_of(wheel)}"
            site.prepare(pinned)
            assert site.obstacle(pinned) is None
        finally:
            server.terminate()


def test_a_cache_that_cannot_be_written_is_the_runners_fault(site):
    site.prepare()
    site.env["UV_CACHE_DIR"] = str(site.root / "source/README/cache")

    with pytest.raises(Unavailable, match="cache"):
        site.venv.install(site.shell, write_wheel(site.root / "wheels"))


def test_a_package_that_does_not_exist_is_the_projects_fault(site):
    with pytest.raises(InstallFailed):
        site.prepare("--no-index", "absent")


@pytest.mark.parametrize(
    ("message", "error"),
    [
        ("a.o: No space left on device", Unavailable),
        ("fatal: Could not resolve host: example.invalid", Unavailable),
        ("./build.sh: Permission denied", BuildFailed),
    ],
)
def test_a_failed_build_is_the_fault_of_whoever_its_output_names(site, message, error):
    site.write({"source/output": message})

    with pytest.raises(error):
        build_with_command(site.shell, "cat output; exit 1")


def test_a_requirement_that_becomes_a_constraint_is_a_change(site):
    site.write({"list.txt": "-c pins.txt\nsix==1", "pins.txt": ""})
    Project(site.venv.folder).write({"lib/python3/site-packages/a.py": ""})
    EnvironmentReuse(site.venv, site.shell, ["-r", "../list.txt"]).save()

    site.write({"list.txt": "-c pins.txt", "pins.txt": "six==1"})

    assert "(six)" in site.obstacle("-r", "../list.txt")
