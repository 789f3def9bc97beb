"""Showing the host's cards, who holds them and who waits."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import ClassVar, Literal

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.text import suggest
from cardrun.base.tools import ToolNotFound
from cardrun.config.schema import Settings
from cardrun.hardware.cards import Card, describe_models, of_model
from cardrun.hardware.leasing.leases import Ledger, Ticket
from cardrun.hardware.leasing.pool import Pool
from cardrun.hardware.vendors import VENDORS
from cardrun.job.prepare.cards import card_pool
from cardrun.model.jobs import make_backend
from cardrun.stage.context import Context

CardState = Literal["held", "busy", "free", "unknown", "sick"]


@dataclass(frozen=True)
class Owner:
    """The process that holds a card, or that waits for some."""

    job: str
    user: str
    pid: int
    folder: str
    since: float


@dataclass(frozen=True)
class QueueEntry(Owner):
    # How many cards it waits for.
    needs: int


@dataclass(frozen=True)
class CardView:
    index: int
    key: str
    name: str
    used_mib: float | None
    total_mib: float | None
    state: CardState
    holder: Owner | None
    # What is wrong with a sick card.
    fault: str | None


@dataclass(frozen=True)
class BackendView:
    simulated: bool
    cards: list[CardView]
    queue: list[QueueEntry]
    # The pattern that has chosen these among the host's cards.
    model: str | None


@dataclass(frozen=True)
class CardsDocument:
    """What `cardrun cards --json` prints."""

    FORMAT: ClassVar[int] = 1

    backends: dict[str, BackendView]
    # For each backend whose cards could not be listed, the reason.
    errors: dict[str, str]


def show_cards(context: Context, backend: str | None, *, as_json: bool) -> None:
    """Show the backends in the settings. If none has cards, show each vendor whose tool is here."""
    requested = _requested_backends(context.settings, backend)
    built_in = [name for name, vendor in VENDORS.items() if vendor.has_cards]

    with Ledger(context.host.lock_dir).locked() as live_tickets:
        tickets = list(live_tickets)

    document = CardsDocument(backends={}, errors={})
    for name in requested or built_in:
        pool = card_pool(context.settings, context.host.environ, name)
        try:
            document.backends[name] = _view_backend(pool, tickets)
        except Unavailable as error:
            # A host need not have the tool of a vendor that nobody asked for.
            if requested or not isinstance(error, ToolNotFound):
                document.errors[name] = str(error)

    if as_json:
        context.console.say(json.dumps({"format": document.FORMAT, **asdict(document)}, indent=1))
    else:
        for name, view in document.backends.items():
            _print_backend(context.console, name, view)

    if not document.backends:
        reasons = "\n".join(document.errors.values())
        raise Unavailable(reasons or "No vendor's tool is on PATH, so no cards were found.")
    for reason in document.errors.values():
        context.console.warn(reason)


def _requested_backends(settings: Settings, backend: str | None) -> list[str]:
    """The backend that --backend names, or else those in the settings that have cards."""
    if not backend:
        return [name for name in settings.backends if _has_cards(settings, name)]

    known = {*VENDORS, *settings.backends}
    if backend not in known:
        raise UsageError(f"--backend {backend} is unknown. {suggest(backend, known)}")
    if not _has_cards(settings, backend):
        raise UsageError(f"The {backend} backend has no cards, only slots that need no lease.")
    return [backend]


def _has_cards(settings: Settings, backend: str) -> bool:
    return make_backend(settings, backend).vendor.has_cards


def _view_backend(pool: Pool, tickets: Sequence[Ticket]) -> BackendView:
    all_cards = pool.all_cards()
    cards = of_model(all_cards, pool.model) if pool.model else all_cards
    if all_cards and not cards:
        raise Unavailable(
            f"No card's name matches '{pool.model}', the 'model' of {pool.name}. This host has "
            f"{describe_models(all_cards)}."
        )

    card_keys = {card.key for card in cards}

    queue = []
    for ticket in tickets:
        if ticket.needs and not card_keys.isdisjoint(ticket.among):
            queue.append(QueueEntry(**asdict(_owner_of(ticket)), needs=ticket.needs))

    return BackendView(
        simulated=bool(pool.simulated),
        cards=[_view_card(card, pool, tickets) for card in cards],
        queue=queue,
        model=pool.model,
    )


def _view_card(card: Card, pool: Pool, tickets: Sequence[Ticket]) -> CardView:
    holders = [ticket for ticket in tickets if pool.host.held_by(ticket, [card])]
    holder = _owner_of(holders[0]) if holders else None

    state: CardState
    if holder:
        state = "held"
    elif card.fault:
        state = "sick"
    elif card.used_mib is None:
        state = "unknown"
    elif pool.vendor.is_busy(card):
        state = "busy"
    else:
        state = "free"

    return CardView(
        index=card.index,
        key=card.key,
        name=card.name,
        used_mib=card.used_mib,
        total_mib=card.total_mib,
        state=state,
        holder=holder,
        fault=card.fault,
    )


def _owner_of(ticket: Ticket) -> Owner:
    return Owner(
        job=ticket.job, user=ticket.user, pid=ticket.pid, folder=ticket.folder, since=ticket.since
    )


def _print_backend(console: Console, name: str, view: BackendView) -> None:
    if view.simulated:
        name += " (simulated cards)"
    elif view.model:
        name += f" (model {view.model})"
    console.say(name)

    rows = []
    for card in view.cards:
        memory = "" if view.simulated else f"{_mib(card.used_mib)} / {_mib(card.total_mib)}"
        holder = _describe_owner(card.holder) if card.holder else card.fault or ""
        rows.append((str(card.index), card.name, memory, card.state, holder))
    console.table(("card", "name", "memory (MiB)", "state", "holder"), rows)

    for position, entry in enumerate(view.queue, start=1):
        console.say(f"queue {position}: {_describe_owner(entry)}, needs {entry.needs}")
    console.say("")


def _mib(amount: float | None) -> str:
    return "unknown" if amount is None else f"{amount:.0f}"


def _describe_owner(owner: Owner) -> str:
    seconds = time.time() - owner.since
    return f"{owner.job} ({owner.user}, pid {owner.pid}, in {owner.folder}) for {seconds:.0f} s"
