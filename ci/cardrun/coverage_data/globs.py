"""File patterns, with the meaning that coverage.py gives them."""

import re
from collections.abc import Iterable

from cardrun.base.errors import UsageError

# The first alternative that fits wins: a leading */ and a trailing /* reach any depth.
_TOKENS = re.compile(r"(^\*+/|\*\*/)|(/\*+$)|(\*\*+)|(\*)|(\?)|(\[[^]/]+\])|(.)", re.DOTALL)
_MEANINGS = ("(?:.*/)?", "/.*", ".*", "[^/]*", "[^/]")


def to_regex(pattern: str) -> str:
    def translate(token: re.Match[str]) -> str:
        kind = (token.lastindex or 1) - 1
        if kind < len(_MEANINGS):
            return _MEANINGS[kind]
        return token[0].replace("[!", "[^") if kind == len(_MEANINGS) else re.escape(token[0])

    path = pattern.replace("\\", "/")
    regex = _TOKENS.sub(translate, path.removeprefix("./") if "/" in path else f"**/{path}")
    try:
        return re.compile(regex).pattern
    except re.error as error:
        raise UsageError(f"The file pattern '{pattern}' is not valid: {error.msg}.") from None


def any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    """Use it with fullmatch."""
    return re.compile("|".join(f"(?:{to_regex(each)})" for each in patterns) or "(?!)")


def selected(patterns: Iterable[str], files: Iterable[str]) -> set[str]:
    """The files that match. In cardrun's own settings, a folder's name stands for all in it."""
    own = list(patterns)
    wanted = any_of([*own, *(each.rstrip("/") + "/**" for each in own if not each.endswith("*"))])
    return {file for file in files if wanted.fullmatch(file)}
