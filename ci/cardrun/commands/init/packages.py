"""The packages in a project's folders, and what their build files declare."""

import os
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from cardrun.base.errors import UsageError
from cardrun.base.files import is_within
from cardrun.base.toml import read_toml
from cardrun.commands.init.setup_files import read_if_present, read_setup_files
from cardrun.envs.requirements import package_name, read_lines

# A pyproject.toml with one of these tables describes a package, and not only tools.
_PACKAGE_TABLE = re.compile(r"^\[(project|build-system|tool\.poetry)\]", re.MULTILINE)
_MAX_DEPTH = 2
# Packages in these folders are not the project's product.
_OTHER_FOLDER = re.compile(
    r"(.*/)?(\..+|3rdparty|third_party|_?vendor|extern(al)?|docs?|examples?|scripts|tools"
    r"|test(s|ing)?|bench\w*|templates?)(/|$)"
)
_KERNEL_SUFFIXES = (".cu", ".hip", ".xpu")
# Each pattern shows, in a build file, that the build needs this framework.
_SIGNS_OF_FRAMEWORKS = {
    "torch": r"(?m)^\s*(import|from) torch\b|find_package\s*\(\s*Torch\b",
    "paddle": r"(?m)^\s*(import|from) paddle\b",
}


@dataclass(frozen=True)
class ProjectPackage:
    folder: str
    name: str
    pyproject: Mapping[str, Any]
    # What its wheel requires, and what each of its extras adds.
    dependencies: list[str]
    extras: dict[str, list[str]]
    tests_require: list[str]
    # The framework that its build needs, if any.
    build_framework: str | None
    has_kernels: bool
    is_submodule: bool

    def requires(self, other: "ProjectPackage") -> bool:
        lists = [self.dependencies, *self.extras.values()]
        return any(package_name(item) == other.name for items in lists for item in items)


def find_packages(root: Path, files: Sequence[str]) -> tuple[ProjectPackage, list[ProjectPackage]]:
    """The main package, and the others that could be further wheels."""
    folders = set()
    for file in files:
        if file.count("/") <= _MAX_DEPTH and _describes_a_package(root, file):
            folders.add(posixpath.dirname(file) or ".")

    products = sorted(folder for folder in folders if not _OTHER_FOLDER.match(folder))
    candidates = products or sorted(folder for folder in folders if "/" not in folder)
    if not candidates:
        raise UsageError(
            f"{root} has no package to build: no setup.py, and no pyproject.toml with [project]. "
            "Run this at the top of the project."
        )

    packages = []
    for folder in candidates:
        try:
            packages.append(_read_package(root, folder, files))
        except UsageError:
            # Another folder's pyproject.toml may be a template.
            if folder == "." or len(candidates) == 1:
                raise
    if not packages:
        raise UsageError(f"{root} has no package whose pyproject.toml can be read.")

    main = min(packages, key=lambda package: _rank_as_main(package, packages))
    return main, [item for item in packages if item is not main and item.folder in products]


def _rank_as_main(
    package: ProjectPackage, packages: Collection[ProjectPackage]
) -> tuple[object, ...]:
    """The top comes first, then python/, and then a package that no other one requires."""
    is_required = any(other.requires(package) for other in packages if other is not package)
    folder = package.folder
    return folder != ".", folder != "python", folder.count("/"), is_required, package.has_kernels


def _describes_a_package(root: Path, file: str) -> bool:
    name = posixpath.basename(file)
    if name == "pyproject.toml":
        return _PACKAGE_TABLE.search(read_if_present(root / file)) is not None
    if name != "setup.py":
        return False

    # Inside a Python package, a module may have this name too.
    folder = posixpath.dirname(file)
    is_module = bool(folder) and (root / folder / "__init__.py").exists()
    return not is_module


def _read_package(root: Path, folder: str, files: Sequence[str]) -> ProjectPackage:
    path = root / folder
    file = path / "pyproject.toml"
    pyproject = read_toml(file) if file.is_file() else {}
    setup = read_setup_files(path)

    try:
        project = pyproject.get("project", {})
        name = project.get("name") or setup.name or posixpath.basename(folder)
        dependencies = [*project.get("dependencies", ()), *setup.install_requires]
        extras = setup.extras | dict(project.get("optional-dependencies", {}))
        build_requirements = [*pyproject.get("build-system", {}).get("requires", ())]

        return ProjectPackage(
            folder=folder,
            name=canonicalize_name(name),
            pyproject=pyproject,
            dependencies=dependencies + _listed_in_named_files(root, folder, files),
            extras={key: [str(item) for item in items] for key, items in extras.items()},
            tests_require=setup.tests_require,
            build_framework=_build_framework(path, build_requirements + setup.setup_requires),
            is_submodule=folder != "." and (path / ".git").exists(),
            has_kernels="kernel" in name
            or any(file.endswith(_KERNEL_SUFFIXES) and is_within(file, folder) for file in files),
        )
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(f"{file} has a list of dependencies that is not well formed.") from error


def _listed_in_named_files(root: Path, folder: str, files: Sequence[str]) -> list[str]:
    """The lines of the requirement files that the build files name, and so presumably read."""
    text = "".join(read_if_present(root / folder / name) for name in ("setup.py", "pyproject.toml"))

    lines = []
    for file in files:
        if "requirements" not in file or not file.endswith(".txt"):
            continue
        if os.path.relpath(file, folder) in text:
            lines += read_lines(root / file)
    return lines


def _build_framework(folder: Path, requirements: Sequence[str]) -> str | None:
    names = [package_name(requirement) for requirement in requirements]
    text = read_if_present(folder / "setup.py") + "\n" + read_if_present(folder / "CMakeLists.txt")

    for framework, sign in _SIGNS_OF_FRAMEWORKS.items():
        if any(name.startswith(framework) for name in names) or re.search(sign, text):
            return framework
    return None
