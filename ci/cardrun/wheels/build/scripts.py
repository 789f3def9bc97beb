"""What one build script says about other files: its imports, and the paths in its text."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

_URL = re.compile(r"\w+://\S+")
_COMMENT = re.compile(r"(?m)(^|\s)#.*")
_PATH = re.compile(r"[\w.*?+/-]+")
_MODULE_RUN = re.compile(r"""(?:(?<![\w-])-m[\s"',]+|(?:import_module|run_module)\(["'])([\w.]+)""")
_SEARCHING_FUNCTIONS = ("glob", "iglob", "rglob", "listdir", "scandir", "iterdir", "walk")
# These calls of Meson and CMake only put files into the wheel as they are.
_INSTALL_CALL = re.compile(
    r"\binstall_sources\((?:[^()]|\bfiles\([^()]*\))*\)"
    r"|\b(?i:install)\s*\(\s*FILES\s[^()]*\)"
)
_MESON_LIST = re.compile(r"(?m)^[ \t]*(?P<name>\w+) *\+?= *\[[\s,]*(?:'[^']*'[\s,]*)*\]")
# Cython needs such a copy in the build folder, only to see that there is a package.
_PACKAGE_MARKER = re.compile(r"\.copyfile\('[\w./]*__init__\.py'\)")
_WRITES = re.compile(r"\.write(_text|_bytes|lines)?\(|\bdump\(")


@dataclass
class Script:
    # The words that may be paths or patterns of paths.
    paths: set[str] = field(default_factory=set)
    # The strings that may be folders whose files it lists.
    folders: set[str] = field(default_factory=set)
    # The modules that it imports as it starts. The name of a relative import starts with dots.
    imports: set[str] = field(default_factory=set)
    # The modules that only its functions import.
    late_imports: set[str] = field(default_factory=set)
    writes_files: bool = False


def read_script(name: str, text: str) -> Script:
    script = Script(imports=set(_MODULE_RUN.findall(text)))
    module = _parse(text) if name.endswith(".py") else None
    if module is None:
        script.paths = _paths_in(_without_installed_files(_COMMENT.sub("", text)))
        return script

    script.paths = _paths_in("\n".join(_strings(module)))
    script.writes_files = _WRITES.search(text) is not None
    script.folders = {string.strip("/").removeprefix("./") for string in _searched(module)}

    _add_imports(module, script.imports, script.late_imports)
    return script


def _parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _without_installed_files(text: str) -> str:
    """A Meson project names each module that it ships, which is no other use of the module."""
    calls = "\n".join(_INSTALL_CALL.findall(text))
    rest = _PACKAGE_MARKER.sub("", _INSTALL_CALL.sub("", text))

    # A list may go too, if only those calls use its variable.
    used_elsewhere = set(re.findall(r"\w+", _MESON_LIST.sub("", rest)))
    only_installed = set(re.findall(r"\w+", calls)) - used_elsewhere
    for match in list(_MESON_LIST.finditer(rest)):
        if match["name"] in only_installed:
            rest = rest.replace(match[0], "", 1)
    return rest


def _paths_in(text: str) -> set[str]:
    return set(_PATH.findall(_URL.sub("", text)))


def _strings(module: ast.Module) -> Iterator[str]:
    """All strings except docstrings, and those that only say what to leave out."""
    pending: list[ast.AST] = [module]
    for node in pending:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            continue
        if isinstance(node, ast.keyword) and (node.arg or "").startswith("exclude"):
            continue

        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        pending += ast.iter_child_nodes(node)


def _searched(module: ast.Module) -> Iterator[str]:
    """The strings that may reach a function which lists a folder, through any variables."""
    sources: dict[str, list[ast.AST]] = defaultdict(list)
    pending: list[ast.AST] = []

    for node in ast.walk(module):
        if isinstance(node, ast.Call):
            sources[f"{_name_of(node.func)}()"] += [*node.args, *node.keywords]
            if _name_of(node.func) in _SEARCHING_FUNCTIONS:
                pending.append(node)
        for name, source in _bindings(node):
            sources[name].append(source)

    for source in pending:
        for node in ast.walk(source):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value
            pending += sources.pop(_name_of(node), [])


def _bindings(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """The names that a node gives a value. "f()" stands for the arguments of all calls of f."""
    if isinstance(node, ast.FunctionDef):
        for part in ast.walk(node):
            if isinstance(part, ast.arg):
                yield part.arg, ast.Name(f"{node.name}()")
                yield part.arg, node.args
            elif isinstance(part, ast.Return):
                yield node.name, part
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.For | ast.comprehension):
        source = node.iter if isinstance(node, ast.For | ast.comprehension) else node
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            for part in ast.walk(target):
                if name := _name_of(part):
                    yield name, source


def _name_of(node: ast.AST) -> str:
    if isinstance(node, ast.Name):
        return node.id
    return node.attr if isinstance(node, ast.Attribute) else ""


def _add_imports(node: ast.AST, imports: set[str], late_imports: set[str]) -> None:
    if isinstance(node, ast.Import):
        imports.update(alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        package = "." * node.level + (f"{node.module}." if node.module else "")
        imports.update(package + alias.name for alias in node.names)
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        imports = late_imports
    elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        for statement in node.orelse:
            _add_imports(statement, imports, late_imports)
        return

    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            _add_imports(child, imports, late_imports)
