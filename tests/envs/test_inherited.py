"""Environments that inherit from a vendor's Python, with generated packages and loopback indexes."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
import zipfile
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from cardrun.base.errors import InstallFailed
from cardrun.config.job_settings import JobSettings
from cardrun.envs.interpreter import find_interpreter
from cardrun.envs.requirements import Requirements
from cardrun.envs.resolving import PackageList, Resolver
from cardrun.envs.reuse import Environment
from cardrun.envs.vendor.inherited import find_inherited
from cardrun.envs.venv import Venv
from cardrun.process.run import Shell
from throwaway import PYPROJECT, Project

SITE = f"lib/{Path(sysconfig.get_path('stdlib')).name}/site-packages"
SHOW_PREFIX = "import sys\nprint(sys.prefix, *sys.argv[1:])\n"


def package_files(name, version, requires=()):
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    return {
        f"{name}.py": f"VERSION = {version!r}",
        f"{name}-{version}.dist-info/METADATA": metadata,
        f"{name}-{version}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{name}-{version}.dist-info/RECORD": f"{name}.py,sha256=first,1\n",
    }


def write_wheel(folder, name, version, requires=(), files=()):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-py3-none-any.whl"
    contents = package_files(name, version, requires) | dict(files)
    contents[f"{name}-{version}.dist-info/RECORD"] = "".join(f"{file},,\n" for file in contents)
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in contents.items():
            wheel.writestr(file, text)
    return path


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def plain_python(prefix):
    """A Python that is no virtual environment, as in many images."""
    standard_library = Path(sysconfig.get_path("stdlib"))
    (prefix / SITE).mkdir(parents=True)
    for entry in standard_library.iterdir():
        if entry.name != "site-packages":
            (prefix / SITE).with_name(entry.name).symlink_to(entry)
    (prefix / "bin").mkdir()
    return Path(shutil.copy(os.path.realpath(sys.executable), prefix / "bin/python3"))


class Host:
    """A base Python, a vendor's virtual environment on it, and indexes."""

    def __init__(self, root, url, requests):
        self.root = root
        self.url = url
        self.requests = requests
        self.base = plain_python(root / "base")
        subprocess.run([self.base, "-m", "venv", "--without-pip", root / "vendor"], check=True)
        self.python = root / "vendor/bin/python"
        self.write = Project(root).write
        self.env = {
            "PATH": os.defpath,
            "HOME": str(root / "home"),
            "UV_CACHE_DIR": str(root / "cache"),
            # These keep this machine's own pip.conf out.
            "XDG_CONFIG_DIRS": str(root / "xdg"),
            "PIP_INDEX_URL": f"{url}/default",
        }

    def has(self, name, version, requires=(), prefix="vendor"):
        Project(self.root / prefix / SITE).write(package_files(name, version, requires))

    def offers(self, name, version, requires=(), index="default"):
        write_wheel(self.root / "www" / index / name, name, version, requires)

    def venv(self, **settings):
        interpreter = find_interpreter(str(self.python), self.root, self.env)
        inherited = find_inherited(interpreter, None, self.env)
        job_settings = JobSettings(system_site_packages=True, **settings)
        return Venv(self.root / "job", interpreter, job_settings, inherited)

    def shell(self, venv):
        return Shell(self.root, venv.activated(self.env), self.root / "log", timeout=120)

    def install(self, *arguments, is_for_build=False, **settings):
        self.job = replace(self.venv(**settings), is_for_build=is_for_build)
        self.job.create(self.shell(self.job))
        if arguments:
            self.job.install(self.shell(self.job), *arguments)

    def run(self, *argv):
        env = self.job.activated(self.env)
        done = subprocess.run(argv, env=env, cwd=self.root, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    def version(self, name):
        return self.run("python", "-c", f"import {name}; print({name}.VERSION)")

    def downloads(self):
        return [path.rpartition("/")[2] for path in self.requests if path.endswith(".whl")]


@pytest.fixture
def host(tmp_path):
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=tmp_path / "www")

        def log_message(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield Host(tmp_path, f"http://127.0.0.1:{server.server_port}", requests)
        finally:
            server.shutdown()


@pytest.mark.parametrize("kind", ["venv", "venv with system packages", "plain"])
def test_the_job_has_the_vendors_path_in_its_order(host, kind):
    host.write(
        {f"{prefix}/{SITE}/more.pth": f"{host.root}/{prefix}/bin" for prefix in ("base", "vendor")}
    )
    host.write({f"home/.local/{SITE}/mine.py": ""})
    if kind == "plain":
        host.python = host.base
    elif kind == "venv with system packages":
        file = host.root / "vendor/pyvenv.cfg"
        file.write_text(file.read_text().replace("packages = false", "packages = true"))
    host.install()

    show = "import json, sys; print(json.dumps(sys.path))"
    in_job = json.loads(host.run("python", "-c", show))
    in_job.remove(str(host.job.site_packages))

    assert in_job == json.loads(host.run(host.python, "-c", show))
    assert (str(host.root / "base" / SITE) in in_job) == (kind != "venv")


def test_the_vendors_import_hooks_run_and_its_folder_counts_as_a_site_folder(host):
    host.write({f"vendor/{SITE}/hook.py": "", f"vendor/{SITE}/hook.pth": "import hook"})
    host.install()

    shown = host.run(
        "python", "-c", "import site, sys; print('hook' in sys.modules, site.getsitepackages())"
    )

    assert shown.startswith("True")
    assert str(host.root / "vendor" / SITE) in shown


SHEBANGS = {
    "plain": "#!{python}\n",
    "with an option": "#!{python} -s\n",
    "for a long path": "#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\n",
    "through env": "#!/usr/bin/env python3\n",
}


@pytest.mark.parametrize("folder", ["vendor/bin", "base/bin", "home/.local/bin", "elsewhere"])
def test_inherited_scripts_run_with_the_jobs_python(host, folder):
    host.env["PATH"] += f":{host.root}/elsewhere"
    if folder != "vendor/bin":
        host.python = host.base
    for number, shebang in enumerate(SHEBANGS.values()):
        write_script(
            host.root / folder / f"tool{number}", shebang.format(python=host.python) + SHOW_PREFIX
        )
    host.install()

    shown = {kind: host.run(f"tool{number}", "a b") for number, kind in enumerate(SHEBANGS)}

    assert shown == dict.fromkeys(SHEBANGS, f"{host.job.folder} a b")


def test_a_script_also_runs_as_an_argument_of_python(host):
    write_script(host.root / "vendor/bin/tool", f"#!{host.python}\n{SHOW_PREFIX}")
    host.install()

    assert host.run("python", host.job.folder / "bin/tool", "a") == f"{host.job.folder} a"


def test_an_entry_point_without_a_file_gets_a_script(host):
    host.has("lib", "1")
    entry_points = "[console_scripts]\ntool = lib:main [extra]"
    main = "import sys\ndef main(): print(sys.prefix)"
    host.write(
        {
            f"vendor/{SITE}/lib-1.dist-info/entry_points.txt": entry_points,
            f"vendor/{SITE}/lib.py": main,
        }
    )
    host.install()

    assert host.run("tool") == str(host.job.folder)


def test_a_script_of_another_python_keeps_that_python(host):
    host.env["PATH"] += f":{host.root}/base/bin"
    write_script(host.root / "base/bin/tool", f"#!{host.base}\n{SHOW_PREFIX}")
    host.install()

    assert host.run("tool") == str(host.root / "base")


@pytest.mark.parametrize(
    "files",
    [
        {
            "app-1.dist-info/entry_points.txt": "[console_scripts]\ntool = own:main",
            "own.py": "def main(): print('own')",
        },
        {"app-1.data/scripts/tool": "#!python\nprint('own')"},
    ],
    ids=["entry point", "file"],
)
def test_the_wheels_own_script_wins(host, files):
    write_script(host.root / "vendor/bin/tool", f"#!{host.python}\n{SHOW_PREFIX}")
    host.install(write_wheel(host.root, "app", "1", files=files))

    assert host.run("tool") == "own"


def test_inherited_packages_are_not_fetched_nor_what_the_vendor_left_out(host):
    host.has("torch", "2.0a0+vendor", requires=["cudalibs", "lib==5"])
    host.has("lib", "1")
    for name in ("torch", "lib", "cudalibs"):
        host.offers(name, "5")
    host.install(write_wheel(host.root, "app", "1", requires=["torch>=1", "lib"]))

    assert host.downloads() == []
    assert host.version("torch") == "2.0a0+vendor"
    assert [folder.name for folder in host.job.site_packages.glob("*-info")] == ["app-1.dist-info"]


def test_a_new_package_is_chosen_to_fit_the_framework(host):
    host.has("torch", "1")
    host.offers("torch", "2")
    host.offers("vision", "1", requires=["torch==1"])
    host.offers("vision", "2", requires=["torch==2"])
    host.install("vision")

    assert (host.version("torch"), host.version("vision")) == ("1", "1")


@pytest.mark.parametrize(
    ("name", "inherited", "wanted"),
    [
        ("torch", "1", "2"),
        ("torch", "1", "1+cpu"),
        ("torch", "1+cpu", "1+cu1"),
        ("kernels", "1+npu", "2"),
    ],
)
def test_a_framework_is_not_replaced_unasked(host, name, inherited, wanted):
    host.has(name, inherited)
    host.offers(name, wanted)

    with pytest.raises(InstallFailed, match=f"add \"{name}\" to 'dependencies'"):
        host.install(write_wheel(host.root, "app", "1", requires=[f"{name}=={wanted}"]))
    assert host.downloads() == []


def test_a_url_does_not_replace_a_framework_unasked(host):
    host.has("torch", "1")
    url = write_wheel(host.root, "torch", "1").as_uri()

    with pytest.raises(InstallFailed, match="does not replace unasked"):
        host.install(write_wheel(host.root, "app", "1", requires=[f"torch @ {url}"]))


def test_another_failure_does_not_blame_the_framework(host):
    host.has("torch", "1")

    with pytest.raises(InstallFailed, match="absent") as raised:
        host.install("torch==1", "absent")
    assert "unasked" not in str(raised.value)


def test_a_build_must_ask_in_its_own_setting(host):
    host.has("torch", "1")
    host.offers("torch", "2")

    with pytest.raises(InstallFailed, match="'build-dependencies'"):
        host.install("torch==2", is_for_build=True, dependencies=("torch==2",))


@pytest.mark.parametrize(("asked", "version"), [("torch", "1+cpu"), ("torch==2", "2")])
def test_dependencies_decide_which_framework_is_used(host, asked, version):
    host.has("torch", "1+cpu")
    host.offers("torch", "2")
    host.install(
        write_wheel(host.root, "app", "1", requires=["torch==2"]), asked, dependencies=(asked,)
    )

    assert host.version("torch") == version
    assert host.job.replacement_warning() is None
    assert (host.root / "vendor" / SITE / "torch.py").read_text() == "VERSION = '1+cpu'"


def test_the_wheel_replaces_the_vendors_copy_of_it(host):
    host.has("app", "1+vendor")
    host.install(write_wheel(host.root, "app", "2"))

    assert host.version("app") == "2"
    assert host.job.replacement_warning() is None


def test_another_package_is_replaced_with_a_warning(host):
    host.has("lib", "1")
    host.offers("lib", "2")
    host.install("lib>=2")

    assert host.version("lib") == "2"
    assert "inherited lib 1" in host.job.replacement_warning()


def test_indexes_win_over_the_default_index_and_pips_extra_ones(host):
    host.write({"vendor/pip.conf": f"[global]\nextra-index-url = {host.url}/extra"})
    host.offers("lib", "1", index="own")
    host.offers("lib", "2")
    host.offers("lib", "3", index="extra")
    host.offers("other", "1", index="extra")
    host.install("lib", "other", indexes=(f"{host.url}/own",))

    assert (host.version("lib"), host.version("other")) == ("1", "1")


@pytest.mark.parametrize(
    "file", ["vendor/pip.conf", "home/.config/pip/pip.conf", "xdg/pip/pip.conf"]
)
def test_the_mirror_of_pip_conf_is_used(host, file):
    del host.env["PIP_INDEX_URL"]
    host.write({file: f"[global]\nindex-url = {host.url}/mirror\nfind-links = {host.root}/gone"})
    host.offers("lib", "0.0.1234", index="mirror")
    host.install("lib")

    assert host.version("lib") == "0.0.1234"


def test_pips_wheelhouse_and_constraints_apply(host):
    for version in ("1", "2"):
        write_wheel(host.root / "house", "lib", version)
    settings = (
        f"[install]\nno-index = true\nfind-links = {host.root}/house\nconstraint = {host.root}/pins"
    )
    host.write({"vendor/pip.conf": settings, "pins": "lib<2"})
    host.has("torch", "1")
    host.install("lib")

    assert host.version("lib") == "1"
    assert host.requests == []


def test_a_reinstall_at_the_same_version_changes_the_identity(host):
    host.has("torch", "1")
    before = host.venv().identity

    host.has("torch", "1")
    assert host.venv().identity == before

    host.write({f"vendor/{SITE}/torch-1.dist-info/RECORD": "torch.py,sha256=second,1"})
    assert host.venv().identity != before


def test_a_reinstall_without_hashes_is_noticed_by_its_time(host):
    host.has("torch", "1")
    host.write({f"vendor/{SITE}/torch-1.dist-info/RECORD": ""})
    before = host.venv().identity

    os.utime(host.root / "vendor" / SITE / "torch-1.dist-info/METADATA", (1, 1))

    assert host.venv().identity != before


def test_a_new_script_makes_the_environment_anew(host):
    def environment():
        resolver = Resolver(host.venv(), host.shell(host.job), Requirements([], []))
        return Environment(resolver, PackageList({}), SimpleNamespace(folder=host.root))

    host.install()
    environment().save()
    assert environment().upkeep(fresh=False) is None

    write_script(host.root / "vendor/bin/tool", f"#!{host.python}\n")

    assert "scripts (tool)" in environment().upkeep(fresh=False).message(host.job)


@pytest.mark.slow
def test_a_pin_in_a_requirements_file_yields_to_dependencies(project, host):
    host.has("kernels", "1+vendor")
    write_wheel(project.root / "house", "kernels", "2")
    files = {
        "requirements.txt": "kernels==2",
        "tests/test_a.py": "import kernels\ndef test(): assert kernels.VERSION == '1+vendor'",
    }
    settings = f"""
        unit = ["tests"]
        python = "{host.python}"
        system-site-packages = true
        requirements = ["requirements.txt"]
        dependencies = ["kernels"]
    """

    project.package(settings, files).nox("cpu_unit", UV_FIND_LINKS=project.root / "house")

    assert project.result("cpu_unit")["tests"]["passed"] == 1


@pytest.mark.slow
def test_an_inherited_script_imports_the_wheel_and_is_measured(project, host):
    host.has("torch", "1+cpu")
    write_script(
        host.root / "vendor/bin/launch", f"#!{host.python}\nimport torch, pkg\npkg.work()\n"
    )
    files = {
        "pyproject.toml": PYPROJECT + 'dependencies = ["torch==1"]',
        "src/pkg/__init__.py": "def work():\n    return 1\n",
        "tests/test_a.py": "import subprocess\ndef test(): subprocess.run(['launch'], check=True)",
    }
    settings = f'unit = ["tests"]\npython = "{host.python}"\nsystem-site-packages = true'

    project.package(settings, files).nox("cpu_unit")

    assert project.lines("jobs/cpu_unit/.coverage.cardrun")["src/pkg/__init__.py"] == {1, 2}
