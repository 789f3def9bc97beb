"""Sparing coverage.py work that changes nothing in its data, through its private API."""

import os
from types import FrameType
from typing import Any

import coverage

from .journal import may_use_private_api


def start_with_shortcuts(cov: Any) -> None:
    collector_module: Any = coverage.collector
    is_known = hasattr(collector_module, "short_stack") and hasattr(cov, "_should_trace")
    if not may_use_private_api() or not is_known:
        cov.start()
        return

    # A plugin may want any file.
    if not cov.get_option("run:plugins") and not cov.get_option("run:debug"):
        cov._should_trace = _QuickRefusal(cov).should_trace

    # A new collector notes the stack, for debugging. The frames of a .pth file have no source, and
    # the search for it is a tenth of a process's start.
    short_stack = collector_module.short_stack
    collector_module.short_stack = lambda *args, **kwargs: ""
    try:
        cov.start()
    finally:
        collector_module.short_stack = short_stack


class _QuickRefusal:
    """Turns down other packages' files, of which torch alone imports a thousand.

    coverage.py resolves every part of each file's path, while this does so once for each folder.
    """

    def __init__(self, cov: Any) -> None:
        self._cov = cov
        self._ask_coverage = cov._should_trace
        self._real_folders: dict[str, str] = {}
        # Tests may patch these, so we keep the originals.
        self._is_link = os.path.islink
        self._real_path = os.path.realpath

    def should_trace(self, filename: str, frame: FrameType | None) -> Any:
        rules = getattr(self._cov, "_inorout", None)
        include = getattr(rules, "include_match", None)
        # coverage.py prefers a module's __file__ to the name in its code.
        module_file = frame.f_globals.get("__file__") if frame else None
        is_plain = module_file == filename and filename.startswith("/") and filename.endswith(".py")
        if not rules or not include or not is_plain or self._is_link(filename):
            return self._ask_coverage(filename, frame)

        folder, _, name = filename.rpartition("/")
        if folder not in self._real_folders:
            self._real_folders[folder] = self._real_path(f"{folder}/").rstrip("/")
        if include.match(f"{self._real_folders[folder]}/{name}"):
            return self._ask_coverage(filename, frame)

        return coverage.disposition.disposition_init(rules.disp_class, filename)
