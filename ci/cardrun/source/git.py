"""Running git."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.errors import Unavailable
from cardrun.base.masking import secrets_of
from cardrun.base.tools import ToolNotFound, ToolResult, run_tool

_MISLEADING_VARIABLE = re.compile(
    r"""GIT_(DIR|WORK_TREE|INDEX_FILE|PREFIX)   # In a hook, these point at the hook's repository.
        | GIT_(COMMON_DIR|OBJECT_DIRECTORY)     # So may these.
        | GIT_(DIFF_OPTS|\w+_PATHSPECS)         # These change what a diff shows.
    """,
    re.VERBOSE,
)
# git must answer in English, leave the index alone when it only reads, and never ask a question.
_FIXED_VARIABLES = {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}


class GitError(Unavailable):
    """git is missing, or one of its commands failed."""


def without_repository(environ: Mapping[str, str]) -> dict[str, str]:
    """Drop the variables that would keep git from working normally in its current folder."""
    return {
        name: value for name, value in environ.items() if not _MISLEADING_VARIABLE.fullmatch(name)
    }


def without_user_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables under which git reads no settings, hooks or attributes but a repository's."""
    variables = {}
    for name, value in environ.items():
        is_for_git = name.startswith("GIT_") and name != "GIT_EXEC_PATH"
        if not is_for_git and name not in ("HOME", "XDG_CONFIG_HOME"):
            variables[name] = value
    return variables | {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}


def as_lines(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\n" for item in items))


@dataclass(frozen=True)
class Git:
    folder: Path
    environ: Mapping[str, str]

    def run(self, *args: str, stdin: bytes = b"") -> ToolResult:
        """Run a command. What its exit code means is for the caller to decide."""
        argv = ["git", "-c", "core.quotepath=false", *args]
        env = without_repository(self.environ) | _FIXED_VARIABLES
        try:
            return run_tool(argv, env=env, cwd=self.folder, stdin=stdin)
        except ToolNotFound as error:
            raise GitError(f"git is needed for {self.folder} and is not on PATH.") from error

    def raw(self, *args: str, stdin: bytes = b"") -> bytes:
        """Run a command that must succeed, and return its output."""
        result = self.run(*args, stdin=stdin)
        if not result.ok:
            raise _failure(args[0], self, result)
        return result.stdout

    def text(self, *args: str) -> str:
        return os.fsdecode(self.raw(*args)).rstrip("\n")

    def names(self, *args: str) -> list[str]:
        """Split the output of a command that was given -z, which ends each name with a zero."""
        return os.fsdecode(self.raw(*args)).split("\0")[:-1]

    def at_top(self) -> "Git":
        return Git(Path(self.text("rev-parse", "--show-toplevel")), self.environ)

    def ask(self, *args: str) -> str | None:
        """Return a command's output, or None if it fails."""
        try:
            return self.text(*args)
        except GitError:
            return None


def find_git(folder: Path, environ: Mapping[str, str]) -> Git | None:
    """Return None if no repository holds the folder, or if the one around it ignores it."""
    # This check comes first so that a plain folder needs no git.
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return None

    git = Git(folder, environ)
    result = git.run("rev-parse", "--show-prefix")
    if not result.ok:
        if b"not a git repository" in result.stderr:
            return None
        raise _failure("rev-parse", git, result)

    is_subfolder = result.output.rstrip("\n") != ""
    if is_subfolder and git.run("check-ignore", "--quiet", f"../{folder.name}").ok:
        return None
    return git


def _failure(command: str, git: Git, result: ToolResult) -> GitError:
    # git's advice often has commands on lines of their own, so the lines are kept.
    cause = result.stderr.decode(errors="replace").strip()
    return GitError(
        f"git {command} failed in {git.folder}: {secrets_of(git.environ).masked(cause)}"
    )
