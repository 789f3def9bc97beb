"""Finding a stored build that edits can be laid over, and storing the wheel that this gives.

A real build leaves a record under a key that the files of `no-rebuild` and the commit are no part
of. An overlaid wheel leaves none, so it never becomes a base itself.
"""

import math
import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable
from cardrun.base.files import make_empty
from cardrun.base.hashing import digest
from cardrun.base.text import first_few
from cardrun.model.codec import dumps
from cardrun.model.keys import (
    ARTIFACTS_FILE,
    OVERLAY_FILE,
    WHEEL_LIST_FILE,
    base_record_key,
    overlaid_wheel_prefix,
)
from cardrun.model.manifests import BaseBuild, Edits, OverlayRecipe
from cardrun.store.download import Downloader, file_name
from cardrun.store.records import Records
from cardrun.store.stores import FolderStore, Store, Stores
from cardrun.wheels.handover import BuildOutput, relative_path, write_wheel_list
from cardrun.wheels.overlay.base_build import EditableSource
from cardrun.wheels.overlay.edits import Overlay, write_overlaid_wheel
from cardrun.wheels.stored import StoredWheel, reset_age, wheel_in

# Each record is a download, and an older build seldom fits where the newer ones do not.
_MAX_BASES = 20


@dataclass(frozen=True)
class Bases:
    """The builds that differ from a source only in the files of `no-rebuild`."""

    source: EditableSource
    # Where their records are.
    prefix: str
    stores: Stores
    records: Records
    console: Console

    def find(self) -> tuple[StoredWheel, Overlay] | None:
        """The newest build that fits, with what to lay over it. Else say why none does."""
        reason = "no stored build has the same settings and files outside 'no-rebuild'."
        fewest_differences = math.inf

        for store, key in self._record_keys():
            try:
                base = self.records.get(BaseBuild, store, key)
            except Unavailable as error:
                self.console.warn(f"'no-rebuild' passes over a stored build. {error}")
                continue

            edits = self.source.edits_since(base)
            if isinstance(edits, Edits):
                if stored := wheel_in(store, base.prefix):
                    return stored, self._reuse(stored, base, edits)
                continue

            # The newest build may be another branch's, whose files the user has never seen.
            differences = self.source.count_differences(base)
            if differences < fewest_differences:
                reason, fewest_differences = edits, differences

        self.console.say(f"A build is needed: {reason}")
        return None

    def describe(self, wheel: Path, artifacts: Path | None, prefix: str) -> BaseBuild | None:
        try:
            return self.source.record(wheel, artifacts, prefix)
        except (zipfile.BadZipFile, zlib.error, KeyError, ValueError) as error:
            self.console.warn(f"'no-rebuild' cannot use {wheel.name}, which is damaged: {error}")
            return None

    def add(self, base: BaseBuild) -> None:
        self.records.put(self.stores.own, base_record_key(self.prefix, digest(base.prefix)), base)

    def _record_keys(self) -> Iterator[tuple[Store, str]]:
        for store in self.stores.readable:
            keys = [key for key in store.keys(self.prefix) if key.endswith(".json")]
            for key in keys[:_MAX_BASES]:
                yield store, key

    def _reuse(self, stored: StoredWheel, base: BaseBuild, edits: Edits) -> Overlay:
        reset_age(stored.store, self.prefix)

        tree = self.source.tree
        overlay = Overlay(edits, tree.folder, tree.manifest.content_id, base.wheel_id, base.commit)
        edited = f": {first_few(edits.files)}" if edits.files else ""
        self.console.say(f"Reusing the wheel {stored.file_name}. {overlay.note.sentence(edited)}")
        return overlay


def store_overlaid_wheel(
    output: BuildOutput,
    backend: str,
    store: Store,
    downloader: Downloader,
    scratch: Path,
    *,
    keep_earlier: bool,
) -> tuple[str, BuildOutput]:
    """Make one whole wheel of a base and its overlay. Return its URL, and a local copy's output."""
    overlay = output.overlay
    assert overlay is not None
    prefix = overlaid_wheel_prefix(backend, overlay.content_id, overlay.wheel_id)
    folder_url = store.url(prefix)
    make_empty(scratch)

    files = []
    if output.artifacts_url:
        files.append(downloader.fetch(output.artifacts_url, scratch / ARTIFACTS_FILE, "artifacts"))
    if output.further:
        files.append(scratch / WHEEL_LIST_FILE)
        write_wheel_list(output.further, folder_url, files[-1])

    base_path = relative_path(output.wheel_url, folder_url)
    recipe = OverlayRecipe(base_path, overlay.wheel_id, overlay.commit, overlay.edits)
    files.append(scratch / OVERLAY_FILE)
    files[-1].write_text(dumps(recipe))

    wheel = scratch / file_name(output.wheel_url)
    base = downloader.fetch(output.wheel_url, scratch / "base", "wheel")
    write_overlaid_wheel(base, overlay, wheel)

    for file in [*files, wheel]:
        if isinstance(store, FolderStore):
            store.link(f"{prefix}/{file.name}", file)
        else:
            store.put(f"{prefix}/{file.name}", file)

    key = f"{prefix}/{wheel.name}"
    if not isinstance(store, FolderStore):
        return store.url(key), replace(output, wheel_url=store.url(key), overlay=None)

    if not keep_earlier:
        # A job that is given one of these wheels makes it again, by the recipe beside it.
        others = posixpath.join(overlaid_wheel_prefix(backend, "*", overlay.wheel_id), "*.whl")
        store.remove_matching(others, keep=key)
    return store.url(key), replace(output, wheel_url=str(wheel), overlay=None)
