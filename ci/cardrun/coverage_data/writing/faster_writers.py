"""Faster parts for coverage.py's reporters, whose output stays the same. See `internals`."""

import json
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any
from xml.dom import minidom

import coverage
import coverage.html
import coverage.jsonreport
import coverage.xmlreport
from coverage.html import HtmlReporter, IndexItem
from coverage.templite import Templite

_LOOP_START = "{% for line in lines -%}"
_LOOP_END = "{% endfor %}"


def use_faster_writers() -> None:
    """Replace slow helpers of the reporters, in this process."""
    vars(coverage.html)["write_html"] = _write_html
    vars(coverage.jsonreport)["json"] = SimpleNamespace(**vars(json) | {"dump": _dump_json})
    vars(coverage.xmlreport)["appendChild"] = lambda parent, child: parent.childNodes.append(child)
    minidom.Document.createElement = _create_element  # type: ignore[method-assign, assignment]


def _write_html(fname: str, html: str) -> None:
    """coverage.py trims the lines with a regular expression, which it tries at every character."""
    lines = filter(None, map(str.rstrip, html.lstrip().split("\n")))
    text = "\n".join(lines) + "\n"
    Path(fname).write_bytes(text.encode("ascii", "xmlcharrefreplace"))


def _dump_json(document: object, file: IO[str], **options: Any) -> None:
    """`json.dump` encodes in Python, and `json.dumps` in C."""
    file.write(json.dumps(document, **options))


class _XmlLine:
    """The element of one statement, at a tenth of minidom's cost. No value needs escaping."""

    __slots__ = ("_attributes",)

    def __init__(self) -> None:
        self._attributes = ""

    def setAttribute(self, name: str, value: str) -> None:
        self._attributes += f' {name}="{value}"'

    def writexml(self, writer: IO[str], indent: str, _: str, newline: str) -> None:
        writer.write(f"{indent}<line{self._attributes}/>{newline}")

    nodeType = minidom.Node.ELEMENT_NODE


_create_minidom_element = minidom.Document.createElement


def _create_element(document: minidom.Document, name: str) -> object:
    return _XmlLine() if name == "line" else _create_minidom_element(document, name)


class _SourceTemplate:
    """coverage.py's template of a source page. A line with no remarks is only filled in."""

    def __init__(self, source: str, names: dict[str, Any]) -> None:
        before, _, rest = source.partition(_LOOP_START)
        line, _, after = rest.partition(_LOOP_END)
        self._page = Templite(before + "{{source_lines}}" + after, names)
        self._line = Templite(line.lstrip(), names)
        blanks = dict.fromkeys(("annotate", "contexts", "context_list", "context_str"))
        blanks |= {"number": "{0}", "css_class": "{1}", "html": "{2}"}
        self._plain_line = self._line.render({"line": blanks})
        # The highlighted lines of the next page, where coverage.py is not to make them.
        self.html_lines: list[str] | None = None

    def render(self, context: dict[str, Any]) -> str:
        lines = context["lines"]
        rendered = []
        for line, html in zip(lines, self.html_lines or [line.html for line in lines], strict=True):
            if line.annotate or line.contexts:
                line.html = html
                rendered.append(self._line.render({"line": line}))
            else:
                rendered.append(self._plain_line.format(line.number, line.css_class, html))
        return self._page.render(context | {"source_lines": "".join(rendered)})


class PartialHtmlReporter(HtmlReporter):
    """Writes the pages of the given files. Given no files, it writes the index pages."""

    def __init__(self, cov: coverage.Coverage, files: Iterable[str]) -> None:
        super().__init__(cov)
        self._files_to_write = set(files)
        self._template = _SourceTemplate(self.pyfile_html_source, self.template_globals)
        self.source_tmpl = self._template  # type: ignore[assignment]
        # The folder is new, so the check for an unchanged page would only cost time.
        self.incr.can_skip_file = lambda *_: False  # type: ignore[method-assign]

    def write_html_page(self, ftr: Any) -> None:
        name = ftr.fr.relative_filename()
        if name not in self._files_to_write:
            item = IndexItem(url=ftr.html_filename, file=name, nums=ftr.analysis.numbers)
            self.index_pages["file"].summaries.append(item)
            return

        # A plugin's reporter has none.
        lines = ftr.fr.html_lines() if hasattr(ftr.fr, "html_lines") else None
        self._template.html_lines = lines
        if lines is not None:
            count = len(lines)
            ftr.fr.source_token_lines = lambda: [()] * count
        super().write_html_page(ftr)

    def write_file_index_page(self, first_html: str, final_html: str) -> None:
        if not self._files_to_write:
            page = self.index_pages["file"]
            self.write_index_page(page, first_html=first_html, final_html=final_html)

    def write_region_index_pages(self, files_to_report: Any) -> None:
        if not self._files_to_write:
            super().write_region_index_pages(files_to_report)
