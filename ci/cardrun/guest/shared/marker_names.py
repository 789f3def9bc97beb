"""cardrun's markers, and the names that a project keeps for itself."""

import re
from collections.abc import Iterable

MARKERS = {
    "cards": "(n): the case needs n cards",
    "memory": "(gib): the case needs at most this much of one card's memory, and may share it",
    "nodes": "(n): the case needs n nodes, each with its cards",
    "launcher": "(name): the test runs on each rank that this launcher starts",
    "backends": "(*names): the test runs on these backends only",
    "skip_backend": "(*names, reason): the test is skipped on these backends",
    "suite": "(name): the test runs only in the jobs of this suite, such as nightly",
    "duration": "(seconds): an estimate of the test's time, used until one is measured",
    "shapes": "(names, shapes): what a benchmark sweeps, unless one shape is given",
}

_NAME = re.compile(r"\s*(\w+)\s*(\(|:|$)")
# A project may register cardrun's markers too, so that pytest knows them without the plugin.
_MEANS_OURS = re.compile(r"cardrun|^\s*cards\(", re.IGNORECASE)


def claimed_names(registered: Iterable[str]) -> set[str]:
    """`registered` are lines of pytest's setting `markers`."""
    matches = [_NAME.match(line) for line in registered if not _MEANS_OURS.search(line)]
    return {match[1] for match in matches if match and match[1] in MARKERS}
