"""Finding a variable of the test process, in a descendant that was started without it."""

import os


def inherited_variable(name: str) -> str | None:
    """Its value in this process, or else in the nearest ancestor that was started with it."""
    if name in os.environ:
        return os.environ[name]

    start = f"{name}=".encode()
    pid = os.getppid()
    try:
        while pid > 1:
            with open(f"/proc/{pid}/environ", "rb") as file:
                for variable in file.read().split(b"\0"):
                    if variable.startswith(start):
                        return os.fsdecode(variable.removeprefix(start))
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = int(file.read().rpartition(b")")[2].split()[1])
    except OSError:
        pass
    return None
