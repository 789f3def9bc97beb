"""The tables of settings, with each setting's default, type and description.

A job's own settings are in job_settings.py. A key is its field's name with dashes. After a change,
write the editors' schema again: `cardrun schema > ci/cardrun/config/cardrun.schema.json`.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from cardrun.config import values
from cardrun.config.job_settings import JobSettings
from cardrun.config.setting import EMPTY_TABLE, setting
from cardrun.config.values import flag, list_of, percent, seconds, text, texts, whole

_EVENTS = ("pull_request", "push", "merge_group")
# Where suites are chosen, this word stands for the jobs that belong to none.
ORDINARY = "ordinary"
SLURM = "slurm"
KUBERNETES = "kubernetes"
# The tables of these job settings are merged, and do not replace each other.
MERGED_SETTINGS = ("env", "test_env", "job_keys", "launchers")
# In these, ${NAME} stands for one of the workflow's inputs.
_SETTINGS_WITH_INPUTS = ("dependencies", "build_dependencies", "indexes")


@dataclass(frozen=True)
class BackendSettings:
    """Settings of a backend's table alone: its jobs, and what differs from the built-in vendor."""

    like: str | None = setting(
        None, values.short_name, "The backend or vendor whose cards, markers and settings it has."
    )
    model: str | None = setting(
        None, text, 'Use only cards whose name matches this pattern, such as "*B200*".'
    )
    cards: tuple[int, ...] = setting(
        (),
        list_of(values.card_count),
        "The card counts of the case jobs. Default: [1] if there are cases.",
    )
    nodes: tuple[int, ...] = setting(
        (), list_of(values.node_count), "The node counts of the jobs that span nodes."
    )
    node_cards: int | None = setting(
        None, values.card_count, "The cards of each of those nodes. Default: the largest of cards."
    )
    cluster: str | None = setting(
        None,
        values.one_of(SLURM, KUBERNETES),
        '"slurm" or "kubernetes". Default: the nodes are parts of this host.',
    )
    groups: tuple[tuple[int, ...], ...] = setting(
        (), list_of(values.card_group), "The cards that may work together, as in [[0, 1], [2, 3]]."
    )
    idle_memory: int | None = setting(
        None, whole(0), "A card counts as idle while at most this many MiB are in use."
    )
    variable: str | None = setting(
        None, values.variable, "The variable that chooses which cards a process sees."
    )
    probe: str | None = setting(None, values.command, "A command that prints the cards as JSON.")
    probe_timeout: float = setting(20.0, seconds, "Seconds that the probe may take.")
    reset_command: str | None = setting(
        None, values.command, "Resets cards: once with {indices}, or for each card with {index}."
    )
    devices: tuple[str, ...] = setting(
        (), texts, "The device files that a container needs. {index} stands for each card."
    )
    own_files: tuple[str, ...] = setting(
        (), texts, "Patterns of code that the report leaves out when this backend did not run."
    )


@dataclass(frozen=True)
class SuiteSettings:
    """Settings of a suite's table alone. Its `cases` are the folders that belong to the suite."""

    backends: tuple[str, ...] = setting(
        (),
        list_of(values.short_name, allow_empty=False),
        "The backends that run the suite. Default: all.",
    )
    cards: tuple[int, ...] = setting((), list_of(values.card_count), "The card counts of its jobs.")
    nodes: tuple[int, ...] = setting(
        (),
        list_of(values.node_count),
        "The node counts of its jobs. Without this and cards, it has the backend's of both.",
    )
    events: tuple[str, ...] | None = setting(
        None,
        list_of(values.one_of(*_EVENTS, "schedule", "workflow_dispatch")),
        "The events that start the suite in a workflow. Default: the workflow's.",
    )


@dataclass(frozen=True)
class WheelSettings:
    """A further wheel of the repository. It is installed before the main one."""

    build_dir: str | None = setting(None, values.path, "The folder in which it is built.")
    build: str | None = setting(
        None, text, "A shell command that leaves one wheel in dist/. Default: a standard build."
    )
    build_dependencies: tuple[str, ...] = setting((), texts, "Packages that its build needs.")
    inputs: tuple[str, ...] = setting(
        (), values.paths, "The files and folders outside build-dir that its build reads."
    )
    backends: tuple[str, ...] = setting(
        (),
        list_of(values.short_name, allow_empty=False),
        "The backends that need it. Default: all.",
    )


@dataclass(frozen=True)
class MetricSettings:
    """A number that a test gives to pytest's record_property under this table's name."""

    better: str = setting(None, values.one_of("higher", "lower"), '"higher" or "lower". Required.')
    unit: str = setting("", values.any_text, 'Its unit, such as "tokens/s".')
    min_change: float = setting(1.0, percent, "A change of fewer percent never fails.")
    pattern: str | None = setting(
        None,
        values.regex_with_group,
        "Take it from the tests' output, with this expression's group.",
    )
    tests: tuple[str, ...] = setting((), texts, "Take it only from these, with keys as in exclude.")
    accepted: Mapping[str, float] = setting(
        EMPTY_TABLE, values.levels, "New levels that a person has accepted, by test."
    )


