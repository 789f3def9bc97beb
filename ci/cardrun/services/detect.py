"""Which CI run we are part of, as the services' variables tell."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cardrun.base.text import redact
from cardrun.config.host import OUTPUT_FILE_VARIABLE, first_path, first_set
from cardrun.services import SERVICES
from cardrun.services.service import Service

LOCAL_RUN = "local"


@dataclass(frozen=True)
class CiRun:
    # None at a desk, and on a service that cardrun does not know.
    service: Service | None
    # The run that bundles belong to.
    id: str
    branch: str | None
    # For a pull request: its number, and the branch that it is to be merged into. A run that is
    # kept apart like one has a name in place of the number.
    pull_request: str | None
    target: str | None
    output_file: Path | None
    summary_file: Path | None
    repository: str | None = None
    # All that the service calls the repository by, the commit that it names, and the number of an
    # open pull request from the run's branch.
    repository_names: tuple[str, ...] = ()
    commit: str | None = None
    open_pull_request: str | None = None
    is_scheduled: bool = False
    # Whether its workflow publishes the wheels that it has tested.
    publishes: bool = False
    # 1, unless the service runs the job again.
    attempt: int = 1

    def write_output(self, name: str, value: str) -> None:
        """Hand a value to later jobs, where the service takes them from a file."""
        if self.output_file:
            self.output_file.parent.mkdir(parents=True, exist_ok=True)
            with self.output_file.open("a") as file:
                file.write(f"{name}={value}\n")

    def write_summary(self, markdown_file: Path) -> None:
        """Show a page on the run's summary, where the service has one."""
        if self.summary_file:
            with self.summary_file.open("ab") as file:
                file.write(markdown_file.read_bytes())


def detect_run(environ: Mapping[str, str]) -> CiRun:
    """Read every service's variables, since a script on another service may set a few of them."""
    services = list(SERVICES.values())

    run_id = first_set(environ, "CARDRUN_RUN", *[service.run_variable for service in services])
    ref = first_set(environ, *[service.ref_variable for service in services]) or ""
    target = first_set(environ, *[service.target_variable for service in services])
    pull_request = _pull_request(environ)
    tag_variables = [service.tag_variable for service in services]
    # The branch of a fork's pull request may well be called main.
    is_branch = not pull_request and not first_set(environ, *tag_variables)

    match = _match_pull_request_ref(ref)
    if match:
        pull_request = match["number"]
        target = match.groupdict().get("target", target)
    if target and not pull_request:
        # Whatever looks like a pull request must not write where the main branch reads.
        pull_request = "unnamed"

    output_variables = [service.output_file_variable for service in services]
    summary_variables = [service.summary_file_variable for service in services]
    schedules = [service.schedule for service in services if service.schedule]
    run = CiRun(
        service=_detect_service(environ),
        id=run_id or LOCAL_RUN,
        branch=_branch_name(ref) if is_branch else None,
        pull_request=first_set(environ, "CARDRUN_PULL_REQUEST") or pull_request,
        target=target.removeprefix("refs/heads/") if target else None,
        output_file=first_path(environ, OUTPUT_FILE_VARIABLE, *output_variables),
        summary_file=first_path(environ, *summary_variables),
        repository=first_set(environ, *[service.repository_variable for service in services]),
        is_scheduled=any(environ.get(name) == value for name, value in schedules),
        attempt=_attempt(environ),
    )
    return _with_origin(run, run.service, environ) if run.service else run


def _with_origin(run: CiRun, service: Service, environ: Mapping[str, str]) -> CiRun:
    variables = (service.repository_variable, service.other_repository_variable)
    names = [first_set(environ, name) for name in variables]
    open_pull_requests = first_set(environ, service.open_pull_requests_variable) or ""
    number = re.search(r"(\d+)(,|$)", open_pull_requests)
    return replace(
        run,
        repository_names=tuple(redact(name) for name in names if name),
        commit=first_set(environ, service.commit_variable),
        open_pull_request=number[1] if number else None,
    )


def undefined_variables(environ: Mapping[str, str]) -> list[str]:
    """The variables that hold only the service's reference to them, such as a missing secret."""
    service = _detect_service(environ)
    if not service or not service.undefined_value:
        return []

    reference = service.undefined_value
    return [name for name, value in environ.items() if value == reference.format(name=name)]


def _pull_request(environ: Mapping[str, str]) -> str | None:
    for service in SERVICES.values():
        variables = (service.pull_request_variable, service.external_pull_request_variable)
        value = first_set(environ, *variables)
        if value and value != service.no_pull_request:
            return value
    return None


def _attempt(environ: Mapping[str, str]) -> int:
    for variable, first in filter(None, [service.attempt for service in SERVICES.values()]):
        value = environ.get(variable, "")
        if value.isdecimal():
            return int(value) - first + 1
    return 1


def _detect_service(environ: Mapping[str, str]) -> Service | None:
    for service in SERVICES.values():
        if first_set(environ, service.marker_variable):
            return service
    return None


def _match_pull_request_ref(ref: str) -> re.Match[str] | None:
    for service in SERVICES.values():
        for pattern in service.pull_request_refs:
            if match := pattern.match(ref):
                return match
    return None


def _branch_name(ref: str) -> str | None:
    """None for a ref that is no branch, such as a tag."""
    name = ref.removeprefix("refs/heads/")
    if not name or name.startswith("refs/"):
        return None
    return name
