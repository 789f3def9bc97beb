"""Choosing the range, and telling what the search has found."""

import time

from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.files import make_empty
from cardrun.base.hashing import digest
from cardrun.commands.bisect.search import Search
from cardrun.commands.bisect.trials import Trials
from cardrun.guest.shared.selection import selects
from cardrun.history.reading import HistoryReader
from cardrun.history.tests import Streak, troubled_tests
from cardrun.model.jobs import Job, find_test_job
from cardrun.source.git import Git, find_git
from cardrun.stage.context import Context

_NAME = "bisect"
_RECORDS_READ = 200


def bisect(context: Context, job_name: str, test: str, good: str | None, bad: str | None) -> None:
    settings = context.settings
    _, job = find_test_job(settings, job_name)
    git = find_git(settings.project, context.host.environ)
    if not git:
        raise UsageError(f"bisect needs a git repository, and {settings.project} is none.")
    git = git.at_top()

    test = test.removeprefix("./")
    if test.partition("::")[0] in job.settings.commands:
        raise UsageError(
            f"'{test}' is one of the job's commands. bisect takes only pytest's tests."
        )
    if not good:
        streak = _streak(context, job, test, git)
        good, bad = streak.last_passed, bad or streak.commit
        context.console.say(f"On {streak.branch}, the history has its last pass at {good}.")
    good, bad = _commit(git, good or ""), _commit(git, bad or "HEAD")
    if good == bad or not git.run("merge-base", "--is-ancestor", good, bad).ok:
        raise UsageError(
            f"The good end, {good[:12]}, must be an ancestor of the bad one, {bad[:12]}."
        )

    with context.state.lock(_NAME, context.console):
        folder, logs = context.state.work(_NAME), context.state.job(_NAME)
        progress = folder / f"{digest(job.name, vars(job.settings), test, good, bad)}.json"
        folder.mkdir(parents=True, exist_ok=True)
        if not progress.exists() or not logs.exists():
            make_empty(logs)
        context.console.say(f"Each commit's log goes to {logs}.")

        trials = Trials(context, git, job.name, test, folder, logs)
        trials.prepare()
        search = Search(trials, progress)
        *untested, first_bad = search.run(good, bad)
        progress.unlink()

    if untested:
        lines = [f"  {search.describe(each, short=False)}" for each in (*untested, first_bad)]
        heading = "Not all commits can be tested, so the first bad one is any of these:"
        raise Unavailable("\n".join([heading, *lines]))
    context.console.say(f"{search.describe(first_bad)}\nFirst bad commit: {first_bad}")


def _streak(context: Context, job: Job, test: str, git: Git) -> Streak:
    """The failure that began first, on the first branch that has one."""
    reader = HistoryReader(context.stores.main, context.access)
    own = context.ci.branch or git.ask("symbolic-ref", "--quiet", "--short", "HEAD")
    for branch in dict.fromkeys([own, *context.settings.workflow.branches]):
        history = reader.read_recent(branch, [job.name], time.time(), (), count=_RECORDS_READ)
        failing = [each for each in troubled_tests(history) if selects(test, each.id)]
        streaks = [each.failing_since for each in failing if each.failing_since]
        if bounded := [streak for streak in streaks if streak.last_passed]:
            return max(bounded, key=lambda streak: streak.runs)

    raise UsageError(
        f"The history of {job.name} has no pass of {test} that only failures follow. Name a "
        "commit on which it passes in --good."
    )


def _commit(git: Git, ref: str) -> str:
    commit = git.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    if not commit:
        raise UsageError(f"This clone has no commit '{ref}'. Correct it, or fetch it.")
    return commit
