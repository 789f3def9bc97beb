"""Which of the project's files a wheel's files came from, and linking the one to the other."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from cardrun.base.hashing import source_hash

# Wheels ship these by accident. They are never the code under test.
_NOT_PACKAGES = ("tests", "test", "conftest")
_VERSION_FILE = re.compile(r"(.*/)?_*(version|about)_*\.py")


@dataclass(frozen=True)
class Shipped:
    # The names under which the wheel is imported.
    tops: list[str]
    # The project's folder or module behind each of the wheel's top-level entries.
    packages: dict[str, str]
    # The project's file behind each of the wheel's Python files.
    origins: dict[str, str]
    # The project's files that the wheel holds in another form.
    altered: list[str]
    # Version files that the build writes anew.
    generated: list[str]
    # Tests inside packages, by module name. They and their data come from the source.
    tests: dict[str, str]

    def siblings(self, ran: Collection[str], test_paths: Sequence[str]) -> list[str]:
        """Packages that ran and stand beside the wheel's, but are neither shipped nor tests."""
        roots = {posixpath.dirname(each) for each in self.packages.values()}
        folders = {posixpath.dirname(each) for each in ran if each.endswith("/__init__.py")}
        return sorted(
            folder
            for folder in folders.difference(self.packages.values())
            if posixpath.dirname(folder) in roots and "test" not in posixpath.basename(folder)
            if not any(f"{path}/".startswith(f"{folder}/") for path in test_paths)
        )


def match_wheel(
    site: Path,
    installed: Sequence[str],
    root: Path,
    files: Sequence[str],
    is_test: Callable[[str], bool],
) -> Shipped:
    """Match by name and content, so that any layout and any renamed folder is understood."""
    code = [name for name in installed if name.endswith((".py", ".so")) and _top(name)]
    by_name = defaultdict(list)
    for file in files:
        by_name[posixpath.basename(file)].append(file)

    @cache
    def content(path: Path) -> str | None:
        return source_hash(path.read_bytes()) if path.is_file() else None

    def twins(name: str) -> list[str]:
        """Files of the same name and content. Empty ones are all alike, and tell nothing."""
        named = by_name[posixpath.basename(name)] if (site / name).stat().st_size else []
        return [file for file in named if content(root / file) == content(site / name)]

    modules = [name for name in code if name.endswith(".py")]
    packages = {}
    for entry in sorted({name.split("/")[0] for name in modules}):
        own = [name for name in modules if name.split("/")[0] == entry]
        if origin := _origin(entry, own, by_name, twins):
            packages[entry] = origin
    origins, known = {}, set(files)
    for name in modules:
        expected = _in_source(name, packages)
        candidates = [expected] if expected in known else twins(name)
        if len(candidates) == 1 and candidates[0]:
            origins[name] = candidates[0]
    differing = {
        f: name for name, f in origins.items() if content(root / f) != content(site / name)
    }
    generated = list(filter(_VERSION_FILE.fullmatch, differing))
    altered = [
        file
        for file, name in differing.items()
        if file not in generated and not _only_stamped(root / file, site / name)
    ]
    tests = _tests_inside(packages, files, set(origins.values()), is_test)
    return Shipped(sorted(set(map(_top, code))), packages, origins, altered, generated, tests)


def link_to_wheel(shipped: Shipped, site: Path, installed: Sequence[str], copy: Path) -> None:
    """Replace shipped files in a disposable copy, so that a path into it leads to the wheel too."""
    tests = tuple(f"{each}/" for each in shipped.tests.values())
    for name in installed:
        if not (file := shipped.origins.get(name) or _in_source(name, shipped.packages)):
            continue
        link = copy / file
        # A link among its parents could lead out of the copy, to files that are not disposable.
        if not link.parent.resolve().is_relative_to(copy) or link.is_dir():
            continue
        if not (file.startswith(tests) and link.exists()):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(site / name)


def remove_unshipped(shipped: Shipped, files: Sequence[str], copy: Path) -> None:
    """For where pytest's own loaders import a package from the copy, and would find its data."""
    packages = tuple(f"{each}/" for each in shipped.packages.values() if each != ".")
    tests = [
        f"{posixpath.dirname(p) if p.endswith('.py') else p}/"
        for p in shipped.tests.values()
        if not p.endswith("conftest.py")
    ]
    for file in files:
        if (
            file.startswith(packages)
            and not file.startswith(tuple(tests))
            and not file.endswith(".py")
            and not (copy / file).is_symlink()
        ):
            (copy / file).unlink()


def _only_stamped(source: Path, built: Path) -> bool:
    """Whether all lines are in their places, and only ones about a version differ."""
    ours, theirs = (
        each.read_bytes().splitlines() if each.is_file() else [] for each in (source, built)
    )
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(
        a == b or re.match(rb"(?i)_*version_*\s*[:=]", a) for a, b in pairs
    )


def _top(name: str) -> str:
    entry, slash, _ = name.partition("/")
    top = entry if slash else entry.partition(".")[0]
    return top if top.isidentifier() and top not in _NOT_PACKAGES else ""


def _in_source(name: str, packages: dict[str, str]) -> str | None:
    entry, _, rest = name.partition("/")
    return str(PurePosixPath(packages[entry], rest)) if entry in packages else None


def _origin(
    entry: str,
    names: Sequence[str],
    by_name: dict[str, list[str]],
    twins: Callable[[str], list[str]],
) -> str | None:
    """The folder or module in which most of a top-level entry's files stand."""
    same: Counter[str] = Counter()
    named: Counter[str] = Counter()
    for name in names:
        rest, identical = name.removeprefix(entry), twins(name)
        for file in by_name[posixpath.basename(name)]:
            if f"/{file}".endswith(rest):
                place = f"/{file}".removesuffix(rest)[1:] or "."
                named[place] += 1
                same[place] += file in identical

    def rank(place: str) -> tuple[object, ...]:
        leftover = not {"build", "dist"}.isdisjoint(place.split("/")[:-1])
        return (
            not leftover,
            same[place],
            posixpath.basename(place) == entry,
            named[place],
            -len(place),
        )

    # A lone module needs its content to match, since a name such as version.py says little.
    is_folder = not entry.endswith(".py")
    likely = [
        p
        for p in sorted(named)
        if same[p] or (posixpath.basename(p) == entry and (is_folder or len(named) == 1))
    ]
    return max(likely, key=rank, default=None)


def _tests_inside(
    packages: dict[str, str],
    files: Sequence[str],
    shipped: set[str],
    is_test: Callable[[str], bool],
) -> dict[str, str]:
    with_shipped = {str(parent) for file in shipped for parent in PurePosixPath(file).parents}
    tests = {}
    for entry, folder in packages.items():
        for file in map(PurePosixPath, files):
            if file.suffix != ".py" or not file.is_relative_to(folder):
                continue
            parts = file.relative_to(folder).parts
            for depth, part in enumerate(parts, 1):
                path = str(PurePosixPath(folder, *parts[:depth]))
                unshipped = path not in shipped and path not in with_shipped
                if part == "tests" or (
                    unshipped and (part in ("test", "conftest.py") or is_test(path))
                ):
                    tests[".".join([entry, *parts[:depth]]).removesuffix(".py")] = path
                    break
    return tests
