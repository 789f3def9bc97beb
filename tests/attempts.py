"""A project with two jobs, each of whose attempts ends as it is told."""

import uuid

from throwaway import FAILED, eventually

JOBS = ("cpu_unit", "cpu_1card")
WHOLE = ("passed", "failed", "killed")
PARTIAL = ("partial", "partial and failed")
TESTS = """
    import os, pathlib, time
    import pkg

    def test_first():
        if os.environ["ATTEMPT"] == "killed":
            pathlib.Path(os.environ["HANGS"]).touch()
            time.sleep(600)
        assert "failed" not in os.environ["ATTEMPT"]

    def test_second(): pass
"""


class Attempts:
    def __init__(self, project):
        files = {"src/pkg/__init__.py": "A = 1", "unit/test_a.py": TESTS, "cases/test_b.py": TESTS}
        self.project = project.package('unit = ["unit"]\ncases = ["cases"]', files)
        self.start_run()

    def start_run(self):
        self.run = uuid.uuid4().hex

    def make(self, job, kind, *options):
        env = {"ATTEMPT": kind, "CARDRUN_RUN": self.run}
        if kind in PARTIAL:
            options = (*options, "-k", "first")
        if kind != "killed":
            self.project.nox(job, *options, code=FAILED if "failed" in kind else 0, **env)
            return

        mark = self.project.root.parent / uuid.uuid4().hex
        with self.project.start("nox", "-s", job, "--", *options, HANGS=mark, **env) as process:
            eventually(mark.exists)
            process.kill()

    def report(self, *options):
        self.project.report("--formats=none", *options, code=None, CARDRUN_RUN=self.run)
        return self.project.summary
