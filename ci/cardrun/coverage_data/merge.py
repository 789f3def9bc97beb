"""Admitting each input's data into the whole, or refusing it with the cause."""

from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from cardrun.base.errors import Unavailable
from cardrun.base.hashing import source_hash
from cardrun.base.text import first_few, plural
from cardrun.coverage_data.data import Measured, bits_of
from cardrun.coverage_data.inputs import Part
from cardrun.coverage_data.paths import map_paths
from cardrun.coverage_data.project import Project
from cardrun.model.manifests import Bundle
from cardrun.model.results import JobResult


@dataclass
class Input:
    name: str
    status: Literal["ok", "absent", "unreadable"]
    detail: str = ""
    bundle: Bundle | None = None
    result: JobResult | None = None
    logs: dict[str, str] = field(default_factory=dict)
    # The lines that it ran in each of the project's files that it knows.
    executed: dict[str, int] = field(default_factory=dict)
    has_branches: bool = False
    lines_only: bool = False
    left_out: set[str] = field(default_factory=set)
    doubtful: list[str] = field(default_factory=list)

    @property
    def job(self) -> str:
        return self.result.job if self.result else self.name


class Merger:
    def __init__(self, project: Project) -> None:
        self.project, self.measured = project, Measured()
        self._hash = cache(lambda file: source_hash(project.read(file)))
        self._shape = cache(self._read_shape)

    def admit(self, part: Part, name: str, shown: str) -> Input:
        """Add a part whole, or not at all."""
        result = part.result
        item = Input(result.name if result else name, "ok", "", part.bundle, result, part.logs)
        if result and not (part.measured or result.spans) and result.status != "passed":
            item.status = "absent"
            item.detail = "no test ran: " + result.cause.partition("\n")[0]
            return item
        measured = part.measured or Measured()
        try:
            names = self._verified(part.bundle, measured) if part.bundle else self._mapped(measured)
            item.left_out = {
                f"{path} (of the plugin {measured.tracers[path]})"
                if path in measured.tracers
                else path
                for path in measured.files - names.keys()
            }
            measured = measured.renamed(names)
            self._check_plugins(measured)
            executed = dict.fromkeys(measured.files, 0) | measured.executed()
            if not part.bundle:
                item.doubtful = self._check_fit(executed, measured)
        except Unavailable as cause:
            item.status, item.detail = "unreadable", f"{shown}: {cause}"
            return item
        item.executed, item.has_branches = executed, bool(measured.arcs)
        item.lines_only = any(measured.lines.values())
        measured.lines = {key: bits for key, bits in measured.lines.items() if bits}
        self.measured.absorb(measured)
        return item

    def _check_plugins(self, measured: Measured) -> None:
        for tracer in sorted(set(measured.tracers.values())):
            if not any(f"{tracer}.".startswith(f"{each}.") for each in self.project.rules.plugins):
                raise Unavailable(
                    f"it was measured with the coverage.py plugin {tracer}. Install that beside "
                    "cardrun, and list it under `plugins` in the coverage.py settings"
                )

    def _verified(self, bundle: Bundle, measured: Measured) -> dict[str, str]:
        known = self.project.known
        if other := [
            f for f, h in sorted(bundle.hashes.items()) if f not in known or self._hash(f) != h
        ]:
            raise Unavailable(
                f"it was measured on other source: {first_few(other, 10)} changed since. Run the job "
                "again, or report on its source with --archive-url"
            )
        return {file: file for file in measured.files if self._is_code(file, file, measured)}

    def _mapped(self, measured: Measured) -> dict[str, str]:
        names = map_paths(measured.files, self.project)
        return {path: file for path, file in names.items() if self._is_code(path, file, measured)}

    def _is_code(self, path: str, file: str, measured: Measured) -> bool:
        """Template engines compile under the template's name, which only a plugin can analyse."""
        python = file.endswith((".py", ".pyw")) or "." not in file.rpartition("/")[2]
        return file in self.project.known and (python or path in measured.tracers)

    def _check_fit(self, executed: dict[str, int], measured: Measured) -> list[str]:
        """Refuse lines past a file's end, and return the files in which blank lines ran."""
        files = sorted(
            file for file, bits in executed.items() if bits and file not in measured.tracers
        )
        misfits = [
            f"{file} (line {last} ran, and it has {plural(self._shape(file)[0], 'line')})"
            for file in files
            if (last := executed[file].bit_length() - 1) > max(1, self._shape(file)[0])
        ]
        if misfits:
            raise Unavailable(f"it does not fit this source: {first_few(misfits)}")
        # An empty module runs its first line.
        return [file for file in files if (executed[file] & self._shape(file)[1]) >> 2]

    def _read_shape(self, file: str) -> tuple[int, int]:
        lines = self.project.read(file).splitlines()
        return len(lines), bits_of(n for n, line in enumerate(lines, 1) if not line.strip())
