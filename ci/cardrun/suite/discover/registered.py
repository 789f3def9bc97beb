"""Finding the markers that a project registers itself, without running its conftest.py."""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path

from cardrun.base.files import parent_folders
from cardrun.guest.shared.marker_names import claimed_names


def registered_by_project(
    root: Path, paths: Sequence[str], setting: str | Sequence[str]
) -> tuple[str, ...]:
    """`setting` is pytest's `markers`. Only the names that cardrun has too are returned."""
    lines = setting.splitlines() if isinstance(setting, str) else [*map(str, setting)]
    for folder in {folder for path in paths for folder in (path, *parent_folders(path))}:
        conftest = root / folder / "conftest.py"
        if conftest.is_file():
            lines += _lines_in_conftest(conftest.read_bytes())
    return tuple(sorted(claimed_names(lines)))


def _lines_in_conftest(source: bytes) -> Iterator[str]:
    """The texts like "name: description" in the functions that register markers."""
    if b"addinivalue_line" not in source:
        return
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError):
        return  # pytest will say what is wrong.

    for function in module.body:
        nodes = list(ast.walk(function))
        if any(getattr(node, "attr", None) == "addinivalue_line" for node in nodes):
            for node in nodes:
                if isinstance(node, ast.Constant) and ":" in str(node.value):
                    yield str(node.value)
                elif isinstance(node, ast.Call) and len(node.args) == 2:
                    yield from _marker_in(*node.args)


def _marker_in(setting: ast.expr, line: ast.expr) -> Iterator[str]:
    if getattr(setting, "value", None) == "markers" and isinstance(line, ast.Constant):
        yield str(line.value)
