"""The plugin of a benchmark job. It leaves each benchmark's figures in its test's properties."""

import time
from collections.abc import Callable, Generator
from typing import Any

import pytest

from ..protocol import (
    BENCHMARK_BYTES_PROPERTY,
    BENCHMARK_FIGURE_PROPERTIES,
    BENCHMARK_NAME_PROPERTIES,
)
from .shapes import read_marker, shape_id, word_for, words_from_user

# Reading the clock waits for the device. A round lasts at least as long as this many readings.
_CLOCK_READINGS_PER_ROUND = 100


@pytest.fixture
def synchronize() -> Callable[[], object]:
    """Override this with a function that waits for the device, such as torch.cuda.synchronize."""
    return lambda: None


@pytest.fixture(autouse=True)
def _synchronized_clock(request: pytest.FixtureRequest, synchronize: Callable[[], object]) -> None:
    if not callable(synchronize):
        pytest.fail("The fixture 'synchronize' must give a function.", pytrace=False)
    if request.config.getoption("benchmark_timer", None) != "time.perf_counter":
        return  # The project has a timer of its own.

    # Each test gets a new function, since pytest-benchmark remembers what reading a timer costs.
    def clock() -> float:
        synchronize()
        return time.perf_counter()

    options = {"timer": clock, "calibration_precision": _CLOCK_READINGS_PER_ROUND}
    own_mark = request.node.get_closest_marker("benchmark")
    if own_mark:
        options |= own_mark.kwargs
    request.node.add_marker(pytest.mark.benchmark(**options), append=False)


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, None, None]:
    # A project's own options often turn timing off.
    config.option.benchmark_enable = True
    config.option.benchmark_skip = False

    # pytest-benchmark does not time under pytest-xdist.
    config.option.numprocesses = 0
    config.option.dist = "no"
    config.option.tx = []
    yield


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    words = words_from_user()
    if words and items:
        _keep_benchmarks_that_take(words, config, items)

    # The names are set now, so that a benchmark which is skipped has them too.
    for item in items:
        if "benchmark" in getattr(item, "fixturenames", ()):
            mark = item.get_closest_marker("benchmark")
            group = mark.kwargs.get("group") if mark else None
            item.user_properties += _name_properties(item, group)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    benchmark = getattr(item, "funcargs", {}).get("benchmark")
    if call.when != "call" or not benchmark:
        return

    # The test may have set its group while it ran.
    item.user_properties += _name_properties(item, benchmark.group)

    if call.excinfo is None and benchmark.stats and benchmark.stats.stats:
        stats = benchmark.stats.stats
        figures = (stats.median, stats.min, stats.iqr)
        item.user_properties += zip(BENCHMARK_FIGURE_PROPERTIES, figures, strict=True)
        size = benchmark.extra_info.get("bytes", "")
        item.user_properties.append((BENCHMARK_BYTES_PROPERTY, size))


def _keep_benchmarks_that_take(
    words: list[str], config: pytest.Config, items: list[pytest.Item]
) -> None:
    selected = []
    deselected = []
    signatures = set()
    for item in items:
        names, _ = read_marker(item)
        if names:
            signatures.add(f"'{' '.join(names)}'")
        if len(names) == len(words):
            selected.append(item)
        else:
            deselected.append(item)

    items[:] = selected
    config.hook.pytest_deselected(items=deselected)
    if selected:
        return

    hint = "None has a shapes marker."
    if signatures:
        hint = f"They take {' or '.join(sorted(signatures))}."
    raise pytest.UsageError(f"No benchmark takes the words '{' '.join(words)}'. {hint}")


def _name_properties(item: Any, group: object) -> list[tuple[str, str]]:
    """The test's benchmark, shape and implementation. The first two decide its rivals."""
    shape_names, _ = read_marker(item)
    callspec = getattr(item, "callspec", None)

    # Without a `shapes` marker, all of the test's parameters are its shape.
    shape = callspec.id if callspec else ""
    other_parameters = ""
    if shape_names and callspec:
        values = [callspec.params[name] for name in shape_names]
        shape = " ".join(f"{name}={word_for(callspec.params[name])}" for name in shape_names)
        other_parameters = callspec.id.replace(shape_id(values), "", 1).strip("-")

    if group:
        benchmark = str(group)
        parts = [item.originalname.removeprefix("test_"), other_parameters]
    else:
        benchmark = item.nodeid.partition("[")[0]
        parts = [other_parameters]
    implementation = "-".join(part for part in parts if part) or item.originalname

    return list(zip(BENCHMARK_NAME_PROPERTIES, (benchmark, shape, implementation), strict=True))
