"""Showing the host's cards, who holds them and who waits."""

import json
import time
from dataclasses import asdict, replace
from typing import Any

from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.text import suggest
from cardrun.config.schema import BackendSettings
from cardrun.hardware.cards import Card, MissingTool
from cardrun.hardware.leases import Ledger, Ticket
from cardrun.hardware.pool import Pool
from cardrun.hardware.vendors import VENDORS
from cardrun.job.cards import card_pool
from cardrun.pipeline.context import Context

FORMAT = 1


def show_cards(context: Context, backend: str | None, *, as_json: bool) -> None:
    """The backends in the settings; with none there, every vendor whose tool is on this host."""
    settings = context.settings
    backends = dict.fromkeys(VENDORS, BackendSettings()) | dict(settings.backends)
    if backend and backend not in backends:
        raise UsageError(f"--backend {backend} is unknown. {suggest(backend, backends)}")
    if backend == "cpu":
        raise UsageError("The cpu backend has no cards, only slots that need no lease.")
    configured = [name for name in settings.backends if name != "cpu"]
    context = replace(context, settings=replace(settings, backends=backends))
    with Ledger(context.host.lock_dir).locked() as living:
        tickets = list(living)
    views, errors = {}, {}
    for name in [backend] if backend else configured or backends:
        pool = card_pool(context.settings, context.host.environ, name)
        try:
            if pool.vendor.probe:
                views[name] = _view(pool, tickets)
        except Unavailable as error:
            if backend or configured or not isinstance(error, MissingTool):
                errors[name] = str(error)
    if as_json:
        document = {"format": FORMAT, "backends": views, "errors": errors}
        context.console.say(json.dumps(document, indent=1))
    else:
        for name, view in views.items():
            _print(context, name, view)
    if not views:
        raise Unavailable(
            "\n".join(errors.values()) or "No vendor's tool is on PATH, so no cards were found."
        )
    for message in errors.values():
        context.console.warn(message)


def _view(pool: Pool, tickets: list[Ticket]) -> dict[str, Any]:
    def row(card: Card) -> dict[str, Any]:
        holder = next((each for each in tickets if card.key in each.cards), None)
        state = (
            "unknown" if card.used_mib is None else "busy" if pool.vendor.is_busy(card) else "free"
        )
        facts = {
            key: getattr(card, key) for key in ("index", "key", "name", "used_mib", "total_mib")
        }
        return facts | {"state": "held" if holder else state, "holder": holder and _who(holder)}

    cards = pool.all_cards()
    keys = {card.key for card in cards}
    queue = [
        {**_who(each), "needs": each.needs}
        for each in tickets
        if each.needs and keys & {*each.among}
    ]
    return {"simulated": bool(pool.simulated), "cards": list(map(row, cards)), "queue": queue}


def _who(ticket: Ticket) -> dict[str, Any]:
    return {key: asdict(ticket)[key] for key in ("job", "user", "pid", "folder", "since")}


def _print(context: Context, name: str, view: dict[str, Any]) -> None:
    def who(facts: dict[str, Any] | None) -> str:
        return f"{Ticket(**facts)} for {time.time() - facts['since']:.0f} s" if facts else ""

    def memory(card: dict[str, Any]) -> str:
        used, total = (
            "unknown" if card[key] is None else f"{card[key]:.0f}"
            for key in ("used_mib", "total_mib")
        )
        return "" if view["simulated"] else f"{used} / {total}"

    context.console.say(f"{name}{' (simulated cards)' if view['simulated'] else ''}")
    context.console.table(
        ("card", "name", "memory (MiB)", "state", "holder"),
        [
            (str(c["index"]), c["name"], memory(c), c["state"], who(c["holder"]))
            for c in view["cards"]
        ],
    )
    for place, waiter in enumerate(view["queue"], 1):
        needs = waiter.pop("needs")
        context.console.say(f"queue {place}: {who(waiter)}, needs {needs}")
    context.console.say("")
