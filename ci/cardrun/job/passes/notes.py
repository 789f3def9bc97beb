"""Turning what the hook and the watcher have seen into the inputs that tests have used."""

import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from cardrun.base.hashing import digest
from cardrun.base.watcher import Seen
from cardrun.envs.watching.hook import Look, read_notes
from cardrun.job.passes.inputs import InputValues, Kind
from cardrun.job.passes.source import TEST_FILE
from cardrun.job.passes.variables import run_variables_in

# Frameworks start these on import or to compile a kernel. They read only the files that they are
# given.
_PLAIN_TOOLS = re.compile(
    r"""  (nvidia|rocm|amd|xpu|npu|hl)[-_]smi | rocminfo | hipconfig
        | uname | lscpu | lspci | nproc | hostname | ldconfig(\.real)? | ldd | getconf | file
        | ([\w-]+-)? (cc|c\+\+|gcc|g\+\+|clang|clang\+\+|ld|as|objdump) (-\d+)?
        | nvcc | hipcc | ptxas | cuobjdump | nvdisasm
    """,
    re.VERBOSE,
)
_MAX_SCRIPT_BYTES = 4 << 20


@dataclass
class Observed:
    """What a process has looked at."""

    inputs: set[str] = field(default_factory=set)
    # The inputs outside the source, with their values after the tests.
    outside: dict[str, str] = field(default_factory=dict)
    # The paths in the project that it has looked at, and those that it has changed.
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class NoteReader:
    inputs: InputValues
    # The job's copy of the source, and its environment.
    copy: Path
    environment: Path
    started_ns: int
    _variables: dict[str, set[str]] = field(default_factory=dict)

    def read(self, file: Path) -> Observed | None:
        """None if the notes are missing or damaged."""
        notes = read_notes(file, self.environment)
        if notes is None:
            return None

        usage = Observed()
        usage.inputs.update(map(Kind.MODULE.of, notes.modules))
        usage.inputs.update(map(Kind.VARIABLE.of, notes.variables))
        for program, *arguments in notes.commands:
            name, text = posixpath.basename(program), " ".join(arguments)
            if not _PLAIN_TOOLS.fullmatch(name) or ".py" in text:
                usage.inputs.add(Kind.PROGRAM.of(name))
            usage.inputs.update(self._variables_in_text(text))

        outside_looks = []
        for look in notes.looks:
            real_path = os.path.realpath(look.path)
            path = self._in_project(real_path)
            if look.kind in ("headers", "metadata"):
                self._add_metadata(usage, look)
            elif path is not None:
                self._add_path(usage, look.kind, path)
            else:
                # A link may lead elsewhere next time, and one of ours may lead outside.
                outside_looks += [look, replace(look, path=real_path)]
            is_the_projects = path is not None or real_path.startswith(f"{self.environment}/")
            if look.kind == "read" and is_the_projects:
                usage.inputs.update(self._variables_in(real_path))

        values = self.inputs.outside.values_after(outside_looks, self.started_ns)
        usage.outside = {Kind.OUTSIDE.of(name): digest(value) for name, value in values.items()}
        return usage

    def inputs_of_all(self, seen: Seen, usages: Iterable[Observed]) -> set[str]:
        """The watcher cannot tell which process has opened a file, so it counts for all."""
        source = self.inputs.source
        noted = {path for usage in usages for path in usage.read}
        run_by_pytest = noted & source.test_files
        inputs = {Kind.LIST.of(path) for path in seen.listed if self.inputs.is_folder(path)}
        for file in seen.opens.keys() & source.files.keys():
            if file in source.optional and file not in run_by_pytest:
                inputs.add(Kind.FILE.of(file))
            if file not in noted:
                inputs.update(self._variables_in(f"{self.copy}/{file}"))
        return inputs

    def _add_path(self, usage: Observed, kind: str, path: str) -> None:
        if kind == "write":
            usage.written.add(path)
            return
        if kind == "search":
            # A new module in a folder that Python searches may take the place of any other.
            usage.inputs.add(Kind.LIST.of(path))
            return

        usage.read.add(path)
        if kind == "read" and TEST_FILE.fullmatch(path):
            # `importlib.import_module` raises no audit event, so the module's name is not noted.
            usage.inputs.add(Kind.MODULE.of(posixpath.basename(path).removesuffix(".py")))
        if kind == "list" or (kind == "read" and self.inputs.is_folder(path)):
            # A listing gives sizes too, and a folder's descriptor leads to any file below.
            usage.inputs.add(Kind.TREE.of(path))
        elif path not in self.inputs.source.common:
            usage.inputs.add(Kind.FILE.of(path))

    def _add_metadata(self, usage: Observed, look: Look) -> None:
        name = canonicalize_name(Path(look.path).parent.name.partition("-")[0])
        if name in self.inputs.metadata:
            usage.inputs.add(Kind.VERSION.of(name))
            if look.kind == "metadata":
                usage.inputs.add(Kind.DESCRIPTION.of(name))

    def _variables_in(self, file: str) -> set[str]:
        """A shell reads variables unseen, and so does code that has copied os.environ."""
        if file not in self._variables:
            is_script = os.path.isfile(file) and os.path.getsize(file) <= _MAX_SCRIPT_BYTES
            text = Path(file).read_text(errors="replace") if is_script else ""
            self._variables[file] = self._variables_in_text(text)
        return self._variables[file]

    def _variables_in_text(self, text: str) -> set[str]:
        return set(map(Kind.VARIABLE.of, run_variables_in(text, self.inputs.run_variables)))

    def _in_project(self, real_path: str) -> str | None:
        path = Path(real_path)
        if path.is_relative_to(self.copy):
            return path.relative_to(self.copy).as_posix()

        # With `own-workdir`, small files at the project's top are copies in the process's folder.
        in_workdir = re.fullmatch(r".*/processes/[^/]+/workdir(?:/([^/]+))?", real_path)
        if in_workdir and path.is_relative_to(self.copy.parent):
            return in_workdir[1] or "."
        return None
