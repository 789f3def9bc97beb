"""Checking each input's data against the project's source, and merging the data that fits."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache

from cardrun.base.errors import Unavailable
from cardrun.base.hashing import source_hash
from cardrun.base.text import first_few, first_line, plural
from cardrun.coverage_data.measurements import Measurements, to_bits
from cardrun.coverage_data.paths import map_paths
from cardrun.coverage_data.project import PYTHON_SUFFIXES, Project
from cardrun.model.codec import Word
from cardrun.model.manifests import Bundle, TracedFile
from cardrun.model.results import JobResult, Status
from cardrun.report.inputs.datasets import Dataset


class InputStatus(Word):
    OK = "ok"
    # Its job was skipped, died or ran no test.
    ABSENT = "absent"
    # It could not be fetched or read, or it does not fit the source.
    UNREADABLE = "unreadable"


@dataclass
class Input:
    """What the report knows about one bundle, or about the plain data at one URL."""

    name: str
    status: InputStatus
    # Why it is absent or unreadable.
    detail: str = ""
    # Whether it is absent because of a failed build, or of its job's setting `after`.
    held_back: bool = False
    # False for plain data, and for a URL that gave nothing and names no job.
    is_job: bool = True
    bundle: Bundle | None = None
    result: JobResult | None = None
    logs: dict[str, str] = field(default_factory=dict)
    # The lines that it ran in each of the project's files that it knows, as the bits of a number.
    executed: dict[str, int] = field(default_factory=dict)
    has_branches: bool = False
    has_line_only_data: bool = False
    # The measured paths that are no code of the project.
    unmapped_paths: set[str] = field(default_factory=set)
    # The files in which it ran blank lines, which suggests that it measured other source.
    files_with_blank_lines_run: list[str] = field(default_factory=list)
    # The files of plugins that the build has changed, so that their lines are not the source's.
    rewritten_files: set[str] = field(default_factory=set)

    @property
    def job(self) -> str:
        return self.result.job if self.result else self.name

    @property
    def is_ok(self) -> bool:
        return self.status is InputStatus.OK


@dataclass(frozen=True)
class _FileLines:
    count: int
    # The blank lines, as the bits of a number.
    blank: int


class Merger:
    """Collects the data of all inputs in `measurements`, under the project's own paths."""

    def __init__(self, project: Project) -> None:
        self.measurements = Measurements()
        # What the jobs' coverage.py plugins said about their files, whether or not these ran.
        self.traced: dict[str, TracedFile] = {}
        self._project = project
        # Many inputs name the same files, and each is read only once.
        self._hash = cache(self._read_hash)
        self._lines = cache(self._read_lines)

    def add(self, dataset: Dataset, name: str, url: str) -> Input:
        """Merge a dataset whole, or not at all. `url` is for messages, and holds no secret."""
        result = dataset.result
        item = Input(
            name=result.name if result else name,
            status=InputStatus.OK,
            bundle=dataset.bundle,
            result=result,
            logs=dataset.logs,
        )

        if dataset.error:
            item.status = InputStatus.UNREADABLE
            item.detail = f"{url}: {dataset.error}".removesuffix(".")
            if not result and dataset.path:
                item.name = dataset.path
            return item

        if result and result.status is not Status.PASSED:
            has_run_tests = dataset.measurements or result.spans
            if not has_run_tests:
                item.status = InputStatus.ABSENT
                item.detail = f"no test ran: {first_line(result.cause)}"
                return item

        try:
            self._merge(item, dataset.measurements or Measurements())
        except Unavailable as error:
            item.status = InputStatus.UNREADABLE
            item.detail = f"{url}: {error}"
        return item

    def _merge(self, item: Input, original: Measurements) -> None:
        """Check the data, note in `item` what it holds, and merge it."""
        names = self._project_files(original, item.bundle)
        item.unmapped_paths = _unmapped_paths(original, names)

        traced = self._traced_files(item)
        names = {path: file for path, file in names.items() if file not in item.rewritten_files}
        data = original.renamed(names)
        self._check_plugins(data, traced)

        executed = dict.fromkeys(data.files, 0) | data.executed()
        if not item.bundle:
            # Plain data has no hashes, so only its line numbers can show that it does not fit.
            in_python = {
                file: lines
                for file, lines in sorted(executed.items())
                if lines and file not in data.tracers
            }
            self._check_line_numbers(in_python)
            item.files_with_blank_lines_run = self._files_with_blank_lines_run(in_python)

        item.executed = executed
        item.has_branches = bool(data.arcs)
        item.has_line_only_data = any(data.lines.values())

        # An entry with no lines would make the whole report drop its branches.
        data.lines = {key: lines for key, lines in data.lines.items() if lines}
        self.measurements.merge(data)
        for file, record in traced.items():
            self.traced[file] = _joined(self.traced.get(file, record), record)

    def _traced_files(self, item: Input) -> dict[str, TracedFile]:
        """The bundle's records that fit the source. Others go into `item.rewritten_files`."""
        bundle = item.bundle
        if not bundle:
            return {}

        traced = {}
        for path, record in sorted(bundle.traced.items()):
            file = self._project.real_file(path)
            if file in self._project.file_set and self._hash(file) == record.hash:
                traced[file] = record
            elif bundle.content_id == self._project.content_id:
                item.rewritten_files.add(file)
            else:
                raise _other_source_error([file])
        return traced

    def _project_files(self, data: Measurements, bundle: Bundle | None) -> dict[str, str]:
        """The project's file for each measured path that can be reported on."""
        if bundle:
            self._check_hashes(bundle)
            candidates = {file: file for file in data.files}
        else:
            candidates = map_paths(data.files, self._project)

        names = {}
        for path, file in candidates.items():
            # Template engines compile under the template's name, which only a plugin can analyse.
            can_be_analysed = _may_be_python(file) or path in data.tracers
            if can_be_analysed and file in self._project.all_paths:
                names[path] = self._project.real_file(file)
        return names

    def _check_hashes(self, bundle: Bundle) -> None:
        changed = []
        for file, recorded_hash in sorted(bundle.hashes.items()):
            if file not in self._project.file_set or self._hash(file) != recorded_hash:
                changed.append(file)

        if changed:
            raise _other_source_error(changed)

    def _check_plugins(self, data: Measurements, traced: Mapping[str, TracedFile]) -> None:
        """The report needs a plugin for each of its files that the job has no record of."""
        needed = {tracer for file, tracer in data.tracers.items() if file not in traced}

        # A tracer's name is that of a class, in or below the plugin's module.
        prefixes = tuple(f"{plugin}." for plugin in self._project.config.plugins)

        for tracer in sorted(needed):
            if not f"{tracer}.".startswith(prefixes):
                raise Unavailable(
                    f"it was measured with the coverage.py plugin {tracer}. Install that beside "
                    "cardrun, and list it under `plugins` in the coverage.py settings"
                )

    def _check_line_numbers(self, executed: Mapping[str, int]) -> None:
        """Refuse data in which a line past the end of its file ran."""
        problems = []
        for file, lines in executed.items():
            last_run = lines.bit_length() - 1
            count = self._lines(file).count
            if last_run > max(1, count):  # Even an empty module runs its first line.
                problems.append(f"{file} (line {last_run} ran, and it has {plural(count, 'line')})")

        if problems:
            raise Unavailable(f"it does not fit this source: {first_few(problems)}")

    def _files_with_blank_lines_run(self, executed: Mapping[str, int]) -> list[str]:
        files = []
        for file, lines in executed.items():
            blank_lines_run = lines & self._lines(file).blank
            last_run = blank_lines_run.bit_length() - 1
            if last_run > 1:  # Even an empty module runs its first line.
                files.append(file)
        return files

    def _read_hash(self, file: str) -> str:
        return source_hash(self._project.read(file))

    def _read_lines(self, file: str) -> _FileLines:
        lines = self._project.read(file).splitlines()
        blank = [number for number, line in enumerate(lines, start=1) if not line.strip()]
        return _FileLines(count=len(lines), blank=to_bits(blank))


def _other_source_error(changed: list[str]) -> Unavailable:
    return Unavailable(
        f"it was measured on other source: {first_few(changed, 10)} changed since. "
        "Run the job again, or report on its source with --archive-url"
    )


def _joined(first: TracedFile, second: TracedFile) -> TracedFile:
    """The builds of two backends may compile different lines of one file."""
    return replace(
        first,
        statements=sorted({*first.statements, *second.statements}),
        excluded=sorted({*first.excluded, *second.excluded}),
    )


def _may_be_python(file: str) -> bool:
    """A file with no suffix may be a Python script."""
    name = file.rpartition("/")[2]
    return name.endswith(PYTHON_SUFFIXES) or "." not in name


def _unmapped_paths(data: Measurements, names: Mapping[str, str]) -> set[str]:
    unmapped = set()
    for path in data.files - names.keys():
        if path in data.tracers:
            unmapped.add(f"{path} (of the plugin {data.tracers[path]})")
        else:
            unmapped.add(path)
    return unmapped
