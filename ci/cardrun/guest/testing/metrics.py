"""Finding the metrics that have a pattern in what a test has printed."""

import os
from collections.abc import Generator, Mapping
from typing import Any

import pytest

from ..shared.metric_patterns import OUTPUT_MARK, find_metrics
from .events import stable_id


class MetricPatterns:
    """A pytest plugin."""

    def __init__(self, patterns: Mapping[str, str], config: pytest.Config) -> None:
        self._patterns = patterns
        self._captures_all = config.getoption("capture", "no") == "fd"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        """The host searches what pytest does not capture, and must know whose output that is."""
        if not self._captures_all:
            print(end="", flush=True)
            os.write(1, f"\n{OUTPUT_MARK}{stable_id(item)}\n".encode(errors="replace"))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.when == "teardown":
            output = "\n".join(text for _, text in report.sections)
            found = find_metrics(self._patterns, output)
            # What the test has recorded itself wins.
            report.user_properties = [*found.items(), *report.user_properties]
