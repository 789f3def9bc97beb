"""What a report is about: the project, the branch, the commit and the time."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from cardrun.base.errors import CardrunError
from cardrun.base.toml import read_toml
from cardrun.coverage_data.project import Project
from cardrun.model.results import JobResult
from cardrun.report.summary import Subject
from cardrun.source.git import find_git


def find_subject(
    results: Sequence[JobResult],
    project: Project,
    ci_branch: str | None,
    environ: Mapping[str, str],
) -> Subject:
    """The jobs know best what they have tested. The report's own source fills the gaps."""
    newest_first = sorted(results, key=lambda result: -result.finished)
    commit = next((result.commit for result in newest_first if result.commit), None)
    branch = next((result.branch for result in newest_first if result.branch), ci_branch)

    if project.manifest:
        commit = commit or project.manifest.commit
        branch = branch or project.manifest.branch
    elif not commit and (git := find_git(project.checkout, environ)):
        commit = git.ask("rev-parse", "--verify", "--quiet", "HEAD")
        branch = branch or git.ask("symbolic-ref", "--quiet", "--short", "HEAD")

    finished = newest_first[0].finished if results else 0.0
    name = project_name(project.folder / project.build_dir) or project.checkout.name
    return Subject(name, branch, commit, finished or time.time())


def project_name(folder: Path) -> str | None:
    """The name in pyproject.toml. That of a runner's checkout may be as poor as "s"."""
    with suppress(CardrunError, OSError, KeyError, TypeError):
        return str(read_toml(folder / "pyproject.toml")["project"]["name"])
    return None
