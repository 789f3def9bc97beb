"""Replacing secrets with stars in what commands print, since logs and results are published.

The keeper runs this file too, so it imports only the standard library.
"""

import base64
import html
import json
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import quote, quote_plus

# A shorter value would match ordinary text, so it is masked only as a word of its own.
_LONG_SECRET = 8
_SHORTEST_SECRET = 4
# pytest shows a long value as "start...end", with at most this much of it.
_LONGEST_PART = 240
_BLOCK_SIZE = 1 << 20

_SECRET_NAME = re.compile(
    r""".*( TOKEN | SECRET | PASSWORD | PASSWD | CREDENTIALS? | _JWT | _PAT
          | (API|ACCESS|PRIVATE|SECRET)_?KEY(_ID)?
    )""",
    re.VERBOSE | re.IGNORECASE,
)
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
        self.values = [value.strip() for value in values if value.strip()]

        # Each line of a value counts by itself, since a log may indent or split them.
        lines = {line.strip() for value in self.values for line in value.splitlines()}
        long_lines = [line for line in {*lines, *self.values} if len(line) >= _LONG_SECRET]
        spellings = {spelling for line in long_lines for spelling in _spellings(line)}
        # The longest come first, since one secret may contain another.
        self._long = sorted(spellings, key=len, reverse=True)
        self._lines = [os.fsencode(line) for line in long_lines]

        short = [value for value in self.values if _SHORTEST_SECRET <= len(value) < _LONG_SECRET]
        words = b"|".join(re.escape(os.fsencode(value)) for value in short)
        self._short = re.compile(rb"(?<!\w)(?:%b)(?!\w)" % words) if short else None

    def masked(self, text: str) -> str:
        if not text:
            return text
        return self._mask(text.encode(errors="replace")).decode(errors="replace")

    def mask_file(self, path: Path) -> None:
        """Mask a file in place, which needs no room on the disk."""
        # A link may lead to a file that is not ours.
        if path.is_symlink() or not path.is_file():
            return

        with path.open("r+b") as file:
            # Only a known secret is worth breaking its checksums.
            is_zip = file.peek().startswith(b"PK\x03\x04")
            # Each block goes on to the end of its line, so that no secret is cut in two.
            while block := file.read(_BLOCK_SIZE) + file.readline(_BLOCK_SIZE):
                masked = self._mask(block, with_urls=not is_zip)
                if masked != block:
                    file.seek(-len(block), os.SEEK_CUR)
                    file.write(masked)

    def publish(self, draft: Path, log: Path) -> None:
        """Mask what a command has printed, and move it to the end of its log."""
        self.mask_file(draft)
        if not log.exists():
            shutil.move(draft, log)
            return

        with draft.open("rb") as source, log.open("ab") as target:
            shutil.copyfileobj(source, target)
        draft.unlink()

    def _mask(self, text: bytes, *, with_urls: bool = True) -> bytes:
        """Return a text of the same length, which `mask_file` relies on."""
        for value in self._long:
            text = text.replace(value, b"*" * len(value))
        for line in self._lines:
            text = _mask_shortened(text, line)
        if self._short:
            text = self._short.sub(lambda match: b"*" * len(match[0]), text)

        if not with_urls:
            return text

        text = _URL_USER.sub(_mask_match, text)
        return _URL_SECRET_PARAMETER.sub(_mask_match, text)


def secrets_of(environ: Mapping[str, str], names: Collection[str] = ()) -> Secrets:
    """The values of these variables, and of those whose names say that they hold a secret."""
    values = [environ.get(name, "") for name in names]
    for name, value in environ.items():
        # A file with credentials, or a count of a model's tokens, has such a name too.
        may_be_secret = len(value) >= _LONG_SECRET and _SECRET_NAME.fullmatch(name)
        if may_be_secret and not value.isdecimal() and not os.path.exists(value):
            values.append(value)
    return Secrets(values)


def _spellings(secret: str) -> Iterator[bytes]:
    """A secret as it is, and as JSON, Python, a URL, XML and Base64 write it."""
    content = os.fsencode(secret)
    yield content
    for text in (json.dumps(secret)[1:-1], repr(secret)[1:-1], html.escape(secret)):
        yield os.fsencode(text)
    yield quote(content, safe="").encode()
    yield quote_plus(content).encode()

    # Base64 writes three bytes at a time, and the secret may start anywhere in those.
    for start in range(3):
        whole_groups = (len(content) - start) // 3 * 3
        yield base64.b64encode(content[start : start + whole_groups])


def _mask_shortened(text: bytes, secret: bytes) -> bytes:
    if secret[:_SHORTEST_SECRET] not in text and secret[-_SHORTEST_SECRET:] not in text:
        return text

    for size in reversed(range(_SHORTEST_SECRET, min(len(secret), _LONGEST_PART))):
        stars = b"*" * size
        text = text.replace(secret[:size] + b"...", stars + b"...")
        text = text.replace(b"..." + secret[-size:], b"..." + stars)
    return text


def _mask_match(match: re.Match[bytes]) -> bytes:
    return match["before"] + b"*" * len(match["secret"])
