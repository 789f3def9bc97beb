"""Time the whole report beside the stock chain, on data files served over loopback.

Needs curl. Takes about five minutes, and five more with --scale.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

from timing import environment, timed, verdict
from workload import make_archives, make_project

FILES = 300
ALL_FORMATS = "xml,json,lcov,html"


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def served(archives: list[Path]) -> Iterator[list[str]]:
    handler = partial(_Quiet, directory=str(archives[0].parent))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield [f"http://127.0.0.1:{server.server_port}/{archive.name}" for archive in archives]
        server.shutdown()


def prepare_report(repo: Path, urls: list[str], formats: str, *, keep_cache: bool = False) -> str:
    """Remove what an earlier report left, and return the command for the next one."""
    shutil.rmtree(repo / (".cardrun/report" if keep_cache else ".cardrun"), ignore_errors=True)
    inputs = " ".join(f"--url {url}" for url in urls)
    return f"cardrun coverage-report {inputs} --base base --diff-fail-under 0 --formats {formats}"


def time_stock_tools(repo: Path, urls: list[str]) -> tuple[float, float]:
    """Seconds to the gate's verdict, and to that with all formats."""
    out = repo.parent / "stock"
    out.mkdir()
    setup = f"export COVERAGE_FILE={out}/.coverage"

    downloads = [f"curl -fsS {url} | tar -xz -C {out}" for url in urls]
    to_gate = [
        setup,
        *downloads,
        "coverage combine -q",
        f"coverage xml -o {out}/coverage.xml",
        f"diff-cover {out}/coverage.xml --compare-branch base --format json:{out}/diff.json",
    ]
    other_formats = [
        setup,
        f"coverage json -o {out}/json",
        f"coverage lcov -o {out}/lcov",
        f"coverage html -d {out}/html",
    ]

    gate = timed("\n".join(to_gate), repo)
    return gate, gate + timed("\n".join(other_formats), repo)


def check_equal(repo: Path) -> None:
    ours = repo / ".cardrun/report"
    theirs = repo.parent / "stock"

    our_json = json.loads((ours / "coverage.json").read_text())
    their_json = json.loads((theirs / "json").read_text())
    for key in ("files", "totals"):
        assert our_json[key] == their_json[key], "JSON differs"
    assert (ours / "lcov.info").read_text() == (theirs / "lcov").read_text(), "LCOV differs"

    # Ours also has the statements of which only a continuation line changed.
    missing = json.loads((ours / "summary.json").read_text())["diff"]["missing"]
    their_diff = json.loads((theirs / "diff.json").read_text())
    for file, facts in their_diff["src_stats"].items():
        assert set(facts["violation_lines"]) <= set(missing.get(file, ())), f"{file} differs"

    statements = our_json["totals"]["num_statements"]
    print(f"equal results: {len(our_json['files'])} files, {statements} statements")


def time_and_memory(command: str, repo: Path) -> tuple[float, float]:
    """Seconds, and the peak in MiB of all processes together, counting shared pages once."""
    started = time.perf_counter()
    process = psutil.Popen(command.split(), cwd=repo, env=environment(), stdout=subprocess.DEVNULL)

    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        time.sleep(0.25)

    assert process.returncode == 0
    return time.perf_counter() - started, peak / (1 << 20)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", action="store_true", help="also run ten times as many files")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        repo = Path(folder, "repo")
        programs = make_project(repo)

        with served(make_archives(Path(folder, "few"), programs, FILES)) as urls:
            stock_gate, stock_all = time_stock_tools(repo, urls)
            gate = timed(prepare_report(repo, urls, "none"), repo)
            whole, memory = time_and_memory(prepare_report(repo, urls, ALL_FORMATS), repo)

            check_equal(repo)

        # This also edits five files, at their ends so that the data still fits.
        timed("git ls-files '*.py' | tail -n 5 | xargs sed -i '$a # edited'", repo)
        with served(make_archives(Path(folder, "next"), programs, FILES - 1)) as urls:
            again = timed(prepare_report(repo, urls, ALL_FORMATS, keep_cache=True), repo)
        print(f"all formats: cardrun {whole:.1f} s and {memory:.0f} MiB, stock {stock_all:.1f} s")
        print(f"to the verdict: cardrun {gate:.1f} s, stock {stock_gate:.1f} s")
        met = [
            verdict("stock / cardrun, all formats", stock_all / whole, least=10),
            verdict(f"the same with a cache, {again:.1f} s", stock_all / again, least=20),
            verdict("stock / cardrun, to the verdict", stock_gate / gate, least=5),
        ]

        if options.scale:
            with served(make_archives(Path(folder, "many"), programs, 10 * FILES)) as urls:
                many_gate = timed(prepare_report(repo, urls, "none"), repo)
                many, memory = time_and_memory(prepare_report(repo, urls, ALL_FORMATS), repo)

            met.append(verdict("time for 10 times the files, all formats", many / whole, most=10))
            met.append(verdict("the same to the verdict", many_gate / gate, most=10))
            met.append(verdict("MiB at the peak", memory, most=953))

    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
