"""Whatever a page cuts short, it says so."""

from cardrun.base.text import markdown_text
from cardrun.coverage_data.figures import DiffCoverage
from cardrun.report.pages.render import write_pages
from cardrun.report.summary import Summary


def markdown_of(summary, folder):
    write_pages(summary, folder)
    return (folder / "summary.md").read_text()


def test_a_cut_list_of_errors_says_how_many_are_left(tmp_path):
    summary = Summary([], faults=["wrong"] * 23)

    assert "3 more errors are in index.html" in markdown_of(summary, tmp_path)


def test_the_cut_rows_of_a_changed_file_are_counted(tmp_path):
    lines = list(range(1, 11))
    summary = Summary(
        [],
        diff=DiffCoverage("main", "0" * 40, changed={"a.py": lines}, missing={}),
        by_job={"a.py": {f"job{line}": 1 << line for line in lines}},
    )

    assert "2 more rows are in index.html" in markdown_of(summary, tmp_path)


def test_a_cut_cell_says_so():
    assert markdown_text("1, " * 500).endswith("(cut)")


def test_a_long_list_of_lines_is_cut_between_ranges_and_counts_the_rest(tmp_path):
    lines = {"a.py": list(range(1, 400, 2))}
    diff = DiffCoverage("main", "0" * 40, changed=lines, missing=lines)

    markdown = markdown_of(Summary([], diff=diff, by_job={"a.py": {}}), tmp_path)

    assert "57, 59 ... and 170 more in index.html" in markdown
