"""The report from end to end, on plain coverage.py data and on bundles."""

import gzip
import json
import re
import shutil
import tarfile
from xml.etree import ElementTree

import psutil
import pytest

from cardrun.store.download import local_path
from cardrun.store.unpack import zstd
from throwaway import Project, data_file, eventually, is_alive

pytestmark = pytest.mark.slow


FOUR = "a = 1\nb = 2\nc = 3\nd = 4\n"
FILE = "/ci/site-packages/pkg/m.py"
GATE = ("--base", "main", "--diff-fail-under", "80")


@pytest.fixture
def repo(project):
    project.commit({"pkg/__init__.py": "", "pkg/m.py": FOUR})
    project.git("checkout", "-q", "-b", "work")
    return project


@pytest.fixture
def data(tmp_path):
    """data(lines, ...) gives a folder of its own with a file named .coverage."""

    def make(*lines, file=FILE, **more):
        folder = tmp_path / f"data{len(list(tmp_path.glob('data*')))}"
        return data_file(folder / ".coverage", {file: lines, **more}).parent

    return make


def packed(folder, form="gztar"):
    with open(shutil.make_archive(folder, form, folder), "rb") as file:
        return file.read()


def urls(*values):
    return [word for each in values for word in ("--url", each)]


def statuses(project):
    return [each["status"] for each in project.summary["inputs"]]


def test_every_form_counts_though_all_have_one_name(repo, data, web, tmp_path):
    repo.write({"pkg/m.py": "x = 1\n" * 10})
    nested = data(5)
    Project(nested).write(
        {"logs/a.log.gz": gzip.compress(b"log"), "._.coverage": "mac", "result.json": "[]"}
    )
    data_file(nested / "deep/any-name", {FILE: [6]})
    (outer := tmp_path / "outer").mkdir()
    (outer / "inner.tar.gz").write_bytes(packed(data(7)))
    (linked := data(8)).joinpath("more").symlink_to(data(9))
    before = {path: path.read_bytes() for path in linked.glob(".*")}
    inputs = [
        web(packed(data(1)), name="get?id=1"),
        web(packed(data(2), "zip")),
        web(zstd.compress(packed(data(3), "tar"))),
        web(gzip.compress((data(4) / ".coverage").read_bytes())),
        web(packed(nested, "tar")),
        web(packed(outer, "zip")),
        linked,
        (data(10) / ".coverage").as_uri(),
    ]
    assert "could not be verified" in repo.report(*urls(*inputs), "--fail-under", "100").text
    assert statuses(repo) == ["ok"] * 8
    assert {path: path.read_bytes() for path in linked.glob(".*")} == before


def test_absent_inputs_are_shown_and_a_missed_gate_names_them(repo, data):
    env = {"COVERAGE_UNIT_URL": data(1, 2), "COVERAGE_8CARDS_URL": ""}
    repo.report(**env)
    assert (repo.summary["complete"], repo.summary["total"]["percent"], repo.summary["diff"]) == (
        False,
        50,
        None,
    )
    assert (
        "without COVERAGE_8CARDS_URL (absent)" in repo.report("--fail-under=60", code=1, **env).text
    )
    repo.report("--url", "--url", data(1))
    assert statuses(repo) == ["ok", "absent"]
    repo.report("--url", "", code=3)


def test_an_unreadable_input_adds_nothing_and_outranks_a_missed_gate(repo, data, web, tmp_path):
    (spoilt := data(2, 3, 4)).joinpath(".coverage.worker").touch()
    bad = {
        web(lambda handler: handler.reply(403)): "HTTP 403",
        web(b"<html>Sign in</html>"): "login",
        web(packed(data(2))[:-4]): "cut short",
        web(packed(spoilt)): ".coverage.worker is unusable",
        web(packed(Project(tmp_path / "logs").write({"a.log": ""}).root)): "no coverage data",
        str(data(3, 99)): "pkg/m.py (line 99 ran",
    }
    arguments = urls(data(1), *(f"{url}?sig=SECRET" if "://" in url else url for url in bad))
    text = repo.report(*arguments, "--fail-under=90", code=3).text

    assert repo.summary["total"]["percent"] == 25
    for each, (url, cause) in zip(repo.summary["inputs"][1:], bad.items(), strict=True):
        assert each["status"] == "unreadable"
        assert url in each["detail"]
        assert cause in each["detail"]
    assert "SECRET" not in text + json.dumps(repo.summary)
    repo.report(*arguments, "--allow-partial")


