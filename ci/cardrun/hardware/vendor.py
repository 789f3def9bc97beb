"""What cardrun must know about a kind of card. Each file in `vendors/` fills this in."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from cardrun.hardware.cards import Card, Tools, by_model
from cardrun.hardware.groups import Groups

# Several vendors' runtimes read this variable, and Slurm sets it for any kind of card.
CUDA_VARIABLE = "CUDA_VISIBLE_DEVICES"
# The names of the variables that say which cards a process sees, as a regular expression.
CARD_VARIABLES = r"\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"


@dataclass(frozen=True)
class Vendor:
    # The word for it in settings and markers, such as "cuda".
    name: str
    # Who makes the cards. Vendors with one maker, such as rocm and migraphx, share their leases.
    maker: str
    # Lists the host's cards. None for the cpu, whose "cards" are slots that need no lease.
    probe: Callable[[Tools], list[Card]] | None = None
    # Gives the UUID of the card that each slice is a part of, by the slice's UUID.
    probe_slices: Callable[[Tools], dict[str, str]] | None = None
    # The visibility variables. A test gets its cards in all of them, and a job stays within the
    # value that it inherits in the first.
    variables: tuple[str, ...] = ()
    # Whether a job that does not inherit the first of those obeys the next.
    obeys_each_variable: bool = False
    # The variable in which a device plugin names the cards that it has given to a container.
    plugin_variable: str | None = None
    # The name by which a pod asks that plugin for a card.
    resource: str | None = None
    # Variables that choose again among the cards that `variables` show, counting from 0. A job
    # obeys the first one that it inherits. Tests get none of them.
    subfilters: tuple[str, ...] = ()
    # The subfilter that tests get all the same, with 0 to n-1.
    counting_variable: str | None = None
    # The subfilter that tests get in place of `variables`, if the settings choose one.
    sole_variable: str | None = None
    # Variables that tests get with a fixed value. None removes the variable.
    fixed: Mapping[str, str | None] = field(default_factory=dict)
    groups: Groups = field(default_factory=Groups)
    # False if a card takes only one process at a time.
    shares_cards: bool = True
    # False if the driver gives a card to only one container at a time.
    shares_between_containers: bool = True
    # A card counts as idle while at most this much of its memory is in use.
    idle_mib: int = 128
    # The reset command. It runs once with {indices}, or for each card with {index} or {bus}.
    reset: str | None = None
    reset_reaches_linked_cards: bool = False
    # The device files that a container needs, the driver's first. {index} stands for each card.
    devices: tuple[str, ...] = ()
    # False if the first of those says nothing about which vendor's driver the host has.
    has_driver_device: bool = True
    # Those of the device files that only some versions of the driver have.
    optional_devices: tuple[str, ...] = ()
    # The driver's files and folders, which a container gets to read where the host has them.
    driver_files: tuple[str, ...] = ()
    # The engine's options for a vendor that hands cards out through a container runtime of its own.
    runtime_options: tuple[str, ...] = ()
    # Whether cards that are handed out one by one keep the host's numbers, and do not start at 0.
    keeps_numbers_in_container: bool = False
    # The cards' kind in the Container Device Interface, if the vendor's toolkit hands them out.
    cdi: str | None = None
    # A regular expression for the vendor's own ways to give a container cards beside those.
    card_options: str | None = None

    @property
    def has_cards(self) -> bool:
        return self.probe is not None

    def is_busy(self, card: Card) -> bool:
        has_memory_in_use = card.used_mib is not None and card.used_mib > self.idle_mib
        return has_memory_in_use or card.has_processes

    def pick(self, count: int, cards: Sequence[Card], *, may_mix: bool = False) -> list[Card]:
        """An allowed group among these cards, of one model unless they `may_mix`. May be empty."""
        # The model with the fewest cards is tried first, which keeps the others for wider jobs.
        choices = [cards] if may_mix else sorted(by_model(cards).values(), key=len)
        for choice in choices:
            if group := self.groups.pick(count, [card.index for card in choice]):
                return [card for card in choice if card.index in group]
        return []

    def device_files(self, cards: Sequence[Card]) -> list[str]:
        files = _for_each_card(self.devices, cards)
        # If we see none of them, the engine may have another /dev, and we cannot tell.
        if not any(map(os.path.exists, files)):
            return files

        optional = _for_each_card(self.optional_devices, cards)
        return [file for file in files if file not in optional or os.path.exists(file)]

    def options_for_runtime(self, cards: Sequence[Card]) -> list[str]:
        numbers = ",".join(str(number) for number in sorted(card.device for card in cards))
        return [option.replace("{indices}", numbers) for option in self.runtime_options]

    def reached_by_reset(self, cards: Sequence[Card], all_cards: Sequence[Card]) -> list[Card]:
        """The other cards that a reset of these may reach. In doubt, that is all of them."""
        if not self.reset_reaches_linked_cards:
            return []

        links = {card.link for card in cards}
        keys = {card.key for card in cards}
        others = [card for card in all_cards if card.key not in keys]
        return [card for card in others if None in links or card.link in (None, *links)]

    def reset_commands(self, cards: Sequence[Card]) -> list[list[str]]:
        indices = ",".join(str(card.index) for card in cards)
        template = (self.reset or "").replace("{indices}", indices)

        commands = []
        for card in cards:
            bus = (card.bus or "").removeprefix("pci-")
            commands.append(template.replace("{index}", str(card.index)).replace("{bus}", bus))
        return [shlex.split(command) for command in dict.fromkeys(commands)]


def _for_each_card(devices: Sequence[str], cards: Sequence[Card]) -> list[str]:
    files = []
    for device in devices:
        files += [device.replace("{index}", str(card.device)) for card in cards]
    return list(dict.fromkeys(files))
