"""A job that is split into shards, which run one after the other here."""

import json
from types import SimpleNamespace

import pytest

from cardrun.store.durations import Durations
from cardrun.store.records import Records
from cardrun.store.remote import Access
from cardrun.store.stores import FolderStore

pytestmark = pytest.mark.slow

SETTINGS = """
    unit = ["tests"]
    cases = ["tests/cases"]
    unit-cards = 2
    backends.cpu.cards = [1]
"""
NOTES_ITS_CARD = """
    import os, pkg
    def test(): print(__name__, os.environ['CARDRUN_CARDS'], file=open('{notes}', 'a'))
"""
THREE_CASES = {f"tests/test_{name}.py": "import pkg\ndef test(): pass" for name in "abc"}


def with_four_tests_and_a_doctest(project):
    test = NOTES_ITS_CARD.format(notes=project.root.parent / "notes")
    files = {
        "pytest.ini": "[pytest]\naddopts = --doctest-glob=*.txt",
        "src/pkg/__init__.py": "a = 1",
        "tests/conftest.py": "collect_ignore = ['test_ignored.py']",
        "tests/test_ignored.py": "raise SystemExit",
        "tests/cases/test_case.py": "raise SystemExit",
        "tests/notes.txt": ">>> 1\n1",
    }
    return project.package(SETTINGS, files | {f"tests/test_{name}.py": test for name in "abcd"})


@pytest.fixture(scope="module")
def shards(new_project):
    """The report after each of two shards. The first changes the durations in the store."""
    project = with_four_tests_and_a_doctest(new_project())

    def run(shard):
        project.nox("cpu_unit", "--shard", shard)
        project.report()
        return project.summary

    after_one = run("1/2")
    after_both = run("2/2")
    notes = [line.split() for line in project.read("../notes").splitlines()]
    return SimpleNamespace(after_one=after_one, after_both=after_both, notes=notes)


def test_the_report_misses_a_shard_that_has_not_run(shards):
    statuses = {entry["name"]: entry["status"] for entry in shards.after_one["inputs"]}

    assert statuses == {"cpu_unit.1of2": "ok", "cpu_unit.2of2": "absent", "cpu_1card": "absent"}


def test_each_test_runs_in_exactly_one_shard(shards):
    assert sum(job["tests"]["passed"] for job in shards.after_both["jobs"].values()) == 5
    assert sorted(module for module, _ in shards.notes) == ["test_a", "test_b", "test_c", "test_d"]


def test_unit_tests_spread_over_the_jobs_cards(shards):
    assert {card for _, card in shards.notes} == {"0", "1"}


def test_a_shard_that_gets_no_tests_passes(project):
    with_four_tests_and_a_doctest(project).nox("cpu_unit", "--shard", "9/9")

    assert project.result("cpu_unit")["status"] == "passed"


def record_durations(store, scratch):
    durations = Durations([FolderStore(store)], Records(Access(), scratch), "cpu", False)
    seconds = {"tests/test_a.py@1": 1, "tests/test_b.py@1": 9, "tests/test_c.py@1": 1}
    durations.record("cpu_1card", seconds)


def test_shards_whose_stores_know_different_durations_split_alike(project, tmp_path):
    project.package("cases = ['tests']", THREE_CASES).nox("archive")
    archive = ".cardrun/jobs/archive/source.tar.gz"
    record_durations(tmp_path / "store1", tmp_path / "scratch")

    taken = []
    for shard in (1, 2):
        env = {"GITHUB_ACTIONS": "true", "CARDRUN_STORE": tmp_path / f"store{shard}"}
        project.nox("cpu_1card", "--shard", f"{shard}/2", "--archive-url", archive, **env)
        taken += project.result("cpu_1card")["shard"]["pieces"]

    assert sorted(taken) == [f"{name}@1" for name in THREE_CASES]


@pytest.mark.parametrize(
    "damage",
    [
        "damaged",
        '{"format": "1", "seconds": {}, "measured": {}}',
        '{"format": 1, "seconds": {"tests/test_a.py@1": NaN}, "measured": {}}',
    ],
    ids=["no JSON", "format as text", "NaN"],
)
def test_damaged_durations_heal(project, tmp_path, damage):
    store = tmp_path / "store"
    record_durations(store, tmp_path / "scratch")
    file = next(store.glob("durations/**/cpu_1card.json"))
    file.write_text(damage)
    for checksum in file.parent.glob(".*"):
        checksum.unlink()
    project.package("cases = ['tests']", THREE_CASES)

    project.nox("cpu_1card", "--shard", "1/2", CARDRUN_STORE=store)
    project.nox("cpu_1card", CARDRUN_STORE=store)

    assert project.result("cpu_1card")["notes"] == []
    assert len(json.loads(file.read_text())["seconds"]) == 3