def test_odd_data_is_named(repo, data, tmp_path):
    from coverage import CoverageData

    lines, arcs = data(1), data((-1, 2), (2, 3), **{"/ci/site-packages/pkg/generated.py": [(1, 2)]})
    text = repo.report(*urls(lines, arcs)).text
    assert f"line-only data in {lines}" in text
    assert "Left out 1 measured file" in text
    assert (repo.summary["total"]["percent"], repo.summary["total"]["branches"]) == (75, 0)
    assert "[paths]" in repo.report(*urls(data(1, file="/elsewhere/x.py")), code=3).text

    traced = CoverageData(lines / ".coverage")
    traced.read()
    traced.add_file_tracers({FILE: "Cython.Coverage.Plugin"})
    traced.close()
    assert "Cython.Coverage.Plugin" in repo.report(*urls(lines), code=3).text


def test_a_file_that_does_not_parse_is_named_and_stops_the_gate_if_changed(repo, data):
    repo.commit({"pkg/old.py": "print 'x'"})
    assert "pkg/old.py is left out" in repo.report(*urls(data(1))).text
    assert "pkg/old.py has changed" in repo.report(*urls(data(1)), *GATE, code=3).text


def test_the_gate_counts_statements_by_their_first_line(repo, data, tmp_path):
    calls = "a = f(\n  1,\n)\nb = f(\n  2,\n  3,\n)\nc = f(\n  # old\n  4,\n)\nd = 1\ne = 1\n"
    repo.git("checkout", "-q", "main")
    fork = repo.commit({"pkg/m.py": calls})
    repo.commit({"pkg/only_on_main.py": FOUR})
    repo.git("checkout", "-q", "-B", "work", fork)
    edited = (
        calls.replace("  1,", "  9,")
        .replace("  3,\n", "")
        .replace("  # old\n", "")
        .replace("d = 1", "d = 2")
    )
    repo.write({"pkg/m.py": edited + "z = 0  # pragma: no cover\n", "pkg/ops/new.py": "n = 1\n"})
    env = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_BASE_REF": "main",
        "GITHUB_STEP_SUMMARY": tmp_path / "step",
        "GIT_LITERAL_PATHSPECS": 1,
    }
    ran = data(10)

    text = repo.report(*urls(ran), "--diff-fail-under=25.5", "--formats=none", code=1, **env).text

    diff = repo.summary["diff"]
    assert (diff["statements"], diff["percent"]) == (4, 25)
    assert diff["missing"] == {"pkg/m.py": [1, 4], "pkg/ops/new.py": [1]}
    assert diff["jobs"]["pkg/m.py"]["10"] == [str(ran)]
    assert repo.summary["total"] is None
    assert fork in text
    assert "::warning file=pkg/m.py,line=4,endLine=4::" in text
    assert "| pkg/m.py | 1, 4 | **not covered** |" in (tmp_path / "step").read_text()
    for patterns, statements in ((["pkg/ops"], 1), (["pkg/ops/**", "m.py"], 4)):
        repo.report(*urls(ran), "--base=main", *(f"--diff-include={each}" for each in patterns))
        assert repo.summary["diff"]["statements"] == statements


def test_rounding_never_turns_a_miss_into_a_pass(repo, data):
    repo.write({"pkg/m.py": "x = 0\n" * 25000})
    arguments = [*urls(data(*range(1, 20000))), "--formats=none"]
    assert "79.99% is below" in repo.report(*arguments, *GATE, code=1).text
    repo.report(*arguments, "--fail-under=79.996")


def test_changes_without_code_pass_and_say_so(repo, data):
    repo.write(
        {
            "README": "",
            "tests/test_a.py": "x = 1",
            "pkg/m.py": f"{FOUR}# a comment\n",
            "setup.py": "x = 1",
        }
    )
    text = repo.report(*urls(data(1, **{"/ci/tests/test_a.py": [1]})), *GATE).text
    assert "no measurable line changed" in text
    assert "not among the files that count: setup.py" in text


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--diff-fail-under=80"], 2, "needs a base"),
        (["--base=main", "--diff-include=pkg/xpu/**"], 2, "matches no file"),
        (["--diff-include=pkg/[z-a].py"], 2, "is not valid"),
        (["--diff-include"], 2, "needs a value"),
        (["--formats=xlm"], 2, "Did you mean 'xml'"),
        (["--fail-under=nan"], 2, "from 0 to 100"),
        (["--backend=xpu"], 2, "not in the settings"),
        (["--base=gone"], 3, "git fetch origin"),
    ],
)
def test_a_gate_that_cannot_be_applied_never_passes(repo, data, arguments, code, message):
    assert message in repo.report(*urls(data(1)), *arguments, code=code).text


