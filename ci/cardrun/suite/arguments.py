"""Making sense of the arguments that a user passes on to pytest."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

# Short flags that may be joined, such as -xvs, perhaps followed by -r and its letters.
_SHORT_FLAGS = r"-(?P<letters>[vqslx]+)(r\w+)?"

# These options change how tests run, and not which. Any other option makes a run partial.
_DISPLAY_FLAGS = (
    rf"{_SHORT_FLAGS}|--(verbose|quiet|exitfirst|showlocals|full-trace|no-header|no-summary)"
    r"|--(disable-warnings|strict-markers|strict-config|ff|failed-first|nf|new-first|cache-clear)"
    r"|--(no-cov|cov-branch|cov-append)"
)
_OUTPUT_FILE_OPTIONS = r"--(junit-?xml|log-file|report-log|benchmark-json)"
_DISPLAY_OPTIONS = (
    r"-[rWnp]|--(tb|color|capture|durations(-min)?|show-capture|log-[\w-]+|dist|numprocesses)"
    r"|--(maxfail|timeout|basetemp|assert|import-mode|cov|cov-report)"
    rf"|{_OUTPUT_FILE_OPTIONS}"
)
_CHANGES_ONLY_DISPLAY = re.compile(rf"{_DISPLAY_FLAGS}|-[rWnp].+|({_DISPLAY_OPTIONS})(=.*)?")

# The word after one of these is its value, even if it looks like a path.
_TAKES_VALUE = re.compile(
    rf"{_DISPLAY_OPTIONS}|-[kmco]|--(ignore(-glob)?|deselect|confcutdir|rootdir)"
)
_TAKES_NO_VALUE = re.compile(
    rf"{_DISPLAY_FLAGS}|--benchmark-(only|enable|autosave|save-data|disable-gc|verbose|quiet)"
)
_WORKERS_OPTION = r"-[vqslx]*n|--numprocesses"
_OPTIONS_THAT_ASK_FOR_OUTPUT = ("--durations", "-r")


@dataclass(frozen=True)
class PytestArguments:
    # Paths and test ids, relative to the project. They narrow a job, while pytest would add them.
    selectors: list[str] = field(default_factory=list)
    # The words that go to pytest.
    options: list[str] = field(default_factory=list)
    # The one shape that benchmarks are to take.
    shape: list[str] = field(default_factory=list)
    # Whether they may keep a test from running.
    may_narrow: bool = False

    @property
    def stop_at_first_failure(self) -> bool:
        return "x" in self._short_flags or "--exitfirst" in self.options

    @property
    def wants_output(self) -> bool:
        """Whether the user wants to see what a process prints, even if it passes."""
        if self.streams_output:
            return True
        return any(word.startswith(_OPTIONS_THAT_ASK_FOR_OUTPUT) for word in self.options)

    @property
    def streams_output(self) -> bool:
        """Whether the user wants to see that while the process runs."""
        if "v" in self._short_flags or "s" in self._short_flags:
            return True
        return any(word.startswith(("--verbose", "--capture")) for word in self.options)

    @property
    def debugger_option(self) -> str | None:
        return next((word for word in self.options if word in ("--pdb", "--trace")), None)

    @property
    def selects_by_expression(self) -> bool:
        return any(re.match(r"-[vqslx]*[km]|--deselect", word) for word in self.options)

    @property
    def _short_flags(self) -> str:
        matches = [re.fullmatch(_SHORT_FLAGS, word) for word in self.options]
        return "".join(match["letters"] for match in matches if match)


def read_arguments(
    words: Sequence[str], project: Path, root: Path, *, takes_shape: bool = False
) -> PytestArguments:
    """`root` is the folder in which the user typed them, and `project` is the one under test."""
    selectors = []
    options = []
    shape: list[str] = []
    has_narrowing_option = False

    for position, word in enumerate(words):
        previous = words[position - 1] if position else ""
        option, equals_sign, value = word.partition("=")
        selector = _as_selector(word, project, root)
        # In "8 src", the second word is part of the shape even if there is a folder of that name.
        continues_shape = bool(shape) and word.isidentifier()

        # pytest runs in a copy of the source, where a file with a relative path would be lost.
        if re.fullmatch(_OUTPUT_FILE_OPTIONS, previous):
            options.append(str(root / word))
        elif equals_sign and re.fullmatch(_OUTPUT_FILE_OPTIONS, option):
            options.append(f"{option}={root / value}")
        elif _TAKES_VALUE.fullmatch(previous):
            options.append(word)
        elif selector and not continues_shape:
            selectors.append(selector)
        elif takes_shape and not _is_option(word) and not _may_await_value(previous):
            shape.append(word)
        else:
            options.append(word)
            if not _CHANGES_ONLY_DISPLAY.fullmatch(word):
                has_narrowing_option = True

    may_narrow = has_narrowing_option or bool(selectors or shape)
    return PytestArguments(selectors, options, shape, may_narrow)


def split_options(value: object) -> list[str]:
    """The words of `addopts` or PYTEST_ADDOPTS. pytest itself refuses a wrong value."""
    if isinstance(value, list):
        return [str(word) for word in value]
    try:
        return shlex.split(str(value or ""))
    except ValueError:
        return str(value).split()


def option_values(words: Sequence[str], *names: str) -> list[str]:
    """Each value that an option gets, in the forms `-c X`, `-cX`, `--name X` and `--name=X`."""
    values = []
    for word, following in pairwise([*words, ""]):
        name, equals_sign, value = word.partition("=")
        if word in names:
            values.append("" if following.startswith("-") else following)
        elif equals_sign and name in names:
            values.append(value)
        elif word[:2] in names:
            values.append(word[2:])
    return values


def turns_capture_off(words: Sequence[str]) -> bool:
    """Whether pytest lets a test's output through with these options, of which the last counts."""
    method = None
    for previous, word in pairwise(["", *words]):
        flags = re.fullmatch(_SHORT_FLAGS, word)
        if flags and "s" in flags["letters"]:
            method = "no"
        elif word.startswith("--capture="):
            method = word.removeprefix("--capture=")
        elif previous == "--capture":
            method = word
    return method in ("no", "tee-sys")


def starts_workers(words: Sequence[str]) -> bool:
    """Whether pytest-xdist may run several tests at once with these options. The last -n counts."""
    count = "0"
    for previous, word in pairwise(["", *words]):
        if word.partition("=")[0] == "--tx":
            return True

        joined = re.fullmatch(rf"(?:{_WORKERS_OPTION})=?(.+)", word)
        if joined:
            count = joined[1]
        elif re.fullmatch(_WORKERS_OPTION, previous):
            count = word
    return count not in ("0", "1")


def _is_option(word: str) -> bool:
    """A negative number is none."""
    return re.match(r"-\D", word) is not None


def _may_await_value(word: str) -> bool:
    """Whether the next word may be this one's value. We assume so of an option we do not know."""
    has_its_value = "=" in word or re.fullmatch(r"-\w.+", word)
    return _is_option(word) and not has_its_value and not _TAKES_NO_VALUE.fullmatch(word)


def _as_selector(word: str, project: Path, root: Path) -> str | None:
    """A word that names a path of the project, or a test there, made relative to the project."""
    path, separator, test = word.partition("::")
    if not path or word.startswith("-"):
        return None

    for start in (project, root):
        full_path = Path(os.path.normpath(start / path))
        if os.path.exists(full_path) and full_path.is_relative_to(project):
            return full_path.relative_to(project).as_posix() + separator + test
    return None
