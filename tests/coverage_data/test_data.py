import random
import sqlite3
from contextlib import closing

import pytest
from coverage import Coverage, CoverageData

from cardrun.base.errors import Unavailable
from cardrun.coverage_data.data import read_data_files, read_journals
from cardrun.coverage_data.measurements import Measurements
from cardrun.guest.protocol import JOURNAL_SUFFIX
from throwaway import data_file

PAGE_SIZE = 4096
COVERAGE_4_FILE = b"!coverage.py: This is a private format, don't read it directly!{}"


def contents(path):
    """All that a data file says, as coverage.py reads it."""
    data = CoverageData(path)
    data.read()
    tracers = {file: data.file_tracer(file) for file in data.measured_files()}

    executed = {}
    for context in data.measured_contexts():
        data.set_query_context(context)
        for file in data.measured_files():
            values = data.arcs(file) if data.has_arcs() else data.lines(file)
            if values:
                executed[file, context] = set(values)

    return data.has_arcs(), tracers, executed


def random_arcs(rng):
    lines = [*range(-3, 12), 70_000, -70_000]
    return {tuple(rng.sample(lines, 2)) for _ in range(rng.randint(1, 9))}


def random_lines(rng):
    lines = [*range(12), 5000]
    return set(rng.choices(lines, k=rng.randint(1, 9)))


def random_data_file(rng, path, branch):
    data = CoverageData(path)
    for context in rng.sample(["", "test_a", "test_b|run"], rng.randint(1, 3)):
        data.set_context(context)
        files = rng.sample([f"/p/{name}.py" for name in "abcde"], rng.randint(1, 4))
        if branch:
            data.add_arcs({file: random_arcs(rng) for file in files})
        else:
            data.add_lines({file: random_lines(rng) for file in files})

    data.touch_file("/p/never.py")
    data.touch_file("/p/page.html", "some.Plugin")
    data.close()
    return path


def combine_with_coverage(files, target):
    stock = Coverage(data_file=target, config_file=False)
    stock.combine([str(file) for file in files], keep=True)
    stock.save()
    stock.get_data().close()


@pytest.mark.parametrize("branch", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_merging_equals_coverage_combine_in_any_order_and_grouping(tmp_path, seed, branch):
    rng = random.Random(seed)
    files = [random_data_file(rng, tmp_path / f"in{n}", branch) for n in range(rng.randint(1, 7))]
    combine_with_coverage(files, tmp_path / "stock")

    rng.shuffle(files)
    split = rng.randint(0, len(files))
    merged = Measurements()
    for group in (files[:split], files[split:]):
        if group:
            merged.merge(read_data_files([(file.name, file) for file in group]))
    merged.write(tmp_path / "ours")

    assert contents(tmp_path / "ours") == contents(tmp_path / "stock")


def overwrite_middle_page(content):
    start = len(content) // PAGE_SIZE // 2 * PAGE_SIZE
    return content[:start] + b"\xff" * PAGE_SIZE + content[start + PAGE_SIZE :]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: b"", "it is empty"),
        (lambda content: content[:-100], "cut short"),
        (overwrite_middle_page, "corrupt|malformed"),
        (lambda content: b"garbage", "not a SQLite"),
        (lambda content: COVERAGE_4_FILE, "5.0 or later"),
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, damage, cause):
    file = data_file(tmp_path / ".coverage", {"a.py": [(n, n + 1) for n in range(3000)]})
    file.write_bytes(damage(file.read_bytes()))

    with pytest.raises(Unavailable, match=f"sub/.coverage is unusable: .*({cause})"):
        read_data_files([("sub/.coverage", file)])


def test_another_programs_database_is_no_data(tmp_path):
    with closing(sqlite3.connect(tmp_path / "cache.db")) as database:
        database.execute("create table t (x)")

    assert read_data_files([("cache.db", tmp_path / "cache.db")]) is None


def test_a_journal_line_that_was_cut_short_spoils_no_other(tmp_path):
    lines = ["", '["lines","",{"a":[1]}]', '["lines","",{"a":[2', '["lines","",{"a":[3]}]']
    (tmp_path / "1.journal").write_text("\n".join(lines))

    assert read_journals(tmp_path).executed() == {"a": 0b1010}


@pytest.mark.parametrize(
    "line",
    [
        "7",
        "null",
        '["lines", "", ["b.py"]]',
        '["lines", [], {"b.py": [1]}]',
        '["lines", "", {"b.py": ["1"]}]',
        '["lines", "", {"b.py": [100000000000]}]',
        '["arcs", "", {"b.py": [1]}]',
        '["arcs", "", {"b.py": [[1.5, 2]]}]',
        '["tracers", "", {"b.py": 1}]',
        '["other", "", {"b.py": []}]',
    ],
)
def test_a_journal_line_of_the_wrong_shape_is_passed_over(tmp_path, line):
    journal = tmp_path / f"1{JOURNAL_SUFFIX}"
    journal.write_text(line + '\n["lines", "", {"a.py": [1]}]')

    assert read_journals(tmp_path) == Measurements(files={"a.py"}, lines={("a.py", ""): 0b10})
