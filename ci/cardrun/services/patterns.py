"""The settings' patterns of branches and paths, for the services that take another form.

In a pattern, * stands for any text without a slash, and ** for any text.
"""

import re
from collections.abc import Iterable

from cardrun.base.errors import UsageError
from cardrun.config.schema import WorkflowSettings

_WILDCARD = re.compile(r"(\*\*/|\*\*|\*)")
_REGEX_FOR_WILDCARD = {"**/": r"(.*\/)?", "**": ".*", "*": r"[^\/]*"}
_SPECIAL_IN_REGEX = re.compile(r"[\\/.+?^$|()\[\]{}]")
_ONLY_FOR_GITHUB = re.compile(r"^!|[?\[]")


def check(settings: WorkflowSettings) -> None:
    """A pattern that is taken literally would match nothing, and its tests would never run."""
    for pattern in (
        *settings.branches,
        *settings.git_tags,
        *settings.paths,
        *settings.paths_ignore,
    ):
        if _ONLY_FOR_GITHUB.search(pattern):
            raise UsageError(
                f"For this service, branches, tags and paths have only the wildcards * "
                f"and **. Write '{pattern}' without !, ? and [."
            )


def literal_regex(text: str) -> str:
    """The services' engines refuse some of the escapes that `re.escape` writes."""
    return _SPECIAL_IN_REGEX.sub(r"\\\g<0>", text)


def any_of(patterns: Iterable[str]) -> str:
    """A regular expression, without anchors, for the names that match one of these patterns."""
    regexes = []
    for pattern in patterns:
        parts = _WILDCARD.split(pattern)
        regexes.append(
            "".join(_REGEX_FOR_WILDCARD.get(part) or literal_regex(part) for part in parts)
        )
    return f"({'|'.join(regexes)})"


def word_in_list(words: Iterable[str], separator: str) -> str:
    """A regular expression between slashes, for a list that has one of these words."""
    return f"/(^|{separator})({'|'.join(map(literal_regex, words))})({separator}|$)/"


def as_ruby_glob(pattern: str) -> str:
    """In Ruby, ** goes down into folders only if a slash follows it."""
    return re.sub(r"\*\*(?!/)", "**/*", pattern)
