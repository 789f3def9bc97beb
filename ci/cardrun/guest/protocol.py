"""All that cardrun, the host, exchanges with the guest. Each of these travels as JSON in a file."""

from typing import Literal, TypedDict

# The name under which this package is copied into a job's environment.
PACKAGE = "_cardrun"
# The file at the top of that environment that holds the JobDescription while the job runs.
JOB_FILE = "cardrun-job.json"
# The pytest option that names the file with the ProcessPlan.
PLAN_OPTION = "--cardrun-plan"
# The option that names the working folder, with the setting `own-workdir`.
WORKDIR_OPTION = "--cardrun-workdir"
# The name under which pytest knows the plugin that writes the events.
EVENTS_PLUGIN = "cardrun-events"

# The reason of a failure that the setting `quarantine` excuses.
QUARANTINED = "quarantined"
# A process creates this file beside its events when its first test fails.
FAILURE_MARK = "first-failure"
# The variable that holds the HeldCards of a test process. It is empty if no other card is in reach.
HELD_CARDS_VARIABLE = "CARDRUN_HELD_CARDS"
# The variable with all words by which a marker can name the backend, between spaces.
MARKER_NAMES_VARIABLE = "CARDRUN_MARKER_NAMES"
# The variable with the folder for a test process's logs. That folder has the name of the process.
LOGS_VARIABLE = "CARDRUN_LOGS"
# This stands for the name of a test process that could not be found out.
NO_OWNER = "unknown"
# The variable that holds the TerminalAccess. It is not set where no user can type.
TERMINAL_VARIABLE = "CARDRUN_TERMINAL"
# The script that a launcher starts on each rank. Its RankOrder is beside it, with the suffix .json.
RANK_SCRIPT = "cardrun_rank.py"

# Beside a process's events, this folder has a file for each of its ranks.
RANKS_FOLDER = "ranks"
# Beside the events too: what the fixture `nodes` asks of a node, and its answers, as lines of JSON.
REQUESTS_FILE = "requests-{rank}"
ANSWERS_FILE = "answers-{rank}"
# The variable that holds the Team of a test process that spans nodes.
TEAM_VARIABLE = "CARDRUN_TEAM"
# The variable with the folder of that process's events, on the node that reads it.
FOLDER_VARIABLE = "CARDRUN_PROCESS_FOLDER"

NO_TERMINAL = "{what} needs a terminal for its prompt, and this run has none."


class TerminalAccess(TypedDict):
    """How a test process and its children ask for the user's terminal."""

    socket: str
    # The name by which the host knows the process.
    owner: str
    # While this file exists, the process's time limit does not run.
    pause_file: str


class Member(TypedDict):
    address: str
    cards: list[int]


class Team(TypedDict):
    """The nodes of one test process, by rank."""

    members: list[Member]
    master_port: int
    has_launcher: bool


class AllowedCards(TypedDict):
    """What keeps a test process and its children off the cards that they do not hold."""

    # The variables that select its cards, with their values.
    variables: dict[str, str]
    # By visibility variable, the numbers and ids of the other cards that it can reach. None stands
    # for every card.
    others: dict[str, list[str] | None]
    # For messages: whose cards they are, and which.
    owner: str
    description: str
    events_file: str


class PluginAnswer(TypedDict):
    """What a coverage.py plugin says about one of its files."""

    plugin: str
    statements: list[int]
    excluded: list[int]


class PluginAnswers(TypedDict):
    files: dict[str, PluginAnswer]
    # The modules of the plugins that change coverage.py's settings.
    configurers: list[str]


# In a build's environment, this file holds a Watch.
WATCH_FILE = "cardrun-watch.json"


class Watch(TypedDict):
    """What the processes of a build, or of a job that reuses passes, take notes of."""

    # Each test process has a file here, under its name.
    notes_folder: str
    # A path is noted unless it starts with one of `skipped`, and with none of `kept`.
    skipped: list[str]
    kept: list[str]
    # The starts of the names of the variables to watch.
    variables: list[str]


