"""What cardrun's markers say, read from their syntax and without running any code."""

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from cardrun.config import values
from cardrun.guest.shared.marker_names import MARKERS
from cardrun.model.jobs import Backend
from cardrun.suite.discover.calls import last_name

OWN_MARKER_HINT = "If the marker is your own, register it in pytest's setting `markers`."


class Marks(NamedTuple):
    """The markers that apply to a test, its class's and its file's included."""

    cards: int | None = None
    suite: str | None = None
    # The arguments of each `backends` marker. A backend must be in all of them.
    allowed_backends: tuple[tuple[str, ...], ...] = ()
    # The backend and the reason of each `skip_backend` marker, the closest first.
    skipped_backends: tuple[tuple[str, str], ...] = ()
    # What is wrong with a marker whose literal arguments make no sense.
    mistake: str = ""
    memory_gib: float | None = None
    launcher: str | None = None
    nodes: int | None = None

    def skip_reason(self, backend: Backend) -> str | None:
        for name, reason in self.skipped_backends:
            if name in backend.marker_names:
                return reason or f"skipped on {backend.name}"

        for names in self.allowed_backends:
            if backend.marker_names.isdisjoint(names):
                return f"only on {', '.join(names)}"

        return None

    @property
    def named_backends(self) -> set[str]:
        names = {name for name, _ in self.skipped_backends}
        return names.union(*self.allowed_backends)


def apply_markers(
    expressions: Sequence[ast.expr],
    outer: Marks,
    variables: Mapping[str, ast.expr],
    ignored: Collection[str],
) -> tuple[Marks, float | None]:
    """Add the markers of a test, class or file to those around it. Also return its `duration`.

    As in pytest, the first of `expressions` is the closest. `variables` are those of the module,
    in which a marker or a reason may be kept. The markers named in `ignored` are the project's.
    """
    calls: list[ast.Call] = []
    for expression in expressions:
        calls += _marker_calls(expression, variables)

    marks = outer
    duration = None
    for call in reversed(calls):
        name = last_name(call.func)
        arguments = _literal_arguments(call)
        if name in ignored:
            continue
        if arguments is None:
            continue  # The test process checks such a marker when it has the values.

        try:
            if name == "cards":
                marks = marks._replace(cards=values.whole(0)(_single(arguments)))
            elif name == "nodes":
                marks = marks._replace(nodes=values.whole(1)(_single(arguments)))
            elif name == "memory":
                marks = marks._replace(memory_gib=values.gibibytes(_single(arguments)))
            elif name == "launcher":
                marks = marks._replace(launcher=values.text(_single(arguments)))
            elif name == "duration":
                duration = values.duration(_single(arguments))
            elif name == "suite":
                marks = marks._replace(suite=values.short_name(_single(arguments)))
            elif name == "backends":
                allowed = (*marks.allowed_backends, _backend_names(arguments))
                marks = marks._replace(allowed_backends=allowed)
            elif name == "skip_backend":
                reason = _reason_of(call, variables)
                skipped = tuple((backend, reason) for backend in _backend_names(arguments))
                marks = marks._replace(skipped_backends=skipped + marks.skipped_backends)
        except ValueError as expected:
            marks = marks._replace(
                mistake=f"The marker {ast.unparse(call)} needs {expected}. {OWN_MARKER_HINT}"
            )

    return marks, duration


def _marker_calls(
    node: ast.expr, variables: Mapping[str, ast.expr], seen: tuple[str, ...] = ()
) -> Iterator[ast.Call]:
    """The calls of cardrun's markers in a decorator, in a list, or in a variable."""
    if isinstance(node, ast.List | ast.Tuple):
        for element in node.elts:
            yield from _marker_calls(element, variables, seen)
    elif isinstance(node, ast.Name) and node.id in variables and node.id not in seen:
        yield from _marker_calls(variables[node.id], variables, (*seen, node.id))
    elif isinstance(node, ast.Call) and _is_own_marker(node.func):
        yield node


def _is_own_marker(function: ast.expr) -> bool:
    if not isinstance(function, ast.Attribute) or function.attr not in MARKERS:
        return False
    return last_name(function.value).endswith("mark")


def _literal_arguments(call: ast.Call) -> list[object] | None:
    """The values of all arguments except `reason`. None if one of them is not literal."""
    nodes = [*call.args]
    nodes += [keyword.value for keyword in call.keywords if keyword.arg != "reason"]
    try:
        return [ast.literal_eval(node) for node in nodes]
    except (ValueError, TypeError):
        return None


def _single(arguments: list[object]) -> object:
    return arguments[0] if len(arguments) == 1 else None


def _backend_names(arguments: list[object]) -> tuple[str, ...]:
    names = tuple(argument for argument in arguments if isinstance(argument, str))
    if not names or len(names) < len(arguments):
        raise ValueError('the names of backends, such as "cuda", "xpu"')
    return names


def _reason_of(call: ast.Call, variables: Mapping[str, ast.expr]) -> str:
    """The text of the argument `reason`, or else its source code."""
    for keyword in call.keywords:
        if keyword.arg != "reason":
            continue

        node = keyword.value
        if isinstance(node, ast.Name):
            node = variables.get(node.id, node)
        return str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)
    return ""
