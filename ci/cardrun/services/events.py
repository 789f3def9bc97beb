"""Which suites each of a workflow's events starts. The ordinary jobs count as one suite here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from cardrun.base.errors import UsageError
from cardrun.config.schema import ORDINARY, Settings

SCHEDULE = "schedule"
BY_HAND = "workflow_dispatch"
# The input in which a start by hand names its suites.
SUITES_INPUT = "suites"
# The shell variable that tells the report's step which suites the event has started.
SUITES_VARIABLE = "CARDRUN_SUITES"


@dataclass(frozen=True)
class Events:
    # All suites that have jobs in the workflow.
    suites: Sequence[str]
    # The suites that each event starts. A start by hand is not among these events.
    automatic: Mapping[str, Sequence[str]]
    # The suites that a start by hand proposes.
    proposed: Sequence[str]
    # A pushed tag is the event "push" too. This tells whether a pushed branch starts anything.
    follows_branches: bool

    @property
    def has_suites(self) -> bool:
        return any(name != ORDINARY for name in self.suites)

    @property
    def prompt(self) -> str:
        return f"What to run, with spaces between the names. Choose from: {' '.join(self.suites)}"

    def starting(self, suites: Collection[str]) -> list[str]:
        """The automatic events that start any of these suites."""
        return [event for event, names in self.automatic.items() if set(names) & set(suites)]

    def shell_case(self, word: str, patterns: Mapping[str, str]) -> str:
        """A shell command that sets the started suites, unless the start was by hand.

        `word` is a shell's word that tells the event, and `patterns` has its pattern for each.
        """
        cases = [
            f'{patterns[event]}) {SUITES_VARIABLE}="{" ".join(suites)}";;'
            for event, suites in self.automatic.items()
            if event in patterns
        ]
        return " ".join([f'case "{word}" in', *cases, "esac"])

    def always_start(self, suites: Collection[str]) -> bool:
        """Whether every run starts one of these suites."""
        return set(suites).issuperset(self.suites)


def events_of(settings: Settings, suites: Sequence[str]) -> Events:
    automatic: dict[str, list[str]] = {}
    proposed = []
    for name in suites:
        for event in _events_of_suite(settings, name):
            if event == BY_HAND:
                proposed.append(name)
            else:
                automatic.setdefault(event, []).append(name)

    workflow = settings.workflow
    follows_branches = "push" in automatic
    if workflow.git_tags and "push" not in workflow.events:
        if follows_branches:
            raise UsageError(
                'A tag is the event "push", which starts only some suites here. With '
                "workflow.git-tags, add it to workflow.events, or remove it from the suites'."
            )
        automatic["push"] = [name for name in suites if _own_events(settings, name) is None]
    return Events(suites, automatic, proposed or suites[:1], follows_branches)


def _own_events(settings: Settings, name: str) -> Sequence[str] | None:
    return None if name == ORDINARY else settings.suites[name].events


def _events_of_suite(settings: Settings, name: str) -> Sequence[str]:
    workflow = settings.workflow
    own_events = _own_events(settings, name)
    if own_events is None:
        schedule = [SCHEDULE] if workflow.schedule else []
        return [*workflow.events, *schedule, BY_HAND]

    if SCHEDULE in own_events and not workflow.schedule:
        raise UsageError(
            f'suites.{name}.events has "schedule", and the workflow has none, so it would never '
            'start the suite. Set workflow.schedule, such as to "0 2 * * *".'
        )
    return own_events
