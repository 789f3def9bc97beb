"""Which of the project's files count, whether or not anything imported them."""

import posixpath
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from cardrun.base.files import parent_folders
from cardrun.base.text import first_few
from cardrun.config.schema import BackendSettings
from cardrun.coverage_data.globs import compile_patterns, select_files
from cardrun.coverage_data.paths import INSTALL_FOLDER
from cardrun.coverage_data.project import AUXILIARY_FOLDERS, Project
from cardrun.suite.discover.discovery import is_test_code

_TOOL_SCRIPTS = frozenset({"setup.py", "noxfile.py", "tasks.py", "conftest.py", "versioneer.py"})
# Patterns are tried on files as if they were installed in this folder.
_SITE_PACKAGES = "/lib/site-packages/"


class _TopLevel(NamedTuple):
    """A top-level package or module, such as "pkg" in the import root "src/"."""

    root: str
    name: str


def counted_files(
    project: Project,
    *,
    packages: Collection[str],
    from_bundles: set[str],
    from_plain: set[str],
    diff_include: Sequence[str],
    note: Callable[[str], None],
    other_files: Collection[str] = (),
    traced: Collection[str] = (),
) -> set[str]:
    """Choose the files, given the wheel's packages and the files in bundles and in plain data.

    A job measures all of the project and leaves the choice to the report. Whoever measured plain
    data has already chosen, so its files always count. `other_files` count beside the packages, and
    `traced` are the files that coverage.py's plugins know, whether or not they ran.
    """
    measured = from_bundles | from_plain
    code = measured.union(project.modules)
    source_paths = _source_paths(project, note)

    files = set(from_plain)
    if source_paths:
        # As in coverage.py, a plugin's file that never ran counts only under a `source`.
        files |= _files_below(source_paths, code.union(traced), measured, project)
    else:
        files |= _files_below(packages, code, measured, project)
        for path in other_files:
            file = project.real_file(path)
            if file in code and not is_test_code(file, project.read):
                files.add(file)

        files |= _code_beside(from_plain, project)
        if not packages:
            files |= {file for file in from_bundles if not is_test_code(file, project.read)}

    for pattern in diff_include:
        # The gate could never fail on a pattern none of whose files count.
        matching = select_files([pattern], code.union(traced))
        if files.isdisjoint(matching):
            files |= matching

    return _apply_include_and_omit(files, project)


def without_tests(files: Iterable[str], project: Project) -> set[str]:
    """Changed tests cover themselves and would pad the gate. They stay only if `source` asks."""
    folders = [entry.rstrip("/") + "/" for entry in project.config.source]
    test_folders = tuple(
        folder for folder in folders if is_test_code(f"{folder}__init__.py", project.read)
    )

    kept = set()
    for file in files:
        if file.startswith(test_folders) or not is_test_code(file, project.read):
            kept.add(file)
    return kept


def without_other_backends(
    files: set[str],
    backends: Mapping[str, BackendSettings],
    in_run: set[str],
    note: Callable[[str], None],
) -> set[str]:
    """Leave out the `own-files` of the backends that are not among those `in_run`."""
    if not in_run:
        return files  # Plain data does not say which backends ran.

    owned = {name: select_files(backend.own_files, files) for name, backend in backends.items()}
    needed = set()
    for name in backends.keys() & in_run:
        needed |= owned[name]

    for name in sorted(backends.keys() - in_run):
        left_out = (owned[name] & files) - needed
        if left_out:
            note(f"Left out, since {name} was not in this run: {first_few(sorted(left_out))}.")
            files = files - left_out

    return files


def _source_paths(project: Project, note: Callable[[str], None]) -> list[str]:
    """The folders and modules that coverage.py's `source` and `source_pkgs` name."""
    paths_by_entry = {}
    for entry in project.config.source:
        paths_by_entry[entry] = (
            _find_folders(entry, project.modules, project)
            or _find_packages(entry, project)
            # A folder may hold only links, or only the files of a plugin.
            or _find_folders(entry, project.all_paths, project)
        )
    for entry in project.config.source_packages:
        paths_by_entry[entry] = _find_packages(entry, project)

    source_paths = []
    for entry, paths in paths_by_entry.items():
        source_paths += paths
        if not paths:
            note(
                f"coverage.py's source names {entry}, which is no folder or package of the project."
            )
    return source_paths


def _find_folders(entry: str, files: Collection[str], project: Project) -> list[str]:
    absolute = posixpath.normpath(posixpath.join(project.checkout, entry))
    if absolute == str(project.checkout):
        return ["."]

    path = absolute.removeprefix(f"{project.checkout}/")
    if "*" in path:
        return sorted(select_files([f"./{path}"], files))
    if any(file.startswith(f"{path}/") for file in files):
        return [path]
    return []


