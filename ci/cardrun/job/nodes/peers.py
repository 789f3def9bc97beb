"""Node 0's side of a job: meeting the other nodes, their cards, and what they have measured."""

import select
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.errors import Failed, NodeLost, Unavailable, UsageError
from cardrun.base.text import first_few
from cardrun.coverage_data.data import read_journals
from cardrun.coverage_data.measurements import Measurements
from cardrun.guest.protocol import Member, Team
from cardrun.hardware.cards import Card
from cardrun.job.findings import BatchOutcome, Findings
from cardrun.job.nodes.link import (
    SILENCE_SECONDS,
    Chunk,
    Done,
    Failure,
    Finish,
    Hello,
    Link,
    Message,
    Ready,
    Take,
)
from cardrun.job.nodes.order import Address
from cardrun.model.jobs import Job
from cardrun.model.results import NodeCards
from cardrun.suite.schedule.demand import Demand

# A peer says hello as soon as it connects, so a silent stranger holds up nobody for long.
_HELLO_SECONDS = 2.0
_ERROR_FOR_CODE = {error.code: error for error in (Failed, UsageError, Unavailable)}


@dataclass
class Peers:
    job: Job
    key: str
    own: Hello
    # Tells the others where to connect.
    announce: Callable[[Address], None]
    # The job's logs.
    logs: Path

    links: list[Link] = field(default_factory=list)
    _hellos: list[Hello] = field(default_factory=list)
    # The cards of each node, node 0's too, and when the others took and gave back theirs.
    cards: list[list[Card]] = field(default_factory=list)
    _taken: float = 0.0
    _given_back: float | None = None

    @property
    def nodes(self) -> list[NodeCards]:
        return [
            NodeCards(hello.host, hello.address, [card.index for card in cards])
            for hello, cards in zip(self._hellos, self.cards, strict=False)
        ]

    @property
    def card_seconds(self) -> float:
        """Of the cards that the others have leased themselves."""
        if not self.job.cluster or not self.job.backend.vendor.has_cards:
            return 0.0
        seconds = (self._given_back or time.monotonic()) - self._taken
        return seconds * sum(len(cards) for cards in self.cards[1:])

    def gather(self) -> None:
        """Wait until all have installed the job. Nothing listens after that."""
        address = self.own.address
        family, *_ = socket.getaddrinfo(address, None)[0]
        # A node's own name may lead to its loopback, where the others would not reach it.
        interface = address if address.startswith("127.") else ""

        timeout = self.job.settings.lease_timeout
        deadline = time.monotonic() + timeout
        met: dict[int, tuple[Hello, Link]] = {}
        with socket.create_server((interface, 0), family=family) as listener:
            self.announce(Address(address, listener.getsockname()[1]))
            while missing := set(range(1, self.job.nodes)) - met.keys():
                if not select.select([listener], [], [], max(deadline - time.monotonic(), 0))[0]:
                    ranks = first_few([str(rank) for rank in sorted(missing)])
                    raise NodeLost(
                        f"Node {ranks} did not come within {timeout:g} s ('lease-timeout')."
                    )
                if (peer := self._accept(listener)) and peer[0].rank in missing:
                    met[peer[0].rank] = peer

        self._hellos = [self.own, *[met[rank][0] for rank in sorted(met)]]
        self.links = [met[rank][1] for rank in sorted(met)]

    def share(self, leased: Sequence[Card], count: int) -> None:
        """Give each node `count` cards. Without a cluster, `leased` has those of all nodes."""
        vendor = self.job.backend.vendor
        left = list(leased)
        parts: list[list[Card] | None] = []
        for rank in range(self.job.nodes):
            part = vendor.pick(count, left, may_mix=True) if count else []
            parts.append(None if rank and self.job.cluster else part)
            left = [card for card in left if card not in part]

        self.cards = [parts[0] or []]
        self._taken = time.monotonic()
        for link in self.links:
            link.send(Take(count, parts[link.other]))
        for link in self.links:
            ready = self._answer_of(link, self.logs)
            assert isinstance(ready, Ready)
            self.cards.append(ready.cards)

    def team(self, demand: Demand, own_cards: Sequence[Card], master_port: int) -> Team:
        members = []
        for rank, hello in enumerate(self._hellos[: demand.nodes]):
            cards = own_cards
            if rank and own_cards:
                cards = self.job.backend.vendor.pick(len(own_cards), self.cards[rank])
            if len(cards) != len(own_cards):
                raise Unavailable(
                    f"Node {rank} has no group of {len(own_cards)} cards of one model."
                )
            members.append(Member(address=hello.address, cards=[card.index for card in cards]))
        return Team(members=members, master_port=master_port, has_launcher=bool(demand.launcher))

    def finish(self, scratch: Path, findings: Findings) -> Measurements:
        """Take the others' coverage and logs. A job whose node is lost before this cannot pass."""
        for link in self.links:
            link.send(Finish())
        for link in self.links:
            message = self._answer_of(link, scratch)
            assert isinstance(message, Done)
            link.close()
            findings.note(
                *[
                    f"Node {link.other}: {note}"
                    for note in message.notes
                    if note not in findings.notes
                ]
            )
            findings.add(BatchOutcome([], source_imports=message.source_imports))

        self._given_back = time.monotonic()
        return read_journals(scratch)

    def _answer_of(self, link: Link, scratch: Path) -> Message:
        """Also take the files that come before it."""
        while isinstance(message := checked(link, link.wait()), Chunk):
            link.write_chunk(
                message, (self.logs if message.is_log else scratch) / node_folder(link)
            )
        return message

    def _accept(self, listener: socket.socket) -> tuple[Hello, Link] | None:
        connection, _ = listener.accept()
        connection.settimeout(_HELLO_SECONDS)
        link = Link(connection, self.key, other=-1)
        with suppress(NodeLost):
            if isinstance(hello := link.receive(), Hello):
                connection.settimeout(SILENCE_SECONDS)
                link.other = hello.rank
                return hello, link
        link.close()
        return None


def node_folder(link: Link) -> str:
    """The name of the folder for what a peer sends."""
    return f"node-{link.other}"


def checked(link: Link, message: Message) -> Message:
    if isinstance(message, Failure):
        raise _ERROR_FOR_CODE[message.code](f"Node {link.other}: {message.text}")
    return message
