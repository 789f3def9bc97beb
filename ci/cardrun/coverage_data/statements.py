"""Which statement each line of a Python file belongs to."""

import io
import tokenize
from dataclasses import dataclass

_END_OF_STATEMENT = (tokenize.NEWLINE, tokenize.ENDMARKER)
_NOT_CODE = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENCODING)


@dataclass(frozen=True)
class LogicalLines:
    # For each line within a statement, the first line of that statement.
    first_line: dict[int, int]
    # The lines that hold more than a comment.
    code: set[int]


def logical_lines(source: bytes) -> LogicalLines:
    # coverage.py treats line ends and form feeds in this way, and our line numbers must be its.
    source = source.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\f", b" ")

    first_line = {}
    code: set[int] = set()
    start = None  # The first line of the statement that is being read.

    for token in tokenize.tokenize(io.BytesIO(source).readline):
        token_line = token.start[0]
        if token.type in _END_OF_STATEMENT:
            if start is not None:
                for line in range(start, token_line + 1):
                    first_line[line] = start
            start = None
        elif token.type not in _NOT_CODE:
            if start is None:
                start = token_line
            code.update(range(token_line, token.end[0] + 1))

    return LogicalLines(first_line=first_line, code=code)
