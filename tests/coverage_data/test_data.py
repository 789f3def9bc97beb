import random
import sqlite3
from contextlib import closing

import pytest
from coverage import Coverage, CoverageData

from cardrun.base.errors import Unavailable
from cardrun.coverage_data.data import Measured, read_data_files, read_journals
from throwaway import data_file


def contents(path):
    data = CoverageData(path)
    data.read()
    found = {}
    for context in data.measured_contexts():
        data.set_query_context(context)
        for file in data.measured_files():
            if values := set(data.arcs(file) if data.has_arcs() else data.lines(file)):
                found[file, context] = values
    return data.has_arcs(), {file: data.file_tracer(file) for file in data.measured_files()}, found


def random_file(rng, path, branch):
    data = CoverageData(path)
    for context in rng.sample(["", "test_a", "test_b|run"], rng.randint(1, 3)):
        data.set_context(context)
        files = rng.sample([f"/p/{name}.py" for name in "abcde"], rng.randint(1, 4))
        lines = [*range(-3, 12), 70_000, -70_000] if branch else [*range(12), 5000]
        values = {file: [rng.sample(lines, 2) for _ in range(rng.randint(1, 9))] for file in files}
        if branch:
            data.add_arcs({file: set(map(tuple, pairs)) for file, pairs in values.items()})
        else:
            data.add_lines({file: {a for a, _ in pairs} for file, pairs in values.items()})
    data.touch_file("/p/never.py")
    data.touch_file("/p/page.html", "some.Plugin")
    data.close()
    return path


@pytest.mark.parametrize("branch", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_merging_equals_coverage_combine_in_any_order_and_grouping(tmp_path, seed, branch):
    rng = random.Random(seed)
    files = [random_file(rng, tmp_path / f"in{n}", branch) for n in range(rng.randint(1, 7))]
    stock = Coverage(data_file=tmp_path / "stock", config_file=False)
    stock.combine(list(map(str, files)), keep=True)
    stock.save()
    stock.get_data().close()

    rng.shuffle(files)
    cut, ours = rng.randint(0, len(files)), Measured()
    for group in (files[:cut], files[cut:]):
        ours.absorb(read_data_files([(each.name, each) for each in group])[0])
    ours.write(tmp_path / "ours")

    assert contents(tmp_path / "ours") == contents(tmp_path / "stock")


def overwritten(raw):
    middle = len(raw) // 4096 // 2 * 4096
    return raw[:middle] + b"\xff" * 4096 + raw[middle + 4096 :]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda raw: b"", "it is empty"),
        (lambda raw: raw[:-100], "cut short"),
        (overwritten, "corrupt|malformed"),
        (lambda raw: b"garbage", "not a SQLite"),
        (
            lambda raw: b"!coverage.py: This is a private format, don't read it directly!{}",
            "5.0 or later",
        ),
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, damage, cause):
    file = data_file(tmp_path / ".coverage", {"a.py": [(n, n + 1) for n in range(3000)]})
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(Unavailable, match=f"sub/.coverage is unusable: .*({cause})"):
        read_data_files([("sub/.coverage", file)])


def test_another_programs_database_is_no_data(tmp_path):
    with closing(sqlite3.connect(tmp_path / "cache.db")) as db:
        db.execute("create table t (x)")
    assert read_data_files([("cache.db", tmp_path / "cache.db")])[1] == 0


def test_a_torn_save_spoils_no_other(tmp_path):
    (tmp_path / "1.journal").write_text(
        '\n["lines","",{"a":[1]}]\n["lines","",{"a":[2\n["lines","",{"a":[3]}]'
    )
    assert read_journals(tmp_path).executed() == {"a": 0b1010}
