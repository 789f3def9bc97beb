"""A test job's environment: the wheel installed, and every process in it measured."""

import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from cardrun import guest
from cardrun.base.errors import Failed, Unavailable, UsageError
from cardrun.base.files import link_or_copy, make_empty
from cardrun.base.hashing import digest, source_hash
from cardrun.base.text import first_few, redact, suggest
from cardrun.envs.requirements import read_requirements
from cardrun.envs.shipped import Shipped, link_to_wheel, match_wheel, remove_unshipped
from cardrun.envs.venv import Venv
from cardrun.envs.wheels import Wheel, read_wheel
from cardrun.model.jobs import Job
from cardrun.pipeline.archive import Tree, strip_byte_order_mark
from cardrun.pipeline.build import BUILD_DIR, Built
from cardrun.pipeline.context import Context
from cardrun.process.run import Shell
from cardrun.store.unpack import unpack

GUEST = "_cardrun"
_PYTEST, _COVERAGE = "pytest>=7", "coverage[toml]>=7.10"
_BENCHMARK = "pytest-benchmark>=4"
_LOCAL_PATH = re.compile(r"(?m)^\s*(-e\s*|--editable[\s=]*)?(\.|[\w-]+/)|file:")


@dataclass(frozen=True)
class Installed:
    venv: Venv
    shipped: Shipped
    # Of the source's Python files, taken before any test could touch them.
    hashes: dict[str, str]


def install(
    context: Context,
    job: Job,
    tree: Tree,
    built: Built,
    venv: Venv,
    shell: Shell,
    is_test: Callable[[str], bool],
    *,
    fresh: bool,
) -> Installed:
    work = tree.folder.parent
    wheel = _fetch_wheel(context, built.wheel_url, make_empty(work / "wheel"))
    hashes = {
        name: source_hash(path.read_bytes())
        for name in tree.files
        if name.endswith((".py", ".pyw", ".pyx")) and (path := tree.folder / name).is_file()
    }
    strip_byte_order_mark(tree.folder)
    (venv.folder / "cardrun-job.json").unlink(missing_ok=True)  # A killed job leaves it.
    _fill(context, job, tree, wheel, venv, shell, fresh)
    site = venv.site
    files = [name for name in wheel.files if (site / name).is_file()]
    shipped = match_wheel(site, files, tree.folder, tree.files, is_test)
    _check_wheel(job, wheel, shipped, built.wheel_url, tree.manifest.content_id)
    if built.artifacts_url:
        _add_artifacts(context, built.artifacts_url, tree.folder / job.settings.build_dir, work)
    link_to_wheel(shipped, site, files, tree.folder)
    if shipped.tests or wheel.is_pytest_plugin:
        remove_unshipped(shipped, tree.files, tree.folder)
    return Installed(venv, shipped, hashes)


def _check_wheel(job: Job, wheel: Wheel, shipped: Shipped, url: str, content_id: str) -> None:
    if job.paths and not shipped.tops:
        raise Failed(f"{wheel.file_name} ships no module. Check which files the build packages.")
    # Our own wheels' paths name their source. Any other wheel is judged by its Python files.
    named = re.search(r"/wheels?/(?:\w+/)?([0-9a-f]{32})/", url)
    if named[1] != content_id if named else shipped.altered:
        files = f": {first_few(shipped.altered)} differ" if shipped.altered else ""
        raise Unavailable(
            f"{redact(url)} was built from other source{files}. "
            "Give the --archive-url that it was built from."
        )


@contextmanager
def measuring(
    job: Job, installed: Installed, copy: Path, checkout: Path, data: Path | None, notes: Path
) -> Iterator[None]:
    """While this is open, the environment's processes import the wheel, and record to `data`."""
    site, shipped = installed.venv.site, installed.shipped
    shutil.copytree(
        Path(guest.__file__).parent,
        site / GUEST,
        ignore=shutil.ignore_patterns("__pycache__"),
        dirs_exist_ok=True,
    )
    # Named to come last, after the .pth files that make coverage.py's plugins importable.
    (site / "zz_cardrun.pth").write_text(f"import {GUEST}.startup; {GUEST}.startup.start()\n")
    # The checkout's packages are watched so that we learn if a process runs them.
    watched = [copy, *(site / each for each in shipped.packages)]
    watched += [
        site / each for each in shipped.origins if each.split("/")[0] not in shipped.packages
    ]
    watched += [checkout / each for each in shipped.packages.values() if each != "."]
    patterns = [
        re.sub(r"[][*]", "?", str(path)) + ("/*" if path.is_dir() else "") for path in watched
    ]
    description = {
        "site": str(site),
        "tops": shipped.tops,
        "sources": [str(copy), *(str(checkout / each) for each in shipped.packages.values())],
        "tests": {name: str(copy / path) for name, path in shipped.tests.items()},
        "copy": str(copy),
        "test_folders": [
            str(copy / top)
            for top in {path.partition("/")[0] for path in job.paths} - {"."}
            if not any(f"{each}/".startswith(f"{top}/") for each in shipped.packages.values())
        ],
        "include": patterns,
        "data": data and str(data),
        "notes": str(notes),
    }
    (file := installed.venv.folder / "cardrun-job.json").write_text(json.dumps(description))
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


