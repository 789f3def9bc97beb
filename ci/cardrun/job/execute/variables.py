"""The variables that tell a test process about its cards."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.text import plural
from cardrun.guest.protocol import HELD_CARDS_VARIABLE, AllowedCards, Team
from cardrun.hardware.cards import Card
from cardrun.hardware.numbering import in_container, reaches_further_cards
from cardrun.hardware.vendor import Vendor
from cardrun.hardware.visibility import NO_CARDS, environ_for_cards, runtime_position
from cardrun.model.jobs import Job
from cardrun.suite.schedule.demand import MIB_PER_GIB, Demand


@dataclass(frozen=True)
class HostView:
    """The cards on this host that a job's tests might reach."""

    # Those of the job's own vendor, or its simulated ones.
    cards: Sequence[Card]
    # The variables that hide the real cards of other vendors.
    hidden: Mapping[str, str]


def with_cards(
    job: Job, cards: Sequence[Card], hidden: Mapping[str, str], environ: Mapping[str, str]
) -> dict[str, str]:
    """Return a copy of `environ` under which a process sees these cards, and no others."""
    vendor = job.backend.vendor
    seen = cards
    if job.settings.image:
        seen = in_container(vendor, cards, _engine_options(job))

    env = environ_for_cards(vendor, seen, environ) | dict(hidden)
    env["CARDRUN_CARDS"] = _indices(cards)
    if job.is_simulated:
        env["CARDRUN_SIMULATED"] = "1"
    return env


def held_cards_variable(
    job: Job,
    cards: Sequence[Card],
    host: HostView,
    env: Mapping[str, str],
    *,
    owner: str,
    events_file: Path,
) -> dict[str, str]:
    """With this, the guest keeps a process to the cards that it has in `env`."""
    vendor = job.backend.vendor
    others: dict[str, list[str] | None] = {}
    if not job.settings.image or reaches_further_cards(vendor, _engine_options(job)):
        others |= _other_cards(vendor, cards, host.cards, env)
        others |= dict.fromkeys(host.hidden)
    if not others:
        return {HELD_CARDS_VARIABLE: ""}

    selecting = (*others, *vendor.subfilters, *vendor.fixed)
    held: AllowedCards = {
        "variables": {name: env[name] for name in selecting if name in env},
        "others": others,
        "owner": owner,
        "description": f"{plural(len(cards), 'card')} ({_indices(cards)})" if cards else "no card",
        "events_file": str(events_file),
    }
    return {HELD_CARDS_VARIABLE: json.dumps(held)}


def _other_cards(
    vendor: Vendor, cards: Sequence[Card], host_cards: Sequence[Card], env: Mapping[str, str]
) -> dict[str, list[str]]:
    """By visibility variable, the names of the host's cards that a process does not hold."""
    held_keys = {card.key for card in cards}
    names = set()
    for card in host_cards:
        if card.key not in held_keys:
            names |= {str(runtime_position(card)), card.selector, card.uuid or card.selector}

    variables = [vendor.sole_variable] if vendor.sole_variable else vendor.variables
    others = {name: sorted(names.difference(env[name].split(","))) for name in variables}
    return {name: entries for name, entries in others.items() if entries}


def _engine_options(job: Job) -> list[str]:
    volumes = [f"--volume={mount}" for mount in job.settings.mounts]
    return [*job.settings.container_options, *volumes]


def memory_variables(demand: Demand, cards: Sequence[Card]) -> dict[str, str]:
    """How much of its card a case that is marked `memory` may take."""
    if demand.memory_gib is None:
        return {}

    mib = math.ceil(demand.memory_gib * MIB_PER_GIB)
    total_mib = cards[0].total_mib
    if not total_mib:
        return {"CARDRUN_MEMORY_MIB": str(mib)}

    mib = min(mib, int(total_mib))
    fraction = f"{mib / total_mib:.6f}".rstrip("0").rstrip(".")
    return {"CARDRUN_MEMORY_MIB": str(mib), "CARDRUN_MEMORY_FRACTION": fraction}


def words_of_process(
    job: Job, demand: Demand, cards: Sequence[Card], ports: range, logs: Path
) -> dict[str, str]:
    """What the words in `test-env` and in a launcher stand for, in one process."""
    return {
        "backend": job.backend.name,
        "vendor": job.backend.vendor.name,
        "cards": str(len(cards)),
        "indices": _indices(cards),
        "first_card": str(cards[0].index) if cards else NO_CARDS,
        "memory_fraction": memory_variables(demand, cards).get("CARDRUN_MEMORY_FRACTION", "1"),
        "port": str(ports[0]),
        "logs": str(logs),
        "nodes": "1",
        "node_rank": "0",
        "master_address": "127.0.0.1",
        "master_port": str(ports[-1]),
    }


def words_of_team(team: Team, rank: int) -> dict[str, str]:
    """Those that differ in a process that spans nodes."""
    return {
        "nodes": str(len(team["members"])),
        "node_rank": str(rank),
        "master_address": team["members"][0]["address"],
        "master_port": str(team["master_port"]),
    }


def expand(text: str, words: Mapping[str, str]) -> str:
    return re.sub(r"\{(\w+)\}", lambda word: words.get(word[1], word[0]), text)


def expand_test_env(job: Job, demand: Demand, words: Mapping[str, str]) -> dict[str, str]:
    """With whole cards, a variable of the memory's fraction keeps the framework's own default."""
    defaults = {"MASTER_PORT": words["master_port"]}
    if demand.nodes > 1:
        defaults["MASTER_ADDR"] = words["master_address"]
    variables = {name: value for name, value in defaults.items() if name not in job.settings.env}
    for name, value in job.settings.test_env.items():
        if demand.memory_gib or "{memory_fraction}" not in value:
            variables[name] = expand(value, words)
    return variables


def _indices(cards: Sequence[Card]) -> str:
    return ",".join(str(card.index) for card in cards)
