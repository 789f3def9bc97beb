"""Telling a bad card from a flaky test, by where a job's processes have failed and passed."""

from dataclasses import dataclass, field

from cardrun.base.text import first_few
from cardrun.suite.schedule.batches import Batch
from cardrun.suite.schedule.demand import Allocation

# How many batches must fail on a card in a row, and pass elsewhere, once it has passed any.
_IN_A_ROW = 2
# As many are enough at any time, if the job has no such failure on another card.
_IN_ALL = 3


@dataclass
class _Failure:
    batch: Batch
    cards: Allocation
    # Its place among the job's ended processes.
    number: int
    # Those of its cards without which the batch has passed later.
    suspects: set[int] = field(default_factory=set)


class CardHealth:
    def __init__(self) -> None:
        self._processes = 0
        self._failures: list[_Failure] = []
        # The number of the last process that has passed on each card.
        self._last_pass: dict[int, int] = {}

    def add_failure(self, batch: Batch, cards: Allocation) -> None:
        self._processes += 1
        self._failures.append(_Failure(batch, cards, self._processes))

    def add_pass(self, batch: Batch, cards: Allocation) -> None:
        self._processes += 1
        self._last_pass.update(dict.fromkeys(cards, self._processes))

        failures = [failure for failure in self._failures if failure.batch.key == batch.key]
        # What has failed and passed on the very same cards is flaky, and says nothing about others.
        if all(failure.cards != cards for failure in failures):
            for failure in failures:
                failure.suspects = set(failure.cards) - set(cards)

    def bad_cards(self) -> set[int]:
        suspects = set().union(*[failure.suspects for failure in self._failures])
        return {card for card in suspects if self._is_bad(card)}

    def warnings(self) -> list[str]:
        cards_by_names: dict[str, set[int]] = {}
        for card in sorted(self.bad_cards()):
            names = first_few(_names(self._evidence_against(card)))
            cards_by_names.setdefault(names, set()).add(card)

        warnings = [
            f"{names} failed on {_describe(cards)} and passed on other cards, so later tests were "
            f"kept off {_describe(cards)}. Check the hardware, unless a test is flaky."
            for names, cards in cards_by_names.items()
        ]
        if not warnings and (cards := self._cards_of_every_failure()):
            warnings.append(
                f"Every failure was on {_describe(cards)}, where no process has passed. Check the "
                "hardware, or set 'retries' to try other cards."
            )
        return warnings

    def _evidence_against(self, card: int) -> list[_Failure]:
        return [failure for failure in self._failures if card in failure.suspects]

    def _is_bad(self, card: int) -> bool:
        if card not in self._last_pass:
            return True

        evidence = self._evidence_against(card)
        since_pass = [failure for failure in evidence if failure.number > self._last_pass[card]]
        if len(_names(since_pass)) >= _IN_A_ROW:
            return True

        all_evidence = [failure for failure in self._failures if failure.suspects]
        return len(_names(evidence)) >= _IN_ALL and len(evidence) == len(all_evidence)

    def _cards_of_every_failure(self) -> set[int]:
        """Without retries, this is all that can point to a card."""
        if len(_names(self._failures)) < _IN_A_ROW or not self._last_pass:
            return set()

        common = set.intersection(*[set(failure.cards) for failure in self._failures])
        return common - self._last_pass.keys()


def _names(failures: list[_Failure]) -> list[str]:
    return sorted({failure.batch.name for failure in failures})


def _describe(cards: set[int]) -> str:
    noun = "cards" if len(cards) > 1 else "card"
    return f"{noun} {','.join(map(str, sorted(cards)))}"
