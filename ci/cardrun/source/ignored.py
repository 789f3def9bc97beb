"""Finding files that git ignores, and that `pip wheel` or pytest would take all the same."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from cardrun.source.git import Git
from cardrun.source.tree import SourceTree

# These backends take files from a package's folder without reading .gitignore. Which data files
# setuptools takes depends on its settings, so only its modules are certain.
_SHIPPED_SUFFIX = {"setuptools": ".py", "flit_core": "", "pdm": "", "uv_build": ""}
# Any backend also takes what one of these settings in [tool] names.
_TOOLS = ("hatch", "poetry", "setuptools", "scikit-build", "maturin", "pdm")
_INCLUDE_KEYS = ("artifacts", "include", "includes", "force-include", "package-data")


def ignored_files(tree: SourceTree, folders: Sequence[str]) -> list[str]:
    """Those in these folders of the checkout. An archive has none."""
    git = tree.objects.get("")
    if not isinstance(git, Git) or not folders:
        return []

    options = ["--others", "--ignored", "--exclude-standard"]
    paths = [f":(literal){folder}" for folder in folders]
    return git.names("ls-files", "-z", *options, "--", *paths)


def ignored_package_files(
    tree: SourceTree, pyproject: Mapping[str, Any], wheel: Collection[str]
) -> list[str]:
    """List those that the wheel lacks, which are the ones that the build did not generate."""
    backend = pyproject.get("build-system", {}).get("build-backend", "setuptools")
    suffix = _SHIPPED_SUFFIX.get(backend.partition(".")[0])
    patterns = [] if suffix is None else [f"*{suffix}"]
    for tool in _TOOLS:
        patterns += _included_patterns(pyproject.get("tool", {}).get(tool), is_included=False)

    packages = {name for name in wheel if name.partition("/")[2] == "__init__.py"}

    missing = []
    for package in sorted(packages):
        files = [file for file in tree.files if f"/{file}".endswith(f"/{package}")]
        if not files:
            continue

        file = min(files, key=len)
        parent = file.removesuffix(package)
        folder = file.removesuffix("__init__.py")
        for name in ignored_files(tree, [folder]):
            is_shipped_by_pip = _matches(name, patterns) and not name.endswith(".pyc")
            if is_shipped_by_pip and name.removeprefix(parent) not in wheel:
                missing.append(name)
    return missing


def _included_patterns(value: object, *, is_included: bool) -> list[str]:
    """The texts in a tool's table that stand, at any depth, under a key that includes files."""
    if isinstance(value, str):
        return [value] if is_included else []

    patterns = []
    if isinstance(value, list):
        for item in value:
            patterns += _included_patterns(item, is_included=is_included)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key not in ("sdist", "packages"):  # These do not add ignored files to a wheel.
                patterns += _included_patterns(
                    item, is_included=is_included or key in _INCLUDE_KEYS
                )
    return patterns


def _matches(file: str, patterns: Sequence[str]) -> bool:
    """Each backend has its own rules for patterns. This is loose enough for all of them."""
    for pattern in patterns:
        pattern = pattern.replace("**/", "").strip("/")
        if fnmatchcase(f"/{file}", f"*/{pattern}") or fnmatchcase(f"/{file}", f"*/{pattern}/*"):
            return True
    return False
