"""The project as the report sees it: its files, their import paths, its coverage.py settings."""

import importlib
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from coverage import Coverage, CoverageException

from cardrun.base.errors import UsageError

# Folders beside the code, which is imported from none of them.
SIDE_FOLDERS = frozenset(
    {"benchmarks", "build", "dist", "doc", "docs", "examples", "scripts", "test", "tests"}
    | {"ci", "third_party", "tools"}
)


@dataclass(frozen=True)
class Rules:
    """What the project's coverage.py settings say."""

    source: list[str]
    source_packages: list[str]
    # A file must match each of these lists.
    includes: list[list[str]]
    omit: list[str]
    paths: list[list[str]]
    plugins: list[str]
    missing_plugins: list[str]
    fail_under: float | None


@dataclass(frozen=True)
class Project:
    folder: Path
    # Where the checkout is, which differs from `folder` when the source is an archive.
    home: Path
    files: Sequence[str]
    build_dir: str
    rules: Rules

    @cached_property
    def known(self) -> frozenset[str]:
        return frozenset(self.files)

    @cached_property
    def modules(self) -> list[str]:
        """Its Python files. A link is the file that it leads to, over again."""
        python = (
            name for name in self.files if name.endswith((".py", ".pyw")) and name.isprintable()
        )
        return [name for name in python if not os.path.islink(self.folder / name)]

    @cached_property
    def importable(self) -> dict[str, list[str]]:
        """The folders from which each path could be imported: "pkg/a.py" from ["src/"]."""
        build = "" if self.build_dir == "." else f"{self.build_dir}/"
        usual = {"", "src/", "lib/", "python/", build, f"{build}src/"}
        roots = defaultdict(list)
        for file in self.files:
            root = ""
            for part in file.split("/"):
                # A lone name says too little to be looked for in every folder.
                if "/" in file[len(root) :] or root in usual:
                    roots[file[len(root) :]].append(root)
                root += f"{part}/"
                if f"{root}__init__.py" in self.known:
                    break
        return dict(roots)

    def read(self, file: str) -> bytes:
        return (self.folder / file).read_bytes()


@contextmanager
def inside(folder: Path) -> Iterator[None]:
    """coverage.py reads settings and names files from the working directory."""
    before = os.getcwd()
    os.chdir(folder)
    sys.path.append(str(folder))  # A plugin may be a file of the project.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        sys.path.remove(str(folder))
        os.chdir(before)


def read_rules(folder: Path) -> Rules:
    with inside(folder):
        try:
            cov: Any = Coverage(data_file=None)
            wanted = cov.get_option("run:plugins")
            plugins = list(filter(_is_installed, wanted))
            cov.set_option("run:plugins", plugins)
            cov.get_exclude_list()  # Loads the plugins, which may change settings.
        except (CoverageException, ValueError) as error:
            raise UsageError(f"The coverage.py settings in {folder} are wrong: {error}") from None

    def joined(*names: str) -> list[str]:
        return [each for name in names for each in cov.get_option(name) or ()]

    source, packages = joined("run:source", "run:source_dirs"), joined("run:source_pkgs")
    # coverage.py ignores run.include where it has a source.
    includes = [[] if source or packages else joined("run:include"), joined("report:include")]
    return Rules(
        source=source,
        source_packages=packages,
        includes=list(filter(None, includes)),
        omit=joined("run:omit", "report:omit"),
        paths=list(cov.get_option("paths").values()),
        plugins=plugins,
        missing_plugins=[each for each in wanted if each not in plugins],
        fail_under=cov.get_option("report:fail_under") or None,
    )


def _is_installed(module: str) -> bool:
    try:
        importlib.import_module(module)
    except ImportError:
        return False
    return True
