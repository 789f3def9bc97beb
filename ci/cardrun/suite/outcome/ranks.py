"""Joining the events of a launcher's ranks, so that each test has one result: the worst."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise, zip_longest
from typing import Any

from cardrun.guest.protocol import ReportEvent
from cardrun.model.results import Outcome, Reason
from cardrun.suite.outcome.process_record import (
    SUCCESS_CODES,
    TESTS_FAILED,
    ProcessEnd,
    ProcessRecord,
)


@dataclass
class _Rank:
    collected: list[str] | None = None
    # The test that it runs, or the file that it imports.
    busy_with: str | None = None
    tests_done: int = 0
    is_waiting: bool = False
    expects_failure: bool = False
    has_finished: bool = False

    @property
    def has_done_all(self) -> bool:
        return self.has_finished and self.tests_done >= len(self.collected or ())


@dataclass
class _Reports:
    """What the ranks have reported of one test so far."""

    seconds: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    properties: dict[int, dict[str, str]] = field(default_factory=dict)
    # The ranks that have failed, by their messages.
    failures: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    ended: set[int] = field(default_factory=set)


class RanksRecord(ProcessRecord):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.ranks: defaultdict[int, _Rank] = defaultdict(_Rank)
        # The exit codes of the ranks that have ended by themselves, the first one first.
        self.exit_codes: dict[int, int] = {}
        self._promised = 0
        self._started_twice: int | None = None
        self._reports: defaultdict[str, _Reports] = defaultdict(_Reports)
        # The ranks that a failure of the process is put down to.
        self._blamed: list[int] = []

    @property
    def trouble(self) -> object:
        """None, unless the ranks may wait for each other for ever. It changes with the cause."""
        if self._started_twice is not None:
            return "started twice"
        for number, code in self.exit_codes.items():
            if self._has_died(number, code) or not self.ranks[number].has_done_all:
                return number
        return (len(self.results), self.current_test) if self._is_stranded else None

    @property
    def _is_stranded(self) -> bool:
        """Whether a rank waits after an error, and the others need not finish their test."""
        ranks = self.ranks.values()
        if not any(rank.is_waiting for rank in ranks):
            return False
        # One rank's expected failure says nothing about a rank that expects none.
        is_excused = any(test.reason is Reason.EXPECTED_FAILURE for test in self._running.values())
        return not is_excused or all(rank.is_waiting or rank.expects_failure for rank in ranks)

    @property
    def worst_exit(self) -> int | None:
        """The rank that died first, or else the first whose exit code tells of a failure."""
        codes = self.exit_codes
        died = [number for number in codes if self._has_died(number, codes[number])]
        failed = [number for number in codes if codes[number] not in SUCCESS_CODES]
        return next(iter(died + failed), None)

    def add_event(self, event: Any) -> None:
        if "rank" not in event or self._is_stopping:
            super().add_event(event)
            return

        number, kind = event["rank"], event["event"]
        if kind == "rank_started" and number in self.ranks:
            self._started_twice = number
        rank = self.ranks[number]
        if kind == "rank_started":
            self._promised = max(self._promised, event["ranks"])
        elif kind == "rank_exited":
            self.exit_codes[number] = event["code"]
        elif kind in ("waiting", "going_on"):
            rank.is_waiting = kind == "waiting"
        elif kind == "expecting_failure":
            rank.expects_failure = True
        elif kind in ("started", "importing"):
            rank.busy_with = event["id"]
        elif kind == "imported":
            rank.busy_with = None
        elif kind == "collected":
            rank.collected = event["ids"]
        elif kind == "finished":
            rank.has_finished = True
            if not rank.has_done_all:
                # MPI keeps it from exiting until the others do, and they wait for its next test.
                tests = [*self.results.values(), *self._running.values()]
                has_failed = any(test.outcome is Outcome.FAILED for test in tests)
                self.exit_codes[number] = TESTS_FAILED if has_failed else 0
        elif kind == "report":
            event = self._joined(number, event)

        if kind != "imported" or not self._busy_ranks():
            super().add_event(event)

    def end_pytest(self, end: ProcessEnd) -> None:
        """`end` is that of the rank `worst_exit`, unless there is none or the time has run out."""
        if self._started_twice is not None:
            message = f"The launcher started two ranks with the number {self._started_twice}. "
            message += "If it spans nodes, give it {nodes}, {node_rank} and {master_address}"
            self._fail(self._batch_name, Reason.PROCESS_FAILED, message, end)
            return

        worst = self.worst_exit
        has_died = worst is not None and self._has_died(worst, self.exit_codes[worst])
        if end.timed_out or worst is None:
            self._blamed = self._busy_ranks()
            self._session_finished = (
                bool(self.ranks) and self.ranks.keys() == self.exit_codes.keys()
            )
        else:
            self._blamed = [worst]
            self._session_finished = self.ranks[worst].has_finished

        if self._is_stranded and not has_died and not end.timed_out:
            self._end_stranded()
            return

        if not self.failures and not has_died and (problem := self._mismatch()):
            self._blamed = []
            self._fail(self._batch_name, Reason.PROCESS_FAILED, problem, end)
            return
        super().end_pytest(end)

    def _has_died(self, number: int, code: int) -> bool:
        rank = self.ranks[number]
        is_usual_code = code in (*SUCCESS_CODES, TESTS_FAILED)
        return not rank.has_finished or bool(rank.busy_with) or not is_usual_code

    def _busy_ranks(self) -> list[int]:
        return [number for number, rank in self.ranks.items() if rank.busy_with]

    def _joined(self, number: int, report: ReportEvent) -> ReportEvent:
        """A rank's report as one of the whole test, which goes on until all ranks have ended it."""
        reports = self._reports[report["id"]]
        reports.seconds[number] += report["seconds"]
        reports.properties[number] = report["properties"]

        joined = report.copy()
        joined["seconds"] = 0.0
        if report["message"]:
            joined["message"] = f"rank {number}: {report['message']}"
        if report["detail"]:
            alike = reports.failures[report["message"]]
            joined["detail"] = f"On rank {number}:\n{report['detail']}"
            if alike:
                joined["detail"] = f"On rank {number}: the same as on rank {alike[0]}."
            alike.append(number)

        if report["phase"] == "collect":
            # For a file, a later result replaces an earlier one, and the first has the traceback.
            earlier = self.results.get(report["id"])
            if earlier and earlier.detail:
                joined["message"] = earlier.message
                joined["detail"] = f"{earlier.detail}\n\n{joined['detail']}"
            return joined
        if report["phase"] != "teardown":
            return joined

        self.ranks[number].busy_with = None
        self.ranks[number].expects_failure = False
        self.ranks[number].tests_done += 1
        reports.ended.add(number)
        if len(reports.ended) < max(len(self.ranks), self._promised):
            joined["phase"] = "call"
            return joined

        del self._reports[report["id"]]
        joined["seconds"] = max(reports.seconds.values())
        joined["properties"] = {}
        for each in sorted(reports.properties, reverse=True):
            joined["properties"] |= reports.properties[each]
        return joined

    def _end_stranded(self) -> None:
        """The others never came after a rank's error, so that error is the test's result."""
        for test in self._running.values():
            self.ended_in.add(test.id)
            # A plugin has announced a rerun, which never came.
            is_failure = test.outcome is Outcome.FLAKY
            self._add_result(replace(test, outcome=Outcome.FAILED) if is_failure else test)
        self._running.clear()

    def _mismatch(self) -> str | None:
        if missing := set(range(self._promised)) - self.ranks.keys():
            return (
                f"The launcher promised {self._promised} ranks, and {_name(missing)} never started"
            )

        collections = {number: rank.collected for number, rank in sorted(self.ranks.items())}
        for (one, ids), (other, other_ids) in pairwise(collections.items()):
            if ids is None or other_ids is None or ids == other_ids:
                continue
            pairs = zip_longest(ids, other_ids, fillvalue="no further test")
            test, other_test = next(pair for pair in pairs if pair[0] != pair[1])
            return (
                f"The ranks collected different tests: rank {one} has {test} where rank {other} "
                f"has {other_test}. All must have the same tests, in the same order"
            )
        return None

    def _fail(self, test_id: str, reason: Reason, message: str, end: ProcessEnd) -> None:
        if self._blamed:
            message = f"{_name(self._blamed)}: {message}"
        super()._fail(test_id, reason, message, end)


def _name(ranks: Iterable[int]) -> str:
    numbers = [str(number) for number in sorted(ranks)]
    return f"{'rank' if len(numbers) == 1 else 'ranks'} {', '.join(numbers)}"
