"""Running one test on one commit, in a private clone and with a state folder of its own."""

import re
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import CardrunError, Unavailable, UsageError
from cardrun.base.files import remove
from cardrun.base.text import first_line
from cardrun.config.load import load_settings
from cardrun.config.schema import Settings
from cardrun.guest.shared.selection import selects
from cardrun.job.run import run_job
from cardrun.model.codec import loads
from cardrun.model.jobs import find_test_job
from cardrun.model.manifests import BUNDLE_RESULT
from cardrun.model.metrics import JudgedMetric
from cardrun.model.results import JobReason, JobResult, Outcome, Reason
from cardrun.source.git import Git, GitError
from cardrun.stage.context import Context
from cardrun.stage.options import Options

# The runs are kept apart like a pull request of this name. They read the store's wheels, and add
# nothing to a branch's history.
_APART = "bisect"
_NOT_THE_COMMITS_FAULT = (JobReason.UNAVAILABLE, JobReason.NODE_LOST, JobReason.UNFINISHED)


@dataclass(frozen=True)
class Trial:
    """What one run has shown."""

    # Why the test did not run. Empty if it did.
    untested: str = ""
    # The message of its failure, apart from any gate on its metrics.
    failure: str = ""
    # Whether it failed before it was collected, as when an import fails.
    failed_to_load: bool = False
    metrics: list[JudgedMetric] = field(default_factory=list)

    @property
    def exception(self) -> str:
        """The name at the start of its failure. pytest leaves out that of a plain assert."""
        name = re.match(r"[\w.]+(?=:|$)", self.failure)
        return name[0] if name else "AssertionError"


@dataclass(frozen=True)
class Trials:
    context: Context
    # The top of the user's repository, which is only read.
    git: Git
    job: str
    test: str
    folder: Path
    logs: Path

    @property
    def _clone(self) -> Git:
        return Git(self.folder / "clone", self.git.environ)

    def prepare(self) -> None:
        """Unlike `git worktree`, a clone that borrows the objects leaves no trace."""
        remove(self._clone.folder)
        self.git.raw("clone", "--quiet", "--shared", "--no-checkout", ".", str(self._clone.folder))

    def run(self, commit: str) -> Trial:
        try:
            self._check_out(commit)
        except GitError as error:
            return Trial(untested=first_line(str(error)))

        settings = self._settings()
        if not (settings.project / self.test.partition("::")[0]).exists():
            return Trial(untested="it lacks the test")

        ci = replace(self.context.announced, service=None, id=_APART, pull_request=_APART)
        ci = replace(ci, branch=None, target=None, output_file=None, is_scheduled=False)
        host = replace(self.context.host, state_dir=self.folder / "state")
        log = self.logs / f"{commit[:12]}.log"
        with log.open("a") as stream, redirect_stdout(stream), redirect_stderr(stream):
            context = Context(settings, host, ci, Console())
            result_file = context.state.job(self.job) / BUNDLE_RESULT
            result_file.unlink(missing_ok=True)
            try:
                pipeline, job = find_test_job(settings, self.job)
                run_job(context, pipeline, job, Options(pytest_words=[self.test]))
            except CardrunError as error:
                context.console.error(str(error))
                if not result_file.exists():
                    raise

        result = loads(JobResult, result_file.read_bytes(), str(result_file))
        if result.reason in _NOT_THE_COMMITS_FAULT:
            raise Unavailable(
                f"{result.cause}\nLog: {log}\nThe same command goes on with this search."
            )
        return self._read(result)

    def _check_out(self, commit: str) -> None:
        clone = self._clone
        clone.raw("checkout", "--quiet", "--force", "--detach", commit)
        clone.raw("clean", "--quiet", "-ffdx")
        _check_out_submodules(clone, self.git.folder)

    def _settings(self) -> Settings:
        """The commit's own settings may be what broke the test. If it has none, today's serve."""
        today = self.context.settings
        root = self._clone.folder / today.root.resolve().relative_to(self.git.folder)
        project = self._clone.folder / today.project.relative_to(self.git.folder)

        settings = today
        with suppress(UsageError):
            own = load_settings(root, self.context.host.environ)
            find_test_job(own, self.job)
            settings = own
        top = replace(today.top, project=str(project), router=settings.top.router)
        return replace(settings, root=today.root, top=top, metrics=today.metrics)

    def _read(self, result: JobResult) -> Trial:
        tests = [*result.passed, *result.remarkable]
        own = [test for test in tests if selects(self.test, test.id)]
        for test in tests:
            is_failed = test.outcome is Outcome.FAILED or test.reason is Reason.QUARANTINED
            # The search judges numbers itself. What is no number is a failure like any other.
            has_number = any(
                each.regressed and each.test == test.id for each in result.judged_metrics
            )
            if is_failed and not (test.regressions and has_number):
                return Trial(
                    failure=first_line(test.message) or "it failed",
                    failed_to_load="::" not in test.id,
                )

        if any(test.has_run for test in own):
            return Trial(metrics=result.judged_metrics)
        if own:
            return Trial(untested=f"the test is skipped ({first_line(own[0].message)})")
        if result.reason in (JobReason.BUILD_FAILED, JobReason.INSTALL_FAILED):
            return Trial(untested="it does not build or install")
        return Trial(untested=first_line(result.cause).removesuffix(".") or "it lacks the test")


def _check_out_submodules(clone: Git, original: Path) -> None:
    """Each that the user has checked out comes from there, with no network."""
    for entry in clone.names("ls-files", "-z", "--stage"):
        details, _, path = entry.partition("\t")
        mode, commit, _ = details.split()
        if mode != "160000" or not (original / path / ".git").exists():
            continue

        inner = Git(clone.folder / path, clone.environ)
        if not (inner.folder / ".git").exists():
            clone.raw("clone", "--quiet", "--shared", "--no-checkout", str(original / path), path)
        inner.raw("checkout", "--quiet", "--force", "--detach", commit)
        _check_out_submodules(inner, original / path)
