"""File patterns, with the meaning that coverage.py gives them."""

import re
from collections.abc import Iterable

from cardrun.base.errors import UsageError

# The first alternative that fits is used.
_TOKEN = re.compile(
    r"""  (?P<any_folders> ^\*+/ | \*\*/ )   # A leading */ reaches any depth, as **/ does.
        | (?P<all_below> /\*+$ )             # So does a trailing /*.
        | (?P<any_path> \*\*+ )
        | (?P<any_name> \* )
        | (?P<any_character> \? )
        | (?P<character_set> \[ [^]/]+ \] )
        | (?P<literal> . )
    """,
    re.DOTALL | re.VERBOSE,
)
_WILDCARDS = {
    "any_folders": "(?:.*/)?",
    "all_below": "/.*",
    "any_path": ".*",
    "any_name": "[^/]*",
    "any_character": "[^/]",
}
_MATCH_NOTHING = "(?!)"


def to_regex(pattern: str) -> str:
    path = pattern.replace("\\", "/")
    if "/" not in path:
        path = f"**/{path}"  # A bare name matches in any folder.

    regex = _TOKEN.sub(_translate, path.removeprefix("./"))
    try:
        re.compile(regex)
    except re.error as error:
        raise UsageError(f"The file pattern '{pattern}' is not valid: {error.msg}.") from error
    return regex


def _translate(token: re.Match[str]) -> str:
    if token.lastgroup in _WILDCARDS:
        return _WILDCARDS[token.lastgroup]
    if token.lastgroup == "character_set":
        return token[0].replace("[!", "[^")
    return re.escape(token[0])


def compile_patterns(patterns: Iterable[str]) -> re.Pattern[str]:
    """A regex whose `fullmatch` tells whether a path matches any of the patterns."""
    alternatives = [f"(?:{to_regex(pattern)})" for pattern in patterns]
    return re.compile("|".join(alternatives) or _MATCH_NOTHING)


def select_files(patterns: Iterable[str], files: Iterable[str]) -> set[str]:
    """The files that match. In cardrun's own settings, a folder's name stands for all in it."""
    expanded = []
    for pattern in patterns:
        expanded.append(pattern)
        if not pattern.endswith("*"):
            expanded.append(pattern.rstrip("/") + "/**")

    regex = compile_patterns(expanded)
    return {file for file in files if regex.fullmatch(file)}
