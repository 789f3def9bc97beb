"""The table of mounts is a mock."""

from pathlib import Path

import pytest

from cardrun.hardware.leasing.leases import Ledger

MOUNTS = """\
28 1 254:0 / / rw - ext4 /dev/vda rw
90 28 254:0 /tmp/systemd-private-1f-runner.service-Ab/tmp /tmp rw - ext4 /dev/vda rw
91 90 254:0 /tmp/shared /tmp/shared rw - ext4 /dev/vda rw
"""


@pytest.mark.parametrize(
    ("folder", "warnings"), [("/tmp/cardrun-locks", 1), ("/tmp/shared/locks", 0), ("/run/x", 0)]
)
def test_a_lock_folder_in_a_private_tmp_gets_a_warning(tmp_path, folder, warnings):
    (tmp_path / "mounts").write_text(MOUNTS)

    assert len(Ledger(Path(folder)).privacy_warnings(tmp_path / "mounts")) == warnings