@pytest.mark.parametrize("public_api", ["", "1"])
@pytest.mark.parametrize("branch", [False, True])
def test_every_format_equals_coverage_pys_own(project, public_api, branch):
    settings = f"""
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
    module = """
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
    script = "import pkg.a, pkg.b\ndef test_one(): pkg.a.Kernel().run(1)\ntest_one()"
    project.write(
        {".coveragerc": settings, "pkg/__init__.py": "", "pkg/b.py": FOUR, "t.py": script}
    )
    project.write({"pkg/a.py": module, "pkg/c.py": module})
    project.run("coverage", "run", "t.py")
    project.report("--url=.coverage", "--out=ours", CARDRUN_PUBLIC_COVERAGE_API=public_api)
    for name, file in (("json", "coverage.json"), ("lcov", "lcov.info"), ("xml", "coverage.xml")):
        project.run("coverage", name, "-o", f"stock/{file}")
    project.run("coverage", "html", "-d", "stock/html")

    def read(folder):
        root = project.root / folder
        report = json.loads((root / "coverage.json").read_text())
        pages = {
            each.name: re.sub("created at .*", "", each.read_text())
            for each in root.glob("html/*.html")
        }
        lines = [each.attrib for each in ElementTree.parse(root / "coverage.xml").iter("line")]
        return report["files"], report["totals"], (root / "lcov.info").read_text(), pages, lines

    assert read("ours") == read("stock")
    summary = json.loads((project.root / "ours/summary.json").read_text())
    assert summary["total"]["percent"] == pytest.approx(read("stock")[1]["percent_covered"])
    xml = ElementTree.parse(project.root / "ours/coverage.xml")
    assert all(
        (project.root / xml.findtext(".//source") / each.get("filename")).is_file()
        for each in xml.iter("class")
    )
    link = re.search(r'href="([^"]+)">pkg/a.py', (project.root / "ours/index.html").read_text())
    assert (project.root / "ours" / link[1]).is_file()


def test_no_earlier_report_outlives_a_killed_or_refused_run(repo, data, web):
    out, body, asked = repo.root / ".cardrun/report", packed(data(1, 2)), []
    url = web(lambda handler: (asked.append(1), handler.rfile.read(1)), body)
    repo.report(*urls(data(1)))
    killed = repo.start("cardrun", "coverage-report", "--url", url)
    eventually(lambda: asked)
    workers = [each.pid for each in psutil.Process(killed.pid).children()]
    killed.kill()
    killed.communicate()
    assert [each.name for each in out.glob("[!.]*")] == []
    assert workers
    eventually(lambda: not any(map(is_alive, workers)), 20)

    repo.report("--url", url)
    assert repo.summary["total"]["percent"] == 50
    repo.write({"cardrun.toml": "bogus = 1"}).report("--url", url, code=2)
    assert [each.name for each in out.glob("[!.]*")] == []


def test_the_output_never_overwrites_an_input_or_feeds_one(repo, data):
    folder = data(1, 2, 3, 4)
    repo.report(*urls(folder), "--out", folder / "first")
    assert (
        "overwrite its input"
        in repo.report(*urls(folder / "first/.coverage"), "--out", folder / "first", code=2).text
    )
    assert "no earlier report" in repo.report(*urls(folder.parent), "--out", folder, code=2).text
    data_file(folder / ".coverage", {FILE: [1]})
    repo.report(*urls(folder))
    assert repo.summary["total"]["percent"] == 25


def test_bundles_are_verified_and_an_archive_needs_no_history(project, tmp_path, web):
    project.package(
        'unit = ["tests"]\ncoverage.diff-fail-under = 60',
        {"tests/test_a.py": "def test(): import pkg.m"},
    ).commit()
    project.write({"src/pkg/m.py": "def f():\n    return 1\n"})
    archive = project.nox("archive", "--base=main").value("archive_url")
    bundle = project.nox("cpu_unit", "--archive-url", archive, CARDRUN_RUN="7").value(
        "coverage_url"
    )
    with (
        tarfile.open(local_path(bundle)) as ours,
        tarfile.open(tmp_path / "again.tar", "w") as again,
    ):
        for member in reversed(ours.getmembers()):
            again.addfile(member, ours.extractfile(member))

    assert "no bundle of the run 'local'" in project.report(code=3).text
    project.report(CARDRUN_RUN="7", code=1)
    elsewhere = Project(tmp_path / "elsewhere")
    url = web((tmp_path / "again.tar").read_bytes())
    elsewhere.report("--url", url, "--archive-url", archive, "--base=main", "--diff-fail-under=50")
    assert elsewhere.summary["inputs"] == [{"name": "cpu_unit", "status": "ok", "detail": ""}]
    assert elsewhere.summary["diff"]["missing"] == {"src/pkg/m.py": [2]}

    project.write({"src/pkg/m.py": "def g():\n    return 2\n"})
    assert "other source: src/pkg/m.py" in project.report("--url", bundle, code=3).text
    assert "only for other source" in project.report(CARDRUN_RUN="7", code=3).text
