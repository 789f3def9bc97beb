"""Measuring every Python process of a job's environment, and collecting what they saved."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cardrun import guest
from cardrun.base.files import is_within
from cardrun.base.text import first_few
from cardrun.coverage_data.data import read_journals
from cardrun.guest.protocol import JOB_FILE, PACKAGE, JobDescription
from cardrun.job.install import Installation
from cardrun.job.progress import JobProgress
from cardrun.model.manifests import BUNDLE_DATA
from cardrun.source.tree import SourceTree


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
    test_paths: tuple[str, ...],
    *,
    copy: Path,
    checkout: Path,
    coverage_folder: Path | None,
    signal_folder: Path,
) -> JobDescription:
    shipped = installation.shipped
    package_folders = shipped.packages.values()

    source_folders = [str(copy)]
    for folder in package_folders:
        source_folders += [str(copy / folder), str(checkout / folder)]

    test_folders = []
    for top in sorted({path.partition("/")[0] for path in test_paths} - {"."}):
        if not any(is_within(package, top) for package in package_folders):
            test_folders.append(str(copy / top))

    return {
        "site_packages": str(installation.venv.site_packages),
        "top_level_names": shipped.top_level_names,
        "source_copy": str(copy),
        "source_folders": source_folders,
        "editable_folders": installation.editable_folders(),
        "inner_tests": {module: str(copy / path) for module, path in shipped.inner_tests.items()},
        "test_folders": test_folders,
        "include": _include_patterns(installation, copy, checkout),
        "data_folder": str(coverage_folder) if coverage_folder else None,
        "signal_folder": str(signal_folder),
    }


def _include_patterns(installation: Installation, copy: Path, checkout: Path) -> list[str]:
    shipped = installation.shipped
    site_packages = installation.venv.site_packages

    paths = [copy]
    paths += [site_packages / entry for entry in shipped.packages]
    for name in shipped.origins:
        if name.partition("/")[0] not in shipped.packages:
            paths.append(site_packages / name)
    # The checkout's packages are measured only so that we learn if a process runs them.
    paths += [checkout / folder for folder in shipped.packages.values() if folder != "."]

    patterns = []
    for path in paths:
        # coverage.py's patterns have no way to escape these characters.
        pattern = re.sub(r"[][*]", "?", str(path))
        patterns.append(f"{pattern}/*" if path.is_dir() else pattern)
    return patterns


def collect_coverage(progress: JobProgress, checkout: Path) -> set[str]:
    """Write the job's data file, under the project's paths, and return the files that it has."""
    installation = progress.installation
    if not installation or not progress.tree or not progress.coverage_folder:
        return set()

    shipped = installation.shipped
    data = read_journals(progress.coverage_folder)
    shipped_in_checkout = {str(checkout / file) for file in shipped.origins.values()}
    progress.source_imports |= data.files & shipped_in_checkout

    data = data.renamed(_project_paths(installation, progress.tree))
    data.write(progress.folder / BUNDLE_DATA)

    if shipped.rewritten:
        progress.warnings.append(
            f"The build rewrites {first_few(shipped.rewritten)}, so coverage there is not recorded."
        )
    forgotten = shipped.forgotten_packages(data.files, progress.job.paths)
    if forgotten:
        progress.warnings.append(
            f"The tests ran {first_few(forgotten)} from the source, and the wheel does not ship "
            "that."
        )
    return data.files


def _project_paths(installation: Installation, tree: SourceTree) -> dict[str, str]:
    """The project's file for each path that a process may have measured."""
    paths = {os.path.join(tree.folder, file): file for file in tree.files}

    shipped = installation.shipped
    site_packages = installation.venv.site_packages
    with_other_lines = {*shipped.rewritten, *shipped.generated}
    for name, file in shipped.origins.items():
        if file not in with_other_lines:
            paths[os.path.join(site_packages, name)] = file
    return paths
