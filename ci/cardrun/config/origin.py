"""Where this cardrun was installed from, so that a workflow can install the same."""

import json
import shlex
from importlib import metadata
from urllib.parse import unquote

from cardrun.base.text import redact


def own_origin() -> str | None:
    """An argument for pip. None if the installer has not recorded one."""
    try:
        origin = json.loads(metadata.distribution("cardrun").read_text("direct_url.json") or "")
    except (metadata.PackageNotFoundError, ValueError):
        return None

    url = redact(origin["url"])
    if repository := origin.get("vcs_info"):
        # The user of an ssh URL is no secret.
        url = origin["url"] if url.startswith("ssh:") else url
        return f"{repository['vcs']}+{url}@{repository['commit_id']}"
    return shlex.quote(unquote(url.removeprefix("file://"))) if url.startswith("file:") else url
