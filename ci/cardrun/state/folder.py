"""The layout of the state folder, `.cardrun`. No other module names a folder directly below it.

A CI service's checkout wipes that folder. What should outlive it, the *kept* files, can therefore
lie in a folder of the same layout in the user's cache. Each pull request keeps its own, below `pr`.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import UsageError
from cardrun.base.files import is_ignored, make_ignored, remove
from cardrun.base.locks import try_lock, try_to_lock_all, wait_for_lock
from cardrun.model.keys import pull_request_prefix
from cardrun.state.cache import cache_area

STATE_FOLDER_NAME = ".cardrun"
# The file that marks a folder as holding a report, wherever it is.
REPORT_MARK = ".cardrun-report"
# The folders that cardrun may fill before it has taken any lock.
_UNLOCKED_FOLDERS = frozenset(
    {"accounts", "ci", "history", "home", "in", "pr", "shards", "slurm", "store"}
)
# An environment may take many GB, so only this many pull requests keep theirs, the latest ones.
_KEPT_PULL_REQUESTS = 4


@dataclass(frozen=True)
class StateFolder:
    """Paths in the state folder. Asking for one does not create it."""

    root: Path
    # This state's folder in the user's cache, if the kept files lie there.
    in_cache: Path | None = None
    pull_request: str | None = None
    # The user's cache folder, and the repository's name in a CI service, where those exist.
    cache_dir: Path | None = None
    repository: str | None = None

    @property
    def project_id(self) -> str:
        """The same in all of a project's checkouts, where that can be told."""
        return self.repository or str(self.root)

    @property
    def tool_caches(self) -> Path:
        """What the setting `caches` keeps, for all of this user's projects."""
        return cache_area(self.cache_dir or self.root, "caches")

    @property
    def kept_root(self) -> Path:
        return self.in_cache or self.root

    @property
    def kept(self) -> Path:
        """Where this run keeps its environments and the containers' home."""
        if self.pull_request:
            return self.kept_root / pull_request_prefix(self.pull_request)
        return self.kept_root

    @property
    def build_owner(self) -> Path:
        """The folder that this run's build folders belong to. They are not needed without it."""
        return self.kept if self.pull_request else self.root

    def job(self, name: str) -> Path:
        """What a job leaves for people and CI services: its logs, results and bundle."""
        return self.root / "jobs" / name

    @property
    def work_root(self) -> Path:
        return self.root / "work"

    def work(self, name: str) -> Path:
        """A job's disposable files, such as its copy of the source."""
        return self.work_root / name

    def log_drafts(self, name: str) -> Path:
        """A job's logs while they grow. They are not masked yet, so nothing uploads them."""
        return self.work(name) / "running/logs"

    @property
    def envs_root(self) -> Path:
        return self.kept / "envs"

    def env(self, name: str) -> Path:
        """A job's virtual environment."""
        return self.envs_root / name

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
        """The state of a node, or of a shard on Slurm, which must not wait for others' folders."""
        return StateFolder(self.root / "shards" / name)

    def node(self, job: str, rank: int) -> "StateFolder":
        return self.shard(f"{job}.node{rank}")

    @property
    def report(self) -> Path:
        return self.root / "report"

    @property
    def history(self) -> Path:
        """Where `cardrun history` writes its page."""
        return self.root / "history"

    @property
    def store(self) -> Path:
        """The store, where the settings name none."""
        return self.root / "store"

    @property
    def container_home(self) -> Path:
        return self.kept / "home"

    def installer_cache(self, installer: str) -> Path:
        """What uv or pip keeps for a pull request's jobs that have no image."""
        return self.kept / "caches" / installer

    def container_accounts(self, name: str) -> Path:
        """An image's list of users, with ours added."""
        return self.root / "accounts" / name

    @property
    def workflow_venv(self) -> Path:
        """Where a generated workflow installs cardrun."""
        return self.root / "ci"

    def workflow_download(self, artifact: str) -> Path:
        """Where a generated workflow puts an earlier job's artifact."""
        return self.root / "in" / artifact

    def workflow_outputs(self, session: str) -> Path:
        """The file in which a session hands on its URLs, where the service has no other way."""
        return self.root / "in" / f"{session}.outputs"

    def shards(self) -> list["StateFolder"]:
        return [StateFolder(folder) for folder in self.root.glob("shards/*")]

    def prunable_folders(self) -> list[Path]:
        """The folders that `clean` may remove. Each has the name of the lock that guards it."""
        folders = []
        for kind in ("work", "envs", "jobs", "fetched", "slurm"):
            folders += sorted(self.root.glob(f"{kind}/*"))
        return folders

    def pull_request_folders(self) -> list[Path]:
        """What pull requests keep. The time of each folder is that of its last use."""
        return sorted(self.kept_root.glob("pr/*"))

    def all_lock_files(self) -> list[Path]:
        return sorted(self.kept_root.glob("locks/*"))

    def lock_files(self, name: str) -> list[Path]:
        """The lock files that exist for the folders of this name."""
        files = [self._lock_file(name), self._lock_file(source_lock_name(name))]
        return [file for file in files if file.exists()]

    @contextmanager
    def lock(self, name: str, console: Console) -> Iterator[int]:
        """Keep other processes out of the folders of this name. Yield the lock's descriptor."""
        paths = [self._lock_file(name)]
        if self.in_cache:
            # A checkout removes the first lock's file, even while an earlier job still holds it.
            paths.append(StateFolder(self.in_cache)._lock_file(name))

        with ExitStack() as open_files:
            for path in paths:
                path.parent.mkdir(exist_ok=True)
                descriptor = open_files.enter_context(path.open("a")).fileno()
                if not try_lock(descriptor):
                    console.say(f"Waiting for another {name} in this checkout to finish.")
                    wait_for_lock(descriptor)

                # This sets the file's time, which tells `clean` when the folders were last used.
                os.ftruncate(descriptor, 0)

            if self.pull_request:
                self._make_room_for_pull_request(held_lock=paths[-1])
            yield descriptor

    def _make_room_for_pull_request(self, held_lock: Path) -> None:
        if self.kept.is_dir():
            os.utime(self.kept)

        other_locks = [file for file in self.all_lock_files() if file != held_lock]
        if len(self.pull_request_folders()) < _KEPT_PULL_REQUESTS:
            return

        with try_to_lock_all(other_locks) as is_idle:
            if not is_idle:
                return

            others = [folder for folder in self.pull_request_folders() if folder != self.kept]
            others.sort(key=os.path.getmtime, reverse=True)
            for folder in others[_KEPT_PULL_REQUESTS - 1 :]:
                # A container that ran as root leaves files that we cannot remove.
                with suppress(OSError):
                    remove(folder)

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


def is_gone(state_root: Path) -> bool:
    """Whether nobody will use a state folder again. One that a checkout has wiped comes back."""
    if state_root.name == STATE_FOLDER_NAME:
        return not os.path.exists(state_root.parent)
    return not os.path.exists(state_root)


def _holds_other_files(folder: Path) -> bool:
    names = {path.name for path in folder.glob("[!.]*")}
    if not names:
        return False

    # A user's scratch folder may ignore itself in git too, so that alone does not make it ours.
    has_our_layout = (folder / "locks").is_dir() or names <= _UNLOCKED_FOLDERS
    return not (has_our_layout and is_ignored(folder))
