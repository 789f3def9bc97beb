"""The hook: noting what a process looks at, so that the host knows what its work depends on.

Each note is a line of JSON. A build, or a test process, shares one file with its Python children.
"""

import json
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

from .ancestors import inherited_variable
from .protocol import LOGS_VARIABLE, NO_OWNER, WATCH_FILE, NoteKind, Watch
from .wrapping import wrap

_PATH_MODULES = (
    *("os", "pathlib", "glob", "genericpath", "posixpath"),
    *("shutil", "tempfile", "zipfile", "codecs", "contextlib"),
)
# These look at every folder on sys.path. What matters there shows as an import.
_IMPORTERS = ("importlib._bootstrap", "_frozen_importlib")
_IMPORT_SYSTEM = (*_IMPORTERS, "importlib.metadata", "importlib_metadata")
# These functions of importlib.metadata return nothing of the long description.
_HEADER_READERS = ("version", "name", "requires")


def find_owner() -> str:
    """The name of the test process that this one descends from."""
    return os.path.basename(inherited_variable(LOGS_VARIABLE) or NO_OWNER)


def watch_build() -> None:
    with suppress(FileNotFoundError), open(os.path.join(sys.prefix, WATCH_FILE), "rb") as file:
        # Python reads a virtual environment's .pth files twice.
        if not any(isinstance(finder, _Watcher) for finder in sys.meta_path):
            start_watching(json.load(file), NO_OWNER, is_test_process=False)


def start_watching(watch: Watch, owner: str, *, is_test_process: bool) -> None:
    watcher = _Watcher(watch, owner, is_test_process)
    watcher.note("start")
    # Python lists a folder only once, and has searched those of PYTHONPATH already.
    for folder in list(sys.path_importer_cache):
        watcher.note_path("search", folder)

    sys.addaudithook(watcher.hear)
    # This finder comes last, so it is asked only for modules that do not exist.
    sys.meta_path.append(watcher)
    _watch_variables(tuple(watch["variables"]), watcher)

    # Python has no audit event for asking whether a file exists.
    abilities = (
        os.supports_fd,
        os.supports_dir_fd,
        os.supports_follow_symlinks,
        os.supports_effective_ids,
    )
    classes = [
        value
        for module in filter(None, map(sys.modules.get, ("pathlib", "glob")))
        for value in vars(module).values()
        if isinstance(value, type)
    ]
    for name in ("stat", "lstat", "access"):
        original = getattr(os, name)
        wrap(os, name, watcher.stat)
        for functions in abilities:
            if original in functions:
                functions.add(getattr(os, name))
        # In some versions of Python, these keep the function that they found on import.
        for kind in classes:
            if getattr(kind, name, None) is original:
                setattr(kind, name, getattr(os, name))


