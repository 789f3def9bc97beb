"""What coverage.py finds in a file's text, in a form that a later report can use again.

This uses its private APIs. See `internals`.
"""

import ast
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import coverage
import coverage.html
import coverage.parser
import coverage.phystokens
import coverage.regions
import msgspec
from coverage.parser import PythonParser
from coverage.plugin import CodeRegion
from coverage.python import PythonFileReporter

from cardrun.base.hashing import digest, source_hash

_Arc = tuple[int, int]

# No Python source has a NUL. So this marks where a token ends, and with a kind, where one starts.
_TOKEN_MARK = "\0{}\1"
_TOKEN_END = _TOKEN_MARK.format("")


class Parsed(msgspec.Struct):
    key: str
    statements: set[int]
    excluded: set[int]
    multiline_map: dict[int, int]
    # These three are empty for data without branches.
    arcs: set[_Arc] = set()
    with_jumps: dict[_Arc, tuple[int | _Arc, int | _Arc] | None] = {}
    arc_messages: dict[_Arc, list[tuple[str | None, str | None]]] = {}
    # And these for a report without formats.
    regions: list[CodeRegion] = []
    marked_text: str = ""
    token_kinds: set[str] = set()

    def html_lines(self) -> list[str]:
        """The highlighted source. The cache holds no HTML, so it can put no script into a page."""
        escape = vars(coverage.html)["escape"]
        text: str = escape(self.marked_text).replace(_TOKEN_END, "</span>")
        for kind in self.token_kinds:
            text = text.replace(_TOKEN_MARK.format(kind), f'<span class="{escape(kind)}">')
        return text.split("\n")[:-1]


def share_tokens_and_trees() -> None:
    """In this process, read a text once for coverage.py's parser, highlighter and regions."""
    generate_tokens = coverage.phystokens.generate_tokens
    shared_tokens = lru_cache(maxsize=1)(lambda text: list(generate_tokens(text)))
    shared_ast = SimpleNamespace(**vars(ast) | {"parse": lru_cache(maxsize=1)(ast.parse)})
    for module in (coverage.parser, coverage.phystokens, coverage.regions):
        vars(module).update(generate_tokens=shared_tokens, ast=shared_ast)


def parse(
    reporter: PythonFileReporter, known: Mapping[str, bytes], *, branches: bool, formats: bool
) -> tuple[Parsed, bytes]:
    """Give the reporter its parser's results. Return those, also packed as in `known`."""
    cov: Any = reporter.coverage
    exclude = cov._exclude_regex("exclude")
    text = reporter.source()
    versions = (coverage.__version__, sys.version, sys.flags.optimize)
    key = digest(source_hash(text.encode()), versions, exclude, branches, formats)

    if parsed := _unpack_if_sound(known, key):
        parser: Any = PythonParser(text, reporter.filename, exclude)
        parser.statements = parsed.statements
        parser.excluded = parsed.excluded
        parser.multiline_map = parsed.multiline_map
        parser._all_arcs = parsed.arcs
        parser._with_jump_fixers = parsed.with_jumps
        parser._missing_arc_fragments = parsed.arc_messages
        reporter._parser = parser
        return parsed, known[key]

    parser = reporter.parser
    parsed = Parsed(key, parser.statements, parser.excluded, parser.multiline_map)
    if branches:
        parsed.arcs = parser.arcs()
        parsed.with_jumps = parser._with_jump_fixers
        parsed.arc_messages = dict(parser._missing_arc_fragments)
    if formats:
        parsed.regions = list(reporter.code_regions())
        parsed.marked_text = "".join(_marked(reporter.source_token_lines(), parsed.token_kinds))
    return parsed, zlib.compress(msgspec.msgpack.encode(parsed), level=1)


def unpack(packed: bytes) -> Parsed:
    return msgspec.msgpack.decode(zlib.decompress(packed), type=Parsed)


def _unpack_if_sound(known: Mapping[str, bytes], key: str) -> Parsed | None:
    try:
        parsed = unpack(known[key])
    except (KeyError, zlib.error, msgspec.DecodeError):
        return None
    # coverage.py puts these messages into its pages as they are.
    has_markup = "<" in str(parsed.arc_messages)
    return parsed if parsed.key == key and not has_markup else None


def _marked(lines: Iterable[list[tuple[str, str]]], kinds: set[str]) -> Iterator[str]:
    """The pieces of a marked text. This adds each kind of token to `kinds`."""
    for tokens in lines:
        for kind, text in tokens:
            if kind == "ws":
                yield text
            else:
                kinds.add(kind)
                yield f"\0{kind}\1{text}\0\1"
        yield "\n"
