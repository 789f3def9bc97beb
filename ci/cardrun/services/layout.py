"""What the workflows of all CI services share: their commands and their artifacts."""

import posixpath
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cardrun.base.errors import UsageError
from cardrun.config.host import NOX_COMMAND, RUN_COMMAND
from cardrun.config.schema import WorkflowSettings
from cardrun.model.manifests import ARCHIVE_FILE
from cardrun.model.sessions import ARCHIVE, PUBLISH, REPORT, WHEEL_URL, Session
from cardrun.services.events import SUITES_VARIABLE, Events
from cardrun.services.own_keys import check_job_keys
from cardrun.services.pip_words import for_shell
from cardrun.state.folder import STATE_FOLDER_NAME, StateFolder

# The artifact of each test job starts with this word. As a download, it stands for all of them.
TESTS = "tests"

# A workflow keeps all of its files in the state folder, so that they stay out of the archive.
STATE = StateFolder(Path(STATE_FOLDER_NAME))
_STATUS_JOBS = ("status", "all_passed", "untested_branch")
# On GitLab, jobs stand beside these.
_TOP_KEYS = ("workflow", "stages", "variables", "default", "include")
_S3_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


@dataclass(frozen=True)
class Artifact:
    name: str
    # Where its files are, from the repository's top.
    folder: str


