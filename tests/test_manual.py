"""The manual's own commands and examples, run as they stand."""

import re
import runpy
import shutil

import pytest

from cardrun.config import schema
from cardrun.config.load import load_settings
from cardrun.model.jobs import job_graph
from manual import blocks, follow_tutorial, shell
from throwaway import PYPROJECT, ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]
pages = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda p: str(p.relative_to(ROOT)))


@pytest.fixture
def adopter(project):
    files = {"src/pkg/__init__.py": "A = 1\n", "tests/test_a.py": "import pkg\ndef test(): pass\n"}
    project.commit({"pyproject.toml": PYPROJECT} | files)
    return project


@pytest.mark.cold
def test_the_readmes_commands_adopt_cardrun(adopter):
    (_, commands), _ = blocks("README.md")

    # The environment that runs this test has cardrun installed.
    shell(adopter, re.sub(r"(?m)^uv tool install .*", "", commands))

    assert adopter.summary["total"]["percent"] == 100


@pytest.mark.cold
def test_the_readmes_commands_run_the_example(project):
    shutil.copytree(ROOT / "examples/tinyserve", project.root / "examples/tinyserve")
    for name in ("pyproject.toml", "noxfile.py"):
        shutil.copy(ROOT / name, project.root)
    _, (_, commands) = blocks("README.md")
    without_these_tests = re.sub(r"(?m)^ci/nox -s (tests|fast) .*", "", commands)

    shell(project, without_these_tests.replace("ci/nox", "nox"))

    assert project.summary["complete"]


@pytest.mark.cold
def test_the_tutorial_works_from_start_to_end(project):
    follow_tutorial(project)

    assert project.summary["jobs"]["xpu_4cards"]["tests"]["passed"] == 1
    assert project.summary["diff"]["percent"] == 100
    assert "xpu_4cards:" in project.read(".github/workflows/cardrun.yml")


@pages
def test_settings_in_the_manual_load(page, tmp_path):
    examples = [text for kind, text in blocks(page) if kind == "toml"]

    for example in examples:
        if not example.startswith("# pyproject.toml"):
            (tmp_path / "cardrun.toml").write_text(example)
            assert job_graph(load_settings(tmp_path, {}))


def test_the_settings_reference_is_that_of_the_schema():
    script = runpy.run_path(ROOT / "docs/settings_page.py")
    sections = [
        kind for name, kind in vars(schema).items() if re.fullmatch(r"\w+Settings|Limits", name)
    ]

    assert script["page_text"]() == (ROOT / "docs/settings.md").read_text()
    assert set(script["SECTIONS"].values()) == set(sections)


@pages
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
