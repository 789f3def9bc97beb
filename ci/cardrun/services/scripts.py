"""A session as a shell script, for the services whose artifacts keep their paths.

Such a service restores an artifact where it was uploaded from, so shards would overwrite each
other. Each session therefore copies its results to the folder in which later jobs expect them. With
an S3 store, a small file carries the URLs.
"""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from cardrun.base.errors import UsageError
from cardrun.config.host import OUTPUT_FILE_VARIABLE, STAGE_VARIABLE
from cardrun.model.sessions import REPORT, WHEEL_URL, Session
from cardrun.services.document import Lines
from cardrun.services.layout import STATE, TESTS, Layout, staged_folder

STATUS = "status"
STATUS_MINUTES = 5


def common_variables(layout: Layout) -> dict[str, str]:
    return {**layout.settings.env, STAGE_VARIABLE: "1"}


def fetch_target(variable: str) -> str:
    """These services do not fetch a pull request's target, which the archive compares with."""
    refspec = f'"+refs/heads/${variable}:refs/remotes/origin/${variable}"'
    return f'if [ -n "${variable}" ]; then git fetch origin {refspec} || true; fi'


def enter_folder(layout: Layout) -> list[str]:
    return [f"cd {shlex.quote(layout.folder)}"] if layout.is_in_subfolder else []


def preparation(layout: Layout, session: Session, step_key: str) -> list[str]:
    """The commands between the downloads and the session. `step_key` is as in `user_commands`."""
    commands = enter_folder(layout)
    # In a list of commands, a shell would go on after a failure before "&&".
    commands += layout.install_commands

    if layout.store_is_remote:
        for handover in session.inputs:
            file = STATE.workflow_outputs(handover.producer)
            read_url = f"sed -n s/^{handover.output}=//p {file}"
            commands.append(f'export {handover.variable}="$({read_url})"')
        if session.output:
            commands.append(f"export {OUTPUT_FILE_VARIABLE}={STATE.workflow_outputs(session.name)}")
    elif session.name == REPORT:
        commands.append(f"mkdir -p {STATE.workflow_download(TESTS)}")

    return commands + user_commands(session.before_steps, step_key)


def followed_by(
    nox: str, user_steps: Sequence[Mapping[str, object]], step_key: str, own: Sequence[str] = ()
) -> list[str]:
    """Run a session, and then `own` and the user's steps even if it has failed."""
    steps = user_commands(user_steps, step_key)
    if not own and not steps:
        return [nox]

    commands = [f"code=0; {nox.removeprefix('exec ')} || code=$?", *own]
    if steps:
        # In a subshell, a step's `exit 0` cannot hide that the session has failed.
        commands.append("\n".join(["(", *steps, ")"]))
    return [*commands, "exit $code"]


def user_commands(steps: Sequence[Mapping[str, object]], key: str) -> list[str]:
    """These services have no steps within a job. `key` is their word for a job's commands."""
    commands = []
    for step in steps:
        value = step.get(key, step.get("run"))
        lines = [value] if isinstance(value, str) else value
        if len(step) > 1 or not isinstance(lines, list) or not all(map(_is_text, lines)):
            raise UsageError(
                f"For this service, a step has only the key '{key}' or 'run', with a shell command "
                f"or a list of them. This one does not: {dict(step)}"
            )
        commands += lines
    return commands


def own_job(keys: Mapping[str, Any], key: str) -> dict[str, Any]:
    """A job of the user's, whose `steps` become the service's commands."""
    job = dict(keys)
    if steps := job.pop("steps", None):
        job[key] = Lines(user_commands(steps, key))
    return job


def uploads(layout: Layout, session: Session) -> tuple[list[str], list[str]]:
    """The folders and the single files that a session leaves, from the repository's top."""
    folders = []
    files = []
    if session.name == REPORT:
        folders.append(STATE.report)
    elif session.is_test:
        folders.append(STATE.workflow_download(TESTS))
    elif layout.upload(session, shard=""):
        folders.append(staged_folder(STATE, session.name, is_for_report=False))

    if session.output == WHEEL_URL:
        folders.append(STATE.workflow_download(TESTS))  # It has the build if that has failed.
    if session.output and layout.store_is_remote:
        files.append(STATE.workflow_outputs(session.name))
    return [layout.from_top(path) for path in folders], [layout.from_top(path) for path in files]


def _is_text(value: object) -> bool:
    return isinstance(value, str)