# The first word of a note. A path follows, or the name of a module or a variable.
# After the path of "read" and "write" comes the installed package whose code did that, if any.
# "size" is a "stat" whose caller has learnt more than that the file exists.
# "search" is for a folder in which Python has looked for modules.
# "headers" and "metadata" say how much of a package's METADATA was used. "program" is followed by
# the working folder, PATH and the command.
NoteKind = Literal[
    "start",
    "read",
    "size",
    "write",
    "stat",
    "list",
    "search",
    "module",
    "variable",
    "headers",
    "metadata",
    "program",
]


class OldCopy(TypedDict):
    """What the environment inherits of an earlier release of the project."""

    modules: list[str]
    # Only those that the wheel lacks.
    scripts: list[str]
    # Its .dist-info folders.
    metadata: list[str]


class JobDescription(TypedDict):
    """What every Python process of a job needs to know. All paths are absolute."""

    site_packages: str
    # The names under which the wheel is imported.
    top_level_names: list[str]
    old_copy: OldCopy
    # The job's copy of the source, in which the tests run.
    source_copy: str
    # The folders from which the wheel's modules must not be imported.
    source_folders: list[str]
    # The folders of other packages that are installed as editable, and may be imported.
    editable_folders: list[str]
    # Test modules inside the wheel's packages, with their files in the copy.
    inner_tests: dict[str, str]
    # pytest's patterns for the names of test files.
    test_patterns: list[str]
    # The folders of tests and their helpers, outside the wheel's packages.
    test_folders: list[str]
    # coverage.py's patterns of the files to measure.
    include: list[str]
    # What pytest-cov's options ask for: a file of coverage.py's settings, and branches.
    coverage_settings: str | None
    branch: bool
    # Where coverage data goes. None if the job measures nothing.
    data_folder: str | None
    # Where each process keeps a file through which it tells its keeper of signals and stacks.
    signal_folder: str
    # Where the bytecode of the standard library and of these folders goes, if not beside them.
    bytecode_folder: str | None
    inherited_folders: list[str]
    # If this is given, each test process has a folder of its own in `data_folder`.
    watch: Watch | None


# "other" leaves a test to another process or another job. "search" is for a file whose known tests
# are all skipped: it runs any others that the file has, and an import that fails is no failure.
Action = Literal["run", "search", "skip", "fail", "other"]


class PlanEntry(TypedDict):
    """What a process does with one test, or with the tests of a class or a file."""

    action: Action
    # Why it is skipped or fails: for people, and as a value of cardrun's `Reason`.
    message: str
    reason: str | None
    # The count of its `cards` marker, as the host has read it.
    marked_cards: int | None


class RankOrder(TypedDict):
    """What each rank of a launcher is to run."""

    argv: list[str]
    # The names of the variables with which the launcher was started.
    variables: list[str]
    events_file: str
    ranks_folder: str
    # The path of its log, with {rank} in it.
    log: str


class ProcessPlan(TypedDict):
    """What one pytest process is to run. Paths are relative to the copy of the source."""

    # A name that no other process has while this one runs.
    name: str
    backend: str
    # The words by which a marker can name that backend.
    marker_names: list[str]
    # How many cards the process holds.
    cards: int
    # The GiB that it may take of a card that others share. None for whole cards.
    memory_gib: float | None
    launcher: str | None
    nodes: int
    # For each file, the entries by "test", "Class::test", "Class", or "" for the file itself.
    files: dict[str, dict[str, PlanEntry]]
    # Whether it also runs what only pytest can find, such as doctests, except under `ignore`.
    runs_other_files: bool
    ignore: list[str]
    # Further files in which a plugin may find tests.
    other_files: list[str]
    # The paths and test ids that the user has narrowed the job to.
    only: list[str]
    # The setting `exclude`.
    exclude: dict[str, str]
    # The keys of the setting `quarantine`.
    quarantine: list[str]
    # The `pattern` of each metric that has one, by its name.
    metric_patterns: dict[str, str]
    # The tests and files that an earlier process has finished.
    done: list[str]
    # The tests that the batch's first process has collected. Empty in that process.
    earlier_ids: list[str]
    # Where each running test keeps a file, for the setting `test-timeout`. Empty without that.
    running_folder: str
    events_file: str


