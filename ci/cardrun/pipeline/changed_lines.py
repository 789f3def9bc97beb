"""The changed lines that the diff gate judges: from git where it can tell, else from a record."""

from collections.abc import Callable, Sequence
from pathlib import Path

from cardrun.base.errors import Unavailable
from cardrun.base.hashing import source_hash
from cardrun.base.text import first_few
from cardrun.model.manifests import Changes
from cardrun.pipeline.context import Context
from cardrun.source.changes import find_changes
from cardrun.source.git import find_git


def changed_lines(
    context: Context,
    base: str | None,
    recorded: Changes | None,
    source: Path,
    modules: Sequence[str],
    note: Callable[[str], None],
) -> Changes | None:
    """`source` holds the `modules` that are reported on, and may be an archive's."""
    if not (wanted := base or context.ci.target):
        return recorded
    checkout = context.settings.project
    if not base and recorded and recorded.base == wanted and source != checkout:
        return recorded  # Later jobs of a pull request need no history.
    try:
        if not (git := find_git(checkout, context.host.environ)):
            raise Unavailable(f"The base '{wanted}' cannot be found: {checkout} is not in git.")
        if source != checkout and (
            other := [n for n in modules if _hash(source / n) != _hash(checkout / n)]
        ):
            raise Unavailable(
                f"The checkout cannot tell what changed in the archive, since {first_few(other)} "
                f"differ. Pack the archive with a base: nox -s archive -- --base {wanted}"
            )
        return find_changes(git, wanted, remote_first=not base)
    except Unavailable:
        if not recorded:
            raise
        note(
            f"git cannot compare with {wanted} here, so the recorded base {recorded.base} is used."
        )
        return recorded


def _hash(path: Path) -> str | None:
    return source_hash(path.read_bytes()) if path.is_file() else None
