"""Which statement each line of a Python file belongs to."""

import io
import tokenize
from dataclasses import dataclass

_BETWEEN = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENCODING)


@dataclass(frozen=True)
class Logical:
    # The first line of the statement, for each line within a statement.
    first: dict[int, int]
    # The lines that hold more than a comment.
    code: set[int]


def logical_lines(source: bytes) -> Logical:
    found, start = Logical({}, set()), 0
    source = source.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\f", b" ")
    for token in tokenize.tokenize(io.BytesIO(source).readline):
        if token.type in (tokenize.NEWLINE, tokenize.ENDMARKER):
            found.first.update(
                dict.fromkeys(range(start, token.start[0] + 1) if start else (), start)
            )
            start = 0
        elif token.type not in _BETWEEN:
            start = start or token.start[0]
            found.code.update(range(token.start[0], token.end[0] + 1))
    return found
