"""Asking a job's frameworks about its cards, in a process like that of a test."""

import json
import shlex
import shutil
from collections.abc import Sequence
from typing import Any, Literal

from cardrun.base.errors import Unavailable
from cardrun.guest import framework
from cardrun.hardware.cards import Card, describe_cards
from cardrun.job.execute.launch import Starter
from cardrun.suite.schedule.batches import Batch
from cardrun.suite.schedule.demand import Demand


def ask_frameworks(
    starter: Starter, cards: Sequence[Card], question: Literal["count", "compute"]
) -> Any:
    """Return the answer of `guest/framework.py`."""
    folder = starter.shell.cwd.parent
    # A container sees this folder, and not the one in which cardrun is installed.
    program = shutil.copyfile(framework.__file__, folder / "ask_frameworks.py")
    answer_file = folder / "frameworks.json"
    command = shlex.join([str(starter.python), str(program), question, str(answer_file)])

    batch = Batch("frameworks", Demand(len(cards)), 0, command=command)
    with starter.running(batch, cards) as process:
        result = process.shell.check(process.wait(), "The process")

    if not result.ok:
        raise Unavailable(
            f"The process that asked the frameworks about {describe_cards(cards)} "
            f"{result.cause(process.shell.timeout)}:\n{process.shell.tail()}"
        )
    return json.loads(answer_file.read_bytes())


def check_frameworks_see(starter: Starter, cards: Sequence[Card]) -> None:
    """Call this if the tests have passed, and the probe has shown no use of their cards."""
    counts: dict[str, int] = ask_frameworks(starter, cards, "count")
    if counts and not any(counts.values()):
        job = starter.job
        raise Unavailable(
            "The tests did not use their cards: no card's memory was used, and "
            f"{' and '.join(counts)} can see no {job.backend.vendor.name} card. Install a build "
            "for these cards, or use the vendor's with 'python' and 'system-site-packages'. If the "
            "cases need no card, mark them cards(0). To check: "
            f"cardrun doctor --backend {job.backend.name} --run"
        )
