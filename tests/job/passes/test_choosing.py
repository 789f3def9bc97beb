from dataclasses import replace
from types import SimpleNamespace

import pytest

from cardrun.base.errors import Unavailable
from cardrun.config.job_settings import JobSettings
from cardrun.config.schema import Limits
from cardrun.job.passes.choosing import batch_id, choose, piece_names, run_writers_too
from cardrun.job.passes.inputs import Kind
from cardrun.job.passes.records import Entry, Pass, RunRecord
from cardrun.job.passes.source import Source
from cardrun.job.passes.storing import PassStore
from cardrun.job.passes.variables import counted_variables, without_places
from cardrun.model.results import ReusedFrom
from cardrun.services.detect import detect_run
from cardrun.store.records import Records
from cardrun.store.remote import Access
from cardrun.store.stores import open_stores
from cardrun.suite.schedule.batches import Batch
from cardrun.suite.schedule.demand import Demand

FILES = {"tests/test_a.py": "1", "tests/test_b.py": "1"}
ORIGIN = ReusedFrom("1", None, None, None, "host", 0.0)


def batch(*letters):
    files = [f"tests/test_{letter}.py" for letter in letters]
    pieces = [
        SimpleNamespace(name=f"{file}@1", file=file, decisions={}, pytest_settings=None)
        for file in files
    ]
    return Batch("name", Demand(1), 1.0, pieces)


@pytest.fixture
def store_of(tmp_path):
    def make(pull_request=None):
        access = Access(Limits())
        stores = open_stores(str(tmp_path / "store"), tmp_path, access, pull_request)
        return PassStore(stores, Records(access, tmp_path / "record.json"), "job", "job", "key")

    return make


@pytest.fixture
def add(inputs_of):
    def add_entry(store, batch, files=FILES, **fields):
        names = [Kind.FILE.of(piece.name.removesuffix("@1")) for piece in batch.pieces]
        values = inputs_of(files).values(names)
        entry = Entry(batch_id(batch, []), piece_names(batch), values, **fields)
        writers = [piece.file for piece in batch.pieces if entry.leftover]
        store.add(
            RunRecord(ORIGIN, [entry], {}, writers), [] if entry.obstacle else [(entry, Pass([]))]
        )

    return add_entry


@pytest.fixture
def is_reused(inputs_of):
    def ask(store, batch, options=()):
        (choice,) = choose([batch], store.runs(), inputs_of(FILES), list(options))
        return choice.entry is not None

    return ask


def test_a_pull_request_uses_the_branches_passes_and_serves_only_itself(store_of, add, is_reused):
    add(store_of(), batch("a"))
    add(store_of("7"), batch("b"))

    assert is_reused(store_of("7"), batch("a")) and is_reused(store_of("7"), batch("b"))
    assert not is_reused(store_of(), batch("b")) and not is_reused(store_of("8"), batch("b"))


def test_a_later_failure_withdraws_a_pass_until_the_next_one(store_of, add, is_reused):
    add(store_of("7"), batch("a"))
    add(store_of(), batch("a", "b"), obstacle="It failed.")
    assert not is_reused(store_of("7"), batch("a"))

    add(store_of("7"), batch("a"))
    assert is_reused(store_of("7"), batch("a"))


def test_a_pass_comes_back_when_a_bad_edit_is_undone(store_of, add, is_reused):
    add(store_of(), batch("a"))
    add(store_of(), batch("a"), FILES | {"tests/test_a.py": "bad"}, obstacle="It failed.")

    assert is_reused(store_of(), batch("a"))


def test_the_files_of_one_process_are_reused_only_together(store_of, add, is_reused):
    add(store_of(), batch("a", "b"))

    assert is_reused(store_of(), batch("a", "b"))
    assert not is_reused(store_of(), batch("a"))
    assert not is_reused(store_of(), batch("a", "b", "c"))


def test_a_pass_holds_only_for_its_options(store_of, add, is_reused):
    add(store_of(), batch("a"))

    assert not is_reused(store_of(), batch("a"), ["-Werror"])


def test_a_command_is_never_reused(store_of, add, is_reused):
    add(store_of(), batch("a"))

    assert not is_reused(store_of(), replace(batch("a"), command="true"))


