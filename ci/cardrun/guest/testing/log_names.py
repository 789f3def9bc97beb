"""The name of a server's log, which tells the host whose server it was, even after a crash."""

import re
import zlib

_SERVER_LOG = re.compile(r"server-\d+-(?P<tag>[0-9a-f]{8})-\w+\.log$")


def owner_tag(owner: str) -> str:
    """`owner` is the id of a test, or of the file whose tests share the server."""
    return f"{zlib.crc32(owner.encode(errors='replace')):08x}"


def server_log_prefix(port: int, owner: str) -> str:
    return f"server-{port}-{owner_tag(owner)}-"


def tag_in(path: str) -> str | None:
    match = _SERVER_LOG.search(path)
    return match["tag"] if match else None
