"""Which of the project's files count, whether or not anything imported them."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Sequence

from cardrun.coverage_data.globs import any_of, selected
from cardrun.coverage_data.paths import INSTALLED
from cardrun.coverage_data.project import SIDE_FOLDERS, Project

_SCRIPTS = re.compile(r"(setup|noxfile|tasks|conftest|versioneer)\.py")
_TESTS = re.compile(r"(.*/)?(tests/.*|conftest\.py)|test(ing)?/.*|test_\w+\.py|\w+_test\.py")
_TEST_NAME = re.compile(r"(.*/)?(test_\w+|\w+_test)\.py")
_TEST_CODE = re.compile(rb"(?m)^\s*(async )?(def test|class Test)")
_SITE = "/lib/site-packages/"


def counted_files(
    project: Project,
    packages: Collection[str],
    from_bundles: set[str],
    from_plain: set[str],
    diff_include: Sequence[str],
    note: Callable[[str], None],
) -> set[str]:
    """`packages` are the wheel's; the sets are the files in the bundles and in plain data.

    A job measures all of the project and leaves the choice to us. Plain data has made its choice.
    """
    rules, measured = project.rules, from_bundles | from_plain
    code = measured.union(project.modules)
    places = {
        entry: _folders(entry, project) or _packages(entry, project) for entry in rules.source
    }
    places |= {entry: _packages(entry, project) for entry in rules.source_packages}
    for entry in (entry for entry, found in places.items() if not found):
        note(f"coverage.py's source names {entry}, which is no folder or package of the project.")
    stated = [place for found in places.values() for place in found]
    files = {file for place in stated or packages for file in _below(place, code, measured)}
    if not stated:
        files |= {file for file in from_bundles if not packages and not is_test(file, project)}
        files |= _neighbours(from_plain, project)
    files |= from_plain
    for pattern in diff_include:
        # The gate could never fail on a pattern none of whose files count.
        if files.isdisjoint(asked := selected([pattern], code)):
            files |= asked
    included = [_matcher(each, project, third_party=True) for each in rules.includes]
    omitted = _matcher(rules.omit, project, third_party=False)
    return {file for file in files if all(each(file) for each in included) and not omitted(file)}


def is_test(file: str, project: Project) -> bool:
    """A module such as pkg/test_utils.py is code, unless it holds tests."""
    named = _TEST_NAME.fullmatch(file)
    return bool(_TESTS.fullmatch(file) or (named and _TEST_CODE.search(project.read(file))))


def without_tests(files: Iterable[str], project: Project) -> set[str]:
    """Changed tests cover themselves, which would pad the gate, unless `source` asks for them."""
    folders = (f"{each.rstrip('/')}/" for each in project.rules.source)
    asked = tuple(filter(_TESTS.fullmatch, folders))
    return {file for file in files if file.startswith(asked) or not is_test(file, project)}


def _folders(entry: str, project: Project) -> list[str]:
    path = posixpath.normpath(posixpath.join(project.home, entry))
    if path == str(project.home):
        return ["."]
    path = path.removeprefix(f"{project.home}/")
    if "*" in path:
        return sorted(selected([f"./{path}"], project.modules))
    return [path] if any(file.startswith(f"{path}/") for file in project.modules) else []


def _packages(entry: str, project: Project) -> list[str]:
    """The folders or modules from which a name, or an installed folder, is imported."""
    name = INSTALLED.sub("", entry.rstrip("/")) if "/" in entry else entry.replace(".", "/")
    found = {
        root + (rest if rest == f"{name}.py" else name)
        for rest, roots in project.importable.items()
        if rest == f"{name}.py" or (rest.startswith(f"{name}/") and rest.endswith(".py"))
        for root in roots
    }
    central = {each for each in found if SIDE_FOLDERS.isdisjoint(each.split("/")[:-1])}
    return sorted(central or found)


def _is_beside(folder: str) -> bool:
    return folder in SIDE_FOLDERS or folder.startswith(".")


def _below(place: str, code: set[str], measured: set[str]) -> set[str]:
    if place != ".":
        return {file for file in code if file == place or file.startswith(f"{place}/")}
    folders = {file.partition("/")[0] for file in code if "/" in file}
    beside = {each for each in folders if _is_beside(each) and f"{each}/__init__.py" not in code}
    return {file for file in code if file in measured or file.partition("/")[0] not in beside}


def _neighbours(measured: set[str], project: Project) -> set[str]:
    """With no `source` to go by: all code that is imported from where the measured code is."""

    def split(file: str) -> tuple[str, str]:
        """Its import root, and its top-level package or module there."""
        parts = file.split("/")
        inits = ("/".join([*parts[: n + 1], "__init__.py"]) for n in range(len(parts) - 1))
        usual = int(parts[0] == "src" and len(parts) > 1)
        depth = next((n for n, init in enumerate(inits) if init in project.known), usual)
        return "".join(f"{part}/" for part in parts[:depth]), parts[depth]

    def code(files: Iterable[str]) -> dict[str, tuple[str, str]]:
        places = {file: split(file) for file in files if not is_test(file, project)}
        return {file: place for file, place in places.items() if not _SCRIPTS.fullmatch(place[1])}

    tops = set(code(measured).values())
    roots = {root for root, top in tops if not _is_beside(top)}
    return {
        file
        for file, (root, top) in code(project.modules).items()
        if (root, top) in tops or (root in roots and not _is_beside(top))
    }


def _matcher(patterns: list[str], project: Project, *, third_party: bool) -> Callable[[str], bool]:
    """Try patterns on a file as it stands in the project, and as it would be installed.

    An omit pattern that names all of site-packages means third parties, and not the wheel.
    """
    plain = any_of(each.removeprefix(f"{project.home}/") for each in patterns)
    of_site = [each for each in patterns if "site-packages" in each]
    own = any_of(p for p in of_site if third_party or not any_of([p]).fullmatch(f"{_SITE}-/-.py"))
    importable = project.importable if of_site else {}
    installed = {
        r + rest for rest, roots in importable.items() if own.fullmatch(_SITE + rest) for r in roots
    }

    def matches(file: str) -> bool:
        forms = (file, f"/{project.home.name}/{file}")
        return file in installed or any(map(plain.fullmatch, forms))

    return matches
