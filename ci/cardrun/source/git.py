"""Running git."""

import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.errors import Unavailable

# A hook exports the first four, which would point every call at its own repository. The others
# change what a diff shows.
_MISLEADING = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|PREFIX|DIFF_OPTS|\w+_PATHSPECS)")


class GitError(Unavailable):
    pass


def without_repository(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if not _MISLEADING.fullmatch(name)}


@dataclass(frozen=True)
class Git:
    folder: Path
    environ: Mapping[str, str]

    def raw(self, *args: str, stdin: bytes = b"", **env: str) -> bytes:
        try:
            done = subprocess.run(
                ["git", "-c", "core.quotepath=false", *args],
                cwd=self.folder,
                env=without_repository(self.environ)
                | {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", **env},
                input=stdin,
                capture_output=True,
                check=False,
            )
        except FileNotFoundError:
            raise GitError(f"git is needed for {self.folder} and is not on PATH.") from None
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip()
            raise GitError(f"git {args[0]} failed in {self.folder}: {cause}")
        return done.stdout

    def text(self, *args: str) -> str:
        return os.fsdecode(self.raw(*args)).rstrip("\n")

    def names(self, *args: str) -> list[str]:
        """The output of a command that was given -z."""
        return os.fsdecode(self.raw(*args)).split("\0")[:-1]

    def ask(self, *args: str) -> str | None:
        """The answer, or None where git has none."""
        try:
            return self.text(*args)
        except GitError:
            return None


def find_git(folder: Path, environ: Mapping[str, str]) -> Git | None:
    """git for a folder, unless no repository holds it or the one around it ignores it."""
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return None
    git = Git(folder, environ)
    try:
        prefix = git.text("rev-parse", "--show-prefix")
    except GitError as error:
        if "not a git repository" in str(error):
            return None
        raise
    ignored = prefix and git.ask("check-ignore", "--quiet", f"../{folder.name}") is not None
    return None if ignored else git
