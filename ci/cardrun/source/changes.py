"""The base of a change, and the lines that differ from it."""

import codecs
import os
import re
import shlex
from collections.abc import Collection

from cardrun.base.errors import Unavailable
from cardrun.model.manifests import Changes
from cardrun.source.git import Git

_LinesByFile = dict[str, list[int]]

CODE_SUFFIXES = (".py", ".pyw", ".pyx", ".pxd", ".pxi")
# An archive records its changes before any coverage.py plugin has said which files it traces.
_TEMPLATE_SUFFIXES = (".html", ".htm", ".j2", ".jinja", ".jinja2", ".mako", ".tmpl", ".tpl")
# Every choice is spelt out, so that no git setting or attribute changes the output.
_DIFF_OPTIONS = (
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
    "--text",
    "--relative",
    "--unified=0",
    "--inter-hunk-context=0",
    "--diff-algorithm=myers",
    "--indent-heuristic",
    "--find-renames",
    "-l0",
    "--ignore-cr-at-eol",
    "--src-prefix=a/",
    "--dst-prefix=b/",
)
# This matches a deleted line that was neither blank nor a comment.
_DELETED_CODE = re.compile(rb"-\s*[^#\s]")
# In "@@ -3,2 +4,5 @@", the new lines start at 4 and there are 5. A count of 1 is left out.
_HUNK_HEADER = re.compile(rb"@@ -\S+ \+(?P<first>\d+)(?:,(?P<count>\d+))? @@")


def find_changes(
    git: Git, base: str, *, remote_first: bool = False, also: Collection[str] = ()
) -> Changes:
    """Compare the working tree with its merge base. `remote_first` suits a pull request.

    Code and templates are compared, and the files in `also` whatever their names.
    """
    suffixes = (*CODE_SUFFIXES, *_TEMPLATE_SUFFIXES)
    patterns = [f"*{suffix}" for suffix in suffixes]
    patterns += [f":(literal){file}" for file in sorted(also) if not file.endswith(suffixes)]

    merge_base = _find_merge_base(git, base, remote_first=remote_first)
    diff = git.raw("diff", *_DIFF_OPTIONS, merge_base, "--", *patterns)
    lines, cuts = _parse_diff(diff)

    untracked = git.names("ls-files", "-z", "--others", "--exclude-standard", "--", *patterns)
    for name in untracked:
        path = git.folder / name
        if path.is_file():
            line_count = len(path.read_bytes().splitlines())
            lines[name] = list(range(1, line_count + 1))

    return Changes(base=base, merge_base=merge_base, lines=lines, cuts=cuts)


def _find_merge_base(git: Git, base: str, *, remote_first: bool) -> str:
    is_shallow = git.ask("rev-parse", "--is-shallow-repository") == "true"
    fix = _fetch_command(base, is_shallow=is_shallow)

    commit = _resolve_base(git, base, remote_first=remote_first)
    if not commit:
        raise Unavailable(
            f"The base '{base}' is unknown in {git.folder}. Check its name, or run: {fix}"
        )

    if merge_base := git.ask("merge-base", commit, "HEAD"):
        return merge_base
    if is_shallow:
        raise Unavailable(f"This shallow clone has no merge base with {base}. Run: {fix}")
    raise Unavailable(f"HEAD shares no history with {base}. Choose another base.")


def _resolve_base(git: Git, base: str, *, remote_first: bool) -> str | None:
    # The branch comes before the bare name, for which git would prefer a tag.
    local = f"refs/heads/{base}"
    remote = f"refs/remotes/origin/{base}"
    refs = [remote, local, base] if remote_first else [local, base, remote]
    if base == "HEAD":
        refs = [base]  # origin/HEAD is the default branch.

    for ref in refs:
        if commit := git.ask("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"):
            return commit
    return None


def _fetch_command(base: str, *, is_shallow: bool) -> str:
    branch = base.removeprefix("origin/")
    refspec = shlex.quote(f"+{branch}:refs/remotes/origin/{branch}")
    if is_shallow:
        return f"git fetch --unshallow origin {refspec}"
    return f"git fetch origin {refspec}"


def _parse_diff(diff: bytes) -> tuple[_LinesByFile, _LinesByFile]:
    """Return the new lines of each file, and the lines after which code was only deleted."""
    lines: _LinesByFile = {}
    cuts: _LinesByFile = {}

    name = None
    # An added line may start with "+++ " too, so that counts as a name only in a file's header.
    in_header = False
    # A hunk that adds nothing becomes a cut as soon as one of its deleted lines proves to be code.
    possible_cut = None

    for line in diff.split(b"\n"):
        if line.startswith(b"diff --git "):
            in_header = True
        elif in_header:
            if line.startswith(b"+++ "):
                name = _parse_file_name(line.removeprefix(b"+++ "))
                in_header = False
        elif not name:
            continue
        elif hunk := _HUNK_HEADER.match(line):
            first = int(hunk["first"])
            count = int(hunk["count"] or 1)
            if count == 0:
                possible_cut = first
            else:
                possible_cut = None
                lines.setdefault(name, []).extend(range(first, first + count))
        elif possible_cut is not None and _DELETED_CODE.match(line):
            cuts.setdefault(name, []).append(possible_cut)
            possible_cut = None

    return lines, cuts


def _parse_file_name(field: bytes) -> str | None:
    """Read the name in a +++ line. A deleted file has none."""
    # git puts a tab after a name with spaces, and writes one with odd characters as a C string.
    field = field.removesuffix(b"\t")
    if field.startswith(b'"'):
        field = codecs.decode(field[1:-1], "unicode_escape").encode("latin-1")

    if not field.startswith(b"b/"):
        return None
    return os.fsdecode(field.removeprefix(b"b/"))
