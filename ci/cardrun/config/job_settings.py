"""The settings of a job, with their defaults, types and descriptions.

schema.py has the other settings, and says what to do after a change.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from cardrun.config import values
from cardrun.config.setting import EMPTY_TABLE, setting
from cardrun.config.values import flag, list_of, percent, seconds, text, texts, whole


@dataclass(frozen=True)
class JobSettings:
    """Settings that the top level, a backend, a suite and a job may each set. The later wins."""

    build_dir: str = setting(".", values.path, "The folder in which the package is built.")
    build: str | None = setting(
        None, text, "A shell command that leaves one wheel in dist/. Default: a standard build."
    )
    build_dependencies: tuple[str, ...] = setting((), texts, "Packages that the build needs.")
    artifacts: tuple[str, ...] = setting(
        (), values.paths, "Patterns of built files, in build-dir, that test jobs also get."
    )
    no_rebuild: tuple[str, ...] = setting(
        (), values.paths, "Patterns of files that the build's other programs never read."
    )
    build_timeout: float = setting(4 * 3600.0, seconds, "Seconds for one build or install command.")

    python: str | None = setting(
        None, text, 'A path, a command or a version such as "3.12". Default: cardrun\'s Python.'
    )
    indexes: tuple[str, ...] = setting((), texts, "Extra package indexes.")
    system_site_packages: bool = setting(
        False, flag, "Let the job import the packages that its Python already has."
    )
    dependencies: tuple[str, ...] = setting((), texts, "Packages to install with the wheel.")
    requirements: tuple[str, ...] = setting(
        (), values.paths, "Requirement files to install with the wheel."
    )
    extras: tuple[str, ...] = setting((), texts, "The wheel's extras to install.")
    env: Mapping[str, str] = setting(
        EMPTY_TABLE,
        values.variables,
        "Variables for the build and the tests. Values are literal, except that a test job points "
        "PYTHONPATH at its copy of the checkout.",
    )
    test_env: Mapping[str, str] = setting(
        EMPTY_TABLE,
        values.test_variables,
        "Variables for the tests alone. Words such as {indices} and {port} expand.",
    )
    setup: tuple[str, ...] = setting(
        (), values.arguments, "Shell commands to run after the install, before cards are leased."
    )
    prepend_path: tuple[str, ...] = setting(
        (), texts, "Folders to put before PATH for setup and tests, from the source's top."
    )
    caches: tuple[str, ...] = setting(
        (),
        list_of(values.variable),
        "Variables that each get a folder which outlives the checkout.",
    )
    pass_env: tuple[str, ...] = setting(
        (), texts, "Patterns of host variables to pass on, also secret ones and into a container."
    )

    image: str | None = setting(
        None, text, 'The container image to build, install and test in. "none" turns it off.'
    )
    always_pull: bool = setting(False, flag, "Pull the image even if this host has it.")
    container_engine: str | None = setting(
        None, text, "The container engine's command. Default: docker, else podman."
    )
    container_options: tuple[str, ...] = setting(
        (), values.arguments, "More options for the container engine's run command."
    )
    mounts: tuple[str, ...] = setting(
        (), list_of(values.mount), "Folders to mount in the container, as FOLDER[:PATH][:OPTIONS]."
    )
    shm_size: str = setting("16g", values.size, "The size of the container's shared memory.")

    unit: tuple[str, ...] = setting(
        (), values.job_paths, "Folders or files of unit tests. {backend} expands."
    )
    cases: tuple[str, ...] = setting(
        (), values.job_paths, "Folders or files of cases. {backend} and {cards} expand."
    )
    case_cards: int | None = setting(
        None,
        values.card_count,
        "How many cards an unmarked case or a command gets. Default: all the job's.",
    )
    unit_cards: int = setting(
        1, values.card_count_or_zero, "How many cards the unit job spreads its files over, or 0."
    )
    processes_per_card: int = setting(
        8, whole(1), "The most cases that share one card, and the most that run without a card."
    )
    bench: tuple[str, ...] = setting(
        (), values.job_paths, "Folders or files of microbenchmarks. {backend} expands."
    )
    bench_cards: int = setting(1, values.card_count, "How many cards the microbenchmarks get.")
    bench_threshold: float = setting(
        15.0, percent, "How many percent slower than its baseline, plus noise, a benchmark may be."
    )
    commands: Mapping[str, str] = setting(
        EMPTY_TABLE,
        values.table_of_text('{ kernels = "bin/test_all" }'),
        "Test programs other than pytest, each as a name and a shell command.",
    )
    launchers: Mapping[str, str] = setting(
        EMPTY_TABLE,
        values.launchers,
        "Shell commands that start the script {pytest} on each rank, by their names.",
    )
    exclude: Mapping[str, str] = setting(
        EMPTY_TABLE,
        values.table_of_text('{ "tests/test_a.py" = "why" }'),
        "Tests to skip, each with its reason.",
    )
    quarantine: Mapping[str, str] = setting(
        EMPTY_TABLE,
        values.table_of_text('{ "tests/test_a.py::test_b" = "why" }'),
        "Tests that run and cannot fail their job, each with its reason.",
    )
    pytest_args: tuple[str, ...] = setting(
        (), values.arguments, "Options for every pytest process. They do not make a run partial."
    )
    measure: bool = setting(True, flag, "Measure coverage.")
    own_workdir: bool = setting(
        False, flag, "Give each test process a working folder of its own, which shows the source."
    )
    keep_logs: tuple[str, ...] = setting(
        ("*.log", "log/**", "logs/**"),
        values.paths,
        "Patterns of new files in the working folder that go to the job's logs.",
    )
    timeout: float = setting(1800.0, seconds, "Seconds for one test process.")
    test_timeout: float | None = setting(None, seconds, "Seconds for one test, with its fixtures.")
    retries: int = setting(
        0, whole(0, values.MAX_RETRIES), "How many times a failed test runs again."
    )
    shards: int = setting(
        1, whole(1, values.MAX_SHARDS), "Into how many shards workflows and submit split the job."
    )
    after: tuple[str, ...] = setting(
        (), texts, "Test jobs that must have passed before this one starts. {backend} expands."
    )
    fail_fast: bool = setting(False, flag, "Stop at the first failure.")
    reuse_passes: bool = setting(
        False, flag, "Do not run a test file again while all that decided its pass is unchanged."
    )
    no_retest: tuple[str, ...] = setting(
        (), values.paths, "Patterns of files that no test reads, so that their edits run no test."
    )
    allow_failure: bool = setting(False, flag, "Let the session pass even if the job fails.")

    simulate: int = setting(
        0, whole(0, values.MAX_CARDS), "Use this many simulated cards. 0 means real cards."
    )
    lease_timeout: float = setting(3600.0, seconds, "Seconds to wait for cards, or for nodes.")
    reset: bool = setting(False, flag, "Reset the leased cards before the tests.")

    runs_on: tuple[str, ...] = setting(
        (), texts, "The runner's labels in a workflow. {backend} and {cards} expand."
    )
    job_minutes: int = setting(120, whole(1), "The job's time limit in a workflow or on a cluster.")
    before_steps: tuple[Mapping[str, object], ...] = setting(
        (), values.steps, "Workflow steps before the job's session, in the CI service's own keys."
    )
    after_steps: tuple[Mapping[str, object], ...] = setting(
        (), values.steps, "Workflow steps after the job's session. They also run after a failure."
    )
    job_keys: Mapping[str, object] = setting(
        EMPTY_TABLE, values.service_keys, "The CI service's own keys, merged into the job."
    )
    gres: str = setting("gpu:{cards}", text, "The resource that the job asks Slurm for.")
    slurm_options: tuple[str, ...] = setting(
        (), values.arguments, "More options for sbatch and salloc."
    )
