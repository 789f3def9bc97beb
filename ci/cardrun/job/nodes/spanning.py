"""A test process on node 0 and its twins on other nodes, as one process."""

import math
import os
import select
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cardrun.guest.protocol import FAILURE_MARK, RANKS_FOLDER, REQUESTS_FILE
from cardrun.job.nodes.link import (
    POLL_SECONDS,
    Chunk,
    Ended,
    Events,
    Link,
    Start,
    Stop,
)
from cardrun.job.nodes.peers import checked, node_folder
from cardrun.process.run import Process, ProcessResult, Shell

# After a timeout on one node, the others get this long to reach theirs, and to record their stacks.
_PATIENCE_SECONDS = 2.0
# A node that is being shut down may lose its servers this long before its last message.
_SECONDS_OF_DOUBT = 2.0


class SpanningProcess:
    """It is ready for `select` once all have ended. Until then, a thread passes their files on."""

    def __init__(
        self, own: Process, shell: Shell, logs: Path, links: Sequence[Link], start: Start
    ) -> None:
        assert shell.events_file is not None
        self._own = own
        self._log = shell.log
        self._events_file = shell.events_file
        self._folder = shell.events_file.parent
        self._logs = logs
        self._start = start

        # The links whose twins have not ended, with the time of their last message.
        self._running = dict.fromkeys(links, time.monotonic())
        self._stop_at = math.inf
        self._has_stopped = False
        # The first twin that has failed by itself.
        self._failed: tuple[Link, Ended] | None = None
        self._lost = ""
        self._result: ProcessResult | None = None

        self._has_ended, self._end = os.pipe()
        self._thread = threading.Thread(target=self._relay, daemon=True)
        self._thread.start()

    def fileno(self) -> int:
        return self._has_ended

    def stop(self) -> None:
        self._stop_at = 0.0

    def wait(self) -> ProcessResult:
        if self._result is not None:
            return self._result
        self._thread.join()
        os.close(self._has_ended)

        result = self._own.wait()
        if self._failed and not result.timed_out:
            link, ended = self._failed
            result = replace(
                result,
                code=ended.result.code,
                timed_out=ended.result.timed_out,
                stacks=ended.result.stacks,
            )
            with self._log.open("a") as log:
                log.write(f"\nOn node {link.other}:\n{ended.tail}\n")
        whole_until = min(self._running.values(), default=math.inf) - _SECONDS_OF_DOUBT
        self._result = replace(result, node_lost=self._lost, whole_until=whole_until)
        return self._result

    def _relay(self) -> None:
        try:
            for link in self._running:
                link.sizes.clear()
                link.send(self._start)
            while self._running or not self._own.has_ended:
                self._pass_on()
        except Exception as error:
            self._lost = str(error)
            self._own.stop()
            # This ends the other twins.
            for link in self._running:
                link.close()
        finally:
            self._own.wait()
            os.close(self._end)

    def _pass_on(self) -> None:
        ready, _, _ = select.select(list(self._running), [], [], POLL_SECONDS)
        for link in ready:
            self._receive(link)

        now = time.monotonic()
        if self._own.has_ended and not self._start.team["has_launcher"]:
            self.stop()
        elif self._own.has_ended and not self._own.wait().ok:
            self._stop_at = min(self._stop_at, now + _PATIENCE_SECONDS)

        for link, last_message in self._running.items():
            link.check_silence(last_message)
            shared = [f"{RANKS_FOLDER}/*", REQUESTS_FILE.format(rank=link.other), FAILURE_MARK]
            link.send_files(self._folder, shared, is_log=False)

        if now >= self._stop_at and not self._has_stopped:
            self._has_stopped = True
            self._own.stop()
            for link in self._running:
                link.send(Stop())

    def _receive(self, link: Link) -> None:
        message = checked(link, link.receive())
        self._running[link] = time.monotonic()
        if isinstance(message, Chunk):
            link.write_chunk(
                message, self._logs / node_folder(link) if message.is_log else self._folder
            )
        elif isinstance(message, Events):
            with self._events_file.open("ab", buffering=0) as events:
                events.write(message.lines)
        elif isinstance(message, Ended):
            del self._running[link]
            # Without a launcher, a twin never ends by itself.
            is_failure = not message.result.ok or not self._start.team["has_launcher"]
            if is_failure and not self._has_stopped:
                self._failed = self._failed or (link, message)
                self._stop_at = min(self._stop_at, time.monotonic() + _PATIENCE_SECONDS)
