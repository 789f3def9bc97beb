"""When an environment is reused, with real installs of small local wheels and no index."""

import os
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

from cardrun.base.errors import BuildFailed, InstallFailed, Unavailable
from cardrun.base.hashing import sha256_of
from cardrun.config.job_settings import JobSettings
from cardrun.envs.interpreter import find_interpreter
from cardrun.envs.requirements import prepare_requirements
from cardrun.envs.resolving import IndexPolicy, Resolver, list_packages
from cardrun.envs.reuse import Environment
from cardrun.envs.venv import Venv
from cardrun.process.run import Shell
from cardrun.source.files import Listing
from cardrun.source.tree import describe_tree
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


def write_wheel(folder, code="VALUE = 1", name="lib", requires="", version=1):
    folder.mkdir(exist_ok=True, parents=True)
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", code)
        wheel.writestr(
            f"{name}-{version}.dist-info/METADATA",
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        )
        wheel.writestr(
            f"{name}-{version}.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        record = f"{name}-{version}.dist-info/RECORD"
        wheel.writestr(record, "".join(f"{file},,\n" for file in [*wheel.namelist(), record]))
    return path


@contextmanager
def serving(folder):
    argv = [sys.executable, "-u", "-m", "http.server", "--bind=127.0.0.1", "0"]
    with subprocess.Popen(argv, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{server.stdout.readline().split()[5]}"
        finally:
            server.terminate()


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
        "UV_DEFAULT_INDEX": (tmp_path / "index").as_uri(),
        "no_proxy": "127.0.0.1",
    }
    venv = Venv(tmp_path / "venv", interpreter, JobSettings())
    tree = describe_tree(tmp_path / "source", Listing(["README"], {}), None, None)
    warnings = []
    shell = Shell(tmp_path / "source", env, tmp_path / "log", timeout=120)

    def prepare(*arguments, files=(), policy=None, **settings):
        """Return why the environment had to change, or None."""
        own = replace(venv, settings=JobSettings(**settings))
        lines = [str(word) for word in arguments]
        requirements = prepare_requirements(lines, files, shell.cwd, env, tmp_path / "copies")
        resolver = Resolver(own, shell, requirements)
        listed = list_packages(resolver, [], policy or IndexPolicy(), warnings.append)
        environment = Environment(resolver, listed, tree)
        if upkeep := environment.upkeep(fresh=False):
            environment.apply(upkeep, resolver)
            environment.save()
        return upkeep and upkeep.message(venv)

    def release(version, index="index", name="lib"):
        folder = tmp_path / index / name
        write_wheel(folder, f"VALUE = {version}", name, version=version)
        links = [f'<a href="{file.name}">{file.name}</a>' for file in folder.glob("*.whl")]
        (folder / "index.html").write_text("".join(links))
        return folder.parent.as_uri()

    return SimpleNamespace(
        root=tmp_path,
        write=files.write,
        env=env,
        venv=venv,
        shell=shell,
        prepare=prepare,
        release=release,
        warnings=warnings,
        installed=lambda: (venv.site_packages / "lib.py").read_text(),
    )


SPELLINGS = {
    "-c and its value apart": (["-c", "../list.txt"], {}, {}),
    "a nested file": (["-r../a/b.txt"], {"a/b.txt": "-c ../list.txt # why"}, {}),
    "a variable in a file": (["-r../a.txt"], {"a.txt": "-r ${NAME}.txt"}, {"NAME": "list"}),
    "UV_CONSTRAINT": ([], {}, {"UV_CONSTRAINT": "../list.txt"}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_input_is_followed_however_it_is_spelt(site, spelling):
    arguments, files, variables = SPELLINGS[spelling]
    site.release(1)
    site.release(2)
    site.write(files | {"list.txt": "lib==1"})
    site.env.update(variables)
    site.prepare("lib", *arguments)
    assert site.prepare("lib", *arguments) is None

    site.write({"list.txt": "lib==2"})

    assert "packages (lib)" in site.prepare("lib", *arguments)
    assert site.installed() == "VALUE = 2"


def test_a_new_release_replaces_only_its_own_package(site):
    site.release(1)
    site.release(1, name="other")
    site.prepare("lib", "other")
    subprocess.run([site.venv.python, "-c", "import other"], check=True)

    site.release(2)

    assert site.prepare("other", "lib").startswith("Updating")
    assert site.installed() == "VALUE = 2"
    assert list(site.venv.site_packages.glob("__pycache__/other.*.pyc"))


def test_a_package_that_is_no_longer_asked_for_goes(site):
    site.release(1)
    site.release(1, name="other")
    site.prepare("lib", "other")

    site.prepare("other")

    assert not (site.venv.site_packages / "lib.py").exists()


def test_a_narrowed_run_keeps_the_last_list(site):
    site.release(1)
    site.prepare("lib")
    site.release(2)

    site.prepare("lib", policy=IndexPolicy(prefers_kept=True))

    assert site.installed() == "VALUE = 1"


def test_a_desk_goes_on_without_its_index_and_a_runner_does_not(site):
    site.release(1)
    with serving(site.root / "index") as url:
        site.env |= {"UV_DEFAULT_INDEX": url, "UV_HTTP_RETRIES": "0"}
        site.prepare("lib")

    assert site.prepare("lib", policy=IndexPolicy(falls_back=True)) is None
    assert "those of the last run" in site.warnings[0]
    with pytest.raises(Unavailable):
        site.prepare("lib")


@pytest.mark.parametrize(("is_a_setting", "version"), [(False, 2), (True, 1)])
def test_an_extra_index_hides_a_newer_version_only_as_a_setting(site, is_a_setting, version):
    site.release(2)
    extra = site.release(1, "extra")
    site.write({"source/list.txt": f"--extra-index-url {extra}\nlib"})

    site.prepare(files=["list.txt"], indexes=(extra,) if is_a_setting else ())

    assert site.installed() == f"VALUE = {version}"


def test_an_edit_to_a_package_that_another_requires_is_installed(site):
    site.write(PACKAGE)
    requires = f"Requires-Dist: lib @ {site.root.as_uri()}/lib\n"
    wheel = write_wheel(site.root / "wheels", name="top", requires=requires)
    site.prepare(wheel)
    assert site.prepare(wheel) is None

    site.write({"lib/lib.py": "VALUE = 2"})
    site.prepare(wheel)

    assert site.installed() == "VALUE = 2"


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

    assert "Its files were changed after the install: lib" in site.prepare(wheel)
    assert sorted(os.listdir(site.venv.site_packages)) == clean
    assert site.installed() == "VALUE = 1"


def test_bytecode_is_no_change(site):
    wheel = write_wheel(site.root / "wheels")
    site.prepare(wheel)

    subprocess.run([site.venv.python, "-c", "import lib"], check=True)

    assert (site.venv.site_packages / "__pycache__").is_dir()
    assert site.prepare(wheel) is None


def test_a_remote_requirement_file_is_followed(site):
    site.release(1)
    site.release(2)
    with serving(site.root) as url:
        for version in (2, 1):
            site.write({"list.txt": f"lib=={version}"})
            site.prepare("-r", f"{url}/list.txt")

    assert site.installed() == "VALUE = 1"


def test_a_branch_of_a_repository_is_followed(site):
    repository = Project(site.write(PACKAGE).root / "lib")
    repository.commit()
    requirement = f"lib @ git+{site.root.as_uri()}/lib@main"
    site.prepare(requirement)
    assert site.prepare(requirement) is None

    repository.commit({"lib.py": "VALUE = 2"})
    site.prepare(requirement)

    assert site.installed() == "VALUE = 2"


def test_only_a_hash_pins_a_url(site, monkeypatch):
    wheel = write_wheel(site.root / "wheels")
    with serving(wheel.parent) as url:
        site.prepare(f"lib @ {url}/{WHEEL}")
        write_wheel(wheel.parent, "VALUE = 22")
        os.utime(wheel, (time.time() + 9,) * 2)
        monkeypatch.setattr("cardrun.envs.reuse.UNKNOWN", "that of the next run")
        site.prepare(f"lib @ {url}/{WHEEL}")
        assert site.installed() == "VALUE = 22"

        pinned = f"lib @ {url}/{WHEEL}#sha256={sha256_of(wheel)}"
        site.prepare(pinned)
        monkeypatch.setattr("cardrun.envs.reuse.UNKNOWN", "that of a third run")
        assert site.prepare(pinned) is None


def test_a_cache_that_cannot_be_written_is_the_runners_fault(site):
    site.venv.create(site.shell)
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
    site.venv.create(site.shell)

    with pytest.raises(error):
        build_with_command(site.shell, site.venv, "cat output; exit 1")


def test_uv_may_be_set_to_work_offline(site):
    site.release(1)
    site.write({"source/uv.toml": "offline = true"})

    site.prepare("lib")

    assert site.installed() == "VALUE = 1"


def test_an_option_of_the_installer_may_stand_among_the_packages(site):
    site.release(1)
    site.release(2)

    site.prepare("--resolution=lowest", "--no-build-isolation", "lib")

    assert site.installed() == "VALUE = 1"
