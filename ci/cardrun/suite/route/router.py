"""Loading and asking a project's router, which translates the project's own markers."""

import sys
import traceback
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from cardrun.base.errors import UsageError
from cardrun.base.text import suggest
from cardrun.config import values
from cardrun.suite.discover.calls import Call

_MODULE_NAME = "cardrun_router"


class RoutedTest(NamedTuple):
    """The argument of a router's `route`."""

    file: str
    name: str
    backend: str
    vendor: str
    calls: list[Call]


class Answer(NamedTuple):
    """What a router says about one test."""

    cards: int | None = None
    memory: float | None = None
    duration: float | None = None
    suite: str | None = None
    skip: str | None = None
    launcher: str | None = None
    nodes: int | None = None


NO_ANSWER = Answer()


class Router:
    def __init__(self, root: Path, file: str, suites: Collection[str]) -> None:
        """Run the router's file, which is `file` in the source at `root`."""
        self._file = file
        self._path = root / file
        self._suites = suites
        self._route = self._load()

    def ask(self, test: RoutedTest) -> Answer:
        try:
            answer = self._route(test)
        except (Exception, SystemExit) as error:
            raise UsageError(self._describe(error, f" for {_test_id(test)}")) from error

        if answer is None:
            return NO_ANSWER
        try:
            return self._checked(answer)
        except ValueError as error:
            line = self._line_of_return(test)
            place = f"{self._file}, line {line}," if line else self._file
            raise UsageError(
                f"The router {place} returned {answer!r} for {_test_id(test)}. {error}"
            ) from error

    def _load(self) -> Callable[[RoutedTest], object]:
        if not self._path.is_file():
            raise UsageError(f"'router' names {self._file}, which the source lacks or git ignores.")

        # An import would leave a __pycache__ folder in the project.
        module = ModuleType(_MODULE_NAME)
        module.__file__ = str(self._path)
        sys.modules[_MODULE_NAME] = module  # A dataclass looks for its module there.
        try:
            exec(compile(self._path.read_bytes(), self._path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            raise UsageError(self._describe(error, "")) from error

        route: Callable[[RoutedTest], object] | None = vars(module).get("route")
        if not callable(route):
            raise UsageError(f"The router {self._file} must define the function route(test).")
        return route

    def _describe(self, error: BaseException, about: str) -> str:
        line = None
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.filename == str(self._path):
                line = frame.lineno

        text = str(error)
        if line is None and isinstance(error, SyntaxError):
            line, text = error.lineno, error.msg
        if isinstance(error, ImportError):
            text += (
                ". A router runs in cardrun's environment, and cannot import the project's files"
            )

        place = f"{self._file}, line {line}," if line else self._file
        return f"The router {place} failed{about}: {type(error).__name__}: {text}"

    def _line_of_return(self, test: RoutedTest) -> int | None:
        """Ask again, and watch where the answer comes from."""
        lines = []

        def watch(frame: Any, event: str, _value: object) -> None:
            if event == "return" and frame.f_code.co_filename == str(self._path):
                lines.append(frame.f_lineno)

        previous = sys.getprofile()
        sys.setprofile(watch)
        try:
            self._route(test)
        except Exception:
            return None
        finally:
            sys.setprofile(previous)
        return lines[-1] if lines else None

    def _checked(self, answer: object) -> Answer:
        if not isinstance(answer, Mapping):
            raise ValueError("It must return None or a dict.")

        checked = {}
        for key, value in answer.items():
            if key not in _CHECKS:
                raise ValueError(f"The key {key!r} is unknown. {suggest(str(key), _CHECKS)}")
            if value is ...:
                raise ValueError(f"'{key}' is ..., which stands for a value that is not literal.")

            try:
                checked[key] = None if value is None else _CHECKS[key](value)
            except ValueError as expected:
                raise ValueError(f"'{key}' must be {expected}.") from expected

        suite = checked.get("suite")
        if suite is not None and suite not in self._suites:
            raise ValueError(unknown_suite_message(suite, self._suites))
        return Answer(**checked)


def unknown_suite_message(suite: str, suites: Collection[str]) -> str:
    hint = suggest(suite, suites) if suites else ""
    return f"The settings have no [suites.{suite}]. {hint}".rstrip()


def _test_id(test: RoutedTest) -> str:
    return f"{test.file}::{test.name}" if test.name else test.file


_CHECKS: Mapping[str, Callable[[object], Any]] = {
    "cards": values.card_count_or_zero,
    "memory": values.gibibytes,
    "duration": values.duration,
    "suite": values.text,
    "skip": values.text,
    "launcher": values.text,
    "nodes": values.whole(1),
}
