"""`doctor --run`: starting a process on leased cards as a job would, and checking what it sees."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import CardrunError, Unavailable
from cardrun.base.files import make_empty
from cardrun.base.text import plural
from cardrun.commands.doctor.checklist import Checklist, Finding, ok, problem, warning
from cardrun.envs.runtime import make_runtime, user_name
from cardrun.guest.protocol import JOB_FILE
from cardrun.hardware.cards import Card, describe_cards
from cardrun.hardware.leasing.leased import LeasedCards
from cardrun.hardware.leasing.leases import Ledger, Ticket
from cardrun.hardware.leasing.pool import Pool
from cardrun.job.execute.frameworks import ask_frameworks
from cardrun.job.execute.launch import Starter
from cardrun.job.prepare.cards import card_pool, view_of_host
from cardrun.job.prepare.plan import Plan
from cardrun.model.jobs import Job, Pipeline, on_one_node
from cardrun.stage.context import Context
from cardrun.suite.arguments import PytestArguments
from cardrun.suite.discover.discovery import PytestSettings

_WAIT_SECONDS = 20.0
_PROCESS_SECONDS = 180.0
_NVIDIA_UUID_LENGTH = 40


@dataclass(frozen=True)
class Trial:
    """One process, and what `guest/framework.py` has answered in it."""

    job: str
    simulated: bool
    # The host's indices of the cards that it held.
    held: list[int]
    python: str
    variables: dict[str, str]
    framework: str | None
    # The `name`, `uuid` and `bus` of each card that the framework sees, as far as it tells them.
    cards: list[dict[str, str]]


def prove_backend(context: Context, pipeline: Pipeline, checklist: Checklist) -> list[Trial]:
    job = max(on_one_node(pipeline.jobs_with_tests) or [pipeline.unit], key=lambda job: job.cards)
    title = f"{pipeline.backend.name} run"
    trials = []

    try:
        with ExitStack() as stack:
            lock = stack.enter_context(context.state.lock(job.name, context.console))
            pool = card_pool(context.settings, context.host.environ, job.backend.name, job)
            starter = _starter(context, job, pool, lock)
            leased = _lease(pool, job, starter, context.console, stack)
            starter.shell = replace(starter.shell, locks=[lock, *leased.locks])

            # A wrong numbering shows only where the cards do not start at the host's first.
            for cards in dict.fromkeys([tuple(leased.cards), tuple(leased.cards[-1:])]):
                trials.append(_run(starter, cards))
                checklist.add(title, judge(trials[-1], cards, job))
    except (CardrunError, OSError) as error:
        checklist.add(title, problem(str(error)))
    return trials


def judge(trial: Trial, cards: Sequence[Card], job: Job) -> Finding:
    has_real_cards = job.backend.vendor.has_cards and not job.is_simulated
    held = describe_cards(cards) if job.backend.vendor.has_cards else "no card"
    if job.is_simulated:
        held = f"simulated {held}"

    variables = " ".join(f"{name}={value}" for name, value in sorted(trial.variables.items()))
    text = f"{trial.python} on {held} gets {variables}"
    if trial.framework is None:
        text += (
            "\nIt has no torch, paddle or jax to ask. If a job installs one, run that job first."
        )
        return warning(text) if has_real_cards else ok(text)

    text += f"\n{trial.framework} sees {plural(len(trial.cards), 'card')}"
    text += "".join(f"\n  {' '.join(card.values()).strip()}" for card in trial.cards)

    if not has_real_cards:
        return warning(f"{text}\nThe job has no lease on those.") if trial.cards else ok(text)
    if len(trial.cards) != len(cards):
        return problem(
            f"{text}\nIt should see {len(cards)}. Check that the framework is built for these "
            "cards. If it is, please report this with the output of `cardrun doctor --run --json`."
        )
    if not all(any(_may_be(seen, card) for card in cards) for seen in trial.cards):
        names = ", ".join(card.key for card in cards)
        return problem(f"{text}\nThose are not the leased cards, which are {names}.")
    return ok(text)


def _may_be(seen: dict[str, str], card: Card) -> bool:
    if card.bus and seen.get("bus"):
        return card.bus.startswith(f"pci-{seen['bus']}")

    # Only NVIDIA's ids are spelt alike by the tool and by the framework.
    if card.uuid and card.uuid.startswith("GPU-") and len(card.uuid) == _NVIDIA_UUID_LENGTH:
        return card.uuid.endswith(seen.get("uuid", ""))
    return True


def _starter(context: Context, job: Job, pool: Pool, lock: int) -> Starter:
    settings = context.settings
    runtime = make_runtime(job, settings, context.host.environ, context.state, context.console)
    folder = make_empty(context.state.work(job.name) / "doctor")
    shell = runtime.shell(make_empty(folder / "source"), folder / "logs/doctor.log", lock)

    python = Path(runtime.venv.interpreter.executable)
    if runtime.venv.python.is_symlink():
        python = runtime.venv.python
        # A job that was killed leaves this file, and our process would take it for its job.
        (runtime.venv.folder / JOB_FILE).unlink(missing_ok=True)

    return Starter(
        job=job,
        plan=Plan(PytestSettings()),
        arguments=PytestArguments(),
        python=python,
        shell=replace(shell, timeout=_PROCESS_SECONDS),
        ledger=Ledger(context.host.lock_dir),
        owner=Ticket("doctor", user_name(), os.getpid(), str(settings.root)),
        host=view_of_host(settings, job, pool, context.console),
    )


def _lease(
    pool: Pool, job: Job, starter: Starter, console: Console, stack: ExitStack
) -> LeasedCards:
    """Take the job's number of cards, or two, if they are free. Otherwise wait for one."""
    ledger, owner = starter.ledger, starter.owner
    if pool.vendor.has_cards:
        for count in sorted({job.cards, 2} - {0, 1}, reverse=True):
            with suppress(Unavailable):
                return stack.enter_context(pool.lease(count, ledger, owner, 0, console.say))

    timeout = min(job.settings.lease_timeout, _WAIT_SECONDS)
    return stack.enter_context(pool.lease(1, ledger, owner, timeout, console.say))


def _run(starter: Starter, cards: Sequence[Card]) -> Trial:
    job = starter.job
    held = [card.index for card in cards]
    return Trial(job.name, job.is_simulated, held, **ask_frameworks(starter, cards, "compute"))
