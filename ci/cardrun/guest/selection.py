"""Which tests a selector stands for. The host uses this too.

A selector is a folder, a file or the start of a test id, as in `exclude` or on the command line.
"""

import re


def selects(selector: str, test_id: str) -> bool:
    """* stands for any text. Brackets are plain characters, since parameters' ids have them."""
    if selector == ".":
        return True

    literal_parts = selector.removeprefix("./").rstrip("/").split("*")
    pattern = ".*".join(re.escape(part) for part in literal_parts)
    return re.match(rf"{pattern}($|/|::|\[)", test_id) is not None
