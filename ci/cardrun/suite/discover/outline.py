"""Finding a test file's tests and their markers without importing it."""

import ast
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from cardrun.suite.discover.calls import Call, CallReader, last_name
from cardrun.suite.discover.discovery import PytestSettings
from cardrun.suite.discover.markers import Marks, apply_markers

# A scope is a class or the file itself, which has this name.
FILE_SCOPE = ""
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_WITHOUT_STATEMENTS_OF_THE_SCOPE = (
    _Function | ast.ClassDef | ast.expr | ast.Import | ast.ImportFrom | ast.Assign
)


@dataclass
class FileOutline:
    # By "test" or "Class::test". A file or class in which no test shows counts as one test.
    tests: dict[str, Marks] = field(default_factory=dict)
    # The markers of each scope. They apply to its tests that only an import would show.
    scopes: dict[str, Marks] = field(default_factory=dict)
    # The `duration` of each test or scope that has one.
    durations: dict[str, float] = field(default_factory=dict)
    # The calls that are written on each test or scope, the nearest first.
    calls: dict[str, list[Call]] = field(default_factory=dict)
    # The scopes that seem to take further tests from other files.
    incomplete_scopes: set[str] = field(default_factory=set)
    # Whether its `pytestmark` is set under an `if` or a `try`, so that what we read may not hold.
    may_replace_pytestmark: bool = False

    def calls_around(self, name: str) -> list[Call]:
        """The calls on a test, then on each of its classes, and then those of the file."""
        calls = list(self.calls.get(name, ()))
        while name:
            name = name.rpartition("::")[0]
            calls += self.calls.get(name, ())
        return calls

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
            module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        module = ast.Module(body=[], type_ignores=[])

    reader = _Reader(settings)
    reader.read_module(module.body)

    outline = reader.outline
    outline.may_replace_pytestmark = _may_replace_pytestmark(module.body)
    if not outline.tests:
        outline.tests[FILE_SCOPE] = outline.scopes[FILE_SCOPE]
    return outline


class _Reader:
    def __init__(self, settings: PytestSettings) -> None:
        self.outline = FileOutline()
        self._settings = settings
        # The module's variables, which may hold markers.
        self._variables: dict[str, ast.expr] = {}
        self._calls = CallReader({})
        # For each class of the file, an empty one with the same bases. Python orders them for us.
        self._stand_ins: dict[str, type] = {}
        self._definitions: dict[type, ast.ClassDef] = {}

    def read_module(self, body: Sequence[ast.stmt]) -> None:
        self._variables = _constant_variables(body)
        self._calls = CallReader(self._variables)
        self._read_scope(FILE_SCOPE, body, _pytestmarks(body), Marks(), is_unittest=False)

        expressions = [node.value for node in body if isinstance(node, ast.Expr)]
        top_level_calls = [node for node in expressions if isinstance(node, ast.Call)]
        self.outline.calls[FILE_SCOPE] += self._calls.read(top_level_calls)

    def _read_scope(
        self,
        scope: str,
        body: Sequence[ast.stmt],
        markers: Sequence[ast.expr],
        outer: Marks,
        *,
        is_unittest: bool,
    ) -> None:
        marks = self._add_marks(scope, markers, outer)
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

    def _read_class(self, name: str, node: ast.ClassDef, outer: Marks) -> None:
        farthest_first = list(reversed(self._lineage(node)))
        bases = {ast.unparse(base) for ancestor in farthest_first for base in ancestor.bases}
        imported_bases = bases - self._stand_ins.keys() - {"object"}

        # An overriding test comes last in this body. In pytest, a base's markers are the closest.
        body: list[ast.stmt] = []
        markers: list[ast.expr] = []
        for ancestor in farthest_first:
            body += ancestor.body
            markers += _pytestmarks(ancestor.body) + _closest_first(ancestor)

        # Any imported base may be a unittest.TestCase, whose subclasses pytest always collects.
        has_test_methods = any(
            isinstance(statement, _Function) and statement.name.startswith("test")
            for statement in body
        )
        is_unittest = any("Test" in base or has_test_methods for base in imported_bases)
        is_named_as_test = self._settings.is_test_class(node.name)
        if not is_named_as_test and not is_unittest:
            return

        tests_before = len(self.outline.tests)
        self._read_scope(name, body, markers, outer, is_unittest=is_unittest)

        if any(not base.endswith("TestCase") for base in imported_bases):
            self.outline.incomplete_scopes.add(name)

        shows_no_test = len(self.outline.tests) == tests_before
        if shows_no_test and imported_bases and is_named_as_test:
            self.outline.tests[name] = self.outline.scopes[name]

    def _lineage(self, node: ast.ClassDef) -> list[ast.ClassDef]:
        """A class and its ancestors in this file, in Python's method resolution order."""
        names = [ast.unparse(base) for base in node.bases]
        bases = tuple(self._stand_ins[name] for name in names if name in self._stand_ins)
        try:
            stand_in = type(node.name, bases, {})
        except TypeError:
            stand_in = type(node.name, (), {})  # The import fails too, and pytest reports that.

        self._stand_ins[node.name] = stand_in
        self._definitions[stand_in] = node
        return [self._definitions[ancestor] for ancestor in stand_in.__mro__[:-1]]

    def _add_marks(self, name: str, expressions: Sequence[ast.expr], outer: Marks) -> Marks:
        marks, duration = apply_markers(
            expressions, outer, self._variables, self._settings.own_markers
        )
        self.outline.calls[name] = self._calls.read(expressions)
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
        if not isinstance(node, _WITHOUT_STATEMENTS_OF_THE_SCOPE):
            yield from _statements(ast.iter_child_nodes(node))


