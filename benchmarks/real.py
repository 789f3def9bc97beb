"""Time every session and task on real projects, each with one trivial test.

Downloads the sdists from your package index, and needs zstd. Takes about ten minutes.
"""

import argparse
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from projects import DJANGO, SMALL, SYMPY, TEST_FILE, Project, fetch
from timing import side_by_side, timed, verdict

PROJECTS = {project.name: project for project in (SMALL, DJANGO, SYMPY)}
TASKS = (
    "clean --dry-run",
    "config",
    "doctor",
    "history",
    "matrix",
    "why cpu_unit",
    "workflow github --out ../workflow.yml",
)
TAR = "git ls-files -z | tar -c --null -T - | zstd -qf -o ../tree.tar.zst"


class Comparison(NamedTuple):
    title: str
    ours: str
    peer: str
    rounds: int = 7
    # The largest ratio that meets the target, where there is one.
    target: float | None = None


def comparisons(project: Project) -> list[Comparison]:
    is_large = project is DJANGO
    edit = f"echo 'edited = 1' >> {project.module}"
    job = f"nox -s cpu_unit -- {TEST_FILE}::test_it"
    coverage = "../venv/bin/coverage"
    pytest = f"{coverage} run -m pytest -q {TEST_FILE}"
    files = f"$(git ls-files '{project.package}/*.py')"
    stock_report = f"rm -rf ../html; {coverage} html -d ../html {files}"
    for name in ("xml", "json", "lcov"):
        stock_report += f"; {coverage} {name} -o ../{name} {files}"
    report = "cardrun coverage-report"
    archive = "--archive-url .cardrun/jobs/archive/source.tar.gz"
    return [
        Comparison("an edit, to the end of its test", f"{edit}; {job}", pytest, target=3.5),
        Comparison("that test again", job, pytest, target=2.7 if is_large else None),
        Comparison("the whole job", "nox -s cpu_unit", pytest),
        Comparison("a first report", f"rm -rf .cardrun/store/cache; {report}", stock_report, 1),
        Comparison("the next report", report, stock_report, 1),
        Comparison("archive", "nox -s archive", TAR, target=2.5 if is_large else None),
        Comparison(
            "fetch",
            f"nox -s fetch -- {archive}",
            "rm -rf ../out; mkdir ../out; tar -C ../out -xf ../tree.tar.zst",
        ),
        Comparison(
            "a fresh build",
            "nox -s cpu_build -- --fresh",
            "rm -rf ../clone; git clone -q . ../clone; pip wheel -q --no-deps -w ../dist ../clone",
            1,
        ),
        Comparison(
            "cards", "CARDRUN_SIMULATE=8 cardrun cards --backend cuda", "invoke --version", 3
        ),
        *(Comparison(task.split()[0], f"cardrun {task}", "invoke --version", 3) for task in TASKS),
    ]


def compare(project: Project, root: Path) -> bool:
    timed("nox -s cpu_unit", root)
    time_once = cache(timed)
    met = []
    for row in comparisons(project):
        if row.rounds == 1:
            ours, peer = timed(row.ours, root), time_once(row.peer, root)
        else:
            ours, peer = side_by_side(row.rounds, (row.ours, root), (row.peer, root))
        title = f"{project.name}, {row.title}: {ours:.2f} s / {peer:.2f} s"
        if row.target:
            met.append(verdict(title, ours / peer, most=row.target))
        else:
            print(f"{title}: {ours / peer:.3f}", flush=True)
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--project", action="append", choices=PROJECTS)
    options = parser.parse_args()

    met = []
    for name in options.project or (SMALL.name, DJANGO.name):
        with tempfile.TemporaryDirectory() as folder:
            met.append(compare(PROJECTS[name], fetch(PROJECTS[name], Path(folder))))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
