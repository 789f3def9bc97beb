"""The report's files equal those that coverage.py writes, through either of its APIs."""

import json
import pickle
import re
import shutil
from xml.etree import ElementTree

import msgspec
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
        with open("<b>&'é{0}") as file:
            match file:
                case 1: return f'''{x!r:>3} {{}}
    \t\x01'''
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
    xml = (folder / "coverage.xml").read_text()
    pages = folder.glob("html/*.html")
    return {
        "files": report["files"],
        "totals": report["totals"],
        "lcov": (folder / "lcov.info").read_text(),
        "html": {page.name: without_additions(page.read_text()) for page in pages},
        "xml": re.findall(r"(?s)<lines.*?</class>", xml),
    }


CACHE = ".cardrun/store/cache/report/1/parsed.msgpack"


def rewrite_cache(project, change):
    path = project.root / CACHE
    for mark in path.parent.glob(".*sha256*"):
        mark.unlink()
    path.write_bytes(change(path.read_bytes()))


def with_values(change):
    def change_cache(cache):
        entries = msgspec.msgpack.decode(cache)
        return msgspec.msgpack.encode(dict(zip(entries, change([*entries.values()]), strict=True)))

    return change_cache


@pytest.mark.parametrize(
    "damage",
    [
        lambda cache: cache[: len(cache) // 2],
        lambda _: pickle.dumps({}),
        with_values(lambda values: values[1:] + values[:1]),
        with_values(lambda values: [value[:40] + b"x" + value[41:] for value in values]),
    ],
    ids=["cut", "other format", "swapped", "one byte"],
)
def test_a_damaged_cache_changes_nothing_and_heals(measured, damage):
    measured.report("--url=.coverage")
    rewrite_cache(measured, damage)

    measured.report("--url=.coverage", "--out=damaged")
    healed = (measured.root / CACHE).stat()
    measured.report("--url=.coverage", "--out=cached")

    assert (measured.root / CACHE).stat().st_ino == healed.st_ino
    stock = read_formats(measured.root / "stock")
    assert read_formats(measured.root / "damaged") == stock
    assert read_formats(measured.root / "cached") == stock


def test_the_cache_follows_the_exclusions(project):
    project.write({"cardrun.toml": "", "a.py": "if 0 > id(1):\n    x = 1\n"})
    project.run("coverage", "run", "a.py")
    project.report("--url=.coverage")

    project.write({".coveragerc": "[report]\nexclude_also = x = 1"}).report("--url=.coverage")

    assert project.json("report/coverage.json")["totals"]["percent_covered"] == 100


def test_a_pull_request_writes_no_cache(measured):
    shutil.rmtree(measured.root / ".cardrun/store", ignore_errors=True)

    measured.report("--url=.coverage", CARDRUN_PULL_REQUEST=7)

    assert not list(measured.root.glob(".cardrun/store/**/parsed.msgpack"))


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