def _constant_variables(body: Sequence[ast.stmt]) -> dict[str, ast.expr]:
    """The module's variables that are assigned once, and not under an `if` or a `try`."""
    times_assigned: Counter[str] = Counter()
    for node in _statements(body):
        times_assigned.update(target for target, _ in _assignments(node))

    variables = {}
    for node in body:
        for target, value in _assignments(node):
            if times_assigned[target] == 1:
                variables[target] = value
    return variables


def _pytestmarks(body: Sequence[ast.stmt]) -> list[ast.expr]:
    """The values of a scope's `pytestmark`. The test process checks those set under an `if`."""
    marks: list[ast.expr] = []
    for node in body:
        for target, value in _assignments(node):
            if target != "pytestmark":
                continue

            extends = isinstance(node, ast.AugAssign) or "pytestmark" in ast.unparse(value)
            marks = [*marks, value] if extends else [value]
    return marks


def _may_replace_pytestmark(body: Sequence[ast.stmt]) -> bool:
    unconditional = set(body)
    for node in _statements(body):
        targets = [target for target, _ in _assignments(node)]
        if "pytestmark" in targets and isinstance(node, ast.Assign) and node not in unconditional:
            return True
    return False


def _assignments(node: ast.stmt) -> list[tuple[str, ast.expr]]:
    """The variables and the value of an assignment. Empty for any other statement."""
    if isinstance(node, ast.Assign):
        return [(target.id, node.value) for target in node.targets if isinstance(target, ast.Name)]
    if isinstance(node, ast.AnnAssign | ast.AugAssign) and isinstance(node.target, ast.Name):
        return [(node.target.id, node.value)] if node.value else []
    return []


def _inner_name(scope: str, node: _Function | ast.ClassDef) -> str:
    return f"{scope}::{node.name}" if scope else node.name


def _closest_first(node: _Function | ast.ClassDef) -> list[ast.expr]:
    return list(reversed(node.decorator_list))


def _is_fixture(decorator: ast.expr) -> bool:
    function = decorator.func if isinstance(decorator, ast.Call) else decorator
    return last_name(function) == "fixture"