@dataclass(frozen=True)
class Layout:
    settings: WorkflowSettings
    sessions: Sequence[Session]
    events: Events
    # The arguments with which pip installs cardrun.
    install: str
    # The settings' folder in the repository.
    folder: str
    # Whether all machines reach the store. If not, the service's artifacts carry everything.
    store_is_remote: bool
    # This tells the workflow of some backends from that of others, as in "-cuda".
    suffix: str
    # Whether the repository keeps files in Git LFS.
    uses_lfs: bool = False
    # The region of an S3 store, if the settings name one.
    region: str | None = None
    # Whether the project's noxfile has cardrun's sessions, and so may also replace one.
    uses_nox: bool = True

    @property
    def name(self) -> str:
        return self.settings.name + self.suffix

    @property
    def is_in_subfolder(self) -> bool:
        return self.folder != "."

    def secrets(self, *, with_s3_keys: bool = True) -> list[str]:
        names = self.settings.secrets
        if self.store_is_remote and with_s3_keys:
            names = (*_S3_KEYS, *names)
        return list(dict.fromkeys(names))

    @property
    def publishing(self) -> Session | None:
        """The job that publishes the wheels. It takes the report's options."""
        if not self.settings.publish_wheels:
            return None
        return replace(self.sessions[-1], name=PUBLISH, needs=[ARCHIVE])

    @property
    def required_names(self) -> list[str]:
        return [session.name for session in self.sessions if session.required]

    def __post_init__(self) -> None:
        for session in self.sessions:
            check_job_keys(session.job_keys, f"'job-keys' of {session.name}")
        check_job_keys(self.settings.job_defaults, "workflow.job-defaults")

        own_names = [session.name for session in self.sessions]
        for name in self.settings.jobs:
            if name in (*own_names, PUBLISH, *_TOP_KEYS) or name.startswith(_STATUS_JOBS):
                raise UsageError(
                    f"workflow.jobs.{name} has a name of cardrun's or of the service's. Rename it."
                )

    @property
    def install_commands(self) -> list[str]:
        venv = STATE.workflow_venv
        arguments = for_shell(self.install)
        return [f"{self.settings.python} -m venv {venv}", f"{venv}/bin/pip install {arguments}"]

    @property
    def install_command(self) -> str:
        return " && ".join(self.install_commands)

    def skipping_labels(self, session: Session) -> list[str]:
        """The labels that skip a session, also by skipping its build."""
        label = self.settings.skip_label
        if not label:
            return []

        jobs = [
            name for name in (*session.producers, session.name) if name not in (ARCHIVE, REPORT)
        ]
        return [label, *[f"{label}:{name}" for name in jobs]]

    def skip_labels_script(self, line: str) -> str | None:
        """`skip_script` for a pull request's labels, with commas between them."""
        label = self.settings.skip_label
        return label and self.skip_script(label, job_prefix=f"{label}:", separator=",", line=line)

    def skip_script(self, word_for_all: str, job_prefix: str, separator: str, line: str) -> str:
        """A bash script that prints `line` for each word in $WORDS that has skipped jobs.

        `separator` stands between the words. In `line`, $word is the word and $jobs are its jobs.
        """
        skips = [f"{word_for_all}=every job"]
        jobs = [session for session in self.sessions if session.job]
        for session in jobs:
            waiting = [other for other in jobs if session.name in other.producers]
            names = ", ".join(skipped.name for skipped in (session, *waiting))
            skips.append(f"{job_prefix}{session.name}={names}")

        # In a container, GitHub runs this with sh.
        words, word = (f"{separator}${name}{separator}" for name in ("WORDS", "word"))
        is_given = f'printf %s "{words}" | grep -qiF "{word}"'
        return (
            f"for skip in {shlex.join(skips)}; do\n"
            f'  word="${{skip%=*}}"; jobs="${{skip#*=}}"; if {is_given}; then echo "{line}"; fi\n'
            "done"
        )

    def needs_submodules(self, session: Session) -> bool:
        """Only the archive needs the source. The other sessions read only the settings."""
        return session.name == ARCHIVE or self.settings.submodules

    def needs_lfs(self, session: Session) -> bool:
        return session.name == ARCHIVE and self.uses_lfs

    def needs_suites(self, session: Session) -> bool:
        """Whether the session's step must be told which suites have started."""
        return session.name in (REPORT, PUBLISH) and self.events.has_suites

    def nox_command(self, session: Session, shard: str) -> str:
        """`shard` is the service's expression for the shard's number."""
        options = list(session.arguments)
        if self.needs_suites(session):
            options += ["--suite", f'"${SUITES_VARIABLE}"']
        if session.shards > 1:
            options += ["--shard", f"{shard}/{session.shards}"]
        if not self.store_is_remote:
            options += _options_for_downloads(session)

        if session.name == PUBLISH:
            return f"exec {STATE.workflow_venv}/bin/cardrun publish-wheels {' '.join(options)}"

        # A cancel signals only the shell's process, so nox must become that process to clean up.
        program = " ".join(NOX_COMMAND if self.uses_nox else RUN_COMMAND)
        command = f"exec {STATE.workflow_venv}/bin/{program} {session.name}"
        if not options:
            return command
        return f"{command} -- {' '.join(options)}"

    def downloads(self, session: Session) -> list[Artifact]:
        """The artifacts that a session needs."""
        if self.store_is_remote:
            return []

        names = session.producers
        if session.name == REPORT:
            names.append(TESTS)
        return [Artifact(name, self.from_top(STATE.workflow_download(name))) for name in names]

    def downloads_of_test_job(self, session: Session) -> list[Artifact]:
        """Its part of the report's download `TESTS`, for a service that takes no pattern."""
        shards = range(1, session.shards + 1)
        names = [_artifact_name(session, str(shard)) for shard in shards]
        folder = STATE.workflow_download(TESTS)
        return [Artifact(name, self.from_top(folder / name)) for name in names]

    def upload(self, session: Session, shard: str) -> Artifact | None:
        """The artifact that a session leaves."""
        if session.name == PUBLISH or (session.name == ARCHIVE and self.store_is_remote):
            return None

        folder = STATE.report if session.name == REPORT else STATE.job(session.name)
        return Artifact(_artifact_name(session, shard), self.from_top(folder))

    def upload_of_failed_build(self, session: Session) -> Artifact | None:
        """The report downloads it among `TESTS`. Without a wheel, the build's folder is small."""
        if self.store_is_remote or session.output != WHEEL_URL:
            return None
        return Artifact(f"{TESTS}-{session.name}", self.from_top(STATE.job(session.name)))

    def download_of_failed_build(self, session: Session) -> Artifact:
        """Its part of the report's download `TESTS`, for a service that takes no pattern."""
        name = f"{TESTS}-{session.name}"
        return Artifact(name, self.from_top(STATE.workflow_download(TESTS) / name))

    def from_top(self, path: Path) -> str:
        """Turn a path from the settings' folder into one from the repository's top."""
        return posixpath.normpath(f"{self.folder}/{path}")


def staged_folder(state: StateFolder, name: str, *, is_for_report: bool) -> Path:
    """Where later jobs expect the results of a session, or of one of its shards."""
    if is_for_report:
        return state.workflow_download(TESTS) / name
    return state.workflow_download(name)


def _artifact_name(session: Session, shard: str) -> str:
    name = f"{TESTS}-{session.name}" if session.is_test else session.name
    return f"{name}-{shard}" if session.shards > 1 else name


def _options_for_downloads(session: Session) -> list[str]:
    """The options that point a session at the artifacts that its job has downloaded."""
    options = []
    for handover in session.inputs:
        path = STATE.workflow_download(handover.producer)
        if handover.producer == ARCHIVE:
            path /= ARCHIVE_FILE
        options += [handover.option, str(path)]

    if session.name == REPORT:
        options += ["--url", str(STATE.workflow_download(TESTS))]
    return options
