"""The manual's own commands and examples, run as they stand."""

import os
import re
import shutil
import sys
from dataclasses import fields

import pytest

from cardrun.config import schema
from cardrun.config.load import load_settings
from throwaway import PYPROJECT, ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]
pages = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda p: str(p.relative_to(ROOT)))


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / page).read_text())


def shell(project, script):
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    project.prefix = ["env", f"PATH={path}", "sh", "-exc", script]
    return project.run("python").text


@pytest.fixture
def adopter(project):
    files = {"src/pkg/__init__.py": "A = 1\n", "tests/test_a.py": "import pkg\ndef test(): pass\n"}
    project.commit({"pyproject.toml": PYPROJECT} | files)
    return project


@pytest.mark.cold
def test_the_readmes_commands_adopt_cardrun(adopter):
    (_, commands), _ = blocks("README.md")

    # The environment that runs this test has cardrun installed.
    shell(adopter, re.sub(r"(?m)^pip install .*", "", commands))

    assert adopter.summary["total"]["percent"] == 100


@pytest.mark.cold
def test_the_readmes_commands_run_the_example(project):
    shutil.copytree(ROOT / "examples/tinyserve", project.root / "examples/tinyserve")
    for name in ("pyproject.toml", "noxfile.py"):
        shutil.copy(ROOT / name, project.root)
    _, (_, commands) = blocks("README.md")
    without_these_tests = re.sub(r"(?m)^ci/nox -s (tests|fast) .*", "", commands)

    printed = shell(project, without_these_tests.replace("ci/nox", "nox"))

    assert project.summary["complete"]
    assert "hidden=64" in printed


@pytest.mark.cold
def test_the_tutorial_works_from_start_to_end(adopter):
    for kind, text in blocks("docs/tutorial.md"):
        if kind == "sh":
            shell(adopter, text)
        else:
            file_name = text.splitlines()[0].removeprefix("# ")
            adopter.write({file_name: text})

    assert adopter.summary["jobs"]["xpu_4cards"]["tests"]["passed"] == 1
    assert "xpu_4cards:" in (adopter.root / ".github/workflows/cardrun.yml").read_text()


@pages
def test_settings_in_the_manual_load(page, tmp_path):
    examples = [text for kind, text in blocks(page) if kind == "toml"]

    for example in examples:
        settings = re.sub(r"tool\.cardrun\.|\[tool\.cardrun\]", "", example)
        (tmp_path / "cardrun.toml").write_text(settings)
        assert load_settings(tmp_path, {}).file


def test_the_settings_reference_has_every_key_and_its_default():
    kinds = [
        kind for name, kind in vars(schema).items() if re.fullmatch(r"\w+Settings|Limits", name)
    ]
    defaults = [(f.name.replace("_", "-"), f.default_factory()) for k in kinds for f in fields(k)]
    rows = re.findall(r"(?m)^\| `([a-z-]+)` \|(.*?)\|", (ROOT / "docs/settings.md").read_text())
    assert sorted(key for key, _ in rows) == sorted(key for key, _ in defaults)
    for key, value in defaults:
        if value and not isinstance(value, tuple):
            shown = f'"{value}"' if isinstance(value, str) else f"{value:.0f}"
            shown = "true" if value is True else shown
            assert (key, f" `{shown}` ") in rows


@pages
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
