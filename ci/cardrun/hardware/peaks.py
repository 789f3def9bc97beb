"""Watching how much memory a job's cards have in use."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from cardrun.base.errors import Unavailable
from cardrun.hardware.cards import Card

_LEAST_PAUSE_SECONDS = 0.5
# The pause is this many times as long as the probe, since some tools keep a processor busy.
_PAUSE_PER_PROBE = 10
_STOP_SECONDS = 1.0
# The figure of an idle card varies by less than this.
_NOISE_MIB = 32


@dataclass(eq=False)
class Peaks:
    """The most memory that was seen on some cards, in MiB by their keys."""

    cards: Sequence[Card]
    seen_mib: dict[str, float] = field(default_factory=dict)


class MemoryWatcher:
    """Runs the probe in a thread, so that a slow one keeps no test waiting."""

    def __init__(self, probe: Callable[[], list[Card]]) -> None:
        self._probe = probe
        # Whether the memory of a watched card has ever risen above its level at the lease.
        self.has_seen_use = False
        self._watched: list[Peaks] = []
        self._lock = threading.Lock()
        self._stopped = threading.Event()

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopped.set()
            thread.join(_STOP_SECONDS)

    def start(self, cards: Sequence[Card]) -> Peaks:
        peaks = Peaks(cards)
        with self._lock:
            self._watched.append(peaks)
        return peaks

    def finish(self, peaks: Peaks) -> list[float]:
        """Each card's peak in MiB. Empty unless a probe has shown them all."""
        with self._lock:
            self._watched.remove(peaks)

        for card in peaks.cards:
            if peaks.seen_mib.get(card.key, 0) > (card.used_mib or 0) + _NOISE_MIB:
                self.has_seen_use = True

        if len(peaks.seen_mib) < len(peaks.cards):
            return []
        return [peaks.seen_mib[card.key] for card in peaks.cards]

    def sample(self) -> None:
        with self._lock:
            watched_before = list(self._watched)
        if not watched_before:
            return

        used_mib = {card.key: card.used_mib for card in self._probe()}

        # A figure belongs to a process only if that ran from the probe's start to its end.
        with self._lock:
            for peaks in self._watched:
                if peaks in watched_before:
                    _raise_peaks(peaks, used_mib)

    def _watch(self) -> None:
        pause = _LEAST_PAUSE_SECONDS
        while not self._stopped.wait(pause):
            started = time.monotonic()
            try:
                self.sample()
            except Unavailable:
                return  # The figures are only advice, and a tool that hangs must not pile up.
            pause = max(_LEAST_PAUSE_SECONDS, _PAUSE_PER_PROBE * (time.monotonic() - started))


def _raise_peaks(peaks: Peaks, used_mib: dict[str, float | None]) -> None:
    for card in peaks.cards:
        used = used_mib.get(card.key)
        if used is not None:
            peaks.seen_mib[card.key] = max(used, peaks.seen_mib.get(card.key, 0.0))
