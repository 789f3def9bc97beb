"""What cardrun must know about a CI service. Each service's file fills this in."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cardrun.base.console import LogDialect
from cardrun.services.layout import Layout

# GitHub's merge queue tests a pull request on a branch of its own, whichever service runs that.
MERGE_QUEUE_REF = re.compile(r"(refs/heads/)?gh-readonly-queue/(?P<target>.+)/pr-(?P<number>\d+)-")


@dataclass(frozen=True)
class WorkflowWriter:
    # The file's usual place in the repository. Expands {name} and {suffix}.
    file: str
    # Gives the workflow as the data of a YAML document.
    document: Callable[[Layout], dict[str, Any]]
    # What the document's key "jobs" is called in the file. None puts the jobs at its top level.
    jobs_key: str | None = "jobs"


@dataclass(frozen=True)
class Service:
    name: str

    # The variable that shows that the service runs us.
    marker_variable: str
    # The variables that hold the run's id, and the branch or ref that it runs on.
    run_variable: str
    ref_variable: str
    # The variables that a pull request alone has: the branch to merge into, and its own id.
    target_variable: str
    pull_request_variable: str
    # Refs that belong to a pull request. Each has the group `number`, and may have `target`.
    pull_request_refs: tuple[re.Pattern[str], ...] = ()

    # The variable that holds the id if the pull request is on another host, such as GitHub.
    external_pull_request_variable: str | None = None
    # The value of `pull_request_variable` in other runs, if it has one there.
    no_pull_request: str | None = None
    # The variable that shows that `ref_variable` names a tag, where that does not show by itself.
    tag_variable: str | None = None
    # The variable that counts how often a job has been run again, and its value in the first run.
    attempt: tuple[str, int] | None = None

    # The variable that tells the repository from others on the same runner.
    repository_variable: str | None = None
    # A second one, so that one of the two has its name, and one outlasts a change of that name.
    other_repository_variable: str | None = None
    # The variable with the commit that the run is for.
    commit_variable: str | None = None
    # The variable that lists the open pull requests from a run's branch, each ending in its number.
    open_pull_requests_variable: str | None = None

    # The variable that tells what has started the run, and its value if that was a schedule.
    schedule: tuple[str, str] | None = None

    # The variables that name the files for a step's outputs and for its summary.
    output_file_variable: str | None = None
    summary_file_variable: str | None = None

    # What a variable holds if the workflow passes on one that is not defined. Expands {name}.
    undefined_value: str | None = None

    dialect: LogDialect | None = None
    workflow: WorkflowWriter | None = None
