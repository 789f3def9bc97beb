"""cardrun's sessions for examples/tinyserve, and this repository's own checks."""

import glob
import os
import sys

import nox

from cardrun.sessions import register

register()

# A file stays with one worker, because its tests share the runs of its fixtures.
_PYTEST = ("pytest", "--numprocesses=auto", "--dist=loadfile")


def _python(session: nox.Session, *args: str) -> None:
    session.run(sys.executable, "-m", *args)


@nox.session(python=False)
def tests(session: nox.Session) -> None:
    """Run cardrun's own tests."""
    _python(session, *_PYTEST, *session.posargs)


@nox.session(python=False, default=False)
def fast(session: nox.Session) -> None:
    """Run the tests that start no command of cardrun's, in under half a minute."""
    _python(session, *_PYTEST, "-m", "not slow", *session.posargs)


@nox.session(python=False, default=False)
def coverage(session: nox.Session) -> None:
    """Run the tests, and measure how much of cardrun they reach."""
    if sys.version_info < (3, 12):
        session.error("This needs Python 3.12 or later: see tests/measuring/second_coverage.py.")
    folder = os.path.abspath("tests/measuring")
    settings = f"--rcfile={folder}/coverage.ini"
    _python(session, "coverage", "erase", settings)
    tests = (sys.executable, "-m", *_PYTEST, *session.posargs)
    session.run(*tests, env={"PYTHONPATH": folder})
    _python(session, "coverage", "combine", "--quiet", settings)
    # By name, so that files which no test imports count too.
    files = glob.glob("ci/cardrun/**/*.py", recursive=True)
    session.run(sys.executable, "-m", "coverage", "report", settings, *files, log=False)


@nox.session(python=False, default=False)
def integration(session: nox.Session) -> None:
    """Test against real stores, clusters, frameworks and a browser. See .ci/run; needs root."""
    _python(
        session,
        "pytest",
        "--numprocesses=2",
        "--dist=loadfile",
        "tests/integration",
        *session.posargs,
    )


@nox.session(python=False)
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and mypy and import-linter on the source."""
    _python(session, "ruff", "check")
    _python(session, "ruff", "format", "--check")
    _python(session, "mypy")
    session.run(os.path.join(os.path.dirname(sys.executable), "lint-imports"), "--no-cache")


@nox.session(python=False, default=False)
def lock(session: nox.Session) -> None:
    """Write requirements/dev.txt again. Pass -- --upgrade for newer versions."""
    _python(
        session,
        *(
            "uv",
            "pip",
            "compile",
            "pyproject.toml",
            "--group=dev",
            "--extra=s3",
            "--output-file=requirements/dev.txt",
        ),
        *("--universal", "--python-version=3.10", "--generate-hashes", "--no-header", "--quiet"),
        *session.posargs,
    )
