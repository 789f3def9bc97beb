"""The calls around a test that a project's router gets to see, read from their syntax."""

import ast
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class Call(NamedTuple):
    """A call, or a bare decorator or marker. A value that is not literal is `...`."""

    # The last part of the dotted name.
    name: str
    args: tuple[Any, ...] = ()
    keywords: tuple[tuple[str, Any], ...] = ()

    @property
    def kwargs(self) -> dict[str, Any]:
        """A new dict each time, since many tests share one call and a router may change it."""
        return dict(self.keywords)


class CallReader:
    """Reads the calls of one module. A marker or a list of parameters may be in its `variables`."""

    def __init__(self, variables: Mapping[str, ast.expr]) -> None:
        self._variables = variables
        self._in_variable: dict[str, list[Call]] = {}

    def read(self, expressions: Iterable[ast.expr]) -> list[Call]:
        """Each decorator or marker, followed by the calls that are nested in it."""
        calls = []
        for node in expressions:
            if isinstance(node, ast.List | ast.Tuple):
                calls += self.read(node.elts)
                continue

            is_bare = isinstance(node, ast.Name | ast.Attribute)
            if is_bare and not _is_marker(node):
                calls.append(Call(last_name(node)))
            self._add_nested(node, calls)
        return calls

    def _add_nested(self, node: ast.AST, calls: list[Call]) -> None:
        if isinstance(node, ast.Constant):
            return

        children: Iterable[ast.AST]
        if isinstance(node, ast.Name):
            calls += self._calls_in_variable(node.id)
            return
        if isinstance(node, ast.List | ast.Tuple):
            children = node.elts
        elif isinstance(node, ast.Call):
            calls.append(_read_call(node))
            children = [*node.args, *[keyword.value for keyword in node.keywords]]
            if isinstance(node.func, ast.Call):
                children.append(node.func)
        elif _is_marker(node):
            calls.append(Call(last_name(node)))
            return
        else:
            children = ast.iter_child_nodes(node)

        for child in children:
            self._add_nested(child, calls)

    def _calls_in_variable(self, name: str) -> list[Call]:
        if name not in self._in_variable:
            self._in_variable[name] = []  # A variable may name itself.
            calls: list[Call] = []
            if name in self._variables:
                self._add_nested(self._variables[name], calls)
            self._in_variable[name] = calls
        return self._in_variable[name]


def last_name(node: ast.AST) -> str:
    """The last part of a dotted name. Empty for what is no name."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def _is_marker(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and last_name(node.value) == "mark"


def _read_call(node: ast.Call) -> Call:
    function = node.func
    # `mark.name.with_args(x)` is pytest's other way to write `mark.name(x)`.
    if isinstance(function, ast.Attribute) and function.attr == "with_args":
        function = function.value

    args = tuple(_literal(argument) for argument in node.args)
    keywords = tuple((item.arg, _literal(item.value)) for item in node.keywords if item.arg)
    return Call(last_name(function), args, keywords)


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name | ast.Attribute | ast.Call):
        return ...

    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ...
