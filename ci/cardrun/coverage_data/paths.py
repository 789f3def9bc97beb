"""Mapping the paths in plain coverage.py data, from any machine, to the project's files.

A measured path is some root plus a path that the project has, in full or as it is imported. Where
several readings fit, the one whose roots explain most of the same input wins.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from cardrun.base.errors import Unavailable
from cardrun.base.text import first_few
from cardrun.coverage_data.globs import to_regex
from cardrun.coverage_data.project import SIDE_FOLDERS, Project

INSTALLED = re.compile(r"(?:^|.*/)(?:(?:site|dist)-packages/(?:[^/]+\.egg/)?)")


class _Reading(NamedTuple):
    there: str
    here: str
    rest: str

    @property
    def file(self) -> str:
        return self.here + self.rest


def map_paths(measured: Collection[str], project: Project) -> dict[str, str]:
    """The project's file for each measured path that has one."""
    normal = {path: posixpath.normpath(path.replace("\\", "/")) for path in measured}
    everything, aliases = set(normal.values()), list(_aliases(project))
    readings = {path: list(_readings(path, everything, project)) for path in everything}
    votes = Counter(each[:2] for found in readings.values() for each in found)
    stated = {path: _stated(path, aliases, project) for path in everything}
    known = {
        each.there for path in everything for each in readings[path] if each.file == stated[path]
    }
    sure = _sure_roots([each for found in readings.values() for each in found], known)
    mapped = {}
    for original, path in sorted(normal.items()):
        likely = [each for each in readings[path] if each.there in sure]
        if file := stated[path] or _best(path, likely, votes, project):
            mapped[original] = file
    return mapped


def _sure_roots(readings: list[_Reading], known: set[str]) -> set[str]:
    """The roots that hold the project. A lone file name, such as utils.py, is weak evidence."""
    files = defaultdict(set)
    for each in readings:
        files[each.there].add(each.file)
    sure = {each.there for each in readings if "/" in each.rest or INSTALLED.fullmatch(each.there)}
    if any("/" in each.rest for each in readings):
        return sure

    def is_inside(root: str, other: str) -> bool:
        return root != other and root.startswith(other) and bool(other or root[0] != "/")

    outer = [root for root in files.keys() - sure if not any(is_inside(root, r) for r in files)]
    most = max((len(files[root]) for root in outer), default=0)
    best = sorted(root for root in outer if len(files[root]) == most)
    if any(files[root] != files[best[0]] for root in best):
        if known:
            return sure | known
        raise _ambiguity(f"any of {first_few(best)} could be the project", ".", best[0])
    return sure.union(best)


def _ambiguity(what: str, here: str, there: str) -> Unavailable:
    return Unavailable(
        f"its paths are ambiguous: {what}. Say which in the coverage.py settings, for example:\n"
        f"[paths]\nsource =\n    {posixpath.normpath(here)}\n    {posixpath.normpath(there)}"
    )


def _aliases(project: Project) -> Iterator[tuple[re.Pattern[str], str]]:
    home = f"{project.home}/"
    for result, *patterns in filter(None, project.rules.paths):
        for pattern in patterns:
            start = to_regex(pattern.rstrip("/\\") + "/")
            yield (
                re.compile(f"(?:{re.escape(home)})?{start}", re.I),
                f"{result}/".removeprefix(home),
            )


def _stated(path: str, aliases: list[tuple[re.Pattern[str], str]], project: Project) -> str | None:
    """The file by the project's [paths], or by the path as it stands."""
    candidates = [result + path[m.end() :] for alias, result in aliases if (m := alias.match(path))]
    candidates.append(path.removeprefix(f"{project.home}/"))
    return next(
        (each for each in map(posixpath.normpath, candidates) if each in project.known), None
    )


def _readings(path: str, everything: set[str], project: Project) -> Iterator[_Reading]:
    installed = INSTALLED.match(path)
    cuts = [installed.end()] if installed else [0, *(m.end() for m in re.finditer("/", path))]
    for there, rest in ((path[:cut], path[cut:]) for cut in cuts):
        init = f"{rest.partition('/')[0]}/__init__.py"
        is_package = there + init in everything
        for here in project.importable.get(rest, ()):
            if not is_package or here + init in project.known:
                yield _Reading(there, here, rest)
        # Below a package there is no root: someone's other/utils.py is not our utils.py.
        if is_package and "__init__.py" not in project.known:
            return


def _best(
    path: str, readings: list[_Reading], votes: Counter[tuple[str, str]], project: Project
) -> str | None:
    def rank(reading: _Reading) -> tuple[bool, int, bool, bool]:
        beside = not SIDE_FOLDERS.isdisjoint(reading.here.split("/"))
        return (
            "/" in reading.rest,
            votes[reading[:2]],
            not beside,
            reading.here.startswith(f"{project.build_dir}/"),
        )

    best = max(map(rank, readings), default=None)
    winners = {each.file: each for each in readings if rank(each) == best}
    if len(winners) > 1:
        _, choice = min(winners.items())
        top = choice.rest.partition("/")[0] if "/" in choice.rest else ""
        what = f"{path} could be {first_few(sorted(winners))}"
        raise _ambiguity(what, choice.here + top, choice.there + top)
    return next(iter(winners), None)
