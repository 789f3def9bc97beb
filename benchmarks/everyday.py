"""Time what a user waits for every day: listing sessions, a second run, and packing.

Downloads the sdist of itsdangerous from your package index. Takes about two minutes.
"""

import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from timing import NOXFILE, side_by_side, timed, verdict, write

EMPTY = "import nox\n@nox.session\ndef empty(session): pass\n"
BY_HAND = """\
import nox
@nox.session
def tests(session):
    session.install(".", "pytest", "coverage", "freezegun")
    session.run("coverage", "run", "-m", "pytest")
"""
TREE_MB = 100


def listing(root: Path) -> bool:
    settings = "cases = ['t']\n"
    for backend in ("cuda", "rocm", "xpu"):
        settings += f"[backends.{backend}]\ncards = [1, 2, 4, 8]\n"
    write(root / "ours", {"noxfile.py": NOXFILE, "cardrun.toml": settings})
    write(root / "empty", {"noxfile.py": EMPTY})

    ours, empty = side_by_side(31, ("nox --list", root / "ours"), ("nox --list", root / "empty"))

    print(f"nox --list: cardrun {ours:.3f} s, one empty session {empty:.3f} s")
    return verdict("cardrun / empty", ours / empty, most=1.2)


def second_run(root: Path) -> bool:
    download = "pip download -q --no-deps --no-binary itsdangerous itsdangerous==2.2.0"
    timed(f"{download}; tar xf *.gz", root)
    project = root / "itsdangerous-2.2.0"
    by_hand = shutil.copytree(project, root / "by-hand")

    settings = 'unit = ["tests"]\ndependencies = ["freezegun"]'
    write(project, {"noxfile.py": NOXFILE, "cardrun.toml": settings})
    write(by_hand, {"noxfile.py": BY_HAND})

    ours, plain, reused, with_uv = side_by_side(
        5,
        ("nox -s cpu_unit", project),
        ("nox -s tests", by_hand),
        ("nox -s tests -r", by_hand),
        ("nox -s tests -db uv --envdir .nox-uv", by_hand),
    )

    print(f"second run: cardrun {ours:.2f} s, a session by hand {plain:.2f} s")
    print(f"that session with -r {reused:.2f} s, with uv {with_uv:.2f} s")
    return verdict("cardrun / by hand", ours / plain, most=0.5)


def megabytes(files: list[Path]) -> float:
    return sum(file.stat().st_size for file in files) / 1e6


def packing(root: Path) -> bool:
    """The tree is copies of the standard library's sources, committed to git."""
    skipped = shutil.ignore_patterns("site-packages", "__pycache__", "config-*", "lib-dynload")
    files: list[Path] = []
    while megabytes(files) < TREE_MB:
        copy = shutil.copytree(sysconfig.get_path("stdlib"), root / f"{len(files)}", ignore=skipped)
        files += [path for path in copy.rglob("*") if path.is_file()]

    write(root, {"noxfile.py": NOXFILE, "cardrun.toml": ""})
    timed("git init -q; git add -A; git -c user.name=b -c user.email=b@b.invalid commit -qmb", root)

    tar = "tar czf ../tree.tar.gz --exclude=.git --exclude=.cardrun --exclude=.nox ."
    ours, theirs = side_by_side(5, ("rm -rf .cardrun; nox -s archive", root), (tar, root))
    ours_mb = megabytes([root / ".cardrun/jobs/archive/source.tar.gz"])
    theirs_mb = megabytes([root.parent / "tree.tar.gz"])

    print(f"{len(files)} files of {megabytes(files):.0f} MB")
    print(f"cardrun {ours:.2f} s to {ours_mb:.1f} MB, tar {theirs:.2f} s to {theirs_mb:.1f} MB")
    return verdict("tar czf / cardrun", theirs / ours, least=2)


def main() -> int:
    met = []
    for measure in (listing, second_run, packing):
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder, "root")
            root.mkdir()
            met.append(measure(root))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
