"""What the report reads: plain coverage.py data in any packing, and inputs that are no good."""

import gzip
import json
from types import SimpleNamespace

import pytest
from backports import zstd
from coverage import CoverageData

from coverage_inputs import MEASURED, packed, url_options
from throwaway import FAILED, UNAVAILABLE, Project, data_file, web_server

pytestmark = pytest.mark.slow


def statuses(project):
    return [entry["status"] for entry in project.summary["inputs"]]


def hidden_files(folder):
    return {path: path.read_bytes() for path in folder.glob(".*")}


@pytest.fixture(scope="module")
def every_form(new_repo, new_project, data):
    """A report of ten lines. Each line is in one data file alone, and most files have one name."""
    repo = new_repo().write({"pkg/m.py": "x = 1\n" * 10})

    with_clutter = data(5)
    clutter = {"logs/a.log.gz": gzip.compress(b"log"), "._.coverage": "mac", "result.json": "[]"}
    Project(with_clutter).write(clutter)
    data_file(with_clutter / "deep/any-name", {MEASURED: [6]})

    with_archive = new_project().root
    (with_archive / "inner.tar.gz").write_bytes(packed(data(7)))

    with_link = data(8)
    (with_link / "more").symlink_to(data(9))
    before = hidden_files(with_link)

    with web_server() as web:
        options = url_options(
            web(packed(data(1)), name="get?id=1"),
            web(packed(data(2), "zip")),
            web(zstd.compress(packed(data(3), "tar"))),
            web(gzip.compress((data(4) / ".coverage").read_bytes())),
            web(packed(with_clutter, "tar")),
            web(packed(with_archive, "zip")),
            with_link,
            (data(10) / ".coverage").as_uri(),
        )
        text = repo.report(*options, "--fail-under", "100").text
    return SimpleNamespace(repo=repo, text=text, folder=with_link, before=before)


def test_every_form_of_input_counts(every_form):
    assert statuses(every_form.repo) == ["ok"] * 8
    assert every_form.repo.summary["total"]["percent"] == 100


def test_the_report_says_that_plain_data_is_not_verified(every_form):
    assert "could not be verified" in every_form.text


def test_an_input_folder_is_left_unchanged(every_form):
    assert hidden_files(every_form.folder) == every_form.before


def test_an_empty_url_variable_makes_the_report_incomplete(repo, data):
    repo.report(COVERAGE_UNIT_URL=data(1, 2), COVERAGE_8CARDS_URL="")

    assert repo.summary["complete"] is False
    assert repo.summary["total"]["percent"] == 50
    assert repo.summary["diff"] is None


def test_a_missed_gate_names_the_absent_inputs(repo, data):
    env = {"COVERAGE_UNIT_URL": data(1, 2), "COVERAGE_8CARDS_URL": ""}

    ran = repo.report("--fail-under=60", code=FAILED, **env)

    assert "without COVERAGE_8CARDS_URL (absent)" in ran.text


def test_a_url_option_without_a_value_is_an_absent_input(repo, data):
    repo.report("--url", "--url", data(1))

    assert statuses(repo) == ["ok", "absent"]


def test_with_only_absent_inputs_the_report_cannot_judge(repo):
    assert repo.report("--url", "", code=None).code == UNAVAILABLE


@pytest.fixture(scope="module")
def unreadable(new_repo, new_project, data):
    """Reports of one good input and six bad ones, whose URLs are signed."""
    repo = new_repo()
    with_empty_file = data(2, 3, 4)
    (with_empty_file / ".coverage.worker").touch()
    only_logs = new_project().write({"a.log": ""}).root

    with web_server() as web:
        causes = {
            web(lambda handler: handler.reply(403)): "HTTP 403",
            web(b"<html>Sign in</html>"): "login",
            web(packed(data(2))[:-4]): "cut short",
            web(packed(with_empty_file)): ".coverage.worker is unusable",
            web(packed(only_logs)): "no coverage data",
        }
        signed = [f"{url}?sig=SECRET" for url in causes]
        past_the_end = str(data(3, 99))
        causes[past_the_end] = "pkg/m.py (line 99 ran"
        options = url_options(data(1), *signed, past_the_end)

        gated = repo.report(*options, "--fail-under=90", code=None)
        summary = repo.summary
        partial = repo.report(*options, "--allow-partial", code=None)
    return SimpleNamespace(causes=causes, gated=gated, summary=summary, partial=partial)


def test_an_unreadable_input_outranks_a_missed_gate(unreadable):
    assert unreadable.gated.code == UNAVAILABLE, unreadable.gated.text


def test_an_unreadable_input_adds_no_coverage(unreadable):
    assert unreadable.summary["total"]["percent"] == 25


def test_an_unreadable_input_is_named_with_its_cause(unreadable):
    entries = unreadable.summary["inputs"][1:]

    for entry, (url, cause) in zip(entries, unreadable.causes.items(), strict=True):
        assert entry["status"] == "unreadable"
        assert url in entry["detail"]
        assert cause in entry["detail"]


def test_the_signature_of_an_unreadable_url_is_not_shown(unreadable):
    assert "SECRET" not in unreadable.gated.text
    assert "SECRET" not in json.dumps(unreadable.summary)


def test_allow_partial_passes_with_unreadable_inputs(unreadable):
    assert unreadable.partial.code == 0, unreadable.partial.text


def test_line_data_beside_branch_data_is_named_and_only_lines_count(repo, data):
    lines = data(1)
    branches = data((-1, 2), (2, 3))

    ran = repo.report(*url_options(lines, branches))

    assert f"line-only data in {lines}" in ran.text
    assert repo.summary["total"]["percent"] == 75
    assert repo.summary["total"]["branches"] == 0


def test_a_measured_file_that_the_source_lacks_is_left_out(repo, data):
    folder = data((-1, 2), (2, 3), others={"/ci/site-packages/pkg/generated.py": [(1, 2)]})

    assert "Left out 1 measured file" in repo.report("--url", folder).text


def test_data_that_matches_no_file_points_to_the_paths_setting(repo, data):
    folder = data(1, file="/elsewhere/x.py")

    assert "[paths]" in repo.report("--url", folder, code=UNAVAILABLE).text


def test_data_of_a_missing_plugin_names_the_plugin(repo, data):
    folder = data(1)
    traced = CoverageData(folder / ".coverage")
    traced.read()
    traced.add_file_tracers({MEASURED: "Cython.Coverage.Plugin"})
    traced.close()

    assert "Cython.Coverage.Plugin" in repo.report("--url", folder, code=UNAVAILABLE).text


def test_a_file_that_does_not_parse_is_left_out_by_name(repo, data):
    repo.commit({"pkg/old.py": "print 'x'"})

    assert "pkg/old.py is left out" in repo.report("--url", data(1)).text
