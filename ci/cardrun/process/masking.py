"""Replacing secrets with stars in what commands print, since logs and results are published."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

# Shorter values would match ordinary text.
_MIN_SECRET_LENGTH = 8
_BLOCK_SIZE = 1 << 20

_URL_USER = re.compile(rb"""(?P<before>://)(?P<secret>[^\s/@"'<>,]+)(?=@)""")
# Other parameters stay, since a reader needs to see the request that failed.
_URL_SECRET_PARAMETER = re.compile(
    rb"""(?P<before>
            [?&]
            (?i:
                (?:amp;)?                       # XML and HTML write & as &amp;.
                (?: [\w-]*(?:signature|credential|secret|-token)
                  | sig
                  | authorization
                  | (?:access_|auth_|private_)?token
                  | api_?key
                )
            )
            =
        )
        (?P<secret>[^\s&"'<>\]]+)
    """,
    re.VERBOSE,
)


class Secrets:
    """Masks the given values, and the passwords, tokens and signatures in any URL."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        # Each line of a value counts by itself, since a log may indent or split them.
        lines = set()
        for value in values:
            for line in value.splitlines():
                lines.add(os.fsencode(line.strip()))

        # The longest come first, since one secret may contain another.
        long_lines = [line for line in lines if len(line) >= _MIN_SECRET_LENGTH]
        self._values = sorted(long_lines, key=len, reverse=True)

    def masked(self, text: str) -> str:
        if not text:
            return text
        return self._mask(text.encode(errors="replace")).decode(errors="replace")

    def mask_file(self, path: Path) -> None:
        """Mask a file in place, which needs no room on the disk."""
        # A link may lead to a file that is not ours.
        if path.is_symlink() or not path.is_file():
            return
        if not os.access(path, os.R_OK | os.W_OK):
            return

        with path.open("r+b") as file:
            # Each block goes on to the end of its line, so that no secret is cut in two.
            while block := file.read(_BLOCK_SIZE) + file.readline(_BLOCK_SIZE):
                masked = self._mask(block)
                if masked != block:
                    file.seek(-len(block), os.SEEK_CUR)
                    file.write(masked)

    def _mask(self, text: bytes) -> bytes:
        """Return a text of the same length, which `mask_file` relies on."""
        for value in self._values:
            text = text.replace(value, b"*" * len(value))

        text = _URL_USER.sub(_mask_match, text)
        return _URL_SECRET_PARAMETER.sub(_mask_match, text)


def _mask_match(match: re.Match[bytes]) -> bytes:
    return match["before"] + b"*" * len(match["secret"])
