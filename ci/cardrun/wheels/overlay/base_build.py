"""Recording which edits a built wheel can take without a build, and judging later edits by that."""

import hashlib
import posixpath
import tarfile
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cardrun.base.files import parent_folders
from cardrun.base.hashing import digest
from cardrun.config.job_settings import JobSettings
from cardrun.coverage_data.globs import select_files
from cardrun.model.manifests import BaseBuild, Edits
from cardrun.source.link_targets import link_targets
from cardrun.source.tree import SourceTree
from cardrun.wheels.build.inputs import BuildInputs, find_build_inputs
from cardrun.wheels.overlay.wheel_copies import (
    VERSION_FILE,
    WheelCopies,
    files_by_content,
    find_copies,
    is_test_or_doc,
)

_UNKNOWN_USE = "it is neither shipped nor a test or a document, so the build may read it"


@dataclass(frozen=True)
class EditableSource:
    """A source, some of whose files the setting `no-rebuild` matches."""

    tree: SourceTree
    settings: JobSettings
    pyproject: Mapping[str, Any]
    matched: Collection[str]

    def record(self, wheel: Path, artifacts: Path | None, prefix: str) -> BaseBuild:
        """Describe a wheel that was just built from this source, and is to go to `prefix`."""
        tree = self.tree
        with zipfile.ZipFile(wheel) as archive:
            copies = find_copies(archive, tree)
            checksums = [(member.filename, member.CRC) for member in archive.infolist()]

        if artifacts:
            _add_artifacts(copies, artifacts, tree)
        inputs = self._inputs(copies.members, copies.folders)

        reasons = {}
        for file in self.matched:
            if reason := self._reason_to_build(file, copies, inputs):
                reasons[file] = reason

        untracked = set(tree.manifest.untracked)
        left_out = untracked - copies.members.keys()
        return BaseBuild(
            prefix=prefix,
            wheel_id=digest(prefix, checksums),
            commit=tree.manifest.commit,
            files={file: tree.fingerprints[file] for file in sorted(self.matched)},
            copies={file: names for file, names in copies.members.items() if file in self.matched},
            reasons=reasons,
            packages=sorted(copies.folders),
            untracked=sorted(file for file in left_out if _is_below(file, copies.folders)),
            untracked_shipped=sorted(untracked - left_out),
        )

    def count_differences(self, base: BaseBuild) -> int:
        """How many files were added, removed or changed since that build."""
        current = self.tree.fingerprints
        files = {*self.matched, *base.files}
        return sum(current.get(file) != base.files.get(file) for file in files)

    def edits_since(self, base: BaseBuild) -> Edits | str:
        """What to lay over the base's wheel, or else a sentence that says why that will not do."""
        current = self.tree.fingerprints
        members: dict[str, str] = {}

        for file, fingerprint in base.files.items():
            if current.get(file) == fingerprint:
                continue

            is_in_wheel = file in base.copies
            what = "has changed" if file in current else "was removed"
            if file in base.reasons:
                return f"{file} {what}, and {base.reasons[file]}."
            if is_in_wheel and file not in current:
                return f"{file} was removed, and the wheel has it."

            kind = current.get(file, fingerprint)[0]
            if kind != fingerprint[0] and (is_in_wheel or kind == "l"):
                return f"{file} has changed its executable bit, or has become a link."

            members |= dict.fromkeys(base.copies.get(file, ()), file)

        reason = self._why_added_files_need_a_build(base) or self._why_git_needs_a_build(base)
        return reason or Edits(members)

    def _why_git_needs_a_build(self, base: BaseBuild) -> str | None:
        """Some backends ship only the files that git tracks."""
        untracked = set(self.tree.manifest.untracked)

        for file in base.untracked:
            if file in self.tree.fingerprints and file not in untracked:
                return f"{file} was not in git at the earlier build, and the wheel lacks it."

        for file in sorted(untracked.difference(base.untracked, base.untracked_shipped)):
            if file in base.copies or _is_below(file, base.packages):
                return f"{file} was taken out of git, so the build may leave it out."
        return None

    def _why_added_files_need_a_build(self, base: BaseBuild) -> str | None:
        added = sorted(file for file in self.matched if file not in base.files)
        if not added:
            return None

        shipped_kinds = {_kind(file) for file in base.copies}
        # A backend that finds packages by itself has passed over these folders and their like.
        test_folders = {posixpath.dirname(file) for file in base.files if file.endswith(".py")}
        test_parents = {posixpath.dirname(folder) for folder in test_folders}

        for file in added:
            folder, name = posixpath.split(file)
            if _is_below(file, base.packages) or _kind(file) in shipped_kinds:
                return f"{file} was added to a folder that the wheel ships."

            parent = posixpath.dirname(folder)
            has_like = folder in test_folders or (
                parent in test_parents and is_test_or_doc(f"{parent}/")
            )
            if name == "__init__.py" or (name.endswith(".py") and not has_like):
                return f"{file} was added, and the build may take it for a package."

        inputs = self._inputs(base.copies, base.packages)
        for file in added:
            if reason := self._reason_to_build(file, WheelCopies(), inputs):
                return f"{file} was added, and {reason}."
        return None

    def _inputs(self, shipped: Collection[str], packages: Collection[str]) -> BuildInputs:
        tree = self.tree
        inputs = find_build_inputs(tree, self.settings, self.pyproject, shipped)

        patterns = [f"{self.settings.build_dir}/{path}" for path in self.settings.artifacts]
        for file in select_files([posixpath.normpath(path) for path in patterns], tree.files):
            inputs.used[file] = "'artifacts' matches it"

        for link, target in link_targets(tree.folder, tree.files).items():
            is_used = link in inputs.used or link in inputs.searched
            if is_used or _is_below(link, packages) or not is_test_or_doc(link):
                inputs.used.setdefault(target, f"the link {link} leads to it")
            elif link in inputs.named:
                inputs.named.setdefault(target, inputs.named[link])
        return inputs

    def _reason_to_build(self, file: str, copies: WheelCopies, inputs: BuildInputs) -> str | None:
        """Why a change to this file needs a build, as the end of a sentence."""
        if self.tree.fingerprints[file].startswith("l"):
            return "it is a link"
        if reason := inputs.used.get(file) or copies.doubts.get(file) or inputs.named.get(file):
            return reason

        has_fixed_version = "version" in self.pyproject.get("project", {})
        if VERSION_FILE.fullmatch(file) and not has_fixed_version and not is_test_or_doc(file):
            return "the build may take the version from it"

        if file not in copies.members:
            if _is_below(file, copies.folders):
                return "it is in a shipped package, but the wheel has no exact copy of it"
            return inputs.searched.get(file) if is_test_or_doc(file) else _UNKNOWN_USE

        if copies.generated and file in inputs.searched:
            return f"the build may generate {copies.generated[0]} from it"

        # A rule that rewrites files without naming them, as hipify does, may apply after the edit.
        for other in copies.rewritten:
            if other not in inputs.named and _kind(other)[1] == _kind(file)[1]:
                return f"the build may rewrite it, as it does {other}"
        return None


def _add_artifacts(copies: WheelCopies, artifacts: Path, tree: SourceTree) -> None:
    """The build may copy test data to the programs that read it."""
    by_content = files_by_content(tree)

    with tarfile.open(artifacts) as tar:
        for member in tar:
            content = tar.extractfile(member) if member.isfile() else None
            if content is None:
                continue

            checksum = hashlib.sha256()
            while block := content.read(1 << 20):
                checksum.update(block)

            for file in by_content.get(checksum.hexdigest(), ()):
                if member.size or posixpath.basename(file) == posixpath.basename(member.name):
                    copies.doubts[file] = f"the artifacts have it as {member.name}"
                    copies.folders.add(posixpath.dirname(file))


def _is_below(file: str, folders: Collection[str]) -> bool:
    return any(folder in folders for folder in parent_folders(file))


def _kind(file: str) -> tuple[str, str]:
    """A file's folder and suffix."""
    return posixpath.dirname(file), posixpath.splitext(file)[1]
