"""A program that asks the installed frameworks which cards they see.

`doctor --run` starts it where cardrun's other files are missing, so it imports none of them. Its
arguments are "compute" or "count", and the file to which it writes its answer as JSON.
"""

import importlib
import importlib.util
import json
import os
import re
import sys
import traceback
from collections.abc import Callable
from typing import Any

_CARD_VARIABLE = re.compile(r"\w+_VISIBLE_\w+|\w*DEVICE_ORD\w+|ZE_AFFINITY_MASK|CARDRUN_CARDS")


def _torch_kind(torch: Any) -> str:
    # A vendor's plugin may give its cards another kind than "cuda".
    has_accelerator = hasattr(torch, "accelerator") and torch.accelerator.is_available()
    return str(torch.accelerator.current_accelerator().type) if has_accelerator else "cuda"


def _paddle_names(paddle: Any) -> list[str]:
    return [name for name in paddle.device.get_available_device() if not name.startswith("cpu")]


def _torch_cards(torch: Any) -> list[dict[str, str]]:
    kind = _torch_kind(torch)
    module = getattr(torch, kind)

    cards = []
    for index in range(module.device_count()):
        torch.ones(1, device=f"{kind}:{index}").item()
        properties = module.get_device_properties(index)
        card = {"name": str(properties.name), "uuid": str(getattr(properties, "uuid", ""))}
        if hasattr(properties, "pci_bus_id"):
            card["bus"] = (
                f"{properties.pci_domain_id:04x}:{properties.pci_bus_id:02x}:"
                f"{properties.pci_device_id:02x}"
            )
        cards.append(card)
    return cards


def _paddle_cards(paddle: Any) -> list[dict[str, str]]:
    names = _paddle_names(paddle)
    for name in names:
        paddle.set_device(name)
        paddle.ones([1]).numpy()
    return [{"name": name} for name in names]


def _jax_cards(jax: Any) -> list[dict[str, str]]:
    return [{"name": card.device_kind} for card in jax.devices() if card.platform != "cpu"]


FRAMEWORKS = {"torch": _torch_cards, "paddle": _paddle_cards, "jax": _jax_cards}


_COUNTERS: dict[str, Callable[[Any], int]] = {
    "torch": lambda torch: getattr(torch, _torch_kind(torch)).device_count(),
    "paddle": lambda paddle: len(_paddle_names(paddle)),
    "jax": lambda jax: len(_jax_cards(jax)),
    "tensorflow": lambda tf: sum(d.device_type != "CPU" for d in tf.config.list_physical_devices()),
}


def count() -> dict[str, int]:
    """How many cards each installed framework sees, up to the first one that sees any."""
    counts = {}
    for name, count_cards in _COUNTERS.items():
        if not importlib.util.find_spec(name):
            continue
        try:
            counts[name] = count_cards(importlib.import_module(name))
        except Exception:
            traceback.print_exc()
            counts[name] = 0
        if counts[name]:
            break
    return counts


def compute() -> dict[str, Any]:
    """Let the first installed framework compute on each card that it sees."""
    answer: dict[str, Any] = {
        "python": sys.executable,
        "variables": {
            name: value for name, value in os.environ.items() if _CARD_VARIABLE.fullmatch(name)
        },
        "framework": None,
        "cards": [],
    }

    for name, list_cards in FRAMEWORKS.items():
        if importlib.util.find_spec(name):
            framework = importlib.import_module(name)
            answer["framework"] = f"{name} {getattr(framework, '__version__', '')}".strip()
            answer["cards"] = list_cards(framework)
            break

    return answer


if __name__ == "__main__":
    question, answer_file = sys.argv[1:]
    found = count() if question == "count" else compute()
    with open(answer_file, "w") as file:
        json.dump(found, file)
