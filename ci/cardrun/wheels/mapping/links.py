"""Making a job's disposable copy of the source show the wheel's files, and no others."""

import os
import posixpath
from collections.abc import Sequence
from pathlib import Path

from cardrun.wheels.mapping.shipped import Shipped

# These stay in the copy, because Cython's coverage.py plugin looks for its C files beside them.
CYTHON_SUFFIXES = (".pyx", ".pxd", ".pxi")


def links_to_wheel(
    shipped: Shipped, site_packages: Path, names: Sequence[str], copy: Path
) -> dict[str, str]:
    """Each shipped file becomes a link, so that a path into the copy leads to the wheel too."""
    test_folders = tuple(f"{path}/" for path in shipped.inner_tests.values())
    targets = {}
    for name in names:
        file = shipped.file_for(name)
        if file is None:
            continue

        stays_if_present = file.endswith(CYTHON_SUFFIXES) or file.startswith(test_folders)
        if not stays_if_present or not os.path.exists(f"{copy}/{file}"):
            targets[file] = f"{site_packages}/{name}"
    return targets


def remove_unshipped_data(shipped: Shipped, files: Sequence[str], copy: Path) -> None:
    """Remove the packages' data files that the wheel lacks. Call this after linking.

    pytest's own loaders may import a package from the copy, and it would then find them.
    """
    packages = tuple(f"{folder}/" for folder in shipped.packages.values() if folder != ".")
    test_folders = _folders_with_test_data(shipped)

    for file in files:
        is_package_data = file.startswith(packages) and not file.endswith((".py", *CYTHON_SUFFIXES))
        is_shipped = (copy / file).is_symlink()
        if is_package_data and not is_shipped and not file.startswith(test_folders):
            (copy / file).unlink()


def _folders_with_test_data(shipped: Shipped) -> tuple[str, ...]:
    folders = []
    for path in shipped.inner_tests.values():
        if path.endswith("conftest.py"):
            continue
        folder = posixpath.dirname(path) if path.endswith(".py") else path
        folders.append(f"{folder}/")
    return tuple(folders)
