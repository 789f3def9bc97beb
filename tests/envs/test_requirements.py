"""The installer gets requirement files without the project's own line, and the user's stay."""

import pytest

from cardrun.envs.requirements import local_path, prepare_requirements


def prepare(project, **environ):
    """Return the requirements, and the file that the installer gets."""
    root, scratch = project.root, project.root.parent / "scratch"
    given = prepare_requirements([], ["dev.txt"], root, environ, scratch, wheel_folders=[root])
    return given, local_path(given.lines[0].removeprefix("-r "), root)


@pytest.mark.parametrize(
    "line",
    ["-e .[a]", ".[a]  # why", "--editable=./[a]", "pkg[a] @ file://${HERE}", ".[a] ; os_name"],
)
def test_the_wheel_stands_for_the_projects_line(project, line):
    project.write({"dev.txt": f"{line}\nsix==1.0"})

    requirements, copy = prepare(project, HERE=str(project.root))

    assert requirements.extras == {project.root: ["a"]}
    assert copy.read_text() == "six==1.0\n"


def test_a_file_outside_the_source_is_not_rewritten(project, tmp_path):
    base = tmp_path / "base.txt"
    base.write_text("-e .\nsix\n")
    project.write({"dev.txt": f"-r {base}"})

    _, copy = prepare(project)

    assert base.read_text() == "-e .\nsix\n"
    assert copy.read_text() == "-r 1.txt\n"
    assert copy.with_name("1.txt").read_text() == "six\n"


def test_a_copy_keeps_its_find_links_folder(project):
    project.write({"dev.txt": "-e .\n-f wheels", "wheels/README": ""})

    _, copy = prepare(project)

    assert copy.read_text() == f"--find-links {project.root.as_uri()}/wheels\n"


@pytest.mark.parametrize(("pin", "stays"), [("==7.0", False), ("<7", False), ("<99", True)])
def test_a_pin_of_coverage_goes_only_if_that_is_too_old(project, pin, stays):
    _, copy = prepare(project.write({"dev.txt": f"coverage{pin}\nsix"}))

    assert ("coverage" in copy.read_text()) == stays
