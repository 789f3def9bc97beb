"""The base of a change, and the lines that differ from it."""

import codecs
import os
import re
import shlex

from cardrun.base.errors import Unavailable
from cardrun.model.manifests import Changes
from cardrun.source.git import Git

_MEASURABLE = ("*.py", "*.pyw", "*.pyx", "*.pxd", "*.pxi")
# Every choice is spelt out, so that no git setting or attribute changes the output.
_DIFF = (
    *("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--text", "--relative"),
    *("--unified=0", "--inter-hunk-context=0", "--diff-algorithm=myers", "--indent-heuristic"),
    *("--find-renames", "-l0", "--ignore-cr-at-eol", "--src-prefix=a/", "--dst-prefix=b/"),
)
_DELETED_CODE = re.compile(rb"-\s*[^#\s]")
_HUNK = re.compile(rb"@@ -\S+ \+(\d+)(?:,(\d+))? @@")


def find_changes(git: Git, base: str, *, remote_first: bool = False) -> Changes:
    """Compare the working tree with its merge base. `remote_first` suits a pull request."""
    merge_base = _merge_base(git, base, remote_first)
    lines: dict[str, list[int]] = {}
    cuts: dict[str, list[int]] = {}
    name, in_header, cut = "", False, None
    for line in git.raw(*_DIFF, merge_base, "--", *_MEASURABLE).split(b"\n"):
        if line.startswith(b"diff --git "):
            in_header = True
        elif in_header and line.startswith(b"+++ "):
            name, in_header = _file_name(line[4:]), False
        elif name and (hunk := _HUNK.match(line)):
            first, length = int(hunk[1]), int(hunk[2] or 1)
            cut = None if length else first
            if length:
                lines.setdefault(name, []).extend(range(first, first + length))
        elif name and not in_header and cut is not None and _DELETED_CODE.match(line):
            cuts.setdefault(name, []).append(cut)
            cut = None
    for name in git.names("ls-files", "-z", "--others", "--exclude-standard", "--", *_MEASURABLE):
        if (path := git.folder / name).is_file():
            lines[name] = list(range(1, len(path.read_bytes().splitlines()) + 1))
    return Changes(base, merge_base, lines, cuts)


def _merge_base(git: Git, base: str, remote_first: bool) -> str:
    branch = base.removeprefix("origin/")
    shallow = git.ask("rev-parse", "--is-shallow-repository") == "true"
    refspec = shlex.quote(f"+{branch}:refs/remotes/origin/{branch}")
    fix = f"git fetch {'--unshallow ' if shallow else ''}origin {refspec}"
    # git would take a tag before a branch of the same name.
    refs = [f"refs/heads/{base}", base]
    refs.insert(0 if remote_first else len(refs), f"refs/remotes/origin/{base}")
    for ref in refs:
        if commit := git.ask("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"):
            if merge_base := git.ask("merge-base", commit, "HEAD"):
                return merge_base
            if shallow:
                raise Unavailable(f"This shallow clone has no merge base with {base}. Run: {fix}")
            raise Unavailable(f"HEAD shares no history with {base}. Choose another base.")
    raise Unavailable(
        f"The base '{base}' is unknown in {git.folder}. Check its name, or run: {fix}"
    )


def _file_name(field: bytes) -> str:
    """The name in a +++ line, or "" for a deleted file."""
    field = field.removesuffix(b"\t")
    if field.startswith(b'"'):
        field = codecs.decode(field[1:-1], "unicode_escape").encode("latin-1")
    return os.fsdecode(field[2:]) if field.startswith(b"b/") else ""
