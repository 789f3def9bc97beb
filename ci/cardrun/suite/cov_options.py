"""What a project asks of pytest-cov. cardrun measures in its place, and obeys these options."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.errors import UsageError
from cardrun.config import values
from cardrun.model.jobs import Job
from cardrun.suite.arguments import option_values
from cardrun.suite.discover.discovery import options_in_settings, pytest_settings_of


@dataclass(frozen=True)
class CovOptions:
    source: list[str] = field(default_factory=list)
    branch: bool = False
    config_file: str | None = None
    fail_under: float | None = None


def check_rcfile(rcfile: str | None, root: Path) -> None:
    if rcfile and not (root / rcfile).is_file():
        raise UsageError(f"coverage.rcfile names {rcfile}, which the source lacks.")


def cov_options_of(jobs: Sequence[Job], root: Path, rcfile: str | None) -> CovOptions:
    """Of several jobs' gates, the highest counts."""
    words = []
    last_minimums = []
    for job in jobs:
        own = [*pytest_settings_of(job, root).addopts, *options_in_settings(job)]
        if option_values(own, "--cov") and "--no-cov" not in own:
            words += own
            last_minimums += option_values(own, "--cov-fail-under")[-1:]

    try:
        minimums = [values.percent(float(text)) for text in last_minimums]
    except ValueError as error:
        raise UsageError("pytest's --cov-fail-under must be a number from 0 to 100.") from error

    check_rcfile(rcfile, root)
    in_env = [job.settings.env.get("COVERAGE_RCFILE", "") for job in jobs]
    in_env = [file for file in in_env if (root / file).is_file()]
    files = [rcfile, *reversed(option_values(words, "--cov-config")), *in_env]
    return CovOptions(
        source=sorted(set(option_values(words, "--cov")) - {""}),
        branch="--cov-branch" in words,
        config_file=next(filter(None, files), None),
        fail_under=max(minimums, default=None) or None,
    )
