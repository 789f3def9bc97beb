"""Mapping the paths in plain coverage.py data, from any machine, to the project's files.

A measured path is some root plus a path that the project has, in full or as it is imported. Where
a path can be split in several ways, the split whose roots explain most of the same input wins.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from cardrun.base.errors import Unavailable
from cardrun.base.text import first_few
from cardrun.coverage_data.globs import to_regex
from cardrun.coverage_data.project import AUXILIARY_FOLDERS, Project

INSTALL_FOLDER = re.compile(
    r"""(?:^|.*/)
        (?:site|dist)-packages/
        (?:[^/]+\.egg/)?          # An egg is a folder of its own there.
    """,
    re.VERBOSE,
)


class _Candidate(NamedTuple):
    """One way to read a measured path as a file of the project.

    For example, "/ci/pkg/a.py" may be "src/pkg/a.py". The measured root is then "/ci/", the
    project's root is "src/", and the import path is "pkg/a.py".
    """

    measured_root: str
    project_root: str
    import_path: str

    @property
    def file(self) -> str:
        return self.project_root + self.import_path

    @property
    def roots(self) -> tuple[str, str]:
        return self.measured_root, self.project_root

    @property
    def has_folder(self) -> bool:
        """A match on a file name only, such as utils.py, is weak evidence."""
        return "/" in self.import_path


class _Alias(NamedTuple):
    """One pattern of the project's [paths] setting, and the folder that it stands for."""

    pattern: re.Pattern[str]
    folder: str


def map_paths(measured: Collection[str], project: Project) -> dict[str, str]:
    """The project's file for each measured path that has one."""
    normalised = {path: posixpath.normpath(path.replace("\\", "/")) for path in measured}
    paths = set(normalised.values())

    aliases = _aliases(project)
    explicit = {path: _explicit_file(path, aliases, project) for path in paths}
    candidates = {path: list(_candidates(path, paths, project)) for path in paths}

    all_candidates = []
    confirmed_roots = set()
    for path in paths:
        for candidate in candidates[path]:
            all_candidates.append(candidate)
            if candidate.file == explicit[path]:
                confirmed_roots.add(candidate.measured_root)

    votes = Counter(candidate.roots for candidate in all_candidates)
    roots = _roots_that_hold_project(all_candidates, confirmed_roots)

    mapped = {}
    for original, path in sorted(normalised.items()):
        likely = [candidate for candidate in candidates[path] if candidate.measured_root in roots]
        file = explicit[path] or _best_file(path, likely, votes, project)
        if file:
            mapped[original] = file
    return mapped


def _aliases(project: Project) -> list[_Alias]:
    checkout = f"{project.checkout}/"

    aliases = []
    for entry in project.config.paths:
        # An entry's first item is the real folder, and the others are patterns for its copies.
        for pattern in entry[1:]:
            folder_regex = to_regex(pattern.rstrip("/\\") + "/")
            regex = re.compile(f"(?:{re.escape(checkout)})?{folder_regex}", re.IGNORECASE)
            aliases.append(_Alias(regex, folder=f"{entry[0]}/".removeprefix(checkout)))
    return aliases


def _explicit_file(path: str, aliases: Sequence[_Alias], project: Project) -> str | None:
    """The file that the project's [paths] gives for a path, or that the path names as it is."""
    spellings = []
    for alias in aliases:
        if match := alias.pattern.match(path):
            spellings.append(alias.folder + path[match.end() :])
    spellings.append(path.removeprefix(f"{project.checkout}/"))

    for spelling in spellings:
        file = posixpath.normpath(spelling)
        if file in project.all_paths:
            return file
    return None


def _candidates(path: str, measured: set[str], project: Project) -> Iterator[_Candidate]:
    for position in _split_positions(path):
        measured_root = path[:position]
        import_path = path[position:]

        top_folder = import_path.partition("/")[0]
        init_file = f"{top_folder}/__init__.py"
        is_package = measured_root + init_file in measured

        for project_root in project.import_roots.get(import_path, ()):
            # What was a package where it was measured must be a package in the project too.
            if not is_package or project_root + init_file in project.all_paths:
                yield _Candidate(measured_root, project_root, import_path)

        # Below a package there is no root: someone's other/utils.py is not our utils.py.
        if is_package and "__init__.py" not in project.file_set:
            return


def _split_positions(path: str) -> list[int]:
    """Where a path's root may end."""
    if match := INSTALL_FOLDER.match(path):
        return [match.end()]

    after_slashes = [slash.end() for slash in re.finditer("/", path)]
    return [0, *after_slashes]


def _roots_that_hold_project(candidates: Sequence[_Candidate], confirmed: set[str]) -> set[str]:
    """`confirmed` are the measured roots that [paths], or an exact path, has shown to hold it."""
    certain = set()
    files_by_root = defaultdict(set)
    for candidate in candidates:
        root = candidate.measured_root
        files_by_root[root].add(candidate.file)
        if candidate.has_folder or INSTALL_FOLDER.fullmatch(root):
            certain.add(root)

    if any(candidate.has_folder for candidate in candidates):
        return certain

    # Only file names match. The project is then the outermost root that has most of its files.
    outermost = []
    for root in files_by_root.keys() - certain:
        if not any(_is_inside(root, other) for other in files_by_root):
            outermost.append(root)

    most_files = max((len(files_by_root[root]) for root in outermost), default=0)
    best = sorted(root for root in outermost if len(files_by_root[root]) == most_files)

    # Roots with the same files are copies of the project, as on several machines.
    if all(files_by_root[root] == files_by_root[best[0]] for root in best):
        return certain.union(best)
    if confirmed:
        return certain | confirmed
    raise _ambiguity_error(f"any of {first_few(best)} could be the project", ".", best[0])


def _is_inside(root: str, other: str) -> bool:
    if root == other:
        return False
    if other == "":  # The empty root is that of relative paths.
        return not root.startswith("/")
    return root.startswith(other)


def _best_file(
    path: str, candidates: Sequence[_Candidate], votes: Counter[tuple[str, str]], project: Project
) -> str | None:
    """`votes` says how many of the input's paths each pair of roots explains."""
    if not candidates:
        return None

    def rank(candidate: _Candidate) -> tuple[bool, int, bool, bool]:
        is_main_code = AUXILIARY_FOLDERS.isdisjoint(candidate.project_root.split("/"))
        is_in_build_dir = candidate.project_root.startswith(f"{project.build_dir}/")
        return candidate.has_folder, votes[candidate.roots], is_main_code, is_in_build_dir

    best_rank = max(rank(candidate) for candidate in candidates)
    best = {}
    for candidate in candidates:
        if rank(candidate) == best_rank:
            best[project.real_file(candidate.file)] = candidate

    files = sorted(best)
    if len(files) == 1:
        return files[0]

    example = best[files[0]]
    package = example.import_path.partition("/")[0] if example.has_folder else ""
    raise _ambiguity_error(
        f"{path} could be {first_few(files)}",
        project_folder=example.project_root + package,
        measured_folder=example.measured_root + package,
    )


def _ambiguity_error(problem: str, project_folder: str, measured_folder: str) -> Unavailable:
    return Unavailable(
        f"its paths are ambiguous: {problem}. Say which in the coverage.py settings, for example:\n"
        "[paths]\n"
        "source =\n"
        f"    {posixpath.normpath(project_folder)}\n"
        f"    {posixpath.normpath(measured_folder)}"
    )
