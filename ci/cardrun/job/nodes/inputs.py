"""Putting a job's source and wheels where all of its nodes can read them."""

import os
from pathlib import Path

from cardrun.base.files import make_empty
from cardrun.config.schema import KUBERNETES
from cardrun.job.prepare.workspace import Workspace
from cardrun.model.jobs import Job
from cardrun.model.keys import run_prefix
from cardrun.model.manifests import ARCHIVE_FILE
from cardrun.source.tree import SourceTree
from cardrun.stage.archive import pack_source
from cardrun.stage.context import Context
from cardrun.store.download import local_path
from cardrun.store.stores import FolderStore, Store
from cardrun.wheels.session import hand_on


def open_exchange(context: Context, job: Job, scratch: Path) -> Store:
    """Pods reach the store. Other nodes see the checkout, and so nothing need leave that."""
    if job.cluster == KUBERNETES:
        return context.stores.own.below(f"{run_prefix(context.ci.id)}/nodes-{os.urandom(8).hex()}")
    return FolderStore(scratch / "exchange")


def share_source(workspace: Workspace, exchange: Store) -> str:
    """Return the archive's URL. An edit while the nodes wait for cards reaches none of them."""
    context, url = workspace.context, workspace.options.archive_url
    file = local_path(url) if url else None
    if url and not file:
        return url
    if file and file.is_file():
        return exchange.put(ARCHIVE_FILE, file)

    leaves_checkout = workspace.job.cluster == KUBERNETES and context.leaves_checkout
    packed = workspace.folder / ARCHIVE_FILE
    pack_source(
        context, file or context.settings.project, None, packed, leaves_checkout=leaves_checkout
    )
    return exchange.put(ARCHIVE_FILE, packed)


def share_wheel(workspace: Workspace, tree: SourceTree, exchange: Store) -> tuple[str, str | None]:
    """Build, unless a wheel is given. Return the URLs of the wheel and of its artifacts."""
    context = workspace.context
    output = workspace.obtain_wheel(tree)
    folder = make_empty(workspace.folder / workspace.job.name)
    url = hand_on(context, workspace.pipeline, output, tree.manifest.content_id, folder)
    if not local_path(url):
        return url, None if output.overlay else output.artifacts_url

    # That folder has all that goes with the wheel. The wheel's path names its source.
    urls = {}
    for file in filter(Path.is_file, folder.rglob("*")):
        urls[file] = exchange.put(str(file.relative_to(folder)), file)
    return next(urls[file] for file in folder.glob("wheel/*/*.whl")), None
