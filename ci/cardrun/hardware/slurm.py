"""Asking Slurm which cards it granted. It sets no variable for a GRES that is not called gpu."""

import re

from cardrun.hardware.cards import Tools

# scontrol shows grants as in "GRES=xpu:p800:3(IDX:0-1,4),nic:1(IDX:0)".
_GRANT = re.compile(
    r"""(?:GRES=|,)
        (?P<name>\w+)
        [^\s(,]*                        # The type and the count.
        \(IDX:(?P<indices>[\d,-]+)\)
    """,
    re.VERBOSE,
)


def granted_indices(tools: Tools, gres: str) -> set[int] | None:
    """Return None outside a Slurm job, and in one that was given no numbered devices."""
    job_id = tools.environ.get("SLURM_JOB_ID")
    if not job_id:
        return None

    scontrol = tools.look_for("scontrol")
    if not scontrol:
        return None

    by_nodes = tools.read([scontrol, "--details", "show", "job", job_id], _parse_grants)
    if len(by_nodes) > 1:
        own_name = tools.environ.get("SLURMD_NODENAME")
        for nodes in list(by_nodes):
            if own_name not in tools.read([scontrol, "show", "hostnames", nodes], str.split):
                del by_nodes[nodes]
    grants = next(iter(by_nodes.values()), None)
    if not grants:
        return None

    # A job that was submitted by hand may use another GRES than the one in the settings.
    name = gres.partition(":")[0]
    if name not in grants:
        name = next(iter(grants))
    return _expand_ranges(grants[name])


def _parse_grants(output: str) -> dict[str, dict[str, str]]:
    """Nodes with equal grants share a line, which starts as in "Nodes=gpu[1-2] "."""
    by_nodes = {}
    for line in output.splitlines():
        if grants := {match["name"]: match["indices"] for match in _GRANT.finditer(line)}:
            by_nodes[line.split()[0].removeprefix("Nodes=")] = grants
    return by_nodes


def _expand_ranges(text: str) -> set[int]:
    """Turn "0-2,4" into {0, 1, 2, 4}."""
    indices: set[int] = set()
    for part in text.split(","):
        bounds = part.split("-")
        indices.update(range(int(bounds[0]), int(bounds[-1]) + 1))
    return indices
