"""Finding a test file's tests and their markers without importing it."""

import ast
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from cardrun.suite.discovery import PytestSettings
from cardrun.suite.markers import Marks, apply_markers

# A scope is a class or the file itself, which has this name.
FILE_SCOPE = ""
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class FileOutline:
    # By "test" or "Class::test". A file or class in which no test shows counts as one test.
    tests: dict[str, Marks] = field(default_factory=dict)
    # The markers of each scope. They apply to its tests that only an import would show.
    scopes: dict[str, Marks] = field(default_factory=dict)
    # The `duration` of each test or scope that has one.
    durations: dict[str, float] = field(default_factory=dict)
    # The scopes that seem to take further tests from other files.
    incomplete_scopes: set[str] = field(default_factory=set)

    def estimate(self, tests: Iterable[str]) -> float | None:
        """The time of some of the tests. A scope's duration is that of all its tests together."""
        counted = set()
        for test in tests:
            with_duration = [name for name in enclosing_names(test) if name in self.durations]
            if with_duration:
                counted.add(with_duration[0])

        if not counted:
            return None
        return sum(self.durations[name] for name in counted)


def enclosing_names(test: str) -> list[str]:
    """The file, each class and the test itself: "", "Class" and "Class::test"."""
    parts = test.split("::")
    return ["::".join(parts[:length]) for length in range(len(parts) + 1)]


def read_outline(source: bytes, settings: PytestSettings) -> FileOutline:
    """A file that does not parse counts as one unmarked test, so that pytest gets to report it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            body = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        body = []

    reader = _Reader(settings)
    reader.read_scope(FILE_SCOPE, body, decorators=[], outer=Marks(), is_unittest=False)

    outline = reader.outline
    if not outline.tests:
        outline.tests[FILE_SCOPE] = outline.scopes[FILE_SCOPE]
    return outline


class _Reader:
    def __init__(self, settings: PytestSettings) -> None:
        self.outline = FileOutline()
        self._settings = settings
        # The module's variables, which may hold markers.
        self._variables: dict[str, ast.expr] = {}
        # Each class of the file, followed by those of the file that it inherits from.
        self._lineages: dict[str, list[ast.ClassDef]] = {}

    def read_scope(
        self,
        scope: str,
        body: Sequence[ast.stmt],
        decorators: Sequence[ast.expr],
        outer: Marks,
        *,
        is_unittest: bool,
    ) -> None:
        pytestmarks = self._read_assignments(scope, body)
        marks = self._add_marks(scope, [*decorators, *pytestmarks], outer)
        self.outline.scopes[scope] = marks

        for node in _statements(body):
            if isinstance(node, ast.ImportFrom):
                if any(self._may_import_tests(alias) for alias in node.names):
                    self.outline.incomplete_scopes.add(scope)
            elif isinstance(node, ast.ClassDef):
                self._read_class(_inner_name(scope, node), node, marks)
            elif isinstance(node, _Function) and self._is_test(node, in_unittest=is_unittest):
                name = _inner_name(scope, node)
                self.outline.tests[name] = self._add_marks(name, _closest_first(node), marks)

    def _read_assignments(self, scope: str, body: Sequence[ast.stmt]) -> list[ast.expr]:
        """Remember the module's variables, and return the values of the scope's `pytestmark`."""
        pytestmarks = []
        for node in body:
            for target, value in _assignments(node):
                if target == "pytestmark":
                    pytestmarks.append(value)
                elif scope == FILE_SCOPE:
                    self._variables[target] = value

        # What is assigned under an `if` or a `try` may not hold, so the test process checks that.
        unconditional = set(body)
        for node in _statements(body):
            if isinstance(node, ast.Assign) and node not in unconditional:
                for target, _ in _assignments(node):
                    self._variables.pop(target, None)

        return pytestmarks

    def _read_class(self, name: str, node: ast.ClassDef, outer: Marks) -> None:
        lineage = [node]
        for base in node.bases:
            lineage += self._lineages.get(ast.unparse(base), [])
        self._lineages[node.name] = lineage

        bases = {ast.unparse(base) for ancestor in lineage for base in ancestor.bases}
        imported_bases = bases - self._lineages.keys() - {"object"}
        is_named_as_test = self._settings.is_test_class(node.name)
        is_unittest = any("Test" in base for base in imported_bases)
        if not is_named_as_test and not is_unittest:
            return

        # The bodies go from the farthest ancestor on, so that an overriding test comes last.
        body = [statement for ancestor in reversed(lineage) for statement in ancestor.body]
        decorators = [marker for ancestor in lineage for marker in _closest_first(ancestor)]
        tests_before = len(self.outline.tests)
        self.read_scope(name, body, decorators, outer, is_unittest=is_unittest)

        if any(not base.endswith("TestCase") for base in imported_bases):
            self.outline.incomplete_scopes.add(name)

        shows_no_test = len(self.outline.tests) == tests_before
        if shows_no_test and imported_bases and is_named_as_test:
            self.outline.tests[name] = self.outline.scopes[name]

    def _add_marks(self, name: str, expressions: Sequence[ast.expr], outer: Marks) -> Marks:
        marks, duration = apply_markers(expressions, outer, self._variables)
        if duration is not None:
            self.outline.durations[name] = duration
        return marks

    def _is_test(self, function: _Function, *, in_unittest: bool) -> bool:
        is_unittest_method = in_unittest and function.name.startswith("test")
        if not is_unittest_method and not self._settings.is_test_function(function.name):
            return False
        return not any(_is_fixture(decorator) for decorator in function.decorator_list)

    def _may_import_tests(self, alias: ast.alias) -> bool:
        name = alias.asname or alias.name
        if name == "*":
            return True
        if name in ("TestCase", "TestClient"):
            return False
        return self._settings.is_test_class(name) or self._settings.is_test_function(name)


def _statements(nodes: Iterable[ast.AST]) -> Iterator[ast.stmt]:
    """A scope's statements, with those under each `if`, `try`, `with` and loop."""
    for node in nodes:
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, _Function | ast.ClassDef | ast.expr):
            yield from _statements(ast.iter_child_nodes(node))


def _assignments(node: ast.stmt) -> list[tuple[str, ast.expr]]:
    """The targets and the value of an assignment. Empty for any other statement."""
    if isinstance(node, ast.Assign):
        return [(ast.unparse(target), node.value) for target in node.targets]
    if isinstance(node, ast.AnnAssign | ast.AugAssign) and node.value:
        return [(ast.unparse(node.target), node.value)]
    return []


def _inner_name(scope: str, node: _Function | ast.ClassDef) -> str:
    return f"{scope}::{node.name}" if scope else node.name


def _closest_first(node: _Function | ast.ClassDef) -> list[ast.expr]:
    return list(reversed(node.decorator_list))


def _is_fixture(decorator: ast.expr) -> bool:
    function = decorator.func if isinstance(decorator, ast.Call) else decorator
    return ast.unparse(function).rpartition(".")[2] == "fixture"
