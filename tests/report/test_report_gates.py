"""The report's gates on total coverage and on changed lines."""

from types import SimpleNamespace

import pytest

from coverage_inputs import FOUR_LINES
from throwaway import FAILED, UNAVAILABLE, USAGE

pytestmark = pytest.mark.slow

DIFF_GATE = ("--base", "main", "--diff-fail-under", "80")
BEFORE = """
    a = f(
      1,
    )
    b = f(
      2,
      3,
    )
    c = f(
      # old
      4,
    )
    d = 1
    e = 1
"""
# `a` has a changed argument, `b` has lost one, `c` has lost a comment, and `d` is on line 10.
AFTER = """
    a = f(
      9,
    )
    b = f(
      2,
    )
    c = f(
      4,
    )
    d = 2
    e = 1
    z = 0  # pragma: no cover
"""


def change_four_statements(repo):
    """Edit the branch, after which main has moved on. Return the commit where they part."""
    repo.git("checkout", "-q", "main")
    merge_base = repo.commit({"pkg/m.py": BEFORE})
    repo.commit({"pkg/only_on_main.py": FOUR_LINES})
    repo.git("checkout", "-q", "-B", "work", merge_base)
    repo.write({"pkg/m.py": AFTER, "pkg/ops/new.py": "n = 1\n"})
    return merge_base


@pytest.fixture(scope="module")
def missed(new_repo, data):
    """A pull request on GitHub that covers one of its four changed statements."""
    repo = new_repo()
    merge_base = change_four_statements(repo)
    folder = data(10)
    env = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_BASE_REF": "main",
        "GITHUB_STEP_SUMMARY": repo.root.parent / "step",
        "GIT_LITERAL_PATHSPECS": 1,
    }

    ran = repo.report(
        "--url", folder, "--diff-fail-under=25.5", "--formats=none", code=FAILED, **env
    )

    return SimpleNamespace(repo=repo, merge_base=merge_base, folder=folder, text=ran.text)


def test_changed_statements_count_by_their_first_line(missed):
    diff = missed.repo.summary["diff"]

    assert diff["statements"] == 4
    assert diff["percent"] == 25
    assert diff["missing"] == {"pkg/m.py": [1, 4], "pkg/ops/new.py": [1]}


def test_a_covered_line_names_the_input_that_ran_it(missed):
    assert missed.repo.summary["diff"]["jobs"]["pkg/m.py"]["10"] == [str(missed.folder)]


def test_no_total_is_computed_when_nothing_needs_it(missed):
    assert missed.repo.summary["total"] is None


def test_the_merge_base_is_printed(missed):
    assert missed.merge_base in missed.text


def test_github_gets_an_annotation_for_a_missed_line(missed):
    assert "::warning file=pkg/m.py,line=4,endLine=4::" in missed.text


def test_the_step_summary_lists_the_missed_lines(missed):
    assert "| pkg/m.py | 1, 4 | **not covered** |" in missed.repo.read("../step")


@pytest.mark.parametrize(
    ("patterns", "statements"), [(["pkg/ops"], 1), (["pkg/ops/**", "m.py"], 4)]
)
def test_diff_include_chooses_the_files_that_count(repo, data, patterns, statements):
    change_four_statements(repo)
    options = [f"--diff-include={pattern}" for pattern in patterns]

    repo.report("--url", data(10), "--base=main", *options)

    assert repo.summary["diff"]["statements"] == statements


def test_a_changed_file_that_does_not_parse_stops_the_gate(repo, data):
    repo.commit({"pkg/old.py": "print 'x'"})

    ran = repo.report("--url", data(1), *DIFF_GATE, code=UNAVAILABLE)

    assert "pkg/old.py has changed" in ran.text


@pytest.fixture
def almost_80_percent(repo, data):
    """The options for a report in which 79.996% of the lines ran."""
    repo.write({"pkg/m.py": "x = 0\n" * 25000})
    return ["--url", data(*range(1, 20000)), "--formats=none"]


def test_rounding_never_turns_a_miss_into_a_pass(repo, almost_80_percent):
    assert "79.99% is below" in repo.report(*almost_80_percent, *DIFF_GATE, code=FAILED).text


def test_a_figure_exactly_at_the_gate_passes(repo, almost_80_percent):
    repo.report(*almost_80_percent, "--fail-under=79.996")

    assert repo.summary["status"] == "passed"


def test_changes_without_code_pass_and_say_so(repo, data):
    changes = {
        "README": "",
        "tests/test_a.py": "x = 1",
        "pkg/m.py": f"{FOUR_LINES}# a comment\n",
        "setup.py": "x = 1",
    }
    folder = data(1, others={"/ci/tests/test_a.py": [1]})

    ran = repo.write(changes).report("--url", folder, *DIFF_GATE)

    assert "no measurable line changed" in ran.text
    assert "not among the files that count: setup.py" in ran.text


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (["--base=main", "--diff-include=pkg/xpu/**"], USAGE, "matches no file"),
        (["--diff-include=pkg/[z-a].py"], USAGE, "is not valid"),
        (["--diff-include"], USAGE, "needs a value"),
        (["--formats=xlm"], USAGE, "Did you mean 'xml'"),
        (["--fail-under=nan"], USAGE, "from 0 to 100"),
        (["--backend=xpu"], USAGE, "not in the settings"),
        (["--base=gone"], UNAVAILABLE, "git fetch origin"),
    ],
)
def test_a_gate_that_cannot_be_applied_never_passes(repo, data, options, code, message):
    assert message in repo.report("--url", data(1), *options, code=code).text


@pytest.mark.parametrize(
    ("branches", "code", "message"),
    [("['main']", FAILED, "is below"), ("['trunk']", UNAVAILABLE, "correct 'workflow.branches'")],
)
def test_without_a_base_the_diff_gate_takes_the_first_branch(repo, data, branches, code, message):
    settings = f"workflow.branches = {branches}\ncoverage.diff-fail-under = 80"
    repo.commit({"cardrun.toml": settings, "pkg/new.py": FOUR_LINES})

    assert message in repo.report("--url", data(1), "--formats=none", code=code).text


@pytest.mark.parametrize(("rcfile", "code"), [("", UNAVAILABLE), ("[report]\nignore_errors=1", 0)])
def test_a_file_that_does_not_parse_stops_the_total_gate_as_in_coverage_py(
    repo, data, rcfile, code
):
    repo.commit({"pkg/old.py": "print 'x'", ".coveragerc": rcfile})

    ran = repo.report("--url", data(1, 2, 3, 4), "--fail-under=90", "--formats=none", code=code)

    assert "pkg/old.py" in ran.text
