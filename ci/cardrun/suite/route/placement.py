"""Choosing the job of one test, and how many cards the test gets there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cardrun.base.text import plural, suggest
from cardrun.model.jobs import Job, JobKind, Pipeline, on_one_node
from cardrun.model.results import Reason
from cardrun.suite.discover.markers import OWN_MARKER_HINT, Marks
from cardrun.suite.route.ownership import Owners
from cardrun.suite.route.router import Answer, unknown_suite_message


@dataclass(frozen=True)
class Placement:
    job: Job
    # How many cards the test gets. None if no job runs it, so that `job` reports it as skipped.
    cards: int | None
    # Why it is skipped, or why it contradicts its job, so that it fails.
    problem: str = ""
    reason: Reason | None = None
    # What it needs of its one card, if it may share that.
    memory_gib: float | None = None
    launcher: str | None = None
    nodes: int = 1


def place(pipeline: Pipeline, owners: Owners, marks: Marks, answer: Answer) -> Placement:
    """A test's markers win over the router's answer, and that wins over the test's folder."""
    memory_gib = marks.memory_gib or answer.memory
    placement = _place(pipeline, owners, marks, answer)

    if placement.job.kind is JobKind.CASES and placement.cards == placement.nodes == 1:
        placement = replace(placement, memory_gib=memory_gib)

    launcher = marks.launcher or answer.launcher
    if not launcher or placement.problem:
        return placement
    if problem := _launcher_problem(placement.job, launcher):
        return replace(placement, problem=problem, reason=Reason.WRONG_MARKER)
    return replace(placement, launcher=launcher)


def _launcher_problem(job: Job, launcher: str) -> str | None:
    known = job.settings.launchers
    if job.kind is JobKind.BENCH:
        return "A microbenchmark takes no launcher. Move it to 'cases'."
    if launcher not in known:
        hint = suggest(launcher, known) if known else OWN_MARKER_HINT
        return f"The setting 'launchers' has no '{launcher}'. {hint}"
    return None


def _wanted_cards(marks: Marks, answer: Answer) -> int | None:
    """A need for memory is a need for one card, unless a count says otherwise."""
    if marks.cards is not None:
        return marks.cards
    if marks.memory_gib:
        return answer.cards or 1
    if answer.cards is not None:
        return answer.cards
    return 1 if answer.memory else None


def _place(pipeline: Pipeline, owners: Owners, marks: Marks, answer: Answer) -> Placement:
    job = owners.jobs[0]
    wanted = _wanted_cards(marks, answer)
    round_up = pipeline.backend.vendor.groups.round_up

    nodes = marks.nodes or answer.nodes or job.nodes
    if job.kind is JobKind.BENCH:
        if nodes > 1:
            problem = "A microbenchmark has one node. Move it to 'cases'."
            return Placement(job, round_up(job.cards), problem, Reason.WRONG_MARKER)
        if marks.cards == 0 or (wanted and wanted > job.cards):
            problem = f"It is marked cards({wanted}), and 'bench-cards' is {job.cards}."
            return Placement(job, round_up(job.cards), problem, Reason.WRONG_MARKER)
        return Placement(job, round_up(job.cards))

    suite = marks.suite or answer.suite or owners.suite
    if nodes > 1 and (not suite or pipeline.suites.get(suite)):
        return _place_on_nodes(pipeline, job, suite, nodes, wanted)
    if suite and suite != job.suite:
        return _place_in_suite(pipeline, owners, suite, wanted)

    if job.kind is JobKind.UNIT:
        return _place_unit_test(pipeline, marks, wanted)
    return _place_case(pipeline, owners, wanted)


def _place_on_nodes(
    pipeline: Pipeline, home: Job, suite: str | None, nodes: int, wanted: int | None
) -> Placement:
    """`home` is the job of the test's folder. `wanted` are the cards of each node."""
    round_up = pipeline.backend.vendor.groups.round_up
    jobs = pipeline.suites[suite] if suite else pipeline.cases
    for job in jobs:
        cards = round_up(job.cards if wanted is None else wanted)
        if nodes <= job.nodes and cards <= round_up(job.cards):
            return Placement(job, cards, nodes=nodes)

    needs = f"{nodes} nodes with {plural(wanted, 'card')} each" if wanted else f"{nodes} nodes"
    problem = f"fits no job: needs {needs}, which {pipeline.backend.name}'s 'nodes' do not give"
    return Placement(on_one_node(jobs or [home])[-1], None, problem, Reason.NO_JOB_FITS)


