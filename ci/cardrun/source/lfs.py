"""Git LFS, which leaves a small pointer in the place of each file that it has not fetched."""

import os
import re
import stat
from collections.abc import Mapping

from cardrun.source.git import Git

_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n"
    rb"(ext-.*\n)*oid sha256:[0-9a-f]{64}\r?\nsize "
)
# Only files of these sizes are opened. A plain pointer has about 130 bytes, and an extension of
# Git LFS adds about 90.
_POINTER_SIZES = range(120, 260)


def uses_lfs(git: Git) -> bool:
    """Tell whether any .gitattributes of the repository hands files to Git LFS."""
    attributes = ":(top,glob)**/.gitattributes"
    return git.run("grep", "--quiet", "--untracked", "-E", "^[^#]*filter=lfs", "--", attributes).ok


def find_pointers(root: str, statuses: Mapping[str, os.stat_result]) -> dict[str, str]:
    """Each pointer among these files, with a remedy."""
    names = [name for name, status in statuses.items() if _is_pointer(root, name, status)]
    return dict.fromkeys(names, "It is a Git LFS pointer. Run in the checkout: `git lfs pull`.")


def _is_pointer(root: str, name: str, status: os.stat_result) -> bool:
    if status.st_size not in _POINTER_SIZES or not stat.S_ISREG(status.st_mode):
        return False

    with open(os.path.join(root, name), "rb", buffering=0) as file:
        return _POINTER.match(file.read()) is not None
