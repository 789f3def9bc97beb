"""The findings of `doctor`."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from cardrun.base.console import Console
from cardrun.base.errors import CardrunError

_SEVERITY_WIDTH = 8


class Severity(enum.Enum):
    OK = "ok"
    # A warning need not stop a job.
    WARNING = "warning"
    PROBLEM = "PROBLEM"


@dataclass(frozen=True)
class Finding:
    severity: Severity
    text: str


ok = partial(Finding, Severity.OK)
warning = partial(Finding, Severity.WARNING)
problem = partial(Finding, Severity.PROBLEM)


class Checklist:
    """Runs checks, and prints each finding once, however many jobs share it."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._findings: list[tuple[str, Finding]] = []

    @property
    def problems(self) -> int:
        return sum(finding.severity is Severity.PROBLEM for _, finding in self._findings)

    def run(self, title: str, check: Callable[[], Finding]) -> None:
        try:
            finding = check()
        except (CardrunError, OSError) as error:
            finding = problem(str(error))
        self.add(title, finding)

    def add(self, title: str, finding: Finding) -> None:
        if (title, finding) in self._findings:
            return
        self._findings.append((title, finding))

        text = finding.text.replace("\n", "\n" + " " * _SEVERITY_WIDTH)
        self._console.say(f"{finding.severity.value:{_SEVERITY_WIDTH}}{title}: {text}")

    def as_json(self) -> list[dict[str, str]]:
        return [
            {"severity": finding.severity.value.lower(), "title": title, "text": finding.text}
            for title, finding in self._findings
        ]
