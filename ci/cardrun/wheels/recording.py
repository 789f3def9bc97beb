"""Turning what was observed of a build into its record."""

import os
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.hashing import digest
from cardrun.model.builds import BuildRecord, Reads
from cardrun.model.keys import wheel_prefix
from cardrun.source.tree import SourceTree
from cardrun.wheels.build.builder import Built
from cardrun.wheels.build.toolchain import folders_named, outside_scripts, words_in
from cardrun.wheels.overlay.source_use import describe_use, open_wheel, text_for_build
from cardrun.wheels.stamp import OUTSIDE_FILES, Stamper
from cardrun.wheels.wheel import installed_name

_PROSE = (".md", ".rst")
_BYTES_TO_TELL_TEXT = 1024


@dataclass(frozen=True)
class Recorded:
    record: BuildRecord
    # The texts that the build has read, and did not only ship.
    texts: list[str]
    # The names in its wheel, and the project's folder for each package.
    names: list[str]
    packages: dict[str, str]


def record_build(
    built: Built, artifacts: Collection[Path], stamper: Stamper, backend: str, run: str
) -> Recorded:
    tree, observation = stamper.tree, built.observation
    use, wheel_map = describe_use(tree, observation, built.wheel, artifacts)
    texts = [text_for_build(tree, file) for file in use.read if _may_be_a_program(tree, file)]
    texts += [word for words in observation.notes.commands for word in words]

    words = words_in(texts) | observation.notes.variables
    outside = stamper.outside.values_after(observation.notes.looks, observation.started_ns)
    folders = {}
    if observation.programs:
        search_path = stamper.search_path
        scripts = outside_scripts(texts, observation.programs, search_path, stamper.outside)
        words |= words_in(scripts)
        variables = stamper.variables(words, has_programs=True)
        variables.pop("PYTHONPATH", None)  # The hook sees what is imported.
        values = [part for value in variables.values() for part in value.split(os.pathsep)]
        named = [*texts, *scripts, *values]
        folders = folders_named(named, search_path, stamper.outside, observation.started_ns)

    reads = Reads(
        requirements=built.requirements,
        words=sorted(words),
        outside=sorted(outside),
        folders=folders,
        programs=observation.programs,
        git=bool(observation.git_files),
        git_index="index" in observation.git_files,
    )
    stamp = stamper.stamp(reads).with_kind(OUTSIDE_FILES, outside)
    git = stamper.git(reads)

    # No build replaces a wheel with other content, which a job may be about to fetch.
    content_id = tree.manifest.content_id
    with open_wheel(built.wheel) as archive:
        checksums = {member.filename: member.CRC for member in archive.infolist()}
    prefix = wheel_prefix(backend, content_id, digest(stamp.key, git.key, checksums))
    record = BuildRecord(
        prefix,
        content_id,
        tree.manifest.commit,
        run,
        time.time(),
        reads,
        use,
        stamp.record,
        git.record,
    )
    return Recorded(record, texts, list(map(installed_name, checksums)), wheel_map.packages)


def _may_be_a_program(tree: SourceTree, file: str) -> bool:
    if file.endswith(_PROSE) or not (tree.folder / file).is_file():
        return False
    with (tree.folder / file).open("rb") as content:
        return b"\0" not in content.read(_BYTES_TO_TELL_TEXT)
