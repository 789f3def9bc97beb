"""What the workflows of all CI services share: their commands and their artifacts."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cardrun.config.schema import WorkflowSettings
from cardrun.model.manifests import ARCHIVE_FILE
from cardrun.services.nodes import ARCHIVE, REPORT, Node

# Below .cardrun, so that they stay out of the archive.
_VENV, _INBOX = ".cardrun/ci", ".cardrun/in"
_S3_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
TESTS = "tests"


@dataclass(frozen=True)
class Layout:
    settings: WorkflowSettings
    nodes: Sequence[Node]
    # pip's arguments that install cardrun.
    install: str
    # The settings' folder in the repository.
    folder: str
    # Whether all machines reach the store. If not, the service's artifacts carry everything.
    remote: bool
    # Tells the workflow of some backends from that of others, such as "-cuda".
    suffix: str

    @property
    def name(self) -> str:
        return self.settings.name + self.suffix

    @property
    def secrets(self) -> list[str]:
        return list(dict.fromkeys([*(_S3_KEYS if self.remote else ()), *self.settings.secrets]))

    @property
    def required(self) -> list[str]:
        return [each.name for each in self.nodes if each.required]

    @property
    def install_command(self) -> str:
        return f"{self.settings.python} -m venv {_VENV} && {_VENV}/bin/pip install {self.install}"

    def needs_submodules(self, node: Node) -> bool:
        """Only the archive needs the source. The others read the settings."""
        return node.name == ARCHIVE or self.settings.submodules

    def nox_command(self, node: Node, shard: str) -> str:
        """`shard` is the service's expression for the shard's number."""
        words = [*node.arguments]
        words += ["--shard", f"{shard}/{node.shards}"] if node.shards > 1 else []
        for output, giver in () if self.remote else node.takes.items():
            place = f"{_INBOX}/{giver}" + (f"/{ARCHIVE_FILE}" if giver == ARCHIVE else "")
            words += [f"--{output.replace('_', '-')}", place]
        words += ["--url", f"{_INBOX}/{TESTS}"] if node.name == REPORT and not self.remote else []
        # A cancel signals the shell alone, so nox must be that process to clean up.
        return " ".join([f"exec {_VENV}/bin/nox -s {node.name}", *(["--"] * bool(words)), *words])

    def downloads(self, node: Node) -> Iterator[tuple[str, str]]:
        """Each artifact that a node needs, with its folder. TESTS stands for all test jobs'."""
        names = [*node.takes.values(), *([TESTS] if node.name == REPORT else [])]
        for name in () if self.remote else names:
            yield name, self.path(f"{_INBOX}/{name}")

    def upload(self, node: Node, shard: str) -> tuple[str, str] | None:
        """The name and the folder of a node's artifact."""
        if node.name == ARCHIVE and self.remote:
            return None
        name = f"{TESTS}-{node.name}" if node.is_test else node.name
        folder = ".cardrun/report" if node.name == REPORT else f".cardrun/jobs/{node.name}"
        return name + (f"-{shard}" if node.shards > 1 else ""), self.path(folder)

    def path(self, inner: str) -> str:
        return posixpath.normpath(f"{self.folder}/{inner}")
