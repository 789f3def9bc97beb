"""The end of a test job: its verdict, its files, its bundle, and what it tells the user."""

import os
import re
import shlex
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from cardrun.base.errors import Cancelled, CardrunError, Failed, Unavailable
from cardrun.base.files import atomic_write
from cardrun.base.text import first_few, plural
from cardrun.coverage_data.data import read_journals
from cardrun.job.execute import Account
from cardrun.job.install import Installed
from cardrun.model.benchmarks import Benchmarks
from cardrun.model.codec import dumps
from cardrun.model.jobs import Job
from cardrun.model.keys import run_prefix
from cardrun.model.manifests import BUNDLE_DATA, BUNDLE_MANIFEST, BUNDLE_RESULT, Bundle
from cardrun.model.results import (
    JobResult,
    Shard,
    TestResult,
    count_outcomes,
    describe_counts,
    shard_name,
    status_of,
)
from cardrun.pipeline.archive import Tree
from cardrun.pipeline.context import Context
from cardrun.process.cancel import hurried
from cardrun.store.pack import pack
from cardrun.suite.junit import write_junit

_BUNDLE = "bundle.tar.gz"
_MOST_SHOWN = 10
_MOST_LOG = 1 << 20
_CANCELLED_UPLOAD = 3.0


@dataclass
class Outcome:
    """How far a job has come. Each part is set when it exists."""

    job: Job
    folder: Path
    simulated: bool
    partial: bool
    account: Account = field(default_factory=Account)
    shard: Shard | None = None
    tree: Tree | None = None
    installed: Installed | None = None
    data: Path | None = None
    benchmarks: Benchmarks | None = None


def last_result_of(context: Context, job: Job, shard: Shard | None) -> Path:
    """Kept apart from the job's folder, which its shards share."""
    return context.state.last_result(shard_name(job.name, shard))


def write_unfinished(outcome: Outcome) -> None:
    """The results that stand if cardrun is killed."""
    job, cause = outcome.job, "The job is running, or was killed."
    result = JobResult(
        job.name, job.backend.name, "error", outcome.simulated, [], count_outcomes([]), cause
    )
    _write_results(outcome, result)


def conclude(
    context: Context, outcome: Outcome, error: BaseException | None, rerun: list[str]
) -> None:
    """Write and publish everything, then raise what makes the job fail."""
    job, account, console = outcome.job, outcome.account, context.console
    hashes = _write_coverage(context, outcome)
    error = error or _judge(outcome)
    counts = count_outcomes(account.tests)
    if not error and counts["skipped"] and not counts["passed"] + counts["flaky"]:
        account.notes.append("Every test was skipped, so this job has tested nothing.")
    result = JobResult(
        job=job.name,
        backend=job.backend.name,
        status=status_of(error),
        simulated=outcome.simulated,
        cards=account.cards,
        tests=counts,
        cause=str(error or ""),
        partial=outcome.partial,
        allowed_to_fail=job.settings.allow_failure,
        finished=time.time(),
        shard=outcome.shard,
        leaked=account.leaked,
        notes=account.notes,
        remarkable=[each for each in account.tests if each.outcome != "passed"],
        spans=account.spans,
        benchmarks=outcome.benchmarks,
    )
    _write_results(outcome, result)
    if account.spans:
        with atomic_write(last_result_of(context, job, outcome.shard)) as draft:
            draft.write_text(dumps(result))
    for note in account.notes:
        console.warn(note)
    if outcome.tree:
        try:
            _publish(context, outcome, outcome.tree, result, hashes)
        except CardrunError as unpublished:
            kept = f"{unpublished}\nThe bundle is kept in {outcome.folder / _BUNDLE}."
            error = Unavailable(f"{error}\n{kept}" if error and str(error) not in kept else kept)
            _write_results(outcome, result := replace(result, status="error", cause=str(error)))
    flags = ["simulated cards"] * outcome.simulated + ["partial run"] * outcome.partial
    summary = f"{result.name} {result.status}: {describe_counts(counts)}" + "".join(
        f" ({each})" for each in flags
    )
    if isinstance(error, CardrunError):
        text = f"{error}\n{_advice(outcome, rerun)}"
        if result.status != "failed" or not job.settings.allow_failure:
            raise type(error)(f"{summary}\n{text}" if account.spans else f"{result.name}: {text}")
        console.warn(f"{text}\nThe job is allowed to fail.")
    console.say(summary)
    if isinstance(error, Cancelled):
        raise error


def _write_coverage(context: Context, outcome: Outcome) -> dict[str, str]:
    """Write the job's data under the project's paths, and return the hashes that vouch for it."""
    installed, tree = outcome.installed, outcome.tree
    if not (installed and tree):
        return {}
    shipped, site = installed.shipped, installed.venv.site
    vouched = set(shipped.origins.values())
    if not outcome.data:
        return {name: each for name, each in installed.hashes.items() if name in vouched}
    names = {os.path.join(tree.folder, name): name for name in tree.files}
    names |= {
        os.path.join(site, name): file
        for name, file in shipped.origins.items()
        if file not in (*shipped.altered, *shipped.generated)
    }
    measured = read_journals(outcome.data)
    in_checkout = {str(context.settings.project / file) for file in shipped.origins.values()}
    outcome.account.strays |= measured.files & in_checkout
    measured = measured.renamed(names)
    measured.write(outcome.folder / BUNDLE_DATA)
    if shipped.altered:
        outcome.account.notes.append(
            f"The build rewrites {first_few(shipped.altered)}, so coverage there is not recorded."
        )
    if unshipped := shipped.siblings(measured.files, outcome.job.paths):
        outcome.account.notes.append(
            f"The tests ran {first_few(unshipped)} from the source, and the wheel does not ship that."
        )
    vouched |= measured.files
    return {name: each for name, each in installed.hashes.items() if name in vouched}


