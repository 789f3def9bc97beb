"""Which of the source's files decide every test, and which only those that look at them."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cardrun.base.hashing import digest
from cardrun.coverage_data.globs import select_files
from cardrun.source.files import fingerprint_files

TEST_FILE = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
# pytest and coverage.py look for these by themselves, so a new one changes every test.
_ALWAYS_READ = re.compile(
    r"(.*/)?(conftest\.py|__init__\.py|pyproject\.toml|setup\.cfg|tox\.ini|\.coveragerc(\.toml)?"
    r"|\.?pytest\.(ini|toml)|(site|user)customize\.py)"
)


@dataclass(frozen=True)
class Source:
    # The fingerprint of each file.
    files: Mapping[str, str]
    # The files in which routing has found tests.
    routed: Collection[str]
    no_retest: Sequence[str]

    @cached_property
    def test_files(self) -> set[str]:
        names = [file for file in self.files if file in self.routed or TEST_FILE.fullmatch(file)]
        return self._may_be_optional(names)

    @cached_property
    def optional(self) -> set[str]:
        """The files that count only for a process that looks at them."""
        return self.test_files | self._may_be_optional(select_files(self.no_retest, self.files))

    @cached_property
    def common(self) -> dict[str, str]:
        """The fingerprints of the files that count for every process."""
        return {file: value for file, value in self.files.items() if file not in self.optional}

    @property
    def common_id(self) -> str:
        return digest(self.common)

    def is_output(self, file: str) -> bool:
        """Whether a file that tests or `setup` have written is taken to matter to no test."""
        return file.endswith(".log") or bool(select_files(self.no_retest, [file]))

    def with_additions(self, copy: Path, names: Iterable[str], environment: Path) -> "Source":
        """Add what the build's artifacts and `setup` have left. `names` are all in the copy."""
        wanted = []
        for name in names:
            path = copy / name
            if path.is_symlink():
                # A link into the environment leads to the wheel, which has hashes of its own.
                is_wanted = not path.readlink().is_relative_to(environment)
            else:
                is_wanted = path.is_file()

            if is_wanted and (name in self.files or not name.endswith(".log")):
                wanted.append(name)

        files = {**self.files, **fingerprint_files(copy, wanted)}
        return Source(files, self.routed, self.no_retest)

    def _may_be_optional(self, files: Iterable[str]) -> set[str]:
        # A path is followed to its end before it is noted, so links would never count as used.
        plain = [file for file in files if not self.files[file].startswith("l")]
        return {file for file in plain if not _ALWAYS_READ.fullmatch(file)}
