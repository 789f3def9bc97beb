"""The report's files equal those that coverage.py writes, through either of its APIs."""

import json
import re
from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.slow

COVERAGERC = """
    [run]
    branch = {branch}
    source = pkg
    relative_files = true
    dynamic_context = test_function
    [report]
    exclude_also = raise Never
    [html]
    show_contexts = true
    skip_covered = true
    [json]
    show_contexts = true
"""
MODULE = """
    class Kernel:
        def run(self, n):
            for i in range(n):
                if i % 2 and max(i,
                                 n):
                    continue
            if n > 99:
                raise Never
            return n if n else 0
    def unused(x):
        while x: x -= 1
"""
SCRIPT = """
    import pkg.a, pkg.b
    def test_one(): pkg.a.Kernel().run(1)
    test_one()
"""


@pytest.fixture(scope="module", params=["lines", "branches"])
def measured(request, new_project):
    """A project that coverage.py has measured, with its own reports in stock/."""
    files = {
        ".coveragerc": COVERAGERC.format(branch=request.param == "branches"),
        "pkg/__init__.py": "",
        "pkg/a.py": MODULE,
        "pkg/b.py": "a = 1\nb = 2\nc = 3\nd = 4\n",
        "pkg/c.py": MODULE,
        "t.py": SCRIPT,
    }
    project = new_project().write(files)

    project.run("coverage", "run", "t.py")
    project.run("coverage", "json", "-o", "stock/coverage.json")
    project.run("coverage", "lcov", "-o", "stock/lcov.info")
    project.run("coverage", "xml", "-o", "stock/coverage.xml")
    project.run("coverage", "html", "-d", "stock/html")
    return project


@pytest.fixture(scope="module", params=["private", "public"])
def api(request):
    return request.param


@pytest.fixture(scope="module")
def printed(measured, api):
    """Write cardrun's report into a folder that is named after the API."""
    env = {"CARDRUN_DEBUG": 1}
    if api == "public":
        env["CARDRUN_PUBLIC_COVERAGE_API"] = 1
    return measured.report("--url=.coverage", f"--out={api}", **env).text


@pytest.fixture
def ours(measured, api, printed):
    return measured.root / api


def without_additions(page):
    """A page without its time, and without the viewport, the styles and the link that we add."""
    added = r'<meta name="viewport"[^>]*><link [^>]*cardrun.css">|<nav class="cardrun">.*</nav>'
    return re.sub(f"created at .*|{added}", "", page)


def read_formats(folder):
    report = json.loads((folder / "coverage.json").read_text())
    xml = ElementTree.parse(folder / "coverage.xml")
    pages = folder.glob("html/*.html")
    return {
        "files": report["files"],
        "totals": report["totals"],
        "lcov": (folder / "lcov.info").read_text(),
        "html": {page.name: without_additions(page.read_text()) for page in pages},
        "xml": [line.attrib for line in xml.iter("line")],
    }


def test_every_format_equals_coverage_pys_own(measured, ours, api, printed):
    paths_taken = re.findall(r"(?m)^debug: The report uses coverage.py's (\w+) API\.$", printed)

    assert paths_taken == [api]
    assert read_formats(ours) == read_formats(measured.root / "stock")


def test_the_summary_has_coverage_pys_total(measured, ours):
    summary = json.loads((ours / "summary.json").read_text())
    stock = json.loads(measured.read("stock/coverage.json"))

    assert summary["total"]["percent"] == pytest.approx(stock["totals"]["percent_covered"])


def test_the_paths_in_the_xml_lead_to_the_source(measured, ours):
    xml = ElementTree.parse(ours / "coverage.xml")
    source = measured.root / xml.findtext(".//source")
    files = [source / element.get("filename") for element in xml.iter("class")]

    assert files
    assert [file for file in files if not file.is_file()] == []


def test_the_index_links_to_a_files_page(ours):
    link = re.search(r'href="([^"]+)">pkg/a.py', (ours / "index.html").read_text())

    assert (ours / link[1]).is_file()
