"""The files that a build may read for another purpose than to ship them.

The search starts at the build files, and follows what they name and import. It errs towards
finding too much, which costs a build. Finding too little would leave a wheel stale.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from cardrun.base.files import parent_folders
from cardrun.base.toml import strings_in
from cardrun.config.job_settings import JobSettings
from cardrun.source.tree import SourceTree
from cardrun.wheels.build.scripts import Script, read_script
from cardrun.wheels.overlay.wheel_copies import is_test_or_doc

_BUILD_FILE = re.compile(
    r"""(.*/)?( setup\.(py|cfg) | pyproject\.toml | MANIFEST\.in | (hatch|pdm)_build\.py
              | hatch\.toml | CMakePresets\.json | meson[._]options(\.txt)? | Cargo\.(toml|lock)
              | [^/]*(requirements|constraints)[^/]*\.(txt|in) | requirements/.*\.(txt|in)
              | \.git(ignore|attributes|modules|_archival\.txt)
              | (LICEN[CS]E|COPYING|NOTICE|AUTHORS)[^/]* | LICENSES/.* )
    """,
    re.VERBOSE,
)
# These take part in the build wherever they are, since others include them without their names.
_NATIVE_BUILD_FILE = re.compile(
    r"(.*/)?(CMakeLists\.txt|meson\.build|build\.rs|BUILD(\.bazel)?|[^/]+\.(cmake|mk|bzl))"
)
_STARTING_FILES = ("setup.py", "hatch_build.py", "pdm_build.py", "hatch.toml", "Cargo.toml")
_COMPILED_SOURCE = re.compile(
    r""".*\.( [ch](c|h|pp|xx|\+\+)? | cuh? | hip | xpu | mlu | mu | sycl | cl | metal | mm? | in[cl]
            | [it]pp | s | asm | ptx | f(90|95|03)? | rs | go | zig | pyx | px[di] | i | proto
            | fbs | td )
    """,
    re.VERBOSE | re.IGNORECASE,
)
# C, assembly, Rust and Cython take in other files with these.
_INCLUDE = re.compile(
    rb"""(?:include|embed|incbin|include_(?:str|bytes)!\()\s*\\?["'<]([^"'>\\\n]+)"""
)
_SCRIPT_SUFFIXES = (".py", ".sh", ".bash", "Makefile")
# These tables of pyproject.toml name files, but take no part in building a wheel.
_IDLE_TABLE = re.compile(
    r"ruff|black|isort|mypy|(based)?pyright|ty|pylint|flake8|yapf\w*|pytest|coverage|tox|codespell"
    r"|typos|cardrun|cibuildwheel|towncrier|bumpversion|envs|sdist|urls|exclude[\w-]*"
)
# In these settings, a dotted name is an object that the backend imports.
_OBJECT_KEYS = ("attr", "cmdclass", "build-backend", "getter")
_SETUP_CFG_SECTION = re.compile(r"(?ms)^\[(?:metadata|options|build|bdist)[^\n]*\n.*?(?=^\[|\Z)")
_LITERAL_VERSION = re.compile(r"""(?mi)^_*version_*\s*(:\s*\w+\s*)?=\s*["']""")


@dataclass
class BuildInputs:
    """Each dictionary gives, for a file, the end of a sentence that says how the build uses it."""

    used: dict[str, str] = field(default_factory=dict)
    # A build file has these files' names.
    named: dict[str, str] = field(default_factory=dict)
    # The build finds these by a pattern or in a folder, most often only to ship them.
    searched: dict[str, str] = field(default_factory=dict)


def find_build_inputs(
    tree: SourceTree, settings: JobSettings, pyproject: Mapping[str, Any], shipped: Collection[str]
) -> BuildInputs:
    """`shipped` are the files of which the wheel has a copy."""
    search = _BuildSearch(tree, settings.build_dir, shipped)
    search.add_build_files()

    if settings.build:
        search.add_command(settings.build)
    search.add_settings(pyproject)

    search.follow()
    return search.inputs


class _BuildSearch:
    def __init__(self, tree: SourceTree, build_dir: str, shipped: Collection[str]) -> None:
        self.inputs = BuildInputs()
        self._tree = tree
        self._files = set(tree.files)
        self._build_dir = build_dir
        self._shipped = shipped
        # The scripts to read, each with whether the imports in its functions count.
        self._pending: list[tuple[str, bool]] = []

        self._files_named: dict[str, list[str]] = defaultdict(list)
        for file in tree.files:
            self._files_named[posixpath.basename(file)].append(file)

    def add_build_files(self) -> None:
        starting_files = {self._in_build_dir(name) for name in _STARTING_FILES}

        for file in self._tree.files:
            if file in starting_files or _NATIVE_BUILD_FILE.fullmatch(file):
                self.inputs.used[file] = "it is a build file"
                self._pending.append((file, True))
            elif _BUILD_FILE.fullmatch(file):
                self.inputs.used[file] = "it is a build file"
            elif _COMPILED_SOURCE.fullmatch(file):
                self.inputs.used[file] = "a compiler may read it"
                self._add_included(file)

    def add_command(self, command: str) -> None:
        if re.search(r"\bmake\b", command):
            command += " Makefile"
        self._add_script(self._in_build_dir("the build command"), read_script("", command))

    def add_settings(self, pyproject: Mapping[str, Any]) -> None:
        """Add what pyproject.toml and setup.cfg name."""
        file = self._in_build_dir("pyproject.toml")
        settings = []
        for keys, value in strings_in(pyproject):
            if not any(_IDLE_TABLE.fullmatch(key) for key in keys):
                settings.append((keys, value))
        self._add_script(file, read_script("", "\n".join(value for _, value in settings)))

        for keys, value in settings:
            if set(keys).intersection(_OBJECT_KEYS):
                self._add_object(file, value, is_run="attr" not in keys)

        # flit takes the version and the summary from the package's first module.
        project = pyproject.get("project", {})
        if "flit" in str(pyproject.get("build-system")) and project.get("dynamic"):
            module = pyproject.get("tool", {}).get("flit", {}).get("module", project)
            self._add_object(file, module.get("name", "").replace("-", "_"), is_run=False)

        file = self._in_build_dir("setup.cfg")
        text = "".join(_SETUP_CFG_SECTION.findall(self._read(file).decode(errors="replace")))
        self._add_script(file, read_script("", text))
        for name in re.findall(r"attr:\s*([\w.]+)", text):
            self._add_object(file, name, is_run=False)

    def follow(self) -> None:
        seen = set()
        for file, is_run in self._pending:
            if (file, is_run) in seen:
                continue
            seen.add((file, is_run))

            text = self._read(file).decode(errors="replace")
            # Build files read such a module for its version, and do not import it.
            if not is_run and _LITERAL_VERSION.search(text):
                continue

            script = read_script(file, text)
            if is_run:
                script.imports |= script.late_imports
            self._add_script(file, script)

    def _add_included(self, source: str) -> None:
        for path in _INCLUDE.findall(self._read(source)):
            name = path.decode(errors="replace")
            if not _COMPILED_SOURCE.fullmatch(name):
                for file in self._files_ending_in(name):
                    self.inputs.used.setdefault(file, f"{source} includes it")

    def _add_object(self, owner: str, name: str, *, is_run: bool) -> None:
        for file in self._modules(owner, name.partition(":")[0]):
            self.inputs.used.setdefault(file, f"{owner} has the build read it")
            self._pending.append((file, is_run))

    def _add_script(self, owner: str, script: Script) -> None:
        inputs = self.inputs
        for name in script.imports:
            for file in self._modules(owner, name):
                inputs.used.setdefault(file, f"the build imports it from {owner}")
                self._pending.append((file, True))

        words = {word for path in script.paths for word in path.split("/")}
        for path in script.paths:
            is_pattern = "*" in path or "?" in path
            if is_pattern and re.search(r"\.\w+$", path):
                found = inputs.used if script.writes_files else inputs.searched
                for file in self._likeliest(owner, path, self._files_matching(path), words):
                    found.setdefault(file, f"{owner} looks for {path}")
            elif not is_pattern:
                self._add_named(owner, path, words)

        if script.folders:
            folders = {self._in_build_dir(folder) for folder in script.folders} | script.folders
            folders.discard(".")
            for file in self._tree.files:
                if not folders.isdisjoint(parent_folders(file)):
                    inputs.searched.setdefault(file, f"{owner} may search its folder")

    def _add_named(self, owner: str, path: str, words: set[str]) -> None:
        candidates = self._files_ending_in(path)
        likeliest = self._likeliest(owner, path, candidates, words)
        is_any_package = not likeliest and posixpath.basename(path) == "__init__.py"
        if is_any_package:
            # Every package has one, and a build at most reads the outermost.
            depth = min((file.count("/") for file in candidates), default=0)
            likeliest = [file for file in candidates if file.count("/") == depth]

        for file in likeliest or candidates:
            self.inputs.named.setdefault(file, f"{owner} names it")
            if file.endswith(_SCRIPT_SUFFIXES) and not is_any_package:
                self._pending.append((file, file not in self._shipped))

    def _likeliest(
        self, owner: str, path: str, candidates: list[str], words: set[str]
    ) -> list[str]:
        """A script may join a path from parts. Then it also has the name of the file's folder."""
        folder = posixpath.dirname(posixpath.normpath(f"{posixpath.dirname(owner)}/./{path}"))
        own_folders = {folder.lstrip("/"), posixpath.dirname(owner)}

        likeliest = []
        for file in candidates:
            parent = posixpath.dirname(file)
            parts = parent.removeprefix(f"{posixpath.dirname(owner)}/").split("/")
            is_spelt = not words.isdisjoint(parts if "**" in path else parts[-1:])
            # There are so many of these that one folder's name would often fit by chance.
            if is_test_or_doc(file) or file.endswith("/__init__.py"):
                is_spelt = is_spelt and parts[0] in {*words, "src"}

            if is_spelt or parent in own_folders:
                likeliest.append(file)
        return likeliest

    def _files_ending_in(self, path: str) -> list[str]:
        ending = _ending(path)
        namesakes = self._files_named.get(posixpath.basename(ending), [])
        # The path may start with a folder that a variable names, or that the project lacks.
        return [file for file in namesakes if _share_ending(file, ending)]

    def _files_matching(self, pattern: str) -> list[str]:
        pattern = "*/" + _ending(pattern).replace("**/", "*")
        return [file for file in self._tree.files if fnmatchcase(f"/{file}", pattern)]

    def _modules(self, owner: str, name: str) -> Iterator[str]:
        """The files that importing a dotted name may run. Its end may be an object's name."""
        parts = name.lstrip(".").split(".")
        level = len(name) - len(name.lstrip("."))

        if level:
            package = posixpath.dirname(owner)
            for _ in range(level - 1):
                package = posixpath.join(package, "..")
            roots = {package}
            parts = ["", *parts]
        else:
            roots = self._import_roots(owner, parts[0])

        for root in roots:
            path = root or "."
            for part in parts:
                path = posixpath.normpath(f"{path}/{part}")
                files = (f"{path}.py", f"{path}/__init__.py", f"{path}/__main__.py")
                yield from self._files.intersection(files)

    def _import_roots(self, owner: str, top_name: str) -> set[str]:
        """A script may add any folder to sys.path, but hardly one inside a package."""
        roots = {".", self._build_dir, self._in_build_dir("src"), posixpath.dirname(owner)}
        modules = self._files_named.get(f"{top_name}.py", [])
        packages = [posixpath.dirname(file) for file in self._files_named.get("__init__.py", [])]

        for path in [*modules, *[path for path in packages if path.endswith(f"/{top_name}")]]:
            folder = posixpath.dirname(path)
            if f"{folder}/__init__.py" not in self._files:
                roots.add(folder)
        return roots

    def _in_build_dir(self, name: str) -> str:
        return posixpath.normpath(f"{self._build_dir}/{name}")

    def _read(self, file: str) -> bytes:
        path = self._tree.folder / file
        return path.read_bytes() if path.is_file() else b""


def _ending(path: str) -> str:
    return "/".join(part for part in path.split("/") if part not in ("", ".", ".."))


def _share_ending(file: str, path: str) -> bool:
    return f"/{file}".endswith(f"/{path}") or path.endswith(f"/{file}")
