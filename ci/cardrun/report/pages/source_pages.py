"""Fitting coverage.py's HTML pages into the report.

Each page gets a viewport, a link back and marks on its changed lines. Its own text stays as it is.
"""

import html
import re
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path

from cardrun.coverage_data.figures import Counts
from cardrun.report.pages.folder import INDEX_PAGE
from cardrun.report.summary import Summary

STYLE_SHEET = "cardrun.css"
_SCRIPT = "cardrun.js"
# The cell of coverage.py's index page that names a file and links to its page.
_FILE_CELL = re.compile(r'<td class="name[^"]*"><a href="(?P<url>[^"]+)">(?P<name>.+?)</a>')
_HTML_TAG = re.compile(r"<[^>]+>")
_LINK = re.compile(rb'href="(?P<page>[^"]+\.html)(?P<end>(#t\d+)?")')
_SOURCE_LINE = re.compile(rb'<p (?=class="[^"]*"><span class="n"><a id="t(?P<number>\d+)")')
# GitHub refuses a whole artifact for most of these in a name, and the last two break a link.
_UNFIT_CHARACTER = re.compile(r'[":<>|*?\\\x00-\x1f#%]')

_HEAD = (
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    f'<link rel="stylesheet" href="{STYLE_SHEET}">'
).encode()
_LEGEND = (
    '<button id="next-change" data-shortcut="n">Next change (n)</button> '
    "<span>A blue bar marks each changed line. Older missing lines are pale.</span>"
)


def adapt_source_pages(folder: Path, summary: Summary, styles: str, script: str) -> dict[str, str]:
    """Return each file's page, as a path from the report's folder."""
    index = folder / INDEX_PAGE
    if not index.is_file():
        return {}

    renamed = _rename_unfit_pages(folder)
    pages = _pages_by_file(_relinked(index.read_bytes(), renamed).decode())

    counts = {page: summary.files.get(file) for file, page in pages.items()}
    changed = {}
    if diff := summary.diff:
        for file in diff.changed.keys() & pages.keys():
            changed[pages[file]] = {*diff.changed[file], *diff.edited.get(file, ())}

    for path in folder.glob("*.html"):
        page = _relinked(path.read_bytes(), renamed)
        # Writing over the page is faster than emptying it first.
        with path.open("r+b") as stream:
            stream.write(
                _adapted(page, changed.get(path.name, ()), counts.get(path.name, summary.total))
            )
            stream.truncate()

    (folder / STYLE_SHEET).write_text(styles)
    (folder / _SCRIPT).write_text(script)
    return {file: f"{folder.name}/{page}" for file, page in pages.items()}


def _rename_unfit_pages(folder: Path) -> dict[str, str]:
    """Return the new name of each page that needed one."""
    renamed = {}
    for path in sorted(folder.glob("*.html")):
        if _UNFIT_CHARACTER.search(path.name):
            # Two names may differ only in the characters that are replaced.
            checksum = zlib.crc32(path.name.encode(errors="replace"))
            renamed[path.name] = f"{_UNFIT_CHARACTER.sub('_', path.stem)}_{checksum:08x}.html"
            path.rename(folder / renamed[path.name])
    return renamed


def _relinked(page: bytes, renamed: Mapping[str, str]) -> bytes:
    if not renamed:
        return page

    def relink(link: re.Match[bytes]) -> bytes:
        name = renamed.get(html.unescape(link["page"].decode()))
        return b'href="' + html.escape(name).encode() + link["end"] if name else link[0]

    return _LINK.sub(relink, page)


def _pages_by_file(index: str) -> dict[str, str]:
    pages = {}
    for cell in _FILE_CELL.finditer(index):
        file = html.unescape(_HTML_TAG.sub("", cell["name"]))
        pages[file] = html.unescape(cell["url"])
    return pages


def _adapted(page: bytes, changed_lines: Collection[int], counts: Counts | None) -> bytes:
    back = f'<a href="../{INDEX_PAGE}">Back to the report</a>'
    if changed_lines:
        back = f'<a href="../{INDEX_PAGE}#changed-lines">Back to the report</a> {_LEGEND}'

        def mark(line: re.Match[bytes]) -> bytes:
            return b"<p data-changed " if int(line["number"]) in changed_lines else line[0]

        page = _SOURCE_LINE.sub(mark, page)
        page = page.replace(b"<main ", b"<main data-has-changes ", 1)

    page = page.replace(b"</head>", _HEAD + b"</head>", 1)
    script = f'<script src="{_SCRIPT}" data-percent="{counts or ""}"></script>'
    nav = f'<nav class="cardrun">{back}{script}</nav>'
    return page.replace(b"</body>", f"{nav}</body>".encode(), 1)