def _find_packages(entry: str, project: Project) -> list[str]:
    """The folders or modules from which a dotted name, or an installed folder, is imported."""
    is_folder = "/" in entry
    name = INSTALL_FOLDER.sub("", entry.rstrip("/")) if is_folder else entry.replace(".", "/")

    paths: set[str] = set()
    for import_path, roots in project.import_roots.items():
        if import_path in (f"{name}.py", f"{name}.pyx"):
            paths.update(root + import_path for root in roots)
        elif import_path.startswith(f"{name}/") and import_path.endswith(".py"):
            paths.update(root + name for root in roots)

    # A copy such as build/lib/pkg counts only if there is no other.
    main_paths = {path for path in paths if AUXILIARY_FOLDERS.isdisjoint(path.split("/")[:-1])}
    return sorted(main_paths or paths)


def _files_below(
    paths: Collection[str], code: set[str], measured: set[str], project: Project
) -> set[str]:
    """The code at or below the paths, and the code that links there lead to."""
    tops = set(paths) - {"."}

    files = set()
    for path in code.union(project.links):
        file = project.real_file(path)
        if file in code and (path in tops or tops.intersection(parent_folders(path))):
            files.add(file)

    if "." in paths:
        files |= _whole_project(code, measured)
    return files


def _whole_project(code: set[str], measured: set[str]) -> set[str]:
    # In the whole project, files in folders such as docs/ count only if they were measured.
    files = set()
    for file in code:
        top, slash, _ = file.partition("/")
        is_auxiliary = bool(slash) and _is_auxiliary(top) and f"{top}/__init__.py" not in code
        if file in measured or not is_auxiliary:
            files.add(file)
    return files


def _is_auxiliary(name: str) -> bool:
    return name in AUXILIARY_FOLDERS or name.startswith(".")


def _code_beside(measured: set[str], project: Project) -> set[str]:
    """All code that is imported from where the measured code is. It stands in for `source`."""
    measured_tops = set(_top_levels(measured, project).values())
    roots = {top.root for top in measured_tops if not _is_auxiliary(top.name)}

    files = set()
    for file, top in _top_levels(project.modules, project).items():
        shares_root = top.root in roots and not _is_auxiliary(top.name)
        if top in measured_tops or shares_root:
            files.add(file)
    return files


def _top_levels(files: Iterable[str], project: Project) -> dict[str, _TopLevel]:
    """The top-level package or module of each file, except for tests and the scripts of tools."""
    tops = {}
    for file in files:
        top = _top_level(file, project)
        if top.name not in _TOOL_SCRIPTS and not is_test_code(file, project.read):
            tops[file] = top
    return tops


def _top_level(file: str, project: Project) -> _TopLevel:
    parts = file.split("/")

    root = ""
    for folder in parts[:-1]:
        if f"{root}{folder}/__init__.py" in project.file_set:
            return _TopLevel(root, folder)
        root += f"{folder}/"

    # No folder above the file has an __init__.py, so only the usual layouts are left to go by.
    if file.startswith("src/"):
        return _TopLevel("src/", parts[1])
    return _TopLevel("", parts[0])


def _apply_include_and_omit(files: set[str], project: Project) -> set[str]:
    for patterns in project.config.includes:
        files = _matching(files, patterns, project) | (files & _installed_as(patterns, project))

    # An omit pattern that names all of site-packages means third parties, and not the wheel.
    omit = project.config.omit
    specific = [pattern for pattern in omit if not _matches_all_installed(pattern)]
    return files - _matching(files, omit, project) - _installed_as(specific, project)


def _matching(files: set[str], patterns: Sequence[str], project: Project) -> set[str]:
    """The files that match as they are in the project, with or without its folder's name."""
    checkout = project.checkout
    regex = compile_patterns(pattern.removeprefix(f"{checkout}/") for pattern in patterns)
    prefix = f"/{checkout.name}/"
    return {file for file in files if regex.fullmatch(file) or regex.fullmatch(prefix + file)}


def _installed_as(patterns: Sequence[str], project: Project) -> set[str]:
    """The project's files that would match a pattern once they are installed."""
    site_patterns = [pattern for pattern in patterns if "site-packages" in pattern]
    if not site_patterns:
        return set()

    regex = compile_patterns(site_patterns)
    files: set[str] = set()
    for import_path, roots in project.import_roots.items():
        if regex.fullmatch(_SITE_PACKAGES + import_path):
            files.update(root + import_path for root in roots)
    return files


def _matches_all_installed(pattern: str) -> bool:
    # No package is called "-", so only a wildcard can match this file.
    return compile_patterns([pattern]).fullmatch(f"{_SITE_PACKAGES}-/-.py") is not None