class ImportEvent(TypedDict):
    """pytest is about to import a test file, or has done so."""

    event: Literal["importing", "imported"]
    id: str


class CollectedEvent(TypedDict):
    """The tests that the process is going to run, in their order."""

    event: Literal["collected"]
    ids: list[str]


class DeselectedEvent(TypedDict):
    """The tests of the process that pytest's options or a hook have taken out, as -m does."""

    event: Literal["deselected"]
    ids: list[str]


class StartedEvent(TypedDict):
    event: Literal["started"]
    id: str


class OverdueEvent(TypedDict):
    """A test has reached `test-timeout`. The keeper sends this, and then ends the process."""

    event: Literal["overdue"]
    id: str


class ReportEvent(TypedDict):
    """A test has ended, one of its phases did not pass, or a file could not be collected.

    The time of the phases that passed is added to the test's next report.
    """

    event: Literal["report"]
    id: str
    # "collect", "setup", "call", "subtest" or "teardown". A plugin may have others.
    phase: str
    # "passed", "failed" or "skipped". pytest-rerunfailures adds "rerun".
    outcome: str
    seconds: float
    message: str
    detail: str
    properties: dict[str, str]
    # A value of cardrun's `Reason`, if cardrun made the test fail or skip.
    reason: str | None


class TeardownEvent(TypedDict):
    """A teardown that is not its own starts or ends, while a quarantined test runs."""

    event: Literal["tearing_down", "torn_down"]


class MatchedEvent(TypedDict):
    """The keys of the plan's `exclude` and the items of its `only` that have matched a test."""

    event: Literal["matched"]
    exclusions: list[str]
    selectors: list[str]


class WarningEvent(TypedDict):
    """Something that the user must know. A "fault" also fails the process."""

    event: Literal["warning", "fault"]
    text: str


OutputKind = Literal["junit", "log", "reports", "benchmarks"]


class OutputEvent(TypedDict):
    """The process writes `file` in place of `target`, which an option such as --junitxml names."""

    event: Literal["output"]
    kind: OutputKind
    target: str
    file: str


class FinishedEvent(TypedDict):
    """The session has come to its end, in the main process or in a worker of pytest-xdist."""

    event: Literal["finished", "worker_finished"]
    # Modules of the wheel's packages that were imported from a source tree, by file.
    source_imports: list[str]


class StoppingEvent(TypedDict):
    """The keeper is about to end the process. What its tests do from then on does not count."""

    event: Literal["stopping"]


class RankStartEvent(TypedDict):
    """A rank has started. This and each later event of a rank also has the key "rank"."""

    event: Literal["rank_started"]
    # How many ranks the launcher has promised, or 0.
    ranks: int


class RankExitEvent(TypedDict):
    """A rank's pytest has ended by itself."""

    event: Literal["rank_exited"]
    code: int


class RankWaitEvent(TypedDict):
    """After an error, a rank waits for the others, and then goes on."""

    event: Literal["waiting", "going_on", "expecting_failure"]


Event = (
    ImportEvent
    | CollectedEvent
    | DeselectedEvent
    | StartedEvent
    | OverdueEvent
    | ReportEvent
    | TeardownEvent
    | MatchedEvent
    | WarningEvent
    | OutputEvent
    | FinishedEvent
    | StoppingEvent
    | RankStartEvent
    | RankExitEvent
    | RankWaitEvent
)

# One line of a process's coverage journal: what kind of data it is, its context, and by file the
# line numbers, the arcs, or the name of the plugin that traced the file.
JournalKind = Literal["lines", "arcs", "tracers"]
JournalLine = tuple[JournalKind, str, dict[str, list[int] | list[tuple[int, int]] | str]]
# A process leaves this file beside its journal if the project has coverage.py plugins.
PLUGINS_MARK = "has-plugins"
JOURNAL_SUFFIX = ".journal"

# The properties in which a benchmark's test leaves its names and its figures.
BENCHMARK_NAME_PROPERTIES = ("benchmark", "shape", "implementation")
BENCHMARK_FIGURE_PROPERTIES = ("median", "least", "spread")
BENCHMARK_BYTES_PROPERTY = "bytes"
