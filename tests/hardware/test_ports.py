import socket

import pytest

from cardrun.base.errors import Unavailable
from cardrun.hardware.leasing import ports
from cardrun.hardware.leasing.leases import Ledger, Ticket

OWNER = Ticket(job="a_job", user="someone", pid=1, folder="/checkout")


@pytest.fixture
def free_port(monkeypatch):
    """Leave two ranges of one port each, and let another program use the first."""
    with socket.socket() as used:
        used.bind(("127.0.0.1", 0))
        with socket.socket() as spare:
            spare.bind(("127.0.0.1", 0))
            port = spare.getsockname()[1]

        monkeypatch.setattr(ports, "SIZE", 1)
        monkeypatch.setattr(ports, "_STARTS", [used.getsockname()[1], port])
        yield port


def test_another_programs_port_is_passed_over(tmp_path, free_port):
    with ports.lease_ports(Ledger(tmp_path), OWNER) as (leased, _):
        assert list(leased) == [free_port]


def test_a_leased_range_is_not_leased_again(tmp_path, free_port):
    ledger = Ledger(tmp_path)

    with (
        ports.lease_ports(ledger, OWNER),
        pytest.raises(Unavailable, match="are free"),
        ports.lease_ports(ledger, OWNER),
    ):
        pass
