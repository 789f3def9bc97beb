"""Finding files that git ignores, and that `pip wheel` or pytest would take all the same."""

import posixpath
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from cardrun.base.files import is_within, parent_folders
from cardrun.base.litter import is_litter
from cardrun.base.text import first_few
from cardrun.source.git import Git
from cardrun.source.tree import SourceTree

_MAX_RECORDED_IN_FOLDER = 200


def ignored_files(tree: SourceTree, folders: Sequence[str]) -> list[str]:
    """List the ignored files in these folders. An archive's manifest has a part of that list."""
    if not folders:
        return []

    git = tree.objects.get("")
    if not isinstance(git, Git):
        recorded = tree.manifest.ignored
        return [file for file in recorded if any(is_within(file, folder) for folder in folders)]

    options = ["--others", "--ignored", "--exclude-standard"]
    paths = [f":(literal){folder}" for folder in folders]
    files = git.names("ls-files", "-z", *options, "--", *paths)
    return [file for file in files if not is_litter(file)]


def ignored_beside_code(tree: SourceTree) -> list[str]:
    """What an archive records, so that its jobs can warn as they would in the checkout."""
    folders = {posixpath.dirname(file) for file in tree.files if file.endswith(".py")} - {""}
    outermost = [folder for folder in folders if folders.isdisjoint(parent_folders(folder))]

    # A folder full of build output must not crowd out the others, nor data files the modules.
    files = ignored_files(tree, sorted(outermost))
    counts: Counter[str] = Counter()
    recorded = []
    for file in sorted(files, key=lambda file: not file.endswith(".py")):
        folder = next((folder for folder in parent_folders(file) if folder in folders), ".")
        counts[folder] += 1
        if counts[folder] <= _MAX_RECORDED_IN_FOLDER:
            recorded.append(file)
    return sorted(recorded)


def ignored_files_warning(
    tree: SourceTree, wheel: Collection[str], origins: Mapping[str, str]
) -> str | None:
    """Name the ignored files in the wheel's packages that the build did not generate itself.

    `origins` has the project's folder for each package.
    """
    packages = {place: name for name, place in origins.items() if not name.endswith(".py")}
    packages.pop(".", None)

    missing = []
    for file in ignored_files(tree, sorted(packages)):
        folder = next(folder for folder in parent_folders(file) if folder in packages)
        name_in_wheel = packages[folder] + file.removeprefix(folder)
        if name_in_wheel not in wheel:
            missing.append(file)

    if not missing:
        return None
    return (
        "The wheel lacks files that git ignores, and that `pip wheel` may ship from this "
        f"checkout: {first_few(missing)}. If the package needs them, run: git add --force FILE"
    )
