"""Runs in an image, as the job's user, and prints what that user can do there.

Its arguments are the command that names the job's Python, and variables that name folders.
"""

import json
import os
import pwd
import sys


def is_writable(folder: str) -> bool:
    """Whether we can create the folder, or write to it and to what root may have put there."""
    if not os.path.exists(folder):
        parent = os.path.dirname(folder)
        while not os.path.exists(parent):
            parent = os.path.dirname(parent)
        return os.access(parent, os.W_OK | os.X_OK)

    paths = [os.path.join(folder, name) for name in entries(folder) if name != "lost+found"]
    subfolders = [path for path in paths if os.path.isdir(path)]
    return all(os.access(path, os.W_OK) for path in (folder, *subfolders))


def entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def passes_over_closed_folder(command: str) -> bool:
    """Whether the search of PATH came to a place that only root may look into."""
    for folder in os.get_exec_path():
        try:
            os.stat(os.path.join(folder, command))
        except PermissionError:
            return True
        except OSError:
            continue
        return False
    return False


def is_closed(folder: str) -> bool:
    try:
        os.stat(os.path.join(folder, "."))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def users_if_ours_is_missing() -> str | None:
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        return read("/etc/passwd")
    return None


def read(path: str) -> str:
    try:
        with open(path, encoding="latin-1") as file:
            return file.read()
    except OSError:
        return ""


def main() -> None:
    command, *names = sys.argv[1:]
    facts = {
        "uid": os.getuid(),
        "gid": os.getgid(),
        "unwritable": [name for name in names if not is_writable(os.environ[name])],
        "filled": [name for name in names if entries(os.environ[name])],
        "may_miss_python": passes_over_closed_folder(command),
        "closed_on_path": [folder for folder in os.get_exec_path() if is_closed(folder)],
        "users": users_if_ours_is_missing(),
    }
    print(json.dumps(facts))


if __name__ == "__main__":
    main()
