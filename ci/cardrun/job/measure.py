"""Measuring every Python process of a job's environment, and collecting what they saved."""

import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cardrun import guest
from cardrun.base.files import is_within, parent_folders
from cardrun.base.hashing import source_hash
from cardrun.base.text import first_few
from cardrun.coverage_data.data import read_journals
from cardrun.coverage_data.measurements import Measurements
from cardrun.envs.vendor.stand_ins import read_old_copy
from cardrun.guest.protocol import (
    JOB_FILE,
    PACKAGE,
    PLUGINS_MARK,
    JobDescription,
    PluginAnswers,
    Watch,
)
from cardrun.job.prepare.install import Installation
from cardrun.job.progress import JobProgress
from cardrun.model.jobs import Job
from cardrun.model.manifests import BUNDLE_DATA, TracedFile
from cardrun.process.run import Shell
from cardrun.source.link_targets import real_path
from cardrun.source.tree import SourceTree
from cardrun.suite.cov_options import cov_options_of
from cardrun.suite.discover.discovery import pytest_settings_of
from cardrun.wheels.mapping.links import CYTHON_SUFFIXES
from cardrun.wheels.mapping.shipped import Shipped


@contextmanager
def guest_running(installation: Installation, description: JobDescription) -> Iterator[None]:
    """While the block runs, the environment's processes import the wheel and are measured."""
    site_packages = installation.venv.site_packages
    shutil.copytree(
        Path(guest.__file__).parent,
        site_packages / PACKAGE,
        ignore=shutil.ignore_patterns("__pycache__"),
        dirs_exist_ok=True,
    )

    # Its name makes it come last, after the .pth files that make coverage.py's plugins importable.
    start_line = f"import {PACKAGE}.startup; {PACKAGE}.startup.start()\n"
    (site_packages / "zz_cardrun.pth").write_text(start_line)

    job_file = installation.venv.folder / JOB_FILE
    job_file.write_text(json.dumps(description))
    try:
        yield
    finally:
        job_file.unlink(missing_ok=True)


def describe_job(
    installation: Installation,
    job: Job,
    *,
    copy: Path,
    checkout: Path,
    coverage_folder: Path | None,
    signal_folder: Path,
    watch: Watch | None,
) -> JobDescription:
    shipped = installation.shipped
    pytest_cov = cov_options_of([job], copy)
    package_folders = shipped.packages.values()

    source_folders = [str(copy)]
    for folder in package_folders:
        source_folders += [str(copy / folder), str(checkout / folder)]

    test_folders = []
    for top in sorted({path.partition("/")[0] for path in job.paths} - {"."}):
        if not any(is_within(package, top) for package in package_folders):
            test_folders.append(str(copy / top))

    return {
        "site_packages": str(installation.venv.site_packages),
        "top_level_names": shipped.top_level_names,
        "old_copy": read_old_copy(installation.venv),
        "source_copy": str(copy),
        "source_folders": source_folders,
        "editable_folders": installation.editable_folders(),
        "inner_tests": {module: str(copy / path) for module, path in shipped.inner_tests.items()},
        "test_patterns": ["conftest.py", *pytest_settings_of(job, copy).python_files],
        "test_folders": test_folders,
        "include": _include_patterns(installation, copy, checkout),
        "coverage_settings": pytest_cov.config_file,
        "branch": pytest_cov.branch,
        "data_folder": str(coverage_folder) if coverage_folder else None,
        "signal_folder": str(signal_folder),
        "watch": watch,
    }


def _include_patterns(installation: Installation, copy: Path, checkout: Path) -> list[str]:
    shipped = installation.shipped
    site_packages = installation.venv.site_packages

    paths = [copy]
    paths += [site_packages / entry for entry in shipped.packages]
    for name in shipped.origins:
        if name.partition("/")[0] not in shipped.packages:
            paths.append(site_packages / name)
    # A sibling may share a namespace with other packages, which `collect_coverage` leaves out.
    sibling_entries = {name.partition("/")[0] for name in shipped.siblings.files}
    paths += [site_packages / entry for entry in sorted(sibling_entries)]
    # The checkout's packages are measured only so that we learn if a process runs them.
    paths += [checkout / folder for folder in shipped.packages.values() if folder != "."]

    patterns = []
    for path in paths:
        # coverage.py's patterns have no way to escape these characters.
        pattern = re.sub(r"[][*]", "?", str(path))
        patterns.append(f"{pattern}/*" if path.is_dir() else pattern)
    return patterns


