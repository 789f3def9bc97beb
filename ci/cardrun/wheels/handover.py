"""How a build's products get to the test jobs, which are given only the main wheel's URL.

The artifacts lie beside that wheel. So does a list that says where the further wheels are.
"""

import os
import posixpath
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urljoin

from cardrun.base.errors import Unavailable
from cardrun.base.files import link_or_copy, make_empty
from cardrun.base.hashing import sha256_of
from cardrun.base.text import redact
from cardrun.config.job_settings import JobSettings
from cardrun.model.codec import dumps, loads
from cardrun.model.jobs import Pipeline
from cardrun.model.keys import ARTIFACTS_FILE, OVERLAY_FILE, WHEEL_LIST_FILE, source_of_wheel
from cardrun.model.manifests import ListedWheel, OverlayRecipe, WheelList
from cardrun.source.tree import SourceTree
from cardrun.store.download import Downloader, local_path
from cardrun.wheels.further import build_settings, own_source
from cardrun.wheels.overlay.edits import Overlay

# In a build job's folder, the further wheels lie below a folder of this name.
_FURTHER_FOLDER = "further"


@dataclass(frozen=True)
class FurtherWheel:
    # The name of its table in the settings.
    name: str
    url: str
    # The settings, and the part of the source, from which it was built.
    settings: JobSettings
    source: SourceTree


@dataclass(frozen=True)
class BuildOutput:
    wheel_url: str
    artifacts_url: str | None
    further: Sequence[FurtherWheel] = ()
    # With this, `wheel_url` is an earlier build's wheel, which lacks these edits.
    overlay: Overlay | None = None
    # Why each wheel was built, or that it was reused.
    reasons: Sequence[str] = ()


def relative_path(url: str, folder_url: str) -> str:
    """The way from a folder of a store to a file in the same store."""
    return posixpath.relpath(local_path(url) or url, local_path(folder_url) or folder_url)


def write_wheel_list(wheels: Sequence[FurtherWheel], folder_url: str, file: Path) -> None:
    """Write the list that is to be stored in `folder_url`, beside the main wheel."""
    listed = {}
    for wheel in wheels:
        path = relative_path(wheel.url, folder_url)
        listed[wheel.name] = ListedWheel(path, wheel.source.manifest.content_id)
    file.write_text(dumps(WheelList(listed)))


def copy_to_job_folder(
    output: BuildOutput, job_folder: Path, content_id: str, downloader: Downloader
) -> None:
    """Other machines cannot reach a folder store, so the CI service hands on the job's folder."""
    folder = make_empty(job_folder / "wheel") / content_id
    if not local_path(output.wheel_url):
        return

    _copy(output.wheel_url, folder, downloader)
    if output.artifacts_url:
        _copy(output.artifacts_url, folder, downloader)

    listed = {}
    for wheel in output.further:
        file = _copy(wheel.url, folder / _FURTHER_FOLDER / wheel.name, downloader)
        path = file.relative_to(folder).as_posix()
        listed[wheel.name] = ListedWheel(path, wheel.source.manifest.content_id, sha256_of(file))
    if listed:
        (folder / WHEEL_LIST_FILE).write_text(dumps(WheelList(listed)))


def _copy(url: str, folder: Path, downloader: Downloader) -> Path:
    verified = downloader.fetch(url, folder, "wheel")
    folder.mkdir(parents=True, exist_ok=True)
    link_or_copy(verified, folder / verified.name)
    return folder / verified.name