@dataclass(frozen=True)
class CoverageSettings:
    rcfile: str | None = setting(
        None, values.path, "coverage.py's settings file, for the jobs and the report alike."
    )
    fail_under: float | None = setting(
        None, percent, "The minimum total coverage, in percent. Default: coverage.py's fail_under."
    )
    diff_fail_under: float | None = setting(
        None, percent, "The minimum coverage of changed lines, in percent."
    )
    diff_include: tuple[str, ...] = setting(
        (), texts, "If given, only changed files that match one of these patterns count."
    )


@dataclass(frozen=True)
class WorkflowSettings:
    name: str = setting("cardrun", values.file_name, "The name of the workflow and of its file.")
    events: tuple[str, ...] = setting(
        ("pull_request", "push"),
        list_of(values.one_of(*_EVENTS)),
        "The events that start the workflow. It can always be started by hand.",
    )
    schedule: str | None = setting(
        None, values.cron, 'When the workflow also starts by itself, in UTC, such as "0 2 * * *".'
    )
    branches: tuple[str, ...] = setting(
        ("main",), texts, "The branches that are pushed to or merged into. They keep baselines."
    )
    git_tags: tuple[str, ...] = setting((), texts, 'A push of such a tag starts it, as in ["v*"].')
    publish_wheels: bool = setting(
        False, flag, "Publish the tested wheels after a green run on a branch or a tag."
    )
    callable: bool = setting(False, flag, "Let another workflow call this one.")
    inputs: Mapping[str, str] = setting(
        EMPTY_TABLE,
        values.inputs,
        "Inputs of a call or a start by hand, with their defaults. Jobs get them as variables.",
    )
    paths: tuple[str, ...] = setting(
        (), texts, "Run only if one of these paths, from the repository's top, has changed."
    )
    paths_ignore: tuple[str, ...] = setting((), texts, "Do not run if only these have changed.")
    skip_label: str | None = setting(
        None, values.label, "A pull request's label that skips all jobs. LABEL:JOB skips one job."
    )
    skip_drafts: bool = setting(False, flag, "Skip draft pull requests.")
    plain_runs_on: tuple[str, ...] = setting(
        ("ubuntu-latest",),
        list_of(text, allow_empty=False),
        "The runner's labels for the jobs that need no cards and no vendor's compiler.",
    )
    plain_minutes: int = setting(30, whole(1), "The time limit of the archive and of the report.")
    submodules: bool = setting(False, flag, "Check out submodules in every job.")
    python: str = setting("python3", values.command, "The Python that cardrun is installed with.")
    env: Mapping[str, str] = setting(EMPTY_TABLE, values.variables, "Variables for every job.")
    secrets: tuple[str, ...] = setting(
        (), list_of(values.variable), "Secrets that sessions get as variables. Logs mask them."
    )
    environment: str | None = setting(None, text, "The GitHub environment of every job.")
    aws_role: str | None = setting(
        None, text, "The AWS role that GitHub's jobs assume through OIDC, in place of S3 keys."
    )
    artifact_days: int | None = setting(
        None, whole(1), "How many days GitHub keeps the artifacts. Default: the repository's."
    )
    actions: Mapping[str, str] = setting(
        EMPTY_TABLE,
        values.table_of_text('{ "actions/checkout" = "v5" }'),
        "The versions of the GitHub actions that the workflow uses, by their names.",
    )
    report_steps: tuple[Mapping[str, object], ...] = setting(
        (), values.steps, "Steps to run after the report, written with the CI service's own keys."
    )
    job_defaults: Mapping[str, object] = setting(
        EMPTY_TABLE,
        values.service_keys,
        "The CI service's own keys, such as `container`, for every job that lacks them.",
    )
    jobs: Mapping[str, Mapping[str, Any]] = setting(
        EMPTY_TABLE,
        values.own_jobs,
        "Jobs of your own, in the CI service's keys. status waits for them.",
    )

    def may_publish(self, branch: str | None) -> bool:
        """A tag has no branch."""
        return branch is None or not self.branches or self.lists(branch)

    def lists(self, branch: str | None) -> bool:
        """Whether `branches` names a branch."""
        return branch is not None and any(fnmatchcase(branch, name) for name in self.branches)


@dataclass(frozen=True)
class KubernetesSettings:
    namespace: str | None = setting(None, text, "The pods' namespace. Default: that of kubectl.")
    resource: str | None = setting(
        None, text, 'The name of a card, such as "nvidia.com/gpu". Default: the vendor\'s.'
    )
    pod: str | None = setting(
        None, values.path, "A YAML file with your own pod: volumes, tolerations or labels."
    )


@dataclass(frozen=True)
class Limits:
    """Bounds on one download or archive, so that a wrong URL cannot fill the disk."""

    download_mib: int = setting(16 * 1024, whole(1), "The largest download, in MiB.")
    unpacked_mib: int = setting(64 * 1024, whole(1), "The largest unpacked size, in MiB.")
    members: int = setting(1_000_000, whole(1), "The most members that an archive may have.")
    history_mib: int = setting(
        64, whole(0), "The most git history that an archive carries in full, in MiB."
    )
    stall_seconds: float = setting(30.0, seconds, "Seconds that a server may send nothing.")


