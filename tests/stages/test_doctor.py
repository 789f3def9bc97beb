import json

import pytest

from throwaway import stand_in

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("settings", "code", "finding"),
    [
        ("", 0, "memory is in use on cards 1"),
        ("env = { MODELS = '/no/such/folder' }", 3, "'env' sets MODELS to /no/such/folder"),
        ("python = 'no-such-python'", 3, "'no-such-python' was not found"),
        ("reset = true", 3, "Give the backend a 'reset-command'"),
        ("reset = true\nreset-command = 'no-such-reset'", 3, "no-such-reset was not found"),
        ("unit-cards = 4", 3, "can never fit"),
        ("image = 'i'\ncontainer-engine = 'no-such-engine'", 3, "Install docker or podman"),
        ("image = 'i'\ncontainer-engine = 'engine'", 0, "The first job will pull it"),
        ("image = 'i'\ncontainer-engine = 'engine'\nmounts = ['models']", 3, "this machine lacks"),
    ],
)
def test_each_finding_comes_with_its_remedy(project, tmp_path, settings, code, finding):
    cards = json.dumps([{"index": 0, "used_mib": 0}, {"index": 1, "used_mib": 900}])
    stand_in(tmp_path, "engine", '[ "$1" != image ]')
    path = stand_in(tmp_path, "probe", f"echo '{cards}'")
    vendor = "unit = ['src']\n[backends.npu]\nvariable = 'NPUS'\nprobe = 'probe'\n"
    assert (
        finding
        in project.package(vendor + settings).run("cardrun", "doctor", PATH=path, code=code).text
    )
