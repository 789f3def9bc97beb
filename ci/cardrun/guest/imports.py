"""Making the wheel's packages come from the wheel, whatever is on sys.path."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder

from .protocol import JobDescription


class WheelFinder:
    """An import hook that comes before Python's own.

    The tests run in a copy of the source, which pytest and the tests put on sys.path. Without this
    hook, a module that the wheel forgot would be found there, and the tests would pass.
    """

    def __init__(self, job: JobDescription) -> None:
        self._site_packages = job["site_packages"]
        self._top_level_names = set(job["top_level_names"])
        self._inner_tests = job["inner_tests"]
        self._test_patterns = job["test_patterns"]
        self._source_folders = tuple(folder + os.sep for folder in job["source_folders"])
        self._editable_folders = tuple(folder + os.sep for folder in job["editable_folders"])
        self._test_folders = tuple(folder + os.sep for folder in job["test_folders"])
        self._environment = os.path.realpath(sys.prefix) + os.sep

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        """Python calls this for each import. None leaves the module to its other finders."""
        is_top_level = path is None

        if not self._belongs_to_wheel(name):
            if is_top_level and self._wheel_is_importing() and self._is_project_code(name):
                return self._find_installed(name)
            return None

        # A helper beside the tests may have the same name as one of the wheel's modules.
        if is_top_level:
            spec = PathFinder.find_spec(name)
            if spec and self._is_test_helper(spec.origin):
                return spec
        elif path and self._is_test_helper(next(iter(path)) + os.sep):
            return None

        if name in self._inner_tests:
            return PathFinder.find_spec(name, [os.path.dirname(self._inner_tests[name])])
        if self._is_inner_test(name):
            return None

        return self._find_in_wheel(name, path)

    def source_imports(self) -> list[str]:
        """The files of the wheel's packages that were imported from a source tree all the same."""
        files = []
        for name, module in list(sys.modules.items()):
            if not self._belongs_to_wheel(name) or self._is_inner_test(name):
                continue

            file = _file_of(module)
            if isinstance(file, str) and self._is_source(file) and not self._is_test_helper(file):
                files.append(file)
        return sorted(files)

    def _find_in_wheel(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        search_path = [str(folder) for folder in (sys.path if path is None else path)]
        allowed = [folder for folder in search_path if not self._is_source(folder)]

        # A package that has extended its own __path__ keeps its order.
        parent_packages = name.split(".")[:-1]
        installed = os.path.join(self._site_packages, *parent_packages)
        if path is None or installed not in allowed:
            allowed.insert(0, installed)

        spec = PathFinder.find_spec(name, allowed)
        if spec:
            return spec

        in_source = PathFinder.find_spec(name, search_path)
        if in_source and in_source.origin:
            raise _not_in_wheel(name)
        return None

    def _find_installed(self, name: str) -> ModuleSpec:
        """Find a module that the source has too. Another package of the repository may ship it."""
        allowed = [str(folder) for folder in sys.path if not self._is_source(str(folder))]
        spec = PathFinder.find_spec(name, allowed)
        if not spec or not spec.origin:
            raise _not_in_wheel(name)
        return spec

    def _wheel_is_importing(self) -> bool:
        """Whether the import statement that `find_spec` is answering is in the wheel's code."""
        frame = sys._getframe(2)
        while frame.f_back and frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back

        importer = str(frame.f_globals.get("__name__"))
        if not self._belongs_to_wheel(importer) or self._is_inner_test(importer):
            return False

        from fnmatch import fnmatchcase  # Every process of the job pays for an import at the top.

        # A test may import any helper, even if the wheel ships that test.
        file_name = f"{importer.rpartition('.')[2]}.py"
        return not any(fnmatchcase(file_name, pattern) for pattern in self._test_patterns)

    def _belongs_to_wheel(self, module: str) -> bool:
        return module.partition(".")[0] in self._top_level_names

    def _is_project_code(self, module: str) -> bool:
        spec = PathFinder.find_spec(module)
        if not spec or not spec.origin:
            return False
        return self._is_source(spec.origin) and not self._is_test_helper(spec.origin)

    def _is_test_helper(self, path: str | None) -> bool:
        if path is None:
            return False

        # A working folder of the process's own reaches the tests through links.
        real_path = os.path.realpath(path) + os.sep
        return path.startswith(self._test_folders) or real_path.startswith(self._test_folders)

    def _is_inner_test(self, module: str) -> bool:
        return any(module == test or module.startswith(test + ".") for test in self._inner_tests)

    def _is_source(self, path: str) -> bool:
        real_path = os.path.realpath(path) + os.sep
        # The job's environment lies inside the checkout too.
        if real_path.startswith(self._environment):
            return False

        # Either kind of folder may lie inside the other, and the innermost one decides.
        source = _innermost(self._source_folders, real_path)
        editable = _innermost(self._editable_folders, real_path)
        return len(source) > len(editable)


def _innermost(folders: Sequence[str], path: str) -> str:
    """The innermost of the folders that hold a path. Empty if none does."""
    return max((folder for folder in folders if path.startswith(folder)), key=len, default="")


def _file_of(module: object) -> object:
    """Reading any attribute in the usual way would make a lazy module run its code."""
    try:
        return object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None


def _not_in_wheel(name: str) -> ModuleNotFoundError:
    message = f"No module named {name!r} in the wheel, though the source has it"
    return ModuleNotFoundError(message, name=name)
