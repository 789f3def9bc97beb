"""The changed lines that the diff gate judges: from git where it can tell, else from a record."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from cardrun.base.errors import Unavailable
from cardrun.base.hashing import source_hash
from cardrun.base.text import first_few
from cardrun.coverage_data.project import Project
from cardrun.model.manifests import Changes
from cardrun.report.inputs.merge import Input
from cardrun.source.changes import find_changes
from cardrun.source.git import find_git


def changed_lines(
    project: Project,
    inputs: Sequence[Input],
    *,
    base: str | None,
    target: str | None,
    fallback: str | None,
    counted_files: Collection[str],
    environ: Mapping[str, str],
    note: Callable[[str], None],
) -> Changes | None:
    """Compare with `base`, from --base, or else with `target`, the pull request's branch.

    Without those, the recorded changes count, and then `fallback`.
    """
    recorded = _recorded_changes(project, inputs)
    ref = base or target
    if not ref and (recorded or not fallback):
        return recorded
    ref = ref or fallback
    assert ref is not None

    is_archive = project.folder != project.checkout
    if is_archive and not base and recorded and recorded.base == target:
        return recorded  # So the later jobs of a pull request need no history.

    try:
        git = find_git(project.checkout, environ)
        if not git:
            raise Unavailable(
                f"The base '{ref}' cannot be found: {project.checkout} is not in git."
            )
        if is_archive:
            _check_archive_matches_checkout(project, ref)
        return find_changes(git, ref, remote_first=not base, also=counted_files)
    except Unavailable:
        if not recorded:
            raise
        note(f"git cannot compare with {ref} here, so the recorded base {recorded.base} is used.")
        return recorded


def _recorded_changes(project: Project, inputs: Sequence[Input]) -> Changes | None:
    """The changes that the archive recorded, or else a bundle of the same source."""
    if project.manifest and project.manifest.changes:
        return project.manifest.changes

    for item in inputs:
        bundle = item.bundle
        if bundle and bundle.changes and bundle.content_id == project.content_id:
            return bundle.changes
    return None


def _check_archive_matches_checkout(project: Project, ref: str) -> None:
    different = []
    for module in project.modules:
        if _hash(project.folder / module) != _hash(project.checkout / module):
            different.append(module)

    if different:
        raise Unavailable(
            f"The checkout cannot tell what changed in the archive, since {first_few(different)} "
            f"differ. Pack the archive with a base: cardrun run archive -- --base {ref}"
        )


def _hash(path: Path) -> str | None:
    return source_hash(path.read_bytes()) if path.is_file() else None
