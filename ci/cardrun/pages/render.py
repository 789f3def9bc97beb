"""Writing the summary as JSON, Markdown and one HTML page. Text from tests stays text in each."""

import html
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from cardrun.base.text import markdown_text, printable
from cardrun.bench import table
from cardrun.coverage_data.figures import spelled
from cardrun.model.results import JobResult, Span, describe_counts
from cardrun.pages.summary import Summary


@dataclass(frozen=True)
class _Lane:
    card: int
    spans: list[Span]
    busy: float


def write_pages(summary: Summary, out: Path) -> None:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=lambda name: bool(name and ".html" in name),
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "md": markdown_text,
        "lines": spelled,
        "tally": describe_counts,
        "lanes": _lanes,
    }
    environment.globals["table"] = table
    links = _links(out / "html/index.html")
    for name in ("index.html", "summary.md"):
        page = environment.get_template(f"{name}.jinja").render(s=summary, links=links)
        (out / name).write_text(page + "\n", encoding="utf-8", errors="replace")
    (out / "summary.json").write_text(json.dumps(summary.as_json()) + "\n")


def _links(index: Path) -> dict[str, str]:
    """Each file's page, as coverage.py's own index links it."""
    text = index.read_text(encoding="utf-8") if index.is_file() else ""
    cells = re.findall(r'<td class="name[^"]*"><a href="([^"]+)">(.+?)</a>', text)
    names = (html.unescape(re.sub(r"<[^>]+>", "", cell)) for _, cell in cells)
    return {name: f"html/{html.unescape(url)}" for name, (url, _) in zip(names, cells, strict=True)}


def _lanes(result: JobResult) -> Sequence[_Lane]:
    length = max(span.end for span in result.spans) or 1
    by_card = {card: [span for span in result.spans if card in span.cards] for card in result.cards}
    return [
        _Lane(card, spans, sum(span.end - span.start for span in spans) / length)
        for card, spans in by_card.items()
    ]
