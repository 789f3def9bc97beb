"""All that a report says, and its form as summary.json."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from cardrun.base.text import first_few, plural
from cardrun.coverage_data.figures import Diff, Gate, Share, covered_alone
from cardrun.coverage_data.merge import Input
from cardrun.coverage_data.project import Project
from cardrun.model.results import JobResult, TestResult

FORMAT = 1


@dataclass
class Summary:
    inputs: list[Input]
    total: Share | None = None
    files: dict[str, Share] = field(default_factory=dict)
    diff: Diff | None = None
    gates: list[Gate] = field(default_factory=list)
    # For each file, the statements that each job ran.
    by_job: dict[str, dict[str, int]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Reasons why coverage cannot be judged.
    faults: list[str] = field(default_factory=list)
    formats: list[str] = field(default_factory=list)

    @property
    def results(self) -> list[JobResult]:
        return [each.result for each in self.inputs if each.result]

    @property
    def tested(self) -> list[JobResult]:
        return [each for each in self.results if not each.benchmarks]

    @property
    def timed(self) -> list[JobResult]:
        return [each for each in self.results if each.benchmarks and each.benchmarks.timings]

    @property
    def complete(self) -> bool:
        return all(each.status == "ok" for each in self.inputs)

    @property
    def simulated(self) -> bool:
        return any(each.simulated for each in self.results)

    @property
    def partial(self) -> bool:
        return any(each.partial for each in self.tested)

    @property
    def status(self) -> str:
        """Of coverage alone."""
        if self.faults:
            return "error"
        return "passed" if all(gate.passed for gate in self.gates) else "failed"

    @property
    def verdict(self) -> str:
        if self.status != "passed":
            return "Coverage could not be judged" if self.faults else "A coverage gate was missed"
        return "Coverage gates passed" if self.gates else "Coverage reported, with no gate"

    @property
    def caveats(self) -> list[str]:
        """What a reader of the verdict must also know."""
        said = {
            "some jobs did not pass": any(each.status != "passed" for each in self.results),
            "some inputs are missing": not self.complete,
            "partial run": self.partial,
            "simulated cards": self.simulated,
        }
        return [text for text, true in said.items() if true]

    @property
    def troubled_tests(self) -> list[tuple[Input, TestResult]]:
        found = [
            (each, test) for each in self.inputs if each.result for test in each.result.remarkable
        ]
        return sorted(
            (pair for pair in found if pair[1].outcome != "skipped"),
            key=lambda pair: pair[1].outcome,
        )

    @cached_property
    def alone(self) -> dict[str, dict[str, list[int]]]:
        return covered_alone(self.by_job)

    def alone_count(self, job: str) -> int:
        return sum(map(len, self.alone.get(job, {}).values()))

    def changed_by_jobs(self, file: str) -> dict[tuple[str, ...], list[int]]:
        """A file's changed statements, grouped by the jobs that ran them."""
        groups: dict[tuple[str, ...], list[int]] = {}
        for line in self.diff.changed[file] if self.diff else ():
            jobs = tuple(job for job, bits in self.by_job[file].items() if bits >> line & 1)
            groups.setdefault(jobs, []).append(line)
        return groups

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "status": self.status,
            "complete": self.complete,
            "simulated": self.simulated,
            "partial": self.partial,
            "inputs": [
                {"name": i.name, "status": i.status, "detail": i.detail} for i in self.inputs
            ],
            "total": self.total and _share(self.total),
            "diff": self.diff and self._diff(self.diff),
            "gates": [{"name": g.name, "least": g.least, "passed": g.passed} for g in self.gates],
            "jobs": {
                each.name: {
                    key: getattr(each, key) for key in ("status", "simulated", "partial", "tests")
                }
                for each in self.results
            },
            "files": {
                file: {**_share(share), "jobs": list(self.by_job[file])}
                for file, share in self.files.items()
            },
            "benchmarks": {r.name: asdict(r.benchmarks) for r in self.results if r.benchmarks},
            "alone": self.alone,
            "notes": self.notes,
            "faults": self.faults,
        }

    def _diff(self, diff: Diff) -> dict[str, Any]:
        return {
            "base": diff.base,
            "merge_base": diff.merge_base,
            "statements": diff.share.statements,
            "percent": diff.share.percent,
            "missing": diff.missing,
            "jobs": {
                file: {
                    line: jobs
                    for jobs, lines in self.changed_by_jobs(file).items()
                    for line in lines
                }
                for file in diff.changed
            },
        }


def notes_on(inputs: Sequence[Input], project: Project) -> Iterator[str]:
    """What a reader should know about the inputs that were taken."""
    good = [each for each in inputs if each.status == "ok"]
    if plain := [each.name for each in good if not each.bundle]:
        yield f"The source of plain coverage.py data could not be verified: {first_few(plain)}."
    if doubtful := sorted({file for each in good for file in each.doubtful}):
        yield f"The data is probably from other source: blank lines ran in {first_few(doubtful)}."
    flat = [each.name for each in good if each.lines_only]
    if flat and any(each.has_branches for each in good):
        yield f"Branches are not reported, because of line-only data in {first_few(flat)}."
    if left_out := sorted({path for each in good for path in each.left_out}):
        files = plural(len(left_out), "measured file")
        yield f"Left out {files} that the project lacks: {first_few(left_out, 3)}."
    for plugin in project.rules.missing_plugins:
        yield f"The coverage.py plugin {plugin} is not applied: install it beside cardrun."
    for result in (each.result for each in inputs if each.result):
        if result.partial:
            yield f"{result.name} was a partial run, narrowed by pytest arguments."
        yield from (f"{result.name}: {note}" for note in result.notes)


def _share(share: Share) -> dict[str, float]:
    return {"percent": share.percent, **asdict(share)}
