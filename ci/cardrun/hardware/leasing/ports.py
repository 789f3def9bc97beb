"""Leases on ranges of ports."""

import random
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from cardrun.base.errors import Unavailable
from cardrun.hardware.leasing.leases import Lease, Ledger, Ticket

SIZE = 50
# From this port upwards, Linux hands out ports for outgoing connections.
_FIRST_EPHEMERAL_PORT = 32768
_STARTS = range(21000, _FIRST_EPHEMERAL_PORT - SIZE, SIZE)


@contextmanager
def lease_ports(ledger: Ledger, owner: Ticket) -> Iterator[tuple[range, int]]:
    """Hold a range that no job holds and no program uses. Yield it with the lease's descriptor."""
    with ledger.locked() as others:
        ports = _find_free_range(others)
        lease = Lease(ledger.folder)
        lease.write(replace(owner, since=time.time(), ports=[ports.start]))

    try:
        yield ports, lease.fd
    finally:
        lease.close()


def _find_free_range(tickets: list[Ticket]) -> range:
    leased_starts = set()
    for ticket in tickets:
        leased_starts.update(ticket.ports)

    # The order is random, so that runners which fail to share a lock folder seldom collide.
    starts = random.SystemRandom().sample(_STARTS, len(_STARTS))
    for start in starts:
        ports = range(start, start + SIZE)
        if start not in leased_starts and all(_is_free(port) for port in ports):
            return ports

    last_port = _FIRST_EPHEMERAL_PORT - 1
    raise Unavailable(f"No {SIZE} ports in a row are free from {_STARTS[0]} to {last_port}.")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            # The wildcard address conflicts with a program on any address. We never listen on it.
            probe.bind(("", port))
        except OSError:
            return False
    return True
