"""Keeping texts and logs within a size. The host uses this too."""

import os
from pathlib import Path

_BYTES_PER_LINE = 2_000


def cut_middle(text: str, limit: int) -> str:
    """Keep about `limit` characters from both ends, and say how many were cut between them."""
    if len(text) <= limit:
        return text

    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half:,} characters cut ...]\n{text[-half:]}"


def read_ends(log: Path, limit: int) -> bytes:
    """Read about `limit` bytes of a log, mostly from its end, where pytest writes tracebacks."""
    with log.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        if size <= limit:
            return file.read(limit)

        start = file.read(limit // 10)
        file.seek(size - (limit - len(start)))
        end = file.read(limit - len(start))

    note = f"\n[... {size - limit:,} bytes cut; the job's folder has all of {log.name} ...]\n"
    return start + note.encode(errors="replace") + end


def last_lines(log: Path, count: int) -> str:
    text = read_ends(log, _BYTES_PER_LINE * count).decode(errors="replace")
    return "\n".join(text.splitlines()[-count:])
