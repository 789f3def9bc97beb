"""A coverage.py plugin that repeats what the project's own plugins said in the jobs."""

from collections.abc import Mapping
from typing import Any

from coverage import CoveragePlugin, FileReporter

from cardrun.model.manifests import TracedFile

# coverage.py's data names a plugin by its module and its class.
TRACER_NAME = f"{__name__}.RecordedPlugin"


class RecordedPlugin(CoveragePlugin):
    def __init__(self, files: Mapping[str, TracedFile]) -> None:
        self._files = files

    def file_reporter(self, filename: str) -> FileReporter:
        return _RecordedReporter(filename, self._files[filename])


class _RecordedReporter(FileReporter):
    def __init__(self, filename: str, traced: TracedFile) -> None:
        super().__init__(filename)
        self._traced = traced

    def lines(self) -> set[int]:
        return set(self._traced.statements)

    def excluded_lines(self) -> set[int]:
        return set(self._traced.excluded)

    def source(self) -> str:
        with open(self.filename, encoding="utf-8", errors="replace") as file:
            return file.read()


def coverage_init(registry: Any, options: Mapping[str, Any]) -> None:
    registry.add_file_tracer(RecordedPlugin(options.get("files", {})))
