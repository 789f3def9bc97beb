"""The installer gets requirement files without the project's own line, and the user's stay."""

import pytest

from cardrun.envs.requirements import prepare_requirements


def prepare(project, **environ):
    scratch = project.root.parent / "scratch"
    return prepare_requirements(["dev.txt"], project.root, ".", environ, scratch)


@pytest.mark.parametrize(
    "line",
    ["-e .[a]", ".[a]  # why", "--editable=./[a]", "pkg[a] @ file://${HERE}", ".[a] ; os_name"],
)
def test_the_wheel_stands_for_the_projects_line(project, line):
    project.write({"dev.txt": f"{line}\nsix==1.0"})

    requirements = prepare(project, HERE=str(project.root))

    assert requirements.extras == ["a"]
    assert requirements.files[0].read_text() == "six==1.0\n"


def test_a_file_outside_the_source_is_not_rewritten(project, tmp_path):
    base = tmp_path / "base.txt"
    base.write_text("-e .\nsix\n")
    project.write({"dev.txt": f"-r {base}"})

    (copy,) = prepare(project).files

    assert base.read_text() == "-e .\nsix\n"
    assert copy.read_text() == "-r 1.txt\n"
    assert copy.with_name("1.txt").read_text() == "six\n"


def test_a_copy_keeps_its_find_links_folder(project):
    project.write({"dev.txt": "-e .\n-f wheels", "wheels/README": ""})

    (copy,) = prepare(project).files

    assert copy.read_text() == f"--find-links {project.root.as_uri()}/wheels\n"


def test_pins_lose_their_extras_and_hashes(project):
    project.write(
        {"dev.txt": "a[b]==1 ; os_name == 'posix' \\\n  --hash=sha256:0\ncoverage==7\nc>1"}
    )

    assert prepare(project).pins == ["a==1 ; os_name == 'posix'"]
