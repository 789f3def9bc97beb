"""With its shortcuts, coverage.py measures the same files as without them."""

import json
import subprocess
import sys

import pytest

from throwaway import Project

PROGRAM = """
import coverage, json, os, sys
from cardrun.guest.measuring.shortcuts import start_with_shortcuts

cov = coverage.Coverage(data_file=None, config_file=False, include=[os.path.realpath("ours") + "/*"])
start_with_shortcuts(cov)
sys.path += [os.path.abspath(name) for name in ("ours", "theirs", "link")]
import direct, foreign, linked_file, link.in_linked_folder, leads_out
cov.stop()
print(json.dumps(sorted(os.path.basename(file) for file in cov.get_data().measured_files())))
"""


@pytest.mark.parametrize("public", ["", "1"], ids=["shortcuts", "public API"])
def test_a_file_counts_where_its_links_lead(tmp_path, monkeypatch, public):
    names = ["ours/direct", "ours/target", "ours/in_linked_folder", "theirs/foreign", "theirs/out"]
    Project(tmp_path).write({f"{name}.py": "VALUE = 1" for name in names})
    (tmp_path / "link").symlink_to("ours")
    (tmp_path / "theirs/linked_file.py").symlink_to("../ours/target.py")
    (tmp_path / "ours/leads_out.py").symlink_to("../theirs/out.py")
    monkeypatch.setenv("CARDRUN_PUBLIC_COVERAGE_API", public)

    output = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path)

    assert json.loads(output) == ["direct.py", "in_linked_folder.py", "target.py"]
