"""Which variables a program may have read, to judge by the text of the files that it has read.

The hook sees only what Python asks for by name. It does not see a shell, or a copy of os.environ.
"""

import re
from collections.abc import Collection

_MIN_PART_LENGTH = 3
# Variables of the shell, the terminal and the login. They differ from one start to the next.
OF_THE_SESSION = r""" _ | PWD | OLDPWD | SHLVL | HOSTNAME | TMPDIR | NOX_CURRENT_SESSION
    | TERM | TERM_\w+ | COLORTERM | COLUMNS | LINES | LS_COLORS | GPG_TTY
    | TMUX(_PANE)? | STY | WINDOW(ID)? | VSCODE_\w+
    | SSH_\w+ | XDG_SESSION_\w+ | DBUS_\w+ | INVOCATION_ID | JOURNAL_STREAM | SYSTEMD_EXEC_PID
"""


# CI services, Slurm and cardrun give these new values in every run.
RUN_PREFIXES = (
    "ACTIONS_",
    "AGENT_",
    "AZURE_HTTP_USER_AGENT",
    "BUILD_",
    "BUILDKITE",
    "CARDRUN_",
    "CI_",
    "COMMON_TESTRESULTSDIRECTORY",
    "GITHUB_",
    "GITLAB_",
    "MSDEPLOY_HTTP_USER_AGENT",
    "PIPELINE_REPOSITORY_",
    "PIPELINE_WORKSPACE",
    "RESOURCES_TRIGGERING",
    "RUNNER_",
    "SBATCH_",
    "SLURM",
    "SRUN_",
    "SYSTEM_",
    "TASK_DISPLAYNAME",
    "TF_BUILD",
    "TRACEPARENT",
    "TRACESTATE",
    "VSTS_",
)


def is_named(variable: str, words: Collection[str]) -> bool:
    """A word such as USE_ or _FLAGS stands for all names that start or end with it."""
    parts = []
    for underscore in re.finditer("_", variable):
        parts.append(variable[: underscore.end()])
        # A build that puts a name together from _DIR does not mean CI_PROJECT_DIR.
        if not variable.startswith(RUN_PREFIXES):
            parts.append(variable[underscore.start() :])
    return variable in words or any(
        part in words for part in parts if len(part) >= _MIN_PART_LENGTH
    )
