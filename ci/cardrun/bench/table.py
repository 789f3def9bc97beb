"""The table in which the log and the report show a benchmark job's timings."""

from cardrun.model.benchmarks import Benchmarks, Timing

HEADER = ("shape", "implementation", "microseconds", "GB/s", "baseline", "")


def by_benchmark(benchmarks: Benchmarks) -> dict[str, list[Timing]]:
    """The timings of each table."""
    tables: dict[str, list[Timing]] = {}
    for timing in benchmarks.timings:
        tables.setdefault(timing.benchmark, []).append(timing)
    return tables


def row(timing: Timing) -> list[str]:
    if not timing.figures:
        return [timing.shape, timing.implementation, "", "", "", timing.remark]

    remarks = []
    if timing.regressed:
        remarks.append("REGRESSED")
    if timing.remark:
        remarks.append(timing.remark)

    # After the ratio, the word would read as one phrase with it: "1.01x fastest".
    implementation = timing.implementation + (" (fastest)" if timing.fastest else "")
    seconds = timing.figures.median
    return [
        timing.shape,
        implementation,
        f"{seconds * 1e6:.2f}",
        _gigabytes_per_second(timing.bytes, seconds),
        "none" if timing.ratio is None else f"{timing.ratio:.2f}x",
        ", ".join(remarks),
    ]


def caption(benchmarks: Benchmarks, simulated: bool) -> str:
    where = f"simulated cards ({benchmarks.model})" if simulated else benchmarks.model
    if not benchmarks.base:
        return f"Medians on {where}. They are not gated, since there is no baseline."
    return f"Medians on {where}. 'baseline' compares the fastest round with {benchmarks.base}'s."


def _gigabytes_per_second(size: float | None, seconds: float) -> str:
    if not size or seconds <= 0:
        return ""
    rate = size / seconds / 1e9
    return f"{rate:.3g}" if rate < 100 else f"{rate:.0f}"