def _place_in_suite(
    pipeline: Pipeline, owners: Owners, suite: str, wanted: int | None
) -> Placement:
    """Place a test whose folder is not one of that suite's."""
    home = owners.jobs[0]
    if suite not in pipeline.suites:
        problem = f"{unknown_suite_message(suite, pipeline.suites)} {OWN_MARKER_HINT}"
        return Placement(home, 1, problem, Reason.WRONG_MARKER)

    jobs = pipeline.suites[suite]
    if not jobs:
        problem = f"the suite {suite} does not run on {pipeline.backend.name}"
        return Placement(home, None, problem, Reason.OTHER_SUITE)

    if wanted is None and home.kind is JobKind.UNIT:
        wanted = min(home.cards, 1)
    elif wanted is None and owners.folder_cards:
        wanted = home.settings.case_cards or owners.folder_cards
    return _place_case(pipeline, Owners(jobs, owners.pytest_settings), wanted)


def _place_unit_test(pipeline: Pipeline, marks: Marks, wanted: int | None) -> Placement:
    most = min(pipeline.unit.cards, 1)
    if wanted is None:
        return Placement(pipeline.unit, most)
    if wanted <= most:
        return Placement(pipeline.unit, wanted)

    limit = "a unit test gets one" if most else "'unit-cards' is 0"
    if marks.cards:
        problem = f"It is marked cards({wanted}), and {limit}. Move it to 'cases'."
    elif marks.memory_gib and wanted == 1:
        problem = f"It is marked memory({marks.memory_gib:g}), and {limit}. Move it to 'cases'."
    elif pipeline.cases:
        return _smallest_job(pipeline, pipeline.cases, wanted)
    else:
        problem = (
            f"The router gives it {plural(wanted, 'card')}, and {limit}. Add {wanted} to the "
            f"'cards' of backends.{pipeline.backend.name}."
        )
    return Placement(pipeline.unit, most, problem, Reason.WRONG_MARKER)


def _place_case(pipeline: Pipeline, owners: Owners, wanted: int | None) -> Placement:
    largest = owners.jobs[-1]
    if owners.folder_cards is None:
        return _smallest_job(pipeline, owners.jobs, wanted)
    if owners.folder_cards != largest.cards:
        return _fits_no_job(pipeline, largest.suite, owners.folder_cards)

    round_up = pipeline.backend.vendor.groups.round_up
    needed = _cards_needed(largest, wanted)
    if round_up(needed) <= round_up(largest.cards):
        return Placement(largest, round_up(needed))

    problem = (
        f"It needs {plural(needed, 'card')}, but its folder's job {largest.name} has "
        f"{largest.cards}."
    )
    return Placement(largest, round_up(largest.cards), problem, Reason.WRONG_MARKER)


def _smallest_job(pipeline: Pipeline, jobs: Sequence[Job], wanted: int | None) -> Placement:
    round_up = pipeline.backend.vendor.groups.round_up
    jobs = on_one_node(jobs)
    for job in jobs:
        cards = round_up(_cards_needed(job, wanted))
        if cards <= round_up(job.cards):
            return Placement(job, cards)
    return _fits_no_job(pipeline, jobs[-1].suite, _cards_needed(jobs[-1], wanted))


def _cards_needed(job: Job, wanted: int | None) -> int:
    if wanted is not None:
        return wanted
    return job.settings.case_cards or job.cards


def _fits_no_job(pipeline: Pipeline, suite: str | None, needed: int) -> Placement:
    jobs = on_one_node(pipeline.suites[suite] if suite else pipeline.cases)
    sizes = ", ".join(str(job.cards) for job in jobs)
    which = f"{suite} jobs" if suite else "jobs"

    problem = (
        f"fits no job: needs {plural(needed, 'card')}, and {pipeline.backend.name}'s {which} have "
        f"{sizes}"
    )
    return Placement(jobs[-1], None, problem, Reason.NO_JOB_FITS)
