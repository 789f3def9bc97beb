"""One of the project's wheels in a job's environment, which changes no more than it must."""

import posixpath
import struct
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cardrun.base.files import atomic_write
from cardrun.base.hashing import digest, sha256_of
from cardrun.envs.file_times import FileTimes
from cardrun.envs.venv import Venv
from cardrun.process.run import Shell
from cardrun.wheels.overlay.edits import patch_installed
from cardrun.wheels.wheel import installed_name
from cardrun.wheels.wheel_set import ProjectWheel


@dataclass(frozen=True)
class InstalledWheel:
    item: ProjectWheel
    venv: Venv
    # Whether the environment is to stay, and none of these files has changed since its install.
    is_untouched: bool

    def is_in_place(self) -> bool:
        """Whether it is the last run's wheel, and no test has touched it."""
        return self.is_untouched and self._read_state()[0] == self._state

    def update(self, shell: Shell, file_times: FileTimes) -> bool:
        """Install the wheel and lay its edits over it. Return whether any file has changed."""
        wheel, venv = self.item.wheel, self.venv
        _, *patched = self._read_state()
        is_in_place = self.is_in_place()
        if not is_in_place:
            venv.pip(
                shell, "install", venv.python, "--reinstall", "--no-deps", "--no-cache", wheel.path
            )
            patched = []

        patched, was_edited = patch_installed(
            wheel.path, self.item.overlay, patched, venv.site_packages
        )
        was_dated = file_times.cache and file_times.date_installed(
            self._checksums(patched), venv.site_packages
        )
        if is_in_place and not was_edited and not was_dated:
            return False

        with atomic_write(self._state_file) as draft:
            draft.write_text("\0".join([self._state, *patched]))
        return True

    @contextmanager
    def keeping_bytecode(self, touched: Collection[str]) -> Iterator[None]:
        """An installer removes all of it. Put back that of each module whose content stays."""
        top = self.venv.site_packages
        kept = {}
        for folder in {posixpath.dirname(name) for name in self.item.wheel.files}:
            for file in (top / folder / "__pycache__").glob("*.pyc"):
                name = posixpath.join(folder, file.name.partition(".")[0] + ".py")
                # A test may have imported it while it had other content.
                if name in touched:
                    continue
                with suppress(OSError):
                    # Python's header: a magic number, flags, and the source's time and size.
                    bytecode = file.read_bytes()
                    if name in self.item.wheel.files and bytecode[4:16] == _header_for(top / name):
                        kept[file] = (top / name, sha256_of(top / name), bytecode)
        yield

        for file, (module, checksum, bytecode) in kept.items():
            with suppress(OSError):
                if sha256_of(module) == checksum:
                    file.parent.mkdir(exist_ok=True)
                    file.write_bytes(bytecode[:4] + _header_for(module) + bytecode[16:])

    @property
    def _state_file(self) -> Path:
        return self.venv.folder / f"cardrun-wheel-{self.item.wheel.name}"

    def _read_state(self) -> list[str]:
        """The state is followed by the members that edits have replaced."""
        return self._state_file.read_text().split("\0") if self._state_file.is_file() else [""]

    @cached_property
    def _state(self) -> str:
        return digest(self.item.wheel.files, self.item.wheel.executables)

    def _checksums(self, patched: Sequence[str]) -> dict[str, int]:
        checksums = dict(self.item.wheel.files)
        for name in map(installed_name, patched):
            checksums[name] = zlib.crc32((self.venv.site_packages / name).read_bytes())
        return checksums


def _header_for(module: Path) -> bytes:
    status = module.stat()
    return struct.pack("<III", 0, int(status.st_mtime) % 2**32, status.st_size % 2**32)
