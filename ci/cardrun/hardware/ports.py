"""Leases on ranges of ports."""

import random
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from cardrun.base.errors import Unavailable
from cardrun.hardware.leases import Lease, Ledger, Ticket

SIZE = 50
# Below 32768, where Linux starts handing out ports for outgoing connections.
_STARTS = range(21000, 32768 - SIZE, SIZE)


@contextmanager
def lease_ports(ledger: Ledger, owner: Ticket) -> Iterator[tuple[range, int]]:
    """Hold a range that no job holds and no program uses. Yield it with the lease's descriptor."""
    with ledger.locked() as others:
        held = {start for each in others for start in each.ports}
        # At random, so that runners which fail to share a lock folder seldom meet.
        for start in random.SystemRandom().sample(_STARTS, len(_STARTS)):
            if start not in held and all(map(_is_free, range(start, start + SIZE))):
                break
        else:
            raise Unavailable(f"No {SIZE} ports in a row are free from {_STARTS[0]} to 32767.")
        lease = Lease(ledger.folder)
        lease.write(replace(owner, since=time.time(), ports=[start]))
    try:
        yield range(start, start + SIZE), lease.fd
    finally:
        lease.close()


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("", port))  # It never listens; the wildcard meets users of any address.
        except OSError:
            return False
    return True
