"""What a build's other programs may have read, to judge by the names in the texts that they got.

Neither the watcher nor the hook sees such a program read a variable or an outside file.
"""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cardrun.envs.fingerprint import files_at
from cardrun.envs.watching.outside import CONTENT, Outside

# The names of variables are in capitals, or else they follow one of these signs.
_WORD = re.compile(r"\b_?[A-Z][A-Z0-9_]*\b|(?<=[${\"'])\w+|(?<=\$\()\w+")
# CMake looks for such a package where NAME_DIR and NAME_ROOT say.
_CMAKE_PACKAGE = re.compile(r"(?i)find_package\s*\(\s*(\w+)")
_ABSOLUTE_PATH = re.compile(r"(?:(?<![\w./}>)*$~-])|(?<=-[IL]))(?:/[\w.+@-]+){2,}")
# The host's package list stands for these.
_SYSTEM_FOLDER = re.compile(r"/usr/local|(/usr)?/(s?bin|include|share|lib\w*(/[\w-]+-gnu)?)")
# Compilers look here unasked.
_DEFAULT_FOLDERS = ("/usr/local/include",)
_HOME = re.compile(r"(\$(ENV)?[{(]?HOME[})]?|(?<![\w/])~)(?=/)")
# Who is given an SDK's lib/cmake or bin finds its headers and libraries beside that.
_IN_PREFIX = re.compile(r"(?P<prefix>.+)/(bin|lib|lib64|include|share)(/.*)?")
_PREFIX_FOLDERS = ("include", "lib", "lib64")
# Build tools start these without a file that names them.
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc", "hipcc")
_MAX_SCRIPT_BYTES = 100_000


def words_in(texts: Iterable[str]) -> set[str]:
    """The words by which a program that reads these texts may ask for a variable."""
    words = set()
    for text in texts:
        words.update(_WORD.findall(text))
        for package in _CMAKE_PACKAGE.findall(text):
            words.update([f"{package}_DIR", f"{package}_ROOT", f"{package.upper()}_ROOT"])
    return words


def outside_scripts(
    texts: Iterable[str], programs: Iterable[str], search_path: str, outside: Outside
) -> list[str]:
    """The text of each outside script that these texts name, or that stands for a program."""
    found = [shutil.which(name, path=search_path) for name in (*programs, *_COMPILERS)]
    waiting = _paths_in([*texts, *map(os.path.realpath, filter(None, found))], outside)
    scripts = {}
    while waiting:
        path = waiting.pop()
        file = outside.on_host(outside.name(CONTENT, path))
        if path in scripts or not file or not outside.counts(path):
            continue
        with suppress(OSError):
            is_small = file.is_file() and file.stat().st_size <= _MAX_SCRIPT_BYTES
            text = file.read_text(errors="replace") if is_small else ""
            if not text.startswith("#!") and file.suffix not in (".sh", ".cmake", ".mk"):
                text = ""
            scripts[path] = f"{path}\n{text}" if file.is_file() else ""
            waiting |= _paths_in([text], outside)
    return list(scripts.values())


def folders_named(
    texts: Iterable[str], search_path: str, outside: Outside, started_ns: int
) -> dict[str, list[str]]:
    """The outside paths in these texts, each with the names at its top that the build wrote."""
    paths = {*_DEFAULT_FOLDERS, *_paths_in(texts, outside)}
    for path in [*paths, *search_path.split(os.pathsep)]:
        if match := _IN_PREFIX.fullmatch(path):
            beside = [f"{match['prefix']}/{name}" for name in _PREFIX_FOLDERS]
            paths.update(filter(os.path.isdir, beside))
        if os.path.isdir(f"{path}/.git"):
            paths.update([f"{path}/.git/HEAD", f"{path}/.git/refs"])

    folders = {}
    for path in sorted(paths):
        name = outside.name(CONTENT, path)
        on_host = outside.on_host(name)
        # What starts in no folder of this host is no path, and may be a secret.
        if not on_host or not os.path.exists(Path(*on_host.parts[:2])):
            continue
        if outside.counts(path) and not _SYSTEM_FOLDER.fullmatch(path):
            new = [file for file, status in files_at(on_host) if status.st_ctime_ns >= started_ns]
            folders[name] = sorted({file.partition("/")[0] for file in new})
    return folders


def _paths_in(texts: Iterable[str], outside: Outside) -> set[str]:
    paths = set()
    for text in texts:
        paths.update(_ABSOLUTE_PATH.findall(_HOME.sub(lambda _: outside.home, text)))
        if text.startswith("/") and os.path.exists(text):
            paths.add(text)  # Such a path may be short, or have any character.
    return set(map(os.path.normpath, paths))
