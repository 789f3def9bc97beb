"""Telling whether a CI service's run tests other code than that of the branch which it names.

Such a run is kept apart like a pull request, so that it never leaves anything for the branch.
"""

import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable
from cardrun.base.hashing import digest
from cardrun.config.schema import Settings
from cardrun.model.keys import OWNER_KEY
from cardrun.services.detect import CiRun
from cardrun.store.records import Records
from cardrun.store.remote import Access
from cardrun.store.stores import Store

_COMMIT = re.compile(r"[0-9a-f]{7,}")


class OtherCommit(BaseException):
    """The source has turned out to be that of another commit. The command must start again."""

    def __init__(self, commit: str) -> None:
        self.commit = commit


@dataclass(frozen=True)
class _StoreOwner:
    """The repository whose runs write a store's main part."""

    FORMAT: ClassVar[int] = 1

    names: list[str]


def names_other_commit(ci: CiRun, commit: str | None) -> bool:
    """Whether a run that is not kept apart yet must be, if it tests this commit."""
    if ci.pull_request or not commit or not _COMMIT.fullmatch(ci.commit or ""):
        return False
    return not commit.startswith(ci.commit or "")


def kept_apart(
    ci: CiRun,
    commit: str | None,
    settings: Settings,
    open_store: Callable[[], Store],
    access: Access,
    console: Console,
) -> CiRun:
    """`commit` is the one whose source the run tests."""
    if names_other_commit(ci, commit):
        console.say(f"This run is kept apart like a pull request: its commit is not {ci.commit}.")
        ci = replace(ci, pull_request=f"commit-{commit}", branch=None)
    elif ci.open_pull_request and not ci.pull_request and not settings.workflow.lists(ci.branch):
        ci = replace(ci, pull_request=ci.open_pull_request, branch=None)

    try:
        owners = _owners(ci, settings, open_store, access)
    except Unavailable as error:
        console.warn(
            f"This run is kept apart, since the store's repository is unknown. {error} To name it, "
            "set 'store-repository'."
        )
    else:
        if not owners or _is_one_of(ci, owners):
            return ci
        console.say(
            f"This run is kept apart like a pull request: the store belongs to {owners[0]}. To "
            "change that, set 'store-repository'."
        )

    name = f"repository-{digest(ci.repository, ci.pull_request)}"
    return replace(ci, pull_request=name, branch=None)


def _owners(
    ci: CiRun, settings: Settings, open_store: Callable[[], Store], access: Access
) -> list[str]:
    """The names of the repository that may write the main part. Empty if any may."""
    if not ci.repository_names:
        return []
    if settings.top.store_repository:
        return [settings.top.store_repository]
    if not settings.store_is_outside:
        return []

    store = open_store()
    with tempfile.TemporaryDirectory() as scratch:
        records = Records(access, Path(scratch, "record.json"))
        owner = records.find(_StoreOwner, store, OWNER_KEY)
        if not owner and not ci.pull_request:
            records.put(store, OWNER_KEY, _StoreOwner(list(ci.repository_names)), replace=False)
            owner = records.get(_StoreOwner, store, OWNER_KEY)
    return owner.names if owner else []


def _is_one_of(ci: CiRun, owners: list[str]) -> bool:
    """A service may give a repository's URL, which ends in its name."""
    for name in ci.repository_names:
        for owner in owners:
            if re.fullmatch(rf"(?i)(.*://[^/]+/|.*@.*:)?{re.escape(owner)}(\.git)?", name):
                return True
    return False