def _fetch_wheel(context: Context, url: str, folder: Path) -> Wheel:
    file = context.downloader.fetch(url, folder / "download", "wheel")
    wheel = read_wheel(file, redact(url))
    link_or_copy(file, named := folder / wheel.file_name)  # A container sees only our folders.
    return replace(wheel, path=named)


def _fill(
    context: Context, job: Job, tree: Tree, wheel: Wheel, venv: Venv, shell: Shell, fresh: bool
) -> None:
    settings = job.settings
    for extra in settings.extras:
        if canonicalize_name(extra) not in wheel.extras:
            hint = suggest(extra, wheel.extras)
            raise UsageError(f"'extras' names '{extra}', which {wheel.name} does not have. {hint}")
    for name in settings.requirements:
        if not (tree.folder / name).is_file():
            raise UsageError(f"'requirements' names {name}, which the source lacks.")
    wanted = read_requirements(
        [tree.folder / name for name in settings.requirements], settings.build_dir
    )
    extras = ",".join(sorted({*settings.extras, *wanted.extras}))
    local = any(map(_LOCAL_PATH.search, [*wanted.texts, *settings.dependencies]))
    beside = [*settings.dependencies, _PYTEST, _COVERAGE, *[_BENCHMARK] * job.runs_benchmarks]
    contents = [wheel.name, wheel.requirements, extras, beside, wanted.texts]
    with venv.prepared(shell, [contents, local and tree.manifest.content_id], fresh=fresh) as empty:
        context.console.say(f"{'Creating' if empty else 'Reusing'} the environment {venv.folder}.")
        if empty:
            # Apart from the rest, since a file with hashes would demand them of everything.
            if settings.requirements:
                venv.install(shell, *(f"--requirement={name}" for name in settings.requirements))
            (pins := wheel.path.with_name("pins.txt")).write_text("\n".join(wanted.pins))
            own = f"{wheel.path}[{extras}]" if extras else wheel.path
            pinned = [f"--constraint={pins.as_uri()}"] if wanted.pins else []
            venv.install(shell, *pinned, own, *beside)
            if settings.system_site_packages:
                # Measuring starts before the system's packages are on the path.
                venv.install_inside(shell, _COVERAGE)
    stamp = venv.folder / "cardrun-wheel"
    if not stamp.is_file() or stamp.read_text() != _state(wheel, venv.site):
        # Copied and not linked to uv's cache, since a test may write to it.
        venv.install_inside(
            shell, "--reinstall", "--no-deps", "--no-cache", "--link-mode=copy", wheel.path
        )
        stamp.write_text(_state(wheel, venv.site))


def _state(wheel: Wheel, site: Path) -> str:
    """Changes with the wheel, and when a test has touched its installed files."""
    paths = (site / name for name in wheel.files)
    return digest(wheel.files, [path.exists() and path.stat().st_mtime_ns for path in paths])


def _add_artifacts(context: Context, url: str, package: Path, work: Path) -> None:
    limits, folder = context.settings.limits, make_empty(work / "artifacts")
    file = context.downloader.fetch(url, work / "artifacts.download", "artifacts")
    try:
        unpack(file, folder, limits)
    except Unavailable as cause:
        raise Unavailable(f"{redact(url)} cannot be unpacked: {cause}.") from None
    for path in sorted(folder.rglob("*")):
        if path.is_symlink() or path.is_file():
            (target := package / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".cmake" and not path.is_symlink():
                path.write_bytes(path.read_bytes().replace(BUILD_DIR, bytes(package)))
            path.replace(target)
