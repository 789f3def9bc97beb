"""Small pieces of messages, and making other programs' text safe to show."""

import html
import re
from collections.abc import Iterable, Sequence

_COLOUR_CODE = r"\x1b\[[0-9;?]*[A-Za-z]"
_CONTROL_CHARACTER = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"  # All except tab and newline.
_UNPRINTABLE = re.compile(f"{_COLOUR_CODE}|{_CONTROL_CHARACTER}")
_URL = re.compile(
    r"""\b(?P<scheme>(?:https?|s3|ssh|git|ftps?)://)
        (?:[^/\s]*@)?                  # The user and the password.
        (?P<address>[^\s?\#]*)
        (?:\?\S*[^\s.,:;)'"])?         # The query, without the punctuation that follows it.
    """,
    re.IGNORECASE | re.VERBOSE,
)
_MARKDOWN_MARKUP = re.compile(
    r"""[\\`*\[\]|~$@]
        | (?<![^\W_])_ | _(?![^\W_])   # An underscore within a word is no markup.
        | :(?=//)                      # A URL would become a link.
    """,
    re.VERBOSE,
)
_MAX_MARKDOWN_LENGTH = 400


def plural(number: int, noun: str) -> str:
    """A number with its noun: "1 card", "2 cards", "2 processes"."""
    if number == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith("s") else "s"
    return f"{number} {noun}{ending}"


def first_few(names: Sequence[str], limit: int = 5) -> str:
    """The first names of a list, and how many were left out: "a, b and 3 more"."""
    shown = ", ".join(names[:limit])
    if len(names) <= limit:
        return shown
    return f"{shown} and {len(names) - limit} more"


def first_line(text: str) -> str:
    return text.partition("\n")[0]


def suggest(word: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest spelling of a misspelt word, or else every valid one."""
    choices = sorted(valid)
    if not choices:
        return "There is none to choose from."

    import difflib  # Only errors need it.

    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}."


def redact(text: str) -> str:
    """Remove passwords and queries, which may hold signatures, from the URLs in a text."""
    return _URL.sub(r"\g<scheme>\g<address>", text)


def printable(text: str) -> str:
    """Remove terminal codes, and replace bytes that were not valid in their encoding."""
    return _UNPRINTABLE.sub("", text).encode("utf-8", "replace").decode()


def markdown_text(text: object) -> str:
    """Turn any text into one line that Markdown shows literally."""
    line = " ".join(printable(str(text)).split())
    if len(line) > _MAX_MARKDOWN_LENGTH:
        line = line[:_MAX_MARKDOWN_LENGTH] + "... (cut)"

    escaped = html.escape(line, quote=False)
    return _MARKDOWN_MARKUP.sub(lambda markup: f"&#{ord(markup[0])};", escaped)
