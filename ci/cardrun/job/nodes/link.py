"""The connection between node 0 and one of its peers.

Only node 0 listens, and it takes no commands. Each message is signed with a key that only the job's
nodes have, so a stranger can neither pose as a node nor change what one says.
"""

import hmac
import os
import select
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from cardrun.base.errors import NodeLost
from cardrun.guest.protocol import Team
from cardrun.hardware.cards import Card
from cardrun.process.run import ProcessResult

POLL_SECONDS = 0.01
# A node that says nothing for this long counts as lost.
SILENCE_SECONDS = 60.0
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 1.0

_CHUNK_BYTES = 1 << 20
_MAX_MESSAGE_BYTES = 64 << 20
_SIZE_BYTES = 4
_SIGNATURE_BYTES = 32


class NodeSilent(NodeLost):
    """The node has not closed its connection, and so its cluster may not know of the loss."""


class _Message(msgspec.Struct, tag=True):
    pass


class Alive(_Message):
    pass


class Hello(_Message):
    """A peer has installed the job."""

    rank: int
    host: str
    address: str


class Failure(_Message):
    """A peer cannot go on. `code` is cardrun's exit code for the error."""

    text: str
    code: int


class Take(_Message):
    """The peer is to lease this many cards, unless node 0 has leased `cards` for it."""

    count: int
    cards: list[Card] | None


class Ready(_Message):
    cards: list[Card]


class Start(_Message):
    """The peer is to start its twin of a test process."""

    batch: str
    team: Team
    done: list[str]
    first_collected: list[str] | None
    # Whether it must not see what its batch's last process has written.
    is_rerun: bool


class Stop(_Message):
    pass


class Events(_Message):
    """Whole lines of a twin's events."""

    lines: bytes


class Chunk(_Message):
    """A file is to end with `data`, from `offset` on."""

    # Whether its name starts in a folder of logs.
    is_log: bool
    name: bytes
    offset: int
    data: bytes


class Ended(_Message):
    result: ProcessResult
    tail: str


class Finish(_Message):
    """The peer is to send its coverage and its remaining logs."""


class Done(_Message):
    notes: list[str]
    source_imports: list[str]


Message = (
    Alive | Hello | Failure | Take | Ready | Start | Stop | Events | Chunk | Ended | Finish | Done
)
_decode = msgspec.msgpack.Decoder(Message).decode


class Link:
    def __init__(self, connection: socket.socket, key: str, *, other: int) -> None:
        """`other` is the rank at the other end."""
        self.other = other
        self.socket = connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._key = key.encode()
        self._sent = self._received = 0
        self._sending = threading.Lock()
        # How much the other end has of each file.
        self.sizes: dict[Path, int] = {}
        threading.Thread(target=self._show_life, daemon=True).start()

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, message: Message) -> None:
        payload = msgspec.msgpack.encode(message)
        size = len(payload).to_bytes(_SIZE_BYTES, "big")
        with self._sending:
            self._sent += 1
            signature = self._sign(payload, self._sent, is_for_node_0=self.other == 0)
            try:
                self.socket.sendall(size + signature + payload)
            except OSError as error:
                raise self._broken(error) from error

    def check_silence(self, last_message: float) -> None:
        if time.monotonic() - last_message > SILENCE_SECONDS:
            raise self._broken(TimeoutError())

    def wait(self) -> Message:
        """Wait for the next message, for as long as the other end shows that it is alive."""
        while isinstance(message := self.receive(), Alive):
            pass
        return message

    def wait_until_closed(self) -> None:
        """To close first, with unread messages, would take back what we have sent."""
        with suppress(NodeLost):
            while True:
                self.receive()

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        with self._sending:
            self.socket.close()

    def receive(self) -> Message:
        size = int.from_bytes(self._read(_SIZE_BYTES), "big")
        if size > _MAX_MESSAGE_BYTES:
            raise self.lost("a message was too long")
        signature, payload = self._read(_SIGNATURE_BYTES), self._read(size)
        self._received += 1
        expected = self._sign(payload, self._received, is_for_node_0=self.other != 0)
        if not hmac.compare_digest(signature, expected):
            raise self.lost("a message had a wrong signature")
        message: Message = _decode(payload)
        return message

    def send_files(self, folder: Path, patterns: Iterable[str], *, is_log: bool) -> None:
        """Send what has been added to these files since the last call."""
        for path in [path for pattern in patterns for path in folder.glob(pattern)]:
            # A test may remove its file at any moment.
            with suppress(FileNotFoundError):
                if path.is_file():
                    self._send_file(path, os.fsencode(path.relative_to(folder)), is_log=is_log)

    def write_chunk(self, chunk: Chunk, folder: Path) -> None:
        path = folder / os.fsdecode(chunk.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        with path.open("r+b") as file:
            file.seek(chunk.offset)
            file.write(chunk.data)
            self.sizes[path] = file.truncate()

    def lost(self, why: str) -> NodeLost:
        return NodeLost(f"Node {self.other} was lost: {why}.")

    def _show_life(self) -> None:
        # A closed socket gives a ValueError.
        with suppress(NodeLost, OSError, ValueError):
            while True:
                time.sleep(_SECONDS_BETWEEN_SIGNS_OF_LIFE)
                # The other end need not read for hours, as when it waits for its cards.
                if select.select([], [self], [], 0)[1]:
                    self.send(Alive())

    def _broken(self, error: OSError) -> NodeLost:
        if isinstance(error, TimeoutError):
            why = f"it has said nothing for {SILENCE_SECONDS:g} s"
            return NodeSilent(*self.lost(why).args)
        return self.lost(error.strerror or str(error))

    def _send_file(self, path: Path, name: bytes, *, is_log: bool) -> None:
        # A file that grows faster than we send must not keep us from the others.
        size = path.stat().st_size
        while self.sizes.get(path, -1) < size:
            offset = self.sizes.get(path, 0)
            with path.open("rb") as file:
                file.seek(offset)
                data = file.read(_CHUNK_BYTES)
            self.send(Chunk(is_log, name, offset, data))
            self.sizes[path] = offset + len(data)
            if not data:
                return

    def _sign(self, payload: bytes, number: int, *, is_for_node_0: bool) -> bytes:
        """With its number and direction, a message cannot be sent a second time."""
        return hmac.digest(self._key, f"{number} {is_for_node_0} ".encode() + payload, "sha256")

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            try:
                part = self.socket.recv(size - len(data))
            except OSError as error:
                raise self._broken(error) from error
            if not part:
                raise self.lost("its connection was closed")
            data += part
        return bytes(data)