def test_a_damaged_record_hides_no_failure(store_of, add, is_reused, tmp_path):
    add(store_of(), batch("a"))
    add(store_of(), batch("a"), obstacle="It failed.")
    max(tmp_path.glob("store/passes/job/key/[0-9]*.json")).write_text("{")

    with pytest.raises(Unavailable):
        is_reused(store_of(), batch("a"))


@pytest.mark.parametrize(("letters", "expected"), [("a", [True]), ("ab", [False, False])])
def test_a_file_that_leaves_files_runs_whenever_another_does(
    store_of, add, inputs_of, letters, expected
):
    add(store_of(), batch("a"), leftover="out.txt")
    choices = choose([batch(letter) for letter in letters], store_of().runs(), inputs_of(FILES), [])

    run_writers_too(choices)

    assert [choice.entry is not None for choice in choices] == expected


def test_a_pass_from_before_a_file_began_to_leave_files_is_refused(store_of, add, inputs_of):
    add(store_of(), batch("b"))
    add(store_of(), batch("a"), leftover="out.txt")
    choices = choose([batch("a"), batch("b")], store_of().runs(), inputs_of(FILES), [])

    run_writers_too(choices)

    assert [choice.entry for choice in choices] == [None, None]


def test_an_input_of_a_later_release_never_matches(inputs_of):
    assert inputs_of(FILES).changed(
        {"moon:phase": inputs_of(FILES).values(["moon:phase"])["moon:phase"]}
    )


def test_a_new_file_that_may_hold_doctests_counts_for_the_process_that_would_find_it(inputs_of):
    before = inputs_of(FILES).values([Kind.UNROUTED.of()])

    assert inputs_of(FILES | {"tests/usage.md": ""}).changed(before)
    assert not inputs_of(FILES | {"docs/usage.md": ""}).changed(before)


def test_no_retest_cannot_hide_what_pytest_looks_for_or_a_link():
    files = {"docs/a.md": "f1", "docs/conftest.py": "f1", "docs/pytest.ini": "f1", "docs/v": "l1"}

    assert Source(files, [], ["docs/**"]).optional == {"docs/a.md"}


def test_the_variables_of_a_run_do_not_count_unless_the_settings_name_them():
    names = ["GITHUB_RUN_ID", "CI_JOB_ID", "SLURM_JOB_ID", "SHLVL", "ACME_CARDS", "HF_HOME"]
    counted = ["NCCL_DEBUG", "LD_LIBRARY_PATH", "CI", "TASK_QUEUE_ENABLE", "BUILD_TYPE"]
    settings = JobSettings(pass_env=("BUILD_TYPE", "GITHUB_*"), caches=("HF_HOME",))

    env = dict.fromkeys(names + counted, "1")
    services = {"GITLAB_CI": "true", "TF_BUILD": "True"}

    assert list(counted_variables(env, settings, ["ACME_CARDS"], services)) == counted


@pytest.mark.parametrize(
    ("marker", "counted"),
    [
        ("GITHUB_ACTIONS", ["AGENT_MODEL", "BUILD_TYPE", "CI_SUITE", "SYSTEM_PROMPT"]),
        ("GITLAB_CI", ["AGENT_MODEL", "BUILD_TYPE", "SYSTEM_PROMPT"]),
        ("TF_BUILD", ["CI_SUITE"]),
    ],
)
def test_a_prefix_that_is_a_common_word_is_ignored_only_on_its_service(marker, counted):
    names = ["AGENT_MODEL", "BUILD_TYPE", "CI_SUITE", "SYSTEM_PROMPT", "BUILDKITE_JOB_ID"]
    env = dict.fromkeys([*names, marker], "true")

    assert list(counted_variables(env, JobSettings(), [], env)) == counted


def test_paths_of_one_checkout_equal_those_of_another():
    def path_in(checkout):
        places = {"checkout": checkout, "environment": f"{checkout}/env"}
        return without_places({"PATH": f"{checkout}/env/bin:{checkout}/tools:/bin"}, places)

    assert path_in("/one") == path_in("/two")


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({"GITHUB_EVENT_NAME": "schedule"}, True),
        ({"BUILD_REASON": "Schedule"}, True),
        ({"CI_PIPELINE_SOURCE": "schedule"}, True),
        ({"GITHUB_EVENT_NAME": "push"}, False),
    ],
)
def test_a_scheduled_run_is_known_by_its_services_variable(environ, expected):
    assert detect_run(environ).is_scheduled is expected
