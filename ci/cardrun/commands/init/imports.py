"""What a project's tests import. A search of their text costs far less than parsing them again."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from cardrun.commands.init.setup_files import read_if_present


class SuiteSources:
    """The tests and their conftest.py files. They are read when first needed."""

    def __init__(self, root: Path, files: Sequence[str]) -> None:
        self._root = root
        self._files = files

    @cached_property
    def texts(self) -> list[str]:
        return [read_if_present(self._root / file) for file in self._files]

    def imports(self, module: str) -> bool:
        """An import that is indented, as under a `try` or in a test, may be optional."""
        statement = re.compile(
            rf"^(import +([\w.]+, *)*|from +){re.escape(module)}\b", re.MULTILINE
        )
        return any(module in text and statement.search(text) for text in self.texts)
