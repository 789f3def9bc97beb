"""The files that options such as --junitxml name. Each process writes its own."""

import os
from pathlib import Path

import pytest

from ..protocol import OutputKind
from .events import EventLog


def redirect_output_files(config: pytest.Config, folder: str, rank: str, events: EventLog) -> None:
    def redirect(kind: OutputKind, target: str) -> str:
        target = os.path.abspath(os.path.expanduser(os.path.expandvars(target)))
        file = os.path.join(folder, f"output-{kind}{rank}")
        events.write({"event": "output", "kind": kind, "target": target, "file": file})
        return file

    options = config.option
    if getattr(options, "xmlpath", None):
        options.xmlpath = redirect("junit", options.xmlpath)

    if config.pluginmanager.has_plugin("logging"):
        log_file = options.log_file or config.getini("log_file")
        if log_file and not log_file.startswith("/dev/"):
            options.log_file = redirect("log", log_file)

    if getattr(options, "report_log", None):
        options.report_log = redirect("reports", options.report_log)

    # Depending on its version, pytest-benchmark has a path or an open file here.
    benchmark_json = getattr(options, "benchmark_json", None)
    if isinstance(benchmark_json, os.PathLike):
        options.benchmark_json = Path(redirect("benchmarks", os.fspath(benchmark_json)))
    elif benchmark_json and os.path.isfile(benchmark_json.name):
        benchmark_json.close()
        options.benchmark_json = open(redirect("benchmarks", benchmark_json.name), "wb")  # noqa: SIM115
