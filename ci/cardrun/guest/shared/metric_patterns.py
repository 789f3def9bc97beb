"""Taking metrics from a test's output."""

import re
from collections.abc import Mapping

# Where pytest does not capture the output, a line of this and a test's id comes before it.
OUTPUT_MARK = "cardrun: output of "


def find_metrics(patterns: Mapping[str, str], output: str) -> dict[str, str]:
    """The last match counts, since earlier ones are often a progress line's."""
    found = {}
    for name, pattern in patterns.items():
        for match in re.finditer(pattern, output, re.MULTILINE):
            found[name] = match[1] or ""
    return found
