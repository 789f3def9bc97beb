"""The report removes and replaces only the files that it wrote."""

import pytest

from cardrun.base.errors import UsageError
from cardrun.report.pages.folder import check_folder, clear_folder, discard_report, publish
from cardrun.state.folder import open_state_folder
from throwaway import Project

REPORT = [".coverage", "html/index.html", "index.html", "summary.md", "summary.json"]


def write_report(out, text="report"):
    draft = Project(out.root.with_name("draft")).write(dict.fromkeys(REPORT, text))
    discard_report(out.root, in_state_folder=False)
    clear_folder(out.root, [], in_state_folder=False)
    check_folder(out.root, ["html"])
    publish(draft.root, out.root)


def test_an_earlier_report_is_replaced(project):
    write_report(project)

    write_report(project, "second")

    assert {project.read(name) for name in REPORT} == {"second"}


@pytest.mark.parametrize("after_a_report", [False, True])
@pytest.mark.parametrize("name", [*REPORT, "html/mine.html"])
def test_a_file_that_is_not_ours_is_never_overwritten(project, name, after_a_report):
    if after_a_report:
        write_report(project)
    project.write({name: "mine"})

    with pytest.raises(UsageError, match="no earlier report"):
        write_report(project)

    assert project.read(name) == "mine"


def test_a_file_with_the_name_of_an_unused_format_stays(project):
    project.write({"coverage.xml": "mine"})

    write_report(project)
    write_report(project)

    assert project.read("coverage.xml") == "mine"


def test_nothing_is_removed_through_a_link(project, tmp_path):
    write_report(project)
    (project.root / "html").rename(tmp_path / "kept")
    (project.root / "html").symlink_to(tmp_path / "kept")

    with pytest.raises(UsageError):
        write_report(project)

    assert (tmp_path / "kept/index.html").exists()


def test_a_scratch_folder_that_ignores_itself_is_no_state_folder(project, tmp_path):
    project.write({".gitignore": "*\n", "work/thesis/draft.txt": "mine"})

    with pytest.raises(UsageError, match="holds other files"):
        open_state_folder(tmp_path, project.root)
