"""What the templates of all pages share. Text from tests stays text in each page."""

import base64
import hashlib
import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup, escape

from cardrun.base.text import first_line, markdown_text, plural, printable

# A long name may go on to the next line after each of these.
_NAME_SEPARATOR = re.compile(r"(/|::)")


def make_environment() -> Environment:
    """An HTML template extends page.html.jinja, which has the styles and sorts tables."""
    loader = PackageLoader(__package__)
    environment = Environment(
        loader=loader,
        autoescape=select_autoescape(["html.jinja"]),
        finalize=_make_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # A template is rendered once, so folding its constants costs more than it saves.
        optimized=False,
    )
    environment.filters |= {
        "md": markdown_text,
        "first_line": first_line,
        "plural": plural,
        "breakable": _breakable,
        "duration": describe_duration,
    }

    # The page allows only the script that has this hash.
    script, _, _ = loader.get_source(environment, "sort.js")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals |= {"SCRIPT": Markup(script), "SCRIPT_HASH": f"sha256-{script_hash}"}
    return environment


def write_page(path: Path, text: str) -> None:
    path.write_text(text + "\n", encoding="utf-8", errors="replace")


def describe_duration(seconds: float) -> str:
    """For example "0.4 s", "42 s", "3 min 5 s" or "2 h 10 min"."""
    if seconds < 10:
        return f"{round(seconds, 1):g} s"

    minutes, rest = divmod(round(seconds), 60)
    if minutes == 0:
        return f"{rest} s"
    if minutes < 60:
        return f"{minutes} min {rest} s" if rest else f"{minutes} min"

    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if minutes else f"{hours} h"


def _make_printable(value: object) -> object:
    # Markup is a subclass of str, and would be escaped again if it became a plain one.
    return printable(value) if type(value) is str else value


def _breakable(name: str) -> Markup:
    """A path or a test's id as HTML, which a narrow screen breaks between its parts."""
    return Markup(_NAME_SEPARATOR.sub(r"\1<wbr>", str(escape(printable(name)))))
