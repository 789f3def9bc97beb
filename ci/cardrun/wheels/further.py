"""The files that belong to a further wheel.

Its build sees no others. So a wheel that is reused cannot be stale, whatever the build would read.
"""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

from cardrun.base.errors import UsageError
from cardrun.base.files import is_within, parent_folders
from cardrun.base.text import first_few
from cardrun.config.job_settings import JobSettings
from cardrun.config.schema import WheelSettings
from cardrun.source.link_targets import real_path
from cardrun.source.subset import files_reached_from, subset_of
from cardrun.source.tree import SourceTree

_PATH_UPWARDS = re.compile(r"(?:\.\./)+[\w.-][\w./-]*")


def own_source(tree: SourceTree, name: str, wheel: WheelSettings) -> SourceTree:
    """The part of the source from which a further wheel is built."""
    assert wheel.build_dir is not None
    if not (tree.folder / wheel.build_dir).is_dir():
        raise UsageError(
            f"wheels.{name}.build-dir names {wheel.build_dir}, which the source lacks."
        )
    for path in wheel.inputs:
        if not (tree.folder / path).exists():
            raise UsageError(f"wheels.{name}.inputs names {path}, which the source lacks.")

    # Some backends choose what to ship by the nearest .gitignore.
    folders = parent_folders(real_path(tree.folder, wheel.build_dir))
    ignore_files = [posixpath.normpath(f"{folder}/.gitignore") for folder in folders]

    paths = [wheel.build_dir, *wheel.inputs, *ignore_files]
    return subset_of(tree, files_reached_from(tree, paths))


def build_settings(wheel: WheelSettings, of_job: JobSettings) -> JobSettings:
    """The build job's settings, with the further wheel's own in place of the main wheel's."""
    assert wheel.build_dir is not None
    return replace(
        of_job,
        build_dir=wheel.build_dir,
        build=wheel.build,
        build_dependencies=wheel.build_dependencies,
        artifacts=(),
    )


def inputs_advice(name: str) -> str:
    return (
        f"The build of wheels.{name} sees only the files in its 'build-dir'. If it reads others, "
        f"list them in wheels.{name}.inputs."
    )


def unseen_files_warning(
    name: str, build_dir: str, texts: Sequence[str], own: SourceTree, whole: SourceTree
) -> str | None:
    """A build that looks for ../csrc/*.cu and finds nothing may give a wheel all the same.

    `texts` are those that it has read.
    """
    unseen = set(whole.files).difference(own.files)
    mentions = _PATH_UPWARDS.findall("\n".join(texts))

    paths = []
    for mention in sorted(set(mentions)):
        path = posixpath.normpath(f"{build_dir}/{mention}")
        has_unseen_files = any(is_within(file, path) for file in unseen)
        if has_unseen_files and not any(is_within(file, path) for file in own.files):
            paths.append(path)

    if not paths:
        return None
    return f"The build files of wheels.{name} mention {first_few(paths)}. {inputs_advice(name)}"
