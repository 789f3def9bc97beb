"""Finding the files that git ignores and that `pip wheel` would ship all the same."""

from collections.abc import Collection

from cardrun.source.git import Git
from cardrun.source.tree import SourceTree

# These backends take files from a package's folder without reading .gitignore. Which data files
# setuptools takes depends on its settings, so only its modules are certain.
_SHIPPED_SUFFIX = {"setuptools": ".py", "flit_core": "", "pdm": "", "uv_build": ""}


def ignored_package_files(tree: SourceTree, backend: str, wheel: Collection[str]) -> list[str]:
    """List those that the wheel lacks, which are the ones that the build did not generate."""
    git = tree.objects.get("")
    suffix = _SHIPPED_SUFFIX.get(backend.partition(".")[0])
    if not isinstance(git, Git) or suffix is None:
        return []

    packages = {name for name in wheel if name.partition("/")[2] == "__init__.py"}

    missing = []
    for package in sorted(packages):
        files = [file for file in tree.files if f"/{file}".endswith(f"/{package}")]
        if not files:
            continue

        file = min(files, key=len)
        parent = file.removesuffix(package)
        folder = file.removesuffix("__init__.py")
        options = ["--others", "--ignored", "--exclude-standard"]
        for name in git.names("ls-files", "-z", *options, "--", f":(literal){folder}"):
            is_shipped_by_pip = name.endswith(suffix) and not name.endswith(".pyc")
            if is_shipped_by_pip and name.removeprefix(parent) not in wheel:
                missing.append(name)
    return missing