def ask_plugins(progress: JobProgress, shell: Shell) -> None:
    """Record the statements of the files that coverage.py's plugins trace, for the report."""
    folder = progress.coverage_folder
    installation = progress.installation
    if not folder or not installation or not progress.tree or not any(folder.rglob(PLUGINS_MARK)):
        return

    request_file = folder.with_name("plugin-request.json")
    answer_file = folder.with_name("plugin-answers.json")
    request_file.write_text(json.dumps(read_journals(folder).tracers))

    if settings_file := cov_options_of([progress.job], shell.cwd).config_file:
        shell = replace(shell, env={**shell.env, "COVERAGE_RCFILE": settings_file})
    result = shell.run(
        installation.venv.python, "-m", f"{PACKAGE}.measuring.traced", request_file, answer_file
    )
    if not result.ok:
        progress.warnings.append(
            f"coverage.py's plugins could not analyse their files here. Log: {shell.log}"
        )
        return

    found: PluginAnswers = json.loads(answer_file.read_bytes())
    progress.configuring_plugins = found["configurers"]
    answers = found["files"]
    for path, file in project_paths(answers, installation, progress.tree).items():
        if os.path.isfile(path):
            answer = answers[path]
            progress.traced[file] = TracedFile(
                plugin=answer["plugin"],
                hash=source_hash(Path(path).read_bytes()),
                statements=answer["statements"],
                excluded=answer["excluded"],
            )


def collect_coverage(progress: JobProgress, checkout: Path) -> set[str]:
    """Write the job's data file, under the project's paths, and return the files that it has."""
    installation = progress.installation
    has_data = progress.coverage_folder or progress.reused_coverage
    if not installation or not progress.tree or not has_data:
        return set()

    shipped = installation.shipped
    data = read_journals(progress.coverage_folder) if progress.coverage_folder else Measurements()
    shipped_in_checkout = {f"{checkout}/{file}" for file in shipped.origins.values()}
    progress.source_imports |= data.files & shipped_in_checkout

    data = data.renamed(project_paths(data.files, installation, progress.tree))
    data.merge(progress.reused_coverage or Measurements())
    data.write(progress.folder / BUNDLE_DATA)

    if shipped.rewritten:
        progress.warnings.append(
            f"The build rewrites {first_few(shipped.rewritten)}, so coverage there is not recorded."
        )
    untraced = [file for file in data.files - data.tracers.keys() if file.endswith(CYTHON_SUFFIXES)]
    if untraced:
        progress.warnings.append(
            f"No coverage.py plugin traced {first_few(sorted(untraced))}, so the report has no "
            "figures there. List Cython.Coverage in `plugins`, and the C files in 'artifacts'."
        )
    forgotten = shipped.forgotten_packages(data.files, progress.job.paths)
    if forgotten:
        progress.warnings.append(
            f"The tests ran {first_few(forgotten)} from the source, and the wheel does not ship "
            "that."
        )
    return data.files


def other_files(shipped: Shipped, measured: Collection[str], traced: Collection[str]) -> list[str]:
    """The files outside the wheel's packages that count where coverage.py has no `source`."""
    files = shipped.sibling_files(measured)
    files.update(shipped.origins.values())
    files.update(set(traced).intersection(measured))

    packages = set(shipped.packages.values())
    return sorted(file for file in files - packages if packages.isdisjoint(parent_folders(file)))


def project_paths(
    paths: Collection[str], installation: Installation, tree: SourceTree
) -> dict[str, str]:
    """The project's file for each measured path that has one."""
    shipped = installation.shipped
    copy = f"{tree.folder}/"
    site_packages = f"{installation.venv.site_packages}/"
    usable = set(tree.files).difference(shipped.rewritten, shipped.generated)

    files = {}
    for path in paths:
        file = None
        if path.startswith(site_packages):
            file = _origin(path.removeprefix(site_packages), shipped, tree)
        elif path.startswith(copy):
            file = path.removeprefix(copy)

        if file is not None and file in usable:
            files[path] = file
    return files


def _origin(name: str, shipped: Shipped, tree: SourceTree) -> str | None:
    if file := shipped.origins.get(name) or shipped.siblings.files.get(name):
        return file

    # The wheel's modules were matched by content. Its other files, such as templates, go by place.
    place = shipped.file_for(name)
    if place is None or name.endswith(".py"):
        return None

    folder, file_name = os.path.split(place)
    return os.path.normpath(os.path.join(real_path(tree.folder, folder), file_name))
