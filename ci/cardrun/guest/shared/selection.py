"""Which tests a selector stands for.

A selector is a folder, a file or the start of a test id, as in `exclude` or on the command line.
* stands for any text. Brackets are plain characters, since parameters' ids have them.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

# Where a selector may end in a test's id. pytest-xdist appends "@group" to some ids.
_BOUNDARY = r"$|/|::|\[|@"
_BOUNDARIES = re.compile(_BOUNDARY)


class Selectors:
    """Finds the selectors of a test in a time that does not grow with the number of plain ones."""

    def __init__(self, selectors: Iterable[str]) -> None:
        # Each selector is kept with its position, so that matches come in the given order.
        self._plain: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        self._patterns: list[tuple[re.Pattern[str], tuple[int, str]]] = []

        for position, selector in enumerate(selectors):
            text = "*" if selector == "." else selector.removeprefix("./").rstrip("/")
            if "*" in text:
                regex = ".*".join(re.escape(part) for part in text.split("*"))
                self._patterns.append((re.compile(f"{regex}({_BOUNDARY})"), (position, selector)))
            else:
                self._plain[text].append((position, selector))

    def matching(self, test_id: str) -> list[str]:
        matches = [entry for pattern, entry in self._patterns if pattern.match(test_id)]
        if self._plain:
            for boundary in _BOUNDARIES.finditer(test_id):
                matches += self._plain.get(test_id[: boundary.start()], ())
        return [selector for _, selector in sorted(matches)]


def selects(selector: str, test_id: str) -> bool:
    return bool(Selectors([selector]).matching(test_id))
