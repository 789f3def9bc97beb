"""The manual's own commands and examples, run as they stand."""

import os
import re
import shutil
import sys
from dataclasses import fields

import pytest

from cardrun.config import schema
from cardrun.config.load import load_settings
from throwaway import PYPROJECT, ROOT, Project

pytestmark = pytest.mark.slow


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


def test_the_readmes_commands(adopter, tmp_path):
    adopt, example = (text for _, text in blocks("README.md"))
    # The environment that runs this test has come about through the two lines that are left out.
    shell(adopter, re.sub(r"(?m)^pip install .*", "", adopt))
    assert adopter.summary["total"]["percent"] == 100

    clone = Project(tmp_path / "clone")
    shutil.copytree(ROOT / "examples/tinyserve", clone.root / "examples/tinyserve")
    for name in ("pyproject.toml", "noxfile.py"):
        shutil.copy(ROOT / name, clone.root)
    said = shell(clone, re.sub(r"(?m)^ci/nox -s tests .*", "", example).replace("ci/nox", "nox"))
    assert clone.summary["complete"] and "hidden=64" in said


def test_the_tutorial(adopter):
    for kind, text in blocks("docs/tutorial.md"):
        if kind == "sh":
            shell(adopter, text)
        else:
            adopter.write({text.splitlines()[0].removeprefix("# "): text})
    assert adopter.summary["jobs"]["xpu_4cards"]["tests"]["passed"] == 1
    assert "xpu_4cards:" in (adopter.root / ".github/workflows/cardrun.yml").read_text()


@pages
def test_settings_in_the_manual_load(page, tmp_path):
    for text in (text for kind, text in blocks(page) if kind == "toml"):
        (tmp_path / "cardrun.toml").write_text(
            re.sub(r"tool\.cardrun\.|\[tool\.cardrun\]", "", text)
        )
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
            assert (key, f" `{shown}` ") in rows


@pages
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in titles]
