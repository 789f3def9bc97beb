"""Which pieces a selector reaches, as far as that can be told without importing their files."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from cardrun.guest.shared.selection import Selectors
from cardrun.suite.discover.outline import enclosing_names
from cardrun.suite.route.routing import Piece
from cardrun.suite.schedule.batches import Batch


class PieceSelectors:
    """Matches many selectors with many pieces, without comparing each pair."""

    def __init__(self, selectors: Sequence[str]) -> None:
        self._whole = Selectors(selectors)
        self._by_file = _ShortenedSelectors(selectors, cut_at="::")
        self._by_function = _ShortenedSelectors(selectors, cut_at="[")

    def surely_matching(self, piece: Piece) -> set[str]:
        """The selectors of the tests that we see in the piece."""
        selectors = set()
        for test in piece.tests:
            selectors.update(self._whole.matching(piece.test_id(test)))
        return selectors

    def possibly_matching(self, piece: Piece) -> set[str]:
        """Those that may match a test once pytest has added parameters and inherited tests."""
        selectors = set()
        for test in piece.tests:
            selectors.update(self.matching_function(piece.test_id(test)))

        selectors.update(
            each for each in self.matching_file(piece.file) if _would_run_in(each, piece)
        )
        return selectors

    def matching_function(self, test_id: str) -> list[str]:
        """Those that match a test, whichever of its parameters they name."""
        return self._by_function.matching(test_id)

    def matching_file(self, file: str) -> list[str]:
        """Those that match a file or a command, whichever of its tests they name."""
        return self._by_file.matching(file)

    def wants(self, batch: Batch) -> bool:
        """Whether a job that is narrowed to the selectors needs a batch of one piece or command."""
        if batch.runs_other_files or any(map(self.matching_file, batch.other_files)):
            return True
        if not batch.pieces:
            return bool(self.matching_file(batch.name))

        (piece,) = batch.pieces
        return bool(self.possibly_matching(piece))


class _ShortenedSelectors:
    """Matches the part of each selector before a separator, and gives the whole selectors."""

    def __init__(self, selectors: Iterable[str], cut_at: str) -> None:
        self._whole_selectors = defaultdict(list)
        for selector in selectors:
            self._whole_selectors[selector.partition(cut_at)[0]].append(selector)
        self._starts = Selectors(self._whole_selectors)

    def matching(self, test_id: str) -> list[str]:
        selectors = []
        for start in self._starts.matching(test_id):
            selectors += self._whole_selectors[start]
        return selectors


def _would_run_in(selector: str, piece: Piece) -> bool:
    """Whether the test that a selector names in the piece's file, if it exists, would run there."""
    test = selector.partition("::")[2].partition("[")[0]
    known = [name for name in enclosing_names(test) if name in piece.decisions]
    return piece.decisions[known[-1]].runs
