"""Storing the whole wheel that a build and its edits give. It never serves as a build itself."""

import posixpath
from dataclasses import replace
from pathlib import Path

from cardrun.base.files import make_empty
from cardrun.model.codec import dumps
from cardrun.model.keys import (
    ARTIFACTS_FILE,
    OVERLAY_FILE,
    WHEEL_LIST_FILE,
    overlaid_wheel_prefix,
)
from cardrun.model.manifests import OverlayRecipe
from cardrun.store.download import Downloader, file_name
from cardrun.store.stores import FolderStore, Store
from cardrun.wheels.handover import BuildOutput, relative_path, write_wheel_list
from cardrun.wheels.overlay.edits import write_overlaid_wheel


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
    recipe = OverlayRecipe(
        base_path, overlay.wheel_id, overlay.commit, overlay.edits, overlay.is_noted
    )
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
