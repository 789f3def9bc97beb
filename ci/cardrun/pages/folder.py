"""The output folder, in which no part of an earlier report may pass for the new one."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from cardrun.base.errors import UsageError
from cardrun.base.files import remove
from cardrun.coverage_data.formats import FORMATS
from cardrun.model.state import REPORT_MARK

DATA_FILE = ".coverage"
INDEX_PAGE = "index.html"
MARKDOWN_PAGE = "summary.md"
JSON_SUMMARY = "summary.json"
# summary.json is published last and removed first, so where it exists, the report is whole.
_REPORT_FILES = (DATA_FILE, *FORMATS.values(), INDEX_PAGE, MARKDOWN_PAGE, JSON_SUMMARY)


def prepare_folder(out: Path, inputs: Sequence[Path]) -> None:
    """Make `out` ready for a report. An earlier report is removed, and nothing else is."""
    for path in inputs:
        if path == out or any(path.is_relative_to(out / name) for name in _REPORT_FILES):
            raise UsageError(f"The report would overwrite its input {path}. Choose another --out.")

    if out.exists() and not out.is_dir():
        raise UsageError(f"--out names {out}, which is not a folder.")

    if not (out / REPORT_MARK).exists():
        _mark_as_report(out)
    _remove_files(out, _REPORT_FILES)


def _mark_as_report(out: Path) -> None:
    for name in (INDEX_PAGE, FORMATS["html"], DATA_FILE):
        if (out / name).exists():
            raise UsageError(
                f"{out / name} is no earlier report. Move it, or choose another --out."
            )

    out.mkdir(parents=True, exist_ok=True)

    # A report inside the project must not change the source that it reports on.
    gitignore = out / ".gitignore"
    if not gitignore.exists():
        if any(out.iterdir()):
            patterns = [f"/{name}" for name in (*_REPORT_FILES, REPORT_MARK, gitignore.name)]
        else:
            patterns = ["*"]
        gitignore.write_text("\n".join(patterns) + "\n")

    (out / REPORT_MARK).touch()


def discard_report(out: Path) -> None:
    """Remove an earlier report, except for its data file, which may be the next one's input."""
    if (out / REPORT_MARK).exists():
        _remove_files(out, [name for name in _REPORT_FILES if name != DATA_FILE])


def _remove_files(out: Path, names: Sequence[str]) -> None:
    for name in reversed(names):
        remove(out / name)


def publish(draft: Path, out: Path) -> None:
    for name in _REPORT_FILES:
        if (draft / name).exists():
            shutil.move(draft / name, out / name)