def given_build(
    pipeline: Pipeline,
    url: str,
    artifacts_url: str | None,
    tree: SourceTree,
    downloader: Downloader,
) -> BuildOutput:
    """The wheel that --wheel-url names, and what goes with it. The URL may be a folder's."""
    folder = local_path(url)
    if folder and folder.is_dir():
        wheels = [file for file in sorted(folder.rglob("*.whl")) if not _is_further(file, folder)]
        if len(wheels) != 1:
            raise Unavailable(f"{url} must hold exactly one wheel, and holds {len(wheels)}.")
        url = str(wheels[0].absolute())

    if pipeline.build.settings.artifacts and not artifacts_url:
        artifacts_url = os.path.join(os.path.dirname(redact(url)), ARTIFACTS_FILE)

    further = _find_further(pipeline, url, tree, downloader) if pipeline.wheels else []
    url, overlay = _base_of_removed_wheel(url, tree, downloader) or (url, None)
    return BuildOutput(url, artifacts_url, further, overlay)


def _base_of_removed_wheel(
    url: str, tree: SourceTree, downloader: Downloader
) -> tuple[str, Overlay] | None:
    """A folder store keeps only the latest wheel that was laid over a build, and all recipes."""
    file = local_path(url)
    if not file or file.exists() or not file.with_name(OVERLAY_FILE).is_file():
        return None

    content_id = tree.manifest.content_id
    if source_of_wheel(url) != content_id:
        raise Unavailable(
            f"{url} was built from other source. Give the --archive-url that it was built from."
        )

    recipe_file = downloader.fetch(_beside(url, OVERLAY_FILE), file, "overlay")
    recipe = loads(OverlayRecipe, recipe_file.read_bytes(), str(recipe_file))
    if not set(recipe.edits.files).issubset(tree.files):
        raise Unavailable(f"{recipe_file} names files that the source lacks.")

    overlay = Overlay(
        recipe.edits, tree.folder, content_id, recipe.wheel_id, recipe.commit, recipe.is_noted
    )
    downloader.console.say("The wheel is made again from its build and this source.")
    return _beside(url, recipe.base), overlay


def _is_further(file: Path, top: Path) -> bool:
    return file.relative_to(top).parent.parent.name == _FURTHER_FOLDER


def _find_further(
    pipeline: Pipeline, main_url: str, tree: SourceTree, downloader: Downloader
) -> list[FurtherWheel]:
    listed = _read_wheel_list(main_url, downloader).wheels

    wheels = []
    for name, wheel in pipeline.wheels.items():
        if name not in listed:
            raise Unavailable(
                f"{redact(main_url)} was built without wheels.{name}. Give the wheel_url of this "
                "backend's build job."
            )

        entry = listed[name]
        url = _beside(main_url, entry.path)
        source = own_source(tree, name, wheel)
        if entry.source != source.manifest.content_id:
            raise Unavailable(
                f"{redact(url)} was built from other source. Give the --archive-url that it was "
                "built from."
            )

        file = local_path(url)
        if entry.sha256 and file and file.is_file() and sha256_of(file) != entry.sha256:
            raise Unavailable(f"{file} does not match its checksum. Run the build job again.")

        settings = build_settings(wheel, pipeline.build.settings)
        wheels.append(FurtherWheel(name, url, settings, source))
    return wheels


def _read_wheel_list(main_url: str, downloader: Downloader) -> WheelList:
    url = _beside(main_url, WHEEL_LIST_FILE)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            file = downloader.fetch(url, Path(scratch, WHEEL_LIST_FILE), "list of wheels")
        except Unavailable as error:
            raise Unavailable(
                f"The further wheels cannot be found. {error}\nGive the wheel_url that the build "
                "job printed, or that job's whole folder. Without --wheel-url, a job builds them."
            ) from error
        return loads(WheelList, file.read_bytes(), redact(url))


def _beside(url: str, path: str) -> str:
    """The URL of a path that is relative to the folder of `url`."""
    if file := local_path(url):
        return os.path.normpath(file.resolve().parent / path)

    scheme, _, location = url.partition("://")
    if scheme.lower() == "s3":
        return "s3://" + posixpath.normpath(f"{posixpath.dirname(location)}/{path}")
    # The "./" keeps the path from naming another host, to which a token would then go.
    return urljoin(url, f"./{quote(path)}")
