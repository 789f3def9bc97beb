"""The table in which the log and the report show a benchmark job's timings."""

from collections.abc import Sequence

from cardrun.model.benchmarks import Benchmarks, Timing

HEADER = ("shape", "implementation", "microseconds", "GB/s", "baseline", "")


def by_benchmark(benchmarks: Benchmarks) -> dict[str, list[Timing]]:
    """The timings of each table."""
    tables: dict[str, list[Timing]] = {}
    for timing in benchmarks.timings:
        tables.setdefault(timing.benchmark, []).append(timing)
    return tables


def header_and_rows(timings: Sequence[Timing]) -> tuple[list[str], list[list[str]]]:
    """One benchmark's table. It has the column GB/s only if that is known."""
    shown = [
        position for position, name in enumerate(HEADER) if name != "GB/s" or has_rates(timings)
    ]
    rows = [HEADER, *(row(timing, timings) for timing in timings)]
    header, *body = ([cells[position] for position in shown] for cells in rows)
    return header, body


def has_rates(timings: Sequence[Timing]) -> bool:
    return any(timing.bytes for timing in timings)


def has_won(timing: Timing, timings: Sequence[Timing]) -> bool:
    """Whether it is the fastest, and has a rival."""
    if not timing.fastest:
        return False
    place = (timing.benchmark, timing.shape)
    return sum((each.benchmark, each.shape) == place and bool(each.figures) for each in timings) > 1


def row(timing: Timing, timings: Sequence[Timing]) -> list[str]:
    if not timing.figures:
        return [timing.shape, timing.implementation, "", "", "", timing.remark]

    remarks = []
    if timing.regressed:
        remarks.append("REGRESSED")
    if timing.remark:
        remarks.append(timing.remark)

    implementation = timing.implementation + (" (fastest)" if has_won(timing, timings) else "")
    seconds = timing.figures.median
    return [
        timing.shape,
        implementation,
        f"{seconds * 1e6:.2f}",
        _gigabytes_per_second(timing.bytes, seconds),
        _against_baseline(timing.ratio),
        ", ".join(remarks),
    ]


def caption(benchmarks: Benchmarks, simulated: bool) -> str:
    where = f"simulated cards ({benchmarks.model})" if simulated else benchmarks.model
    if not benchmarks.base:
        return f"Medians on {where}. They are not gated, since there is no baseline."
    return f"Medians on {where}. 'baseline' compares the fastest round with {benchmarks.base}'s."


def _against_baseline(ratio: float | None) -> str:
    if not ratio:
        return "none"
    if round(ratio, 2) == 1:
        return "the same"
    return f"{ratio:.2f}x slower" if ratio > 1 else f"{1 / ratio:.2f}x faster"


def _gigabytes_per_second(size: float | None, seconds: float) -> str:
    if not size or seconds <= 0:
        return ""
    rate = size / seconds / 1e9
    return f"{rate:.3g}" if rate < 100 else f"{rate:.0f}"