def _judge(outcome: Outcome) -> Failed | None:
    account = outcome.account
    if failed := [each for each in account.tests if each.outcome == "failed"]:
        lines = [f"  {each.id}: {_headline(each)}" for each in failed[:_MOST_SHOWN]]
        lines += [f"  and {len(failed) - _MOST_SHOWN} more"] * (len(failed) > _MOST_SHOWN)
        hints = dict.fromkeys(filter(None, (_hint(outcome, each) for each in failed)))
        return Failed("\n".join([f"{plural(len(failed), 'test')} failed:", *lines, *hints]))
    if account.strays:
        return Failed(
            f"The checkout was imported in place of the wheel: {first_few(sorted(account.strays))}. "
            "Remove what loads these files by their path in the checkout."
        )
    # A shard may come up empty. The report checks that the shards together did not.
    if not account.tests and not (outcome.shard and outcome.shard.count > 1):
        narrowed = " that match the arguments" if outcome.partial else ""
        return Failed(f"It collected no tests{narrowed} under {', '.join(outcome.job.paths)}.")
    ran = any(each.outcome != "skipped" for each in account.tests)
    if ran and outcome.benchmarks and not any(each.figures for each in outcome.benchmarks.timings):
        return Failed("Nothing was measured, since no test called the fixture 'benchmark'.")
    return None


def _headline(test: TestResult) -> str:
    """The first line of the message, and for a process that never got going, pytest's reason."""
    said = re.findall(r"(?m)^(?:E  |ERROR: |.*: error: )\s*(.+)", test.detail)
    whole = test.message.startswith("The test process exited") and said
    return (test.message.partition("\n")[0] + (f" {said[-1]}" if whole else ""))[:300]


def _hint(outcome: Outcome, test: TestResult) -> str | None:
    text = f"{test.message}\n{test.detail}"
    if missing := re.findall(r"No module named '?([\w.]+)", text):
        top = missing[-1].partition(".")[0]
        if top == "cardrun":
            return "Tests cannot import cardrun, and need not: its markers and fixtures are there."
        if "in the wheel" in text or (outcome.installed and top in outcome.installed.shipped.tops):
            return f"The wheel does not ship {missing[-1]}. Check which files the build packages."
        return f"The job's environment lacks {top}. Add its package to the setting 'dependencies'."
    if re.search(r"unrecognized arguments|Missing required plugins|Unknown config option", text):
        return "If that belongs to a pytest plugin, add the plugin to the setting 'dependencies'."
    return None


def _advice(outcome: Outcome, rerun: list[str]) -> str:
    failed = [each for each in outcome.account.tests if each.outcome == "failed"]
    logs = dict.fromkeys(str(outcome.folder / each.log) for each in failed if each.log)
    if not logs and outcome.account.spans:
        logs = {str(outcome.folder / "logs"): None}
    lines = [f"Log: {each}" for each in list(logs)[:_MOST_SHOWN]]
    lines.append(f"Rerun: {shlex.join(rerun).removesuffix(' --')}")
    if failed:
        lines.append(f"Rerun only the failures: {shlex.join([*rerun, '--last-failed'])}")
    return "\n".join(lines)


def _write_results(outcome: Outcome, result: JobResult) -> None:
    tests = outcome.account.tests
    if result.status != "passed" and not result.tests["failed"]:
        # Whoever reads only junit.xml must not take the job for green.
        headline = result.cause.partition("\n")[0]
        tests = [*tests, TestResult(result.name, "failed", message=headline, detail=result.cause)]
    facts = {"simulated": result.simulated, "partial": result.partial}
    properties = {name: str(value).lower() for name, value in facts.items()}
    write_junit(outcome.folder / "junit.xml", result.name, tests, properties)
    with atomic_write(outcome.folder / BUNDLE_RESULT) as draft:
        draft.write_text(dumps(result))


def _publish(
    context: Context, outcome: Outcome, tree: Tree, result: JobResult, hashes: dict[str, str]
) -> None:
    manifest, folder = tree.manifest, outcome.folder
    packages = sorted(outcome.installed.shipped.packages.values()) if outcome.installed else []
    generated = outcome.installed.shipped.generated if outcome.installed else []
    record = Bundle(
        context.ci.id, manifest.content_id, hashes, packages, manifest.changes, generated
    )
    members: dict[str, Path | bytes] = {BUNDLE_MANIFEST: dumps(record).encode()}
    names = (BUNDLE_RESULT, "junit.xml", "tuning.json", BUNDLE_DATA)
    members |= {name: folder / name for name in names if (folder / name).exists()}
    for log in {each.log for each in result.remarkable if each.outcome != "skipped" and each.log}:
        members[log] = (folder / log).read_bytes()[-_MOST_LOG:]
    pack(bundle := folder / _BUNDLE, members)
    key = f"{run_prefix(context.ci.id)}/{manifest.content_id}/{result.name}.tar.gz"
    with hurried(_CANCELLED_UPLOAD):
        url = context.stores.own.put(key, bundle)
    context.output("coverage_url", url)
