"""Measuring every Python process of a job's environment, and collecting what they saved."""

import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from cardrun.base.files import is_within, parent_folders
from cardrun.base.hashing import source_hash
from cardrun.base.text import first_few
from cardrun.coverage_data.data import read_journals
from cardrun.coverage_data.measurements import Measurements
from cardrun.envs.vendor.stand_ins import read_old_copy
from cardrun.envs.watching.hook import inherited_folders, install_guest
from cardrun.guest.protocol import (
    JOB_FILE,
    PACKAGE,
    PLUGINS_MARK,
    JobDescription,
    PluginAnswers,
    Watch,
)
from cardrun.job.findings import BatchOutcome, Findings
from cardrun.job.prepare.install import Installation
from cardrun.model.jobs import Job
from cardrun.model.manifests import TracedFile
from cardrun.process.run import Shell
from cardrun.source.link_targets import real_path
from cardrun.source.tree import SourceTree
from cardrun.suite.cov_options import cov_options_of
from cardrun.suite.discover.discovery import pytest_settings_of
from cardrun.wheels.mapping.links import CYTHON_SUFFIXES
from cardrun.wheels.mapping.shipped import Shipped


@dataclass(frozen=True)
class Measured:
    """Where a job's coverage is, and what is needed to read it."""

    # The test processes save their coverage here, each in a folder of its own.
    folder: Path
    installation: Installation
    tree: SourceTree
    # The coverage of the passes that are reused, or of the other nodes.
    restored: Measurements = field(default_factory=Measurements)
    # What coverage.py's plugins said about their files, by the project's paths.
    traced: dict[str, TracedFile] = field(default_factory=dict)
    # The plugins that change coverage.py's settings.
    configurers: list[str] = field(default_factory=list)

    def project_paths(self, paths: Collection[str]) -> dict[str, str]:
        """The project's file for each measured path that has one."""
        shipped = self.installation.shipped
        copy = f"{self.tree.folder}/"
        site_packages = f"{self.installation.venv.site_packages}/"
        usable = set(self.tree.files).difference(shipped.rewritten, shipped.generated)

        files = {}
        for path in paths:
            file = None
            if path.startswith(site_packages):
                file = _origin(path.removeprefix(site_packages), shipped, self.tree)
            elif path.startswith(copy):
                file = path.removeprefix(copy)
            if file is not None and file in usable:
                files[path] = file
        return files


@contextmanager
def guest_running(installation: Installation, description: JobDescription) -> Iterator[None]:
    """While the block runs, the environment's processes import the wheel and are measured."""
    install_guest(installation.venv, "startup", "start")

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
    bytecode_folder: Path | None,
    watch: Watch | None,
) -> JobDescription:
    shipped = installation.shipped
    pytest_cov = cov_options_of([job], copy, job.rcfile)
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
        "bytecode_folder": str(bytecode_folder) if bytecode_folder else None,
        "inherited_folders": inherited_folders(installation.venv),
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


def ask_plugins(measured: Measured, job: Job, shell: Shell, findings: Findings) -> Measured:
    """Add the statements of the files that coverage.py's plugins trace, for the report."""
    folder = measured.folder
    if not any(folder.rglob(PLUGINS_MARK)):
        return measured

    request_file = folder.with_name("plugin-request.json")
    answer_file = folder.with_name("plugin-answers.json")
    request_file.write_text(json.dumps(read_journals(folder).tracers))
    if settings_file := cov_options_of([job], shell.cwd, job.rcfile).config_file:
        shell = replace(shell, env={**shell.env, "COVERAGE_RCFILE": settings_file})

    python = measured.installation.venv.python
    if not shell.run(python, "-m", f"{PACKAGE}.measuring.traced", request_file, answer_file).ok:
        findings.note(f"coverage.py's plugins could not analyse their files here. Log: {shell.log}")
        return measured

    found: PluginAnswers = json.loads(answer_file.read_bytes())
    answers = found["files"]
    traced = {}
    for path, file in measured.project_paths(answers).items():
        if os.path.isfile(path):
            answer = answers[path]
            traced[file] = TracedFile(
                plugin=answer["plugin"],
                hash=source_hash(Path(path).read_bytes()),
                statements=answer["statements"],
                excluded=answer["excluded"],
            )
    return replace(measured, traced=measured.traced | traced, configurers=found["configurers"])


def collect_coverage(
    measured: Measured, job: Job, checkout: Path, findings: Findings
) -> Measurements:
    """The job's data, under the project's paths."""
    shipped = measured.installation.shipped
    data = read_journals(measured.folder)
    shipped_in_checkout = {f"{checkout}/{file}" for file in shipped.origins.values()}
    findings.add(BatchOutcome([], source_imports=data.files & shipped_in_checkout))

    data = data.renamed(measured.project_paths(data.files))
    data.merge(measured.restored)

    if shipped.rewritten:
        files = first_few(shipped.rewritten)
        findings.note(f"The build rewrites {files}, so coverage there is not recorded.")
    untraced = [file for file in data.files - data.tracers.keys() if file.endswith(CYTHON_SUFFIXES)]
    if untraced:
        findings.note(
            f"No coverage.py plugin traced {first_few(sorted(untraced))}, so the report has no "
            "figures there. List Cython.Coverage in `plugins`, and the C files in 'artifacts'."
        )
    if forgotten := shipped.forgotten_packages(data.files, job.paths):
        findings.note(
            f"The tests ran {first_few(forgotten)} from the source, and the wheel does not ship "
            "that."
        )
    return data


def other_files(shipped: Shipped, measured: Collection[str], traced: Collection[str]) -> list[str]:
    """The files outside the wheel's packages that count where coverage.py has no `source`."""
    files = shipped.sibling_files(measured)
    files.update(shipped.origins.values())
    files.update(set(traced).intersection(measured))

    packages = set(shipped.packages.values())
    return sorted(file for file in files - packages if packages.isdisjoint(parent_folders(file)))


def _origin(name: str, shipped: Shipped, tree: SourceTree) -> str | None:
    if file := shipped.origins.get(name) or shipped.siblings.files.get(name):
        return file

    # The wheel's modules were matched by content. Its other files, such as templates, go by place.
    place = shipped.file_for(name)
    if place is None or name.endswith(".py"):
        return None

    folder, file_name = os.path.split(place)
    return os.path.normpath(os.path.join(real_path(tree.folder, folder), file_name))
