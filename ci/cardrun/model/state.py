"""The layout of the state folder, `.cardrun`. No other module names a folder directly below it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import UsageError
from cardrun.base.files import is_ignored, make_ignored
from cardrun.base.locks import try_lock, wait_for_lock

STATE_FOLDER_NAME = ".cardrun"
# The file that marks a folder as holding a report, wherever it is.
REPORT_MARK = ".cardrun-report"
# The folders that cardrun may fill before it has taken any lock.
_UNLOCKED_FOLDERS = frozenset({"ci", "home", "in", "shards", "slurm", "store"})


@dataclass(frozen=True)
class StateFolder:
    """Paths in the state folder. Asking for one does not create it."""

    root: Path

    def job(self, name: str) -> Path:
        """What a job leaves for people and CI services: its logs, results and bundle."""
        return self.root / "jobs" / name

    @property
    def work_root(self) -> Path:
        return self.root / "work"

    def work(self, name: str) -> Path:
        """A job's disposable files, such as its copy of the source."""
        return self.work_root / name

    def env(self, name: str) -> Path:
        """A job's virtual environment."""
        return self.root / "envs" / name

    def last_result(self, name: str) -> Path:
        """The result that --last-failed reads. A job's shards share its folder, but not this."""
        return self.root / "last" / f"{name}.json"

    def fetched(self, content_id: str) -> Path:
        """An archive that the session `fetch` has unpacked."""
        return self.root / "fetched" / content_id

    def slurm_run(self, run: str) -> Path:
        """The logs of the jobs that one `submit` sent."""
        return self.root / "slurm" / run

    def shard(self, name: str) -> "StateFolder":
        """The state of one shard on Slurm, which must not wait for the others' folders."""
        return StateFolder(self.root / "shards" / name)

    @property
    def report(self) -> Path:
        return self.root / "report"

    @property
    def store(self) -> Path:
        """The store, where the settings name none."""
        return self.root / "store"

    @property
    def container_home(self) -> Path:
        return self.root / "home"

    @property
    def workflow_venv(self) -> Path:
        """Where a generated workflow installs cardrun."""
        return self.root / "ci"

    def workflow_download(self, artifact: str) -> Path:
        """Where a generated workflow puts an earlier job's artifact."""
        return self.root / "in" / artifact

    def shards(self) -> list["StateFolder"]:
        return [StateFolder(folder) for folder in self.root.glob("shards/*")]

    def prunable_folders(self) -> list[Path]:
        """The folders that `clean` may remove. Each has the name of the lock that guards it."""
        folders = []
        for kind in ("work", "envs", "jobs", "fetched", "slurm"):
            folders += sorted(self.root.glob(f"{kind}/*"))
        return folders

    def lock_files(self, name: str) -> list[Path]:
        """The lock files that exist for the folders of this name."""
        files = [self._lock_file(name), self._lock_file(source_lock_name(name))]
        return [file for file in files if file.exists()]

    @contextmanager
    def lock(self, name: str, console: Console) -> Iterator[int]:
        """Keep other processes out of the folders of this name. Yield the lock's descriptor."""
        path = self._lock_file(name)
        path.parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            if not try_lock(file.fileno()):
                console.say(f"Waiting for another {name} in this checkout to finish.")
                wait_for_lock(file.fileno())

            # This sets the file's time, which tells `clean` when the folders were last used.
            os.ftruncate(file.fileno(), 0)
            yield file.fileno()

    def _lock_file(self, name: str) -> Path:
        return self.root / "locks" / name


def source_lock_name(build_job: str) -> str:
    """The lock that a build session holds on its copy of the source, apart from the build's."""
    return f"{build_job}-source"


def open_state_folder(root: Path, chosen: Path | None = None) -> StateFolder:
    """Create the state folder beside the settings in `root`, or the one that the user chose."""
    if chosen and _holds_other_files(chosen):
        raise UsageError(
            f"CARDRUN_STATE_DIR names {chosen}, which holds other files. cardrun removes what is "
            "old there, so name a new or an empty folder."
        )

    folder = chosen or root / STATE_FOLDER_NAME
    return StateFolder(make_ignored(folder).resolve())


def _holds_other_files(folder: Path) -> bool:
    names = {path.name for path in folder.glob("[!.]*")}
    if not names:
        return False

    # A user's scratch folder may ignore itself in git too, so that alone does not make it ours.
    has_our_layout = (folder / "locks").is_dir() or names <= _UNLOCKED_FOLDERS
    return not (has_our_layout and is_ignored(folder))
