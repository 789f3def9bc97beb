"""A unit, case or benchmark job, from the source to its published bundle."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cardrun.base.errors import Cancelled, CardrunError, Unavailable, UsageError
from cardrun.base.files import make_empty
from cardrun.base.text import plural, redact
from cardrun.bench.comparison import Comparison
from cardrun.envs.runtime import place_of, user_name
from cardrun.hardware.cards import Card
from cardrun.hardware.leases import Ledger, Ticket
from cardrun.hardware.pool import Pool
from cardrun.job.bundle import Outcome, conclude, last_result_of, write_unfinished
from cardrun.job.cards import card_pool
from cardrun.job.execute import Execution
from cardrun.job.install import install, measuring
from cardrun.job.launch import Rig
from cardrun.job.plan import Plan, doubts, plan_job, route_source, unmatched
from cardrun.model.benchmarks import Benchmarks
from cardrun.model.codec import loads
from cardrun.model.jobs import Job, JobKind, Pipeline
from cardrun.model.keys import run_prefix
from cardrun.model.results import JobResult, Reason, Shard, shard_name
from cardrun.pipeline.archive import Tree, checkout
from cardrun.pipeline.build import given_wheel, obtain_wheel
from cardrun.pipeline.context import Context
from cardrun.process.cancel import deferred
from cardrun.process.run import Shell
from cardrun.store.download import local_path
from cardrun.store.durations import Durations
from cardrun.store.records import Records
from cardrun.suite.arguments import Arguments, read_arguments
from cardrun.suite.batches import BENCH, UNIT

_RESET_TIMEOUT = 300.0


@dataclass(frozen=True)
class Options:
    archive_url: str | None = None
    wheel_url: str | None = None
    artifacts_url: str | None = None
    base: str | None = None
    shard: tuple[int, int] | None = None
    fresh: bool = False
    last_failed: bool = False
    assignments: Sequence[str] = ()
    pytest: Sequence[str] = ()


def run_job(context: Context, pipeline: Pipeline, job: Job, options: Options) -> None:
    """Run the job. Whatever goes wrong, it leaves its results and publishes its bundle."""
    pool, folder = (
        card_pool(context.settings, context.host.environ, job.backend.name, job.name),
        context.state.job(job.name),
    )
    with context.state.lock(job.name, context.console) as lock:
        shard = options.shard and Shard(*options.shard)
        arguments = _arguments(context, job, options, last_result_of(context, job, shard))
        outcome = Outcome(job, make_empty(folder), bool(pool.simulated), arguments.narrowed)
        outcome.shard, outcome.benchmarks = (
            shard,
            Benchmarks() if job.kind is JobKind.BENCH else None,
        )
        (folder / "logs").mkdir()
        write_unfinished(outcome)
        error: BaseException | None = None
        try:
            _run(context, pipeline, options, arguments, pool, outcome, lock)
        except (CardrunError, Cancelled) as caught:
            error = caught
        except OSError as caught:
            error = Unavailable(str(caught))
        with deferred():
            conclude(context, outcome, error, _rerun_command(context, job, options))


def _run(
    context: Context,
    pipeline: Pipeline,
    options: Options,
    arguments: Arguments,
    pool: Pool,
    outcome: Outcome,
    lock: int,
) -> None:
    job, account = outcome.job, outcome.account
    work = make_empty(context.state.work(job.name))
    outcome.tree = tree = checkout(context, options.archive_url, work / "source")
    pool.usable(job.cards)  # Without the cards, fail now and not after an hour's build.
    if job.settings.reset and pool.vendor.probe and not pool.vendor.reset:
        raise UsageError(
            f"'reset' is on, and the backend {job.backend.name} has no 'reset-command'."
        )
    records = Records(context.access, work / "record.json")
    durations = Durations(context.stores.readable, records, job.backend.name, outcome.simulated)
    plan = _plan(context, pipeline, job, tree, pool, durations, options, arguments)
    outcome.shard = plan.shard
    account.tests += plan.settled
    account.notes += plan.notes
    if not plan.batches:
        return

    place, log = place_of(context, job), outcome.folder / "logs/install.log"
    venv, env = place.venv, _into_copy(place.env, context.settings.project, tree.folder)
    shell = replace(place.shell(tree.folder, log, lock), env=env)
    if options.wheel_url:
        built = given_wheel(pipeline.build, options.wheel_url, options.artifacts_url)
    else:
        built = obtain_wheel(context, pipeline.build, tree, fresh=options.fresh)

    def is_test(path: str) -> bool:
        return path in job.paths or plan.naming.is_test_file(path)

    outcome.installed = installed = install(
        context, job, tree, built, venv, shell, is_test, fresh=options.fresh
    )

    ledger = Ledger(context.host.lock_dir)
    owner = Ticket(job.name, user_name(), os.getpid(), str(context.settings.root))
    say, notes = context.console.say, make_empty(work / "notes")
    with pool.lease(job.cards, ledger, owner, job.settings.lease_timeout, say) as holding:
        account.cards = [card.index for card in holding.cards]
        _announce(context, job, pool, holding.cards)
        shell = replace(shell, timeout=job.settings.timeout, locks=[lock, *holding.locks])
        if job.settings.reset and pool.vendor.probe:
            _reset(context, pool, holding.cards, replace(shell, log=log.with_name("reset.log")))
        comparison = None
        if job.kind is JobKind.BENCH:
            comparison = Comparison(
                context, outcome, tree.manifest, holding.cards, records, options.base
            )
        else:
            outcome.data = make_empty(work / "data")
        shell = replace(shell, notes=notes)
        rig = Rig(job, plan, arguments, pool, ledger, owner, venv.python, shell)
        objection = comparison.gate.objection if comparison else None
        with measuring(job, installed, tree.folder, context.settings.project, outcome.data, notes):
            Execution(rig, holding.cards, account, context.console, objection).run()
    if comparison:
        comparison.conclude()
    elif not arguments.narrowed:
        account.notes += [
            unmatched(each) for each in plan.open_exclusions if each not in account.excluded
        ]
        try:
            durations.record(shard_name(job.name, plan.shard), account.seconds)
        except Unavailable as error:
            account.notes.append(f"The durations are not recorded. {error}")


def _arguments(context: Context, job: Job, options: Options, last_result: Path) -> Arguments:
    places = context.settings.project, context.settings.root
    arguments = read_arguments(options.pytest, *places, has_shape=job.kind is JobKind.BENCH)
    inherited = read_arguments(context.host.environ.get("PYTEST_ADDOPTS", "").split(), *places)
    arguments = replace(arguments, narrowed=arguments.narrowed or inherited.narrowed)
    if not options.last_failed:
        return arguments
    failed: list[str] = []
    with suppress(FileNotFoundError):
        last = loads(JobResult, last_result.read_bytes(), str(last_result))
        failed = [
            each.id
            for each in last.remarkable
            if each.outcome == "failed" or (each.reason is Reason.NOT_RUN)
        ]
    # A process that failed as a whole names no test to come back to.
    if not failed or any(each.startswith((UNIT, BENCH)) for each in failed):
        context.console.say("The last run names no failed tests, so all of them run.")
        return arguments
    return replace(arguments, only=failed, narrowed=True)


def _plan(
    context: Context,
    pipeline: Pipeline,
    job: Job,
    tree: Tree,
    pool: Pool,
    durations: Durations,
    options: Options,
    arguments: Arguments,
) -> Plan:
    measured, notes = {}, []
    if not options.shard:
        try:
            measured = durations.read()
        except Unavailable as error:
            notes.append(f"The measured durations are not used. {error}")
    elif _shards_share_store(context, options.archive_url):
        run = f"{run_prefix(context.ci.id)}/{tree.manifest.content_id}"
        measured = durations.pinned(f"{run}/durations/{job.name}.json")
    groups = pool.vendor.groups
    pieces = route_source(pipeline, tree.folder, tree.files, groups)
    plan = plan_job(
        job,
        pipeline,
        tree.folder,
        tree.files,
        pieces,
        groups,
        measured,
        options.shard,
        arguments.only,
    )
    notes += doubts(pipeline, pieces, list(context.settings.backends))
    return replace(plan, notes=[*plan.notes, *notes])


def _shards_share_store(context: Context, archive_url: str | None) -> bool:
    """Shards that saw different durations would split differently."""
    top, service = context.settings.top, context.ci.service
    if top.store_is_remote or (archive_url or "").startswith(context.stores.main.url("")):
        return True
    if not top.store:
        return not (service or archive_url)
    # A CI service's artifacts bring the archive where its runners share no folder.
    return not (service and archive_url and local_path(archive_url))


def _into_copy(env: dict[str, str], project: Path, copy: Path) -> dict[str, str]:
    """Turn a PYTHONPATH that leads into the checkout, or is relative to it, to the copy."""

    def moved(entry: str) -> str:
        path = (project / entry).resolve()
        inside = path.is_relative_to(project) and (copy / path.relative_to(project)).exists()
        return str(copy / path.relative_to(project) if inside else project / entry)

    if entries := env.get("PYTHONPATH"):
        return env | {"PYTHONPATH": os.pathsep.join(map(moved, entries.split(os.pathsep)))}
    return env


def _announce(context: Context, job: Job, pool: Pool, cards: Sequence[Card]) -> None:
    indices = ",".join(str(card.index) for card in cards)
    context.console.say(f"{job.name} holds {plural(len(cards), pool.noun)}: {indices}.")
    if pool.vendor.probe and any(card.used_mib is None for card in cards):
        context.console.warn("The memory use of some of them is unknown, so they may be in use.")


def _reset(context: Context, pool: Pool, cards: Sequence[Card], shell: Shell) -> None:
    if pool.simulated:
        context.console.say("Simulated cards are not reset.")
        return
    if any(card.used_mib is None for card in cards):
        raise Unavailable(
            "The cards are not reset, and no test ran: their memory use is unknown, so someone may "
            "be using them. Turn 'reset' off on this runner."
        )
    shell = Shell(context.settings.root, pool.environ, shell.log, _RESET_TIMEOUT, shell.locks)
    for argv in pool.vendor.reset_commands(cards):
        context.console.say(f"Resetting: {shlex.join(argv)}")
        if not (ended := shell.run(*argv)).ok:
            raise Unavailable(
                f"The reset {ended.cause(shell.timeout)}, so no test ran:\n{shell.tail(10)}\n"
                "A reset usually needs root. Mend 'reset-command', or turn 'reset' off."
            )


def _rerun_command(context: Context, job: Job, options: Options) -> list[str]:
    words = []
    if "CARDRUN_SIMULATE" in context.host.environ:
        words.append(f"CARDRUN_SIMULATE={job.settings.simulate}")
    words += ["nox", "-s", job.name, "--"]
    for name, url in (("--archive-url", options.archive_url), ("--wheel-url", options.wheel_url)):
        words += [name, redact(url)] if url else []
    words += ["--base", options.base] if options.base and job.kind is JobKind.BENCH else []
    words += ["--shard", "/".join(map(str, options.shard))] if options.shard else []
    return [*words, *(f"--set={each}" for each in options.assignments), *options.pytest]
