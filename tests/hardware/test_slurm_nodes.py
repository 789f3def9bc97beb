"""The cards that Slurm grants on each node of one job. scontrol is a mock."""

import pytest

from cardrun.hardware.cards import Tools
from cardrun.hardware.slurm import granted_indices
from throwaway import mock_program

SCONTROL = """
    case "$*" in
        *"hostnames n[1-2]") printf 'n1\\nn2\\n';;
        *hostnames*) echo "$3";;
        *) echo "     Nodes=n[1-2] CPU_IDs=0 Mem=0 GRES=xpu:2(IDX:4-5)"
           echo "     Nodes=n10 CPU_IDs=0 Mem=0 GRES=xpu:2(IDX:0,3)";;
    esac
"""


@pytest.mark.parametrize(("node", "granted"), [("n1", {4, 5}), ("n2", {4, 5}), ("n10", {0, 3})])
def test_each_node_keeps_to_its_own_grant(tmp_path, node, granted):
    path = mock_program(tmp_path, "scontrol", SCONTROL)
    environ = {"PATH": path, "SLURM_JOB_ID": "7", "SLURMD_NODENAME": node}

    assert granted_indices(Tools(environ, tmp_path, timeout=60), "xpu:{cards}") == granted
