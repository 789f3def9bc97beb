"""A program that asks the project's coverage.py plugins for the statements of their files.

A plugin may need what only the job has. Cython's reads the C files that the build has generated.
The program runs in the job's copy of the source. Its arguments are a JSON file with the plugin for
each measured path, and the file to write the answers to.
"""

import importlib
import json
import os
import sys
import warnings
from typing import Any

import coverage

from ..protocol import PluginAnswer, PluginAnswers

# A reporter with its own version of one of these does more than a list of statements can say.
_BEYOND_STATEMENTS = ("translate_lines", "translate_arcs", "arcs", "exit_counts", "code_regions")


class _Registry:
    """Stands in for the object with which a plugin's `coverage_init` registers."""

    def __init__(self) -> None:
        self.file_tracers: list[Any] = []
        self.configurers: list[Any] = []

    def add_file_tracer(self, plugin: Any) -> None:
        self.file_tracers.append(plugin)

    def add_configurer(self, plugin: Any) -> None:
        self.configurers.append(plugin)

    def add_dynamic_context(self, plugin: Any) -> None:
        """Such a plugin traces no file."""

    def add_noop(self, plugin: Any) -> None:
        """Such a plugin traces no file."""


def main(request_file: str, answer_file: str) -> None:
    warnings.simplefilter("ignore")
    sys.path.append(os.getcwd())  # A plugin may be a file of the project.
    with open(request_file, "rb") as file:
        measured: dict[str, str] = json.load(file)

    answers = {}
    tracers, configurers = _load_plugins()
    for name, plugin in tracers.items():
        paths = {path for path, tracer in measured.items() if tracer == name}
        paths.update(os.path.abspath(path) for path in plugin.find_executable_files(os.getcwd()))

        # Cython's plugin knows an included file only once it has read the module that includes it.
        for path in sorted(paths) * 2:
            if path not in answers and (answer := _ask(plugin, name, path)):
                answers[path] = answer

    with open(answer_file, "w") as output:
        json.dump(PluginAnswers(files=answers, configurers=configurers), output)


def _load_plugins() -> tuple[dict[str, Any], list[str]]:
    """The tracers, by their names in coverage.py's data, and the modules that change settings."""
    config = coverage.Coverage(data_file=None).config

    tracers = {}
    configurers = []
    for module in config.plugins:
        registry = _Registry()
        importlib.import_module(module).coverage_init(registry, config.get_plugin_options(module))
        configurers += [(module, plugin) for plugin in registry.configurers]
        for plugin in registry.file_tracers:
            tracers[f"{module}.{type(plugin).__name__}"] = plugin

    changing = []
    for module, plugin in configurers:
        before = repr(vars(config))
        plugin.configure(config)
        if repr(vars(config)) != before:
            changing.append(module)
    return tracers, changing


def _ask(plugin: Any, name: str, path: str) -> PluginAnswer | None:
    """None leaves the file to the plugin in the report's own environment."""
    try:
        reporter = plugin.file_reporter(path)
        if not isinstance(reporter, coverage.FileReporter):
            return None

        for method in _BEYOND_STATEMENTS:
            if getattr(type(reporter), method) is not getattr(coverage.FileReporter, method):
                return None

        return {
            "plugin": name,
            "statements": sorted(reporter.lines()),
            "excluded": sorted(reporter.excluded_lines()),
        }
    except Exception as error:
        print(f"{name} cannot analyse {path}: {error}")
        return None


if __name__ == "__main__":
    main(*sys.argv[1:])
