"""Telling from a test file's syntax whether an import might show more tests than we have read.

It matters only where every visible test is skipped: the file is then left unimported, unless it
might hide a test. So this lists what is known to be harmless, and suspects all else.
"""

import ast
import sys
from collections.abc import Sequence

from cardrun.suite.discover.discovery import PytestSettings

# With these, code can define a name that its syntax does not show.
_DYNAMIC_NAMES = {"globals", "locals", "vars", "setattr", "exec", "eval", "type", "modules"}
_PYTEST_HOOKS_OF_A_MODULE = ("__getattr__", "pytest_plugins")
# Calls at the top of a file that are common in tests, and add none.
_HARMLESS_CALLS = ("pytest.importorskip", "pytest.skip", "sys.path.insert", "sys.path.append")
_HARMLESS_BASES = {"object", "TestCase", "IsolatedAsyncioTestCase", "Enum", "NamedTuple"}
_HARMLESS_DECORATORS = ("pytest.mark.", "mark.", "unittest.skip", "dataclass")


def may_hide_tests(module: ast.Module, settings: PytestSettings) -> bool:
    local_classes = {node.name for node in module.body if isinstance(node, ast.ClassDef)}
    statements = _Statements(settings, local_classes)
    if not statements.all_harmless(module.body):
        return True

    # pytest collects an imported unittest class whatever its name, so an unused import may be one.
    return not _uses_all(module, statements.imported_names)


def _uses_all(module: ast.Module, names: set[str]) -> bool:
    """`ast.walk` would take longer than the parsing did."""
    unused = set(names)
    nodes: list[object] = list(module.body)
    while nodes and unused:
        node = nodes.pop()
        if type(node) is ast.Name:
            unused.discard(node.id)
        elif type(node) is list:
            nodes += node
        elif isinstance(node, ast.AST) and type(node) is not ast.Constant:
            nodes += [getattr(node, field, None) for field in node._fields]
    return not unused


class _Statements:
    def __init__(self, settings: PytestSettings, local_classes: set[str]) -> None:
        # The names that the file takes from outside the standard library.
        self.imported_names: set[str] = set()
        self._settings = settings
        self._harmless_bases = _HARMLESS_BASES | local_classes

    def all_harmless(self, statements: Sequence[ast.stmt]) -> bool:
        return all(self._is_harmless(statement) for statement in statements)

    def _is_harmless(self, node: ast.stmt) -> bool:
        if isinstance(node, ast.Import | ast.Pass | ast.Raise | ast.Assert):
            return True
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            return self._is_harmless_function(node)
        if isinstance(node, ast.ImportFrom):
            return self._is_harmless_import(node)
        if isinstance(node, ast.ClassDef):
            return self._is_harmless_class(node)
        if isinstance(node, ast.Assign):
            return self._is_harmless_assignment(node.targets, node.value)
        if isinstance(node, ast.AnnAssign | ast.AugAssign):
            return node.value is None or self._is_harmless_assignment([node.target], node.value)
        if isinstance(node, ast.Expr):
            return _is_harmless_expression(node.value)
        if isinstance(node, ast.If):
            is_main_guard = ast.unparse(node.test) == "__name__ == '__main__'"
            return is_main_guard or self._are_harmless_branches([*node.body, *node.orelse])
        if isinstance(node, ast.Try):
            handlers = [statement for handler in node.handlers for statement in handler.body]
            branches = [*node.body, *handlers, *node.orelse, *node.finalbody]
            return self._are_harmless_branches(branches)
        return False

    def _are_harmless_branches(self, statements: Sequence[ast.stmt]) -> bool:
        """Of two definitions of one name, we cannot tell which holds."""
        definitions = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
        if any(isinstance(statement, definitions) for statement in statements):
            return False
        return self.all_harmless(statements)

    def _is_harmless_function(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
        """A decorator can turn a helper into a test, or a test into several with other names."""
        if node.name in (*_PYTEST_HOOKS_OF_A_MODULE, "runTest"):
            return False

        harmless = (*_HARMLESS_DECORATORS, "pytest.fixture", "staticmethod", "classmethod")
        return all(_dotted_name(call).startswith(harmless) for call in node.decorator_list)

    def _is_harmless_import(self, node: ast.ImportFrom) -> bool:
        if (node.module or "").partition(".")[0] in sys.stdlib_module_names and not node.level:
            return True

        names = [alias.asname or alias.name for alias in node.names]
        self.imported_names.update(names)
        return not any(self._is_test_name(name) for name in names)

    def _is_harmless_class(self, node: ast.ClassDef) -> bool:
        bases = {ast.unparse(base).removeprefix("unittest.") for base in node.bases}
        if node.keywords or not bases <= self._harmless_bases:
            return False

        decorators = [_dotted_name(decorator) for decorator in node.decorator_list]
        if not all(decorator.startswith(_HARMLESS_DECORATORS) for decorator in decorators):
            return False
        return self.all_harmless(node.body)

    def _is_harmless_assignment(self, targets: Sequence[ast.expr], value: ast.expr) -> bool:
        if _is_dynamic(value) or any(_is_dynamic(target) for target in targets):
            return False

        for target in targets:
            if isinstance(target, ast.Subscript):
                continue  # An item, as in os.environ["NAME"], is no name of the module.
            if not isinstance(target, ast.Name) or self._is_test_name(target.id):
                return False

            # A factory may return a unittest class, which pytest collects under any name.
            looks_like_a_class = target.id[0].isupper() and not target.id.isupper()
            if looks_like_a_class or target.id in ("__test__", *_PYTEST_HOOKS_OF_A_MODULE):
                return False
        return True

    def _is_test_name(self, name: str) -> bool:
        return self._settings.is_test_class(name) or self._settings.is_test_function(name)


def _dotted_name(node: ast.expr) -> str:
    """The name of a decorator, without its arguments."""
    if isinstance(node, ast.Call):
        return _dotted_name(node.func)
    if isinstance(node, ast.Attribute):
        return f"{_dotted_name(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _is_harmless_expression(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return ast.unparse(node.func) in _HARMLESS_CALLS
    return isinstance(node, ast.Constant)


def _is_dynamic(expression: ast.expr) -> bool:
    for node in ast.walk(expression):
        if isinstance(node, ast.Name) and node.id in _DYNAMIC_NAMES:
            return True
        if isinstance(node, ast.Attribute) and node.attr in (*_DYNAMIC_NAMES, "__dict__"):
            return True
    return False