@dataclass(frozen=True)
class TopSettings:
    """Settings of the top level alone."""

    project: str = setting(".", text, "The folder of the project under test. Paths start there.")
    router: str | None = setting(
        None, values.path, "A Python file whose function route() reads the project's own markers."
    )
    store: str | None = setting(
        None, text, "The store: a folder, or s3://bucket/prefix. Default: .cardrun/store."
    )
    keep_days: int = setting(
        14, values.whole(1), "Days after which unused files that can be made again are removed."
    )
    store_repository: str | None = setting(
        None, text, "Whose runs write the store's main part, as owner/name. Default: the first's."
    )
    store_endpoint: str | None = setting(
        None, values.web_url, "The address of an S3-compatible service. Default: that of AWS."
    )
    store_region: str | None = setting(
        None, values.region, "The bucket's region. Default: that of AWS's variables and files."
    )
    store_addressing: str | None = setting(
        None,
        values.one_of("path", "virtual"),
        "Whether the bucket's name goes into a URL's path or its host. Default: as boto3 chooses.",
    )
    store_public_url: str | None = setting(
        None, values.web_url, "Where anyone can read the store. Stages then print such URLs."
    )
    install: str | None = setting(
        None, values.pip_arguments, "The arguments of pip with which workflows install cardrun."
    )

    @property
    def store_is_remote(self) -> bool:
        return self.store is not None and self.store.startswith("s3://")


@dataclass(frozen=True)
class Settings:
    """A checked settings file, with the environment and the command line applied."""

    root: Path
    file: Path | None
    top: TopSettings
    # A backend that is `like` another has that one's settings here, below its own.
    backends: Mapping[str, BackendSettings]
    suites: Mapping[str, SuiteSettings]
    wheels: Mapping[str, WheelSettings]
    metrics: Mapping[str, MetricSettings]
    coverage: CoverageSettings
    workflow: WorkflowSettings
    kubernetes: KubernetesSettings
    limits: Limits
    # Each table's job settings, by field name. A table is under the name of its backend or its
    # job, a suite's is under `suite_layer`, and the top level is under "".
    layers: Mapping[str, Mapping[str, Any]]
    # The job settings that variables and --set give, by field name.
    overrides: Mapping[str, Any]
    # For each field that a variable or --set gives, the name of that variable or option.
    overridden: Mapping[str, str]
    # The value of each of the workflow's inputs in this run.
    inputs: Mapping[str, str]

    @property
    def project(self) -> Path:
        return (self.root / self.top.project).resolve()

    @property
    def store_is_outside(self) -> bool:
        """Whether the store lies outside the checkout, and so outlives a CI service's run."""
        if not self.top.store or self.top.store_is_remote:
            return self.top.store_is_remote
        folder = self.root / Path(self.top.store.removeprefix("file://")).expanduser()
        return not folder.resolve().is_relative_to(self.root.resolve())

    def lineage(self, backend: str) -> list[str]:
        """A backend's vendor, each backend that it is `like`, and then its own name."""
        names = [backend]
        while names[0] in self.backends and (like := self.backends[names[0]].like):
            names.insert(0, like)
        return names

    def layer_names(self, backend: str = "", job: str = "", suite: str | None = None) -> list[str]:
        """The keys in `layers` that a job's settings come from. The later wins."""
        names = ["", *self.lineage(backend)]
        if suite:
            names.append(suite_layer(suite))
        return list(dict.fromkeys([*names, job]))

    def is_set(self, name: str, backend: str, job: str) -> bool:
        """Whether a job's setting is the user's, and not the default."""
        layers = [self.layers.get(layer, {}) for layer in self.layer_names(backend, job)]
        return any(name in layer for layer in (*layers, self.overrides))

    def of(self, backend: str = "", job: str = "", suite: str | None = None) -> JobSettings:
        """Merge the top level, a backend, a suite, a job and the overrides."""
        layers = [self.layers.get(name, {}) for name in self.layer_names(backend, job, suite)]
        layers.append(self.overrides)

        merged: dict[str, Any] = {name: {} for name in MERGED_SETTINGS}
        for layer in layers:
            for name, value in layer.items():
                merged[name] = {**merged[name], **value} if name in MERGED_SETTINGS else value

        merged["env"] = {**self.inputs, **merged["env"]}
        for name in merged.keys() & _SETTINGS_WITH_INPUTS:
            merged[name] = with_inputs(merged[name], self.inputs)
        if merged.get("image") == "none":
            del merged["image"]
        return JobSettings(**merged)


def suite_layer(suite: str) -> str:
    return f"suites.{suite}"


def with_inputs(texts: Iterable[str], inputs: Mapping[str, str]) -> tuple[str, ...]:
    """An input that is empty takes its item out of the list."""
    expanded = [
        re.sub(r"\$\{(\w+)\}", lambda name: inputs.get(name[1], name[0]), text) for text in texts
    ]
    return tuple(filter(None, expanded))
