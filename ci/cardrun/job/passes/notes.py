"""Turning the notes of a test process and its children into the inputs that they have used."""

import json
import os
import posixpath
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from cardrun.job.passes.inputs import InputValues, Kind
from cardrun.job.passes.source import TEST_FILE
from cardrun.job.passes.variables import RUN_PREFIXES

_BYTECODE = re.compile(r"__pycache__/(?P<module>[^/]+?)\.\w+-\d+[^/]*\.pyc[^/]*$")
# Frameworks start these on import or to compile a kernel. They read only the files that they are
# given, and none of those is a test.
_PLAIN_TOOLS = re.compile(
    r"""  (nvidia|rocm|amd|xpu|npu|hl)[-_]smi | rocminfo | hipconfig
        | uname | lscpu | lspci | nproc | hostname | ldconfig(\.real)? | ldd | getconf | file
        | which | true | false | sleep | echo
        | ([\w-]+-)? (cc|c\+\+|gcc|g\+\+|clang|clang\+\+|ld|as|objdump) (-\d+)?
        | nvcc | hipcc | ptxas | cuobjdump | nvdisasm | ninja
    """,
    re.VERBOSE,
)
_SCRIPT_HEAD_BYTES = 1024


@dataclass
class Observed:
    """What a process has looked at."""

    inputs: set[str] = field(default_factory=set)
    # The paths in the project that it has looked at, and those that it has changed.
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    # The paths outside the project that it has looked for in vain.
    missing: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class NoteReader:
    inputs: InputValues
    # The job's copy of the source, the checkout, and the job's environment.
    copy: Path
    checkout: Path
    environment: Path
    # The folders of cardrun's own files, which may lie in the checkout.
    state: Sequence[Path]

    def read(self, file: Path) -> Observed | None:
        """None if the notes are missing or damaged."""
        usage = Observed()
        try:
            for line in set(file.read_bytes().splitlines()):
                kind, *values = json.loads(line)
                self._add(usage, kind, values)
        except (OSError, ValueError, TypeError, IndexError):
            return None
        return usage

    def _add(self, usage: Observed, kind: str, values: list[str]) -> None:
        if kind in ("read", "stat", "list", "search", "write"):
            self._add_path(usage, kind, values[0])
        elif kind == "module":
            usage.inputs.add(Kind.MODULE.of(values[0]))
        elif kind == "variable":
            usage.inputs.add(Kind.VARIABLE.of(values[0]))
        elif kind == "missing":
            usage.missing.add(values[0])
        elif kind in ("headers", "metadata"):
            self._add_metadata(usage, values[0], with_description=kind == "metadata")
        elif kind == "program":
            self._add_program(usage, *values)

    def _add_path(self, usage: Observed, kind: str, absolute: str) -> None:
        path = self._in_project(_BYTECODE.sub(r"\g<module>.py", absolute))
        if path is None:
            return
        if kind == "write":
            usage.written.add(path)
            return
        if kind == "search":
            usage.inputs.add(Kind.SEARCH.of(path))
            return

        usage.read.add(path)
        if kind == "read" and TEST_FILE.fullmatch(path):
            # `importlib.import_module` raises no audit event, so the module's name is not noted.
            usage.inputs.add(Kind.MODULE.of(posixpath.basename(path).removesuffix(".py")))

        if kind == "list":
            usage.inputs.add(Kind.LIST.of(path))
        elif kind == "read" and self.inputs.is_folder(path):
            # Through a folder's descriptor or a link to it, any file below can be read unseen.
            usage.inputs.add(Kind.TREE.of(path))
        elif path not in self.inputs.source.common:
            usage.inputs.add(Kind.FILE.of(path))

    def _add_metadata(self, usage: Observed, path: str, *, with_description: bool) -> None:
        name = canonicalize_name(Path(path).parent.name.partition("-")[0])
        if name in self.inputs.metadata:
            usage.inputs.add(Kind.VERSION.of(name))
            if with_description:
                usage.inputs.add(Kind.DESCRIPTION.of(name))

    def _add_program(
        self, usage: Observed, cwd: str, search_path: str, program: str, *arguments: str
    ) -> None:
        found = os.path.join(cwd, program) if "/" in program else None
        found = found or shutil.which(program, path=search_path)
        if found and self._is_watched(Path(found), arguments):
            return

        name = posixpath.basename(program)
        if not _PLAIN_TOOLS.fullmatch(name):
            usage.inputs.add(Kind.PROGRAM.of(name))

        text = " ".join([program, *arguments])
        for word in {*arguments, *re.findall(r"[\w./+@-]+", text)}:
            path = self._in_project(os.path.join(cwd, word)) if word else None
            # The word may be the start of a pattern, as in docs/*.md.
            if path in self.inputs.source.optional or (path and self.inputs.is_folder(path)):
                self._add_path(usage, "read", os.path.join(cwd, word))
            if word.startswith(RUN_PREFIXES):
                usage.inputs.add(Kind.VARIABLE.of(word))

    def _is_watched(self, program: Path, arguments: Sequence[str]) -> bool:
        """Whether it is the environment's Python, which makes notes of its own."""
        if program.parent != self.environment / "bin":
            return False
        if program.name.startswith("python"):
            # Without the module `site`, Python reads no .pth file.
            return not any(re.fullmatch(r"-[A-Za-z]*S[A-Za-z]*", word) for word in arguments)

        try:
            with program.open("rb") as file:
                head = file.read(_SCRIPT_HEAD_BYTES)
        except OSError:
            return False
        return head.startswith(b"#!") and os.fsencode(program.with_name("python")) in head

    def _in_project(self, absolute: str) -> str | None:
        path = Path(os.path.realpath(absolute))
        if path.is_relative_to(self.copy):
            return path.relative_to(self.copy).as_posix()

        # With `own-workdir`, small files at the project's top are copies in the process's folder.
        in_workdir = re.fullmatch(r".*/processes/[^/]+/workdir(?:/([^/]+))?", str(path))
        if in_workdir and path.is_relative_to(self.copy.parent):
            return in_workdir[1] or "."

        is_ours = any(path.is_relative_to(folder) for folder in self.state)
        if path.is_relative_to(self.checkout) and not is_ours:
            return path.relative_to(self.checkout).as_posix()
        return None
