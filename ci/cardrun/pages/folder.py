"""The output folder, in which no part of an earlier report may pass for the new one."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from cardrun.base.errors import UsageError

FORMATS = {"xml": "coverage.xml", "json": "coverage.json", "lcov": "lcov.info", "html": "html"}
# summary.json is the first to go and the last to come, so where it stands, the report is whole.
_NAMES = (".coverage", *FORMATS.values(), "index.html", "summary.md", "summary.json")
MARK = ".cardrun-report"


def clear(out: Path, inputs: Sequence[Path]) -> None:
    """Remove an earlier report, and nothing else."""
    for path in inputs:
        if path == out or any(path.is_relative_to(out / name) for name in _NAMES):
            raise UsageError(f"The report would overwrite its input {path}. Choose another --out.")
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out names {out}, which is not a folder.")
    if not (out / MARK).exists():
        for name in ("index.html", "html", ".coverage"):
            if (out / name).exists():
                raise UsageError(
                    f"{out / name} is no earlier report. Move it, or choose another --out."
                )
        out.mkdir(parents=True, exist_ok=True)
        # A report inside the project must not change the source that it reports on.
        ours = (
            ["*"]
            if not any(out.iterdir())
            else [f"/{name}" for name in (*_NAMES, MARK, ".gitignore")]
        )
        if not (out / ".gitignore").exists():
            (out / ".gitignore").write_text("\n".join(ours) + "\n")
        (out / MARK).touch()
    _remove(out, _NAMES)


def retire(out: Path) -> None:
    """Take away all of an earlier report that no input can be, before anything else can fail."""
    if (out / MARK).exists():
        _remove(out, _NAMES[1:])


def _remove(out: Path, names: Sequence[str]) -> None:
    for path in (out / name for name in reversed(names)):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def publish(draft: Path, out: Path) -> None:
    for name in _NAMES:
        if (draft / name).exists():
            shutil.move(draft / name, out / name)