class _Watcher:
    def __init__(self, watch: Watch, owner: str, is_test_process: bool) -> None:
        self._file = os.path.join(watch["notes_folder"], owner)
        self._kept = tuple(watch["kept"])
        own = (
            watch["notes_folder"],
            sys.prefix,
            os.path.dirname(os.__file__),
            "/proc",
            "/sys",
            "/dev",
        )
        self._skipped = (*watch["skipped"], *[folder + os.sep for folder in own])
        self._is_test_process = is_test_process
        self._noted: set[tuple[str, ...]] = set()

        # Tests may patch these, so we keep the originals.
        self._open = os.open
        self._write = os.write
        self._close = os.close
        self._getcwd = os.getcwd
        self._readlink = os.readlink
        self._access = os.access
        self._normpath = os.path.normpath
        self._environ = os.environ
        self._encode = json.JSONEncoder().encode

        self._handlers: dict[str, Callable[..., None]] = {
            "import": self._on_import,
            "open": self._on_open,
            "os.listdir": self._on_list,
            "os.scandir": self._on_list,
            "sqlite3.connect": self._on_connect,
            "ctypes.dlopen": self._on_load,
            "os.symlink": self._on_link,
            "os.link": self._on_link,
            "os.rename": self._on_rename,
            "os.remove": self._on_change,
            "os.mkdir": self._on_mkdir,
            "os.system": self._on_system,
            "os.exec": self._on_exec,
            "os.posix_spawn": self._on_exec,
            "subprocess.Popen": self._on_popen,
        }

    def note(self, kind: NoteKind, *values: str) -> None:
        note = (kind, *values)
        if note in self._noted:
            return

        # The file is opened each time, since daemons close descriptors that they do not know.
        try:
            fd = self._open(self._file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
            try:
                self._write(fd, f"{self._encode(note)}\n".encode())
            finally:
                self._close(fd)
        except OSError:
            return  # We are out of descriptors, and then the process could not open a file either.
        self._noted.add(note)

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        handler = self._handlers.get(event)
        if handler is None:
            return

        # An audit hook's error would become that of the call, which must raise its own.
        try:
            handler(*arguments)
        except (OSError, TypeError, ValueError):
            return

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self.note("module", name.rpartition(".")[2])

    def invalidate_caches(self) -> None:
        pass

    def stat(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with suppress(OSError, TypeError, ValueError):
            path = self._absolute(args[0] if args else kwargs.get("path"))
            if self._is_watched(path) and not self._is_routine((caller := _caller()).module):
                # These give a file's whole status, and not only whether it exists.
                wants_size = (caller.called or original.__name__) in ("stat", "lstat", "getsize")
                self.note("size" if wants_size else "stat", path, caller.package)
        return original(*args, **kwargs)

    def _on_import(self, module: str, *_: object) -> None:
        # A new test file of this name may take the module's place.
        name = module.rpartition(".")[2]
        if name.startswith("test_") or name.endswith("_test"):
            self.note("module", name)

    def _on_open(self, file: object, mode: object, flags: int) -> None:
        path = self._absolute(file)
        if path.endswith(".dist-info/METADATA"):
            self.note("headers" if _wants_only_headers() else "metadata", path)

        if sys.pycache_prefix and path.startswith(sys.pycache_prefix):
            folder, name = os.path.split(path.removeprefix(sys.pycache_prefix.rstrip("/")))
            path = f"{folder}/__pycache__/{name}"
        if not self._is_watched(path):
            return

        if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self.note("read", path, _caller().package)
        if flags & (os.O_WRONLY | os.O_RDWR):
            self.note("write", path, _caller().package)

    def _on_list(self, folder: object) -> None:
        if isinstance(folder, int):
            folder = self._readlink(f"/proc/self/fd/{folder}")
        path = self._absolute(folder or ".")
        if not self._is_watched(path):
            return

        caller = _caller().module
        if caller.startswith(_IMPORTERS):
            self.note("search", path)
        elif not self._is_routine(caller):
            self.note("list", path)

    def _on_load(self, file: object) -> None:
        self.note_path("read", file)

    def _on_connect(self, database: Any) -> None:
        name = os.fsdecode(database)
        if name.startswith("file:"):
            from urllib.parse import unquote, urlsplit

            name = unquote(urlsplit(name).path)
        self.note_path("read", name)

    def _on_link(self, target: Any, link: object, *_: object) -> None:
        self.note_path("write", link)
        # What is read through the link may show under a path that we do not watch.
        self.note_path("read", target)

    def _on_rename(self, old: object, new: object, *_: object) -> None:
        self.note_path("read", old)
        self.note_path("write", old)
        self.note_path("write", new)

    def _on_change(self, file: object, *_: object) -> None:
        self.note_path("write", file)

    def _on_mkdir(self, folder: Any, *_: object) -> None:
        if not self._access(folder, os.F_OK):
            self.note_path("write", folder)

    def _on_system(self, command: object) -> None:
        self._on_popen("/bin/sh", ["/bin/sh", "-c", command], None, None)

    def _on_exec(self, program: object, arguments: Sequence[object], env: Any) -> None:
        self._on_popen(program, arguments, None, env)

    def _on_popen(self, program: Any, arguments: Sequence[Any], cwd: object, env: Any) -> None:
        search_path = (self._environ if env is None else env).get("PATH", os.defpath)
        words = [os.fsdecode(word) for word in (search_path, program, *arguments[1:])]
        self.note("program", self._absolute(cwd or "."), *words)

    def note_path(self, kind: NoteKind, file: object) -> None:
        path = self._absolute(file)
        if self._is_watched(path):
            self.note(kind, path, _caller().package)

    def _absolute(self, file: Any) -> str:
        """Raises TypeError for a descriptor."""
        path = os.fsdecode(file)
        if not path.startswith(os.sep):
            path = f"{self._getcwd()}/{path}"
        return self._normpath(path)

    def _is_watched(self, path: str) -> bool:
        path += os.sep
        return path.startswith(self._kept) or not path.startswith(self._skipped)

    def _is_routine(self, caller: str) -> bool:
        """Whether Python is searching for a module, or pytest for the tests of its plan."""
        if caller.startswith(_IMPORT_SYSTEM) or caller.partition(".")[0] == "coverage":
            return True
        if not caller.startswith("_pytest.") or "PYTEST_CURRENT_TEST" in self._environ:
            return False
        return self._is_test_process or "PYTEST_XDIST_WORKER" in self._environ


def _callers() -> Iterator[tuple[str, CodeType]]:
    """The module and the code of each frame, from the innermost on."""
    frame: Any = sys._getframe(1)
    while frame:
        yield str(frame.f_globals.get("__name__")), frame.f_code
        frame = frame.f_back


class _Caller(NamedTuple):
    """The code on whose behalf a path is looked at."""

    module: str
    # Empty unless it is installed. A project may have a build.py of its own.
    package: str
    # The function of a module such as os.path that it has called, if that is written in Python.
    called: str


def _caller() -> _Caller:
    called = ""
    for module, code in _callers():
        package = module.partition(".")[0]
        if not _works_for_its_caller(module):
            return _Caller(module, package if "-packages/" in code.co_filename else "", called)
        if package in _PATH_MODULES:
            called = code.co_name
    return _Caller("", "", called)


@cache
def _works_for_its_caller(module: str) -> bool:
    is_ours = module.startswith((f"{__package__}.", "_pytest._py."))
    return is_ours or module.partition(".")[0] in _PATH_MODULES


def _wants_only_headers() -> bool:
    for module, code in _callers():
        if module.startswith(_IMPORT_SYSTEM):
            if code.co_name in _HEADER_READERS:
                return True
        elif not _works_for_its_caller(module):
            break
    return False


def _watch_variables(prefixes: tuple[str, ...], watcher: _Watcher) -> None:
    """Note each of these variables that is asked for by name. A copy of them all asks for none."""
    kind: Any = type(os.environ)
    get_value, get_names = kind.__getitem__, kind.__iter__
    # The names that a copy, if one is being made, is going to ask for in turn.
    expected: deque[object] = deque()

    def iterate(environ: object) -> Iterator[object]:
        nonlocal expected
        names = list(get_names(environ))
        expected = deque(names)
        return iter(names)

    def look_up(environ: object, name: object) -> object:
        try:
            is_copying = expected[0] == name and expected.popleft() == name
        except IndexError:
            is_copying = False

        # The names of os.environb are bytes.
        text = os.fsdecode(name) if isinstance(name, (str, bytes)) else ""
        if not is_copying and text.startswith(prefixes):
            watcher.note("variable", text)
        return get_value(environ, name)

    kind.__iter__ = iterate
    kind.__getitem__ = look_up
