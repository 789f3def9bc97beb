"""What a task must read from the command line itself, because invoke's parser cannot tell it."""

from collections.abc import Sequence
from itertools import pairwise

from cardrun.base.errors import UsageError


def has_positional_argument(argv: Sequence[str], task_name: str) -> bool:
    """Whether a word that is no option follows a task's name.

    invoke has no optional positional argument. A task that wants one declares it as positional
    only when the command line has it.
    """
    words = [word for word in argv if word != "--debug"]
    for word, next_word in pairwise(words):
        if word == task_name and not next_word.startswith("-"):
            return True
    return False


def count_missing_values(argv: Sequence[str], option: str, values: Sequence[str]) -> int:
    """How often a repeatable option came with no value.

    That happens with an unquoted variable that is empty. invoke drops such an option in silence,
    so the command line then has it more often than there are `values`.
    """
    uses = [word for word in argv if word.partition("=")[0] == option]
    return max(0, len(uses) - len(values))


def require_values(argv: Sequence[str], option: str, values: list[str] | None) -> list[str]:
    """The values of a repeatable option, which must not come without one."""
    values = values or []
    if count_missing_values(argv, option, values):
        raise UsageError(f"{option} needs a value.")
    return values
