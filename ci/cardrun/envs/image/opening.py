"""Making an image fit for a job: lifting the engine's limits, and running as our user.

Vendors' images are made for root. Their caches, and sometimes their Python, are closed to others.
"""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable
from cardrun.base.files import atomic_write
from cardrun.base.hashing import digest
from cardrun.base.tools import ToolTimeout
from cardrun.config.job_settings import JobSettings
from cardrun.envs.interpreter import Interpreter, command_in_image, find_interpreter_in_image
from cardrun.process import keeper
from cardrun.process.container import Container, volume
from cardrun.state.folder import StateFolder

# The variables that name a folder to write to. CUDA_HOME and CCACHE_PATH, for example, do not.
_WRITTEN_FOLDER = re.compile(
    r"\w*CACHE(_?(DIR|HOME|ROOT|FOLDER|PREFIX))?|\w+_CACHE_PATH|XDG_\w+_HOME|XDG_RUNTIME_DIR"
    r"|(HF|TORCH|TRITON)_HOME|TORCH_EXTENSIONS_DIR|MPLCONFIGDIR|VLLM_CONFIG_ROOT"
    r"|FLASHINFER_WORKSPACE_BASE|MIOPEN_USER_DB_PATH|(\w+_)?TMPDIR"
)
# If one of these holds something, it is models or settings that the job is meant to read.
_READ_FOLDER = re.compile(
    r"(HF|HUGGINGFACE|TRANSFORMERS|MODELSCOPE|TIKTOKEN)_\w+|TORCH_HOME|XDG_(CONFIG|DATA)_HOME"
)
_USERS_FILE = "/etc/passwd"

# The limits that an engine has accepted, by its path and the user's options.
_accepted_limits: dict[tuple[str, ...], list[str]] = {}


@dataclass(frozen=True)
class Image:
    container: Container
    interpreter: Interpreter
    # The variables that the image sets.
    environ: dict[str, str]
    # New values for those of them that name a folder that our user cannot use.
    moved: Mapping[str, str]
    # Folders of the host whose files are mounted, and missing in the container.
    unseen: list[str]


@dataclass(frozen=True)
class _ImageAnswer:
    """What probe.py prints."""

    uid: int
    gid: int
    unwritable: list[str]
    filled: list[str]
    may_miss_python: bool
    closed_on_path: list[str]
    # The image's list of users, if ours is not in it.
    users: str | None


def open_image(
    container: Container, settings: JobSettings, state: StateFolder, user: str, console: Console
) -> Image:
    try:
        image = _start_with_limits(container, settings, console)
    except Unavailable as error:
        if not container.runs_as_root and (python := _python_of_root(container, settings)):
            raise Unavailable(_closed_python_message(python, settings)) from error
        raise
    if image.unseen:
        raise Unavailable(
            f"The container engine's daemon does not see what is in {', '.join(image.unseen)}. "
            "If it runs in another container, both need the same paths for 'mounts', for cardrun "
            "itself, and for TMPDIR and CARDRUN_CACHE_DIR. Share those, or move them."
        )
    if container.runs_as_root:
        return image

    access = _probe(image, settings)
    if access.may_miss_python:
        _check_same_python(image, settings, console)

    container = _with_user_entry(image.container, access, state, user)
    moved = _moved_folders(access, state.container_home)
    if access.closed_on_path:
        # With such a folder, a missing program raises PermissionError, which PyTorch lets through.
        folders = image.environ["PATH"].split(":")
        moved["PATH"] = ":".join(item for item in folders if item not in access.closed_on_path)
    return replace(image, container=container, moved=moved)


def _start(container: Container, settings: JobSettings) -> Image:
    assert settings.image is not None
    with TemporaryDirectory(prefix="cardrun-") as folder:
        # Each later command mounts such a folder, and the keeper.
        Path(folder, "sample").touch()
        trial = container.mounting(folder, keeper.__file__, read_only=True)
        interpreter, environ, missing = find_interpreter_in_image(
            trial, settings.image, settings.python
        )
        # Another program may have removed a file of a shared folder meanwhile.
        unseen = sorted({str(path.parent) for path in missing if os.path.lexists(path)})

    container = replace(container, python=interpreter.executable)
    return Image(container, interpreter, environ, moved={}, unseen=unseen)


def _start_with_limits(container: Container, settings: JobSettings, console: Console) -> Image:
    """Only a start shows which limits an engine may lift, and none is worth a failed job."""
    key = (container.engine.path, *container.user_options)
    wanted = _accepted_limits.get(key, container.wanted_limits())
    try:
        return _start(container.adding(*wanted), settings)
    except Unavailable as error:
        if not wanted or isinstance(error.__cause__, ToolTimeout):
            raise

    image = _start(container, settings)
    accepted: list[str] = []
    for option in wanted:
        try:
            image = _start(container.adding(*accepted, option), settings)
        except Unavailable:
            console.say(f"The container engine refuses {option}, so its own limit stays.")
        else:
            accepted.append(option)

    _accepted_limits[key] = accepted
    return image


def _python_of_root(container: Container, settings: JobSettings) -> str | None:
    as_root = replace(container, user_options=[*container.user_options, "--user=0:0"])
    try:
        return _start(as_root, settings).interpreter.executable
    except Unavailable:
        return None


def _check_same_python(image: Image, settings: JobSettings, console: Console) -> None:
    """The search of PATH passes over a Python that we cannot run, and takes the next one."""
    python = _python_of_root(image.container, settings)
    if python in (None, image.interpreter.executable):
        return

    message = _closed_python_message(str(python), settings)
    if settings.system_site_packages:
        raise Unavailable(message)
    console.warn(f"{message} This job uses {image.interpreter.executable}.")


def _closed_python_message(python: str, settings: JobSettings) -> str:
    return (
        f"Only root can run {python} in the image {settings.image}, and jobs run as your user. "
        "Open its folders to all users in the image, as with `RUN chmod a+rx /root`, or use a "
        "rootless engine, or set 'python' to the path of another interpreter."
    )


def _probe(image: Image, settings: JobSettings) -> _ImageAnswer:
    names = []
    for name, value in image.environ.items():
        if _WRITTEN_FOLDER.fullmatch(name) and value.startswith("/"):
            names.append(name)

    container = image.container
    program = Path(__file__).with_name("probe.py").read_text(encoding="utf-8")
    arguments = ["-I", "-S", "-c", program, command_in_image(settings.python), *names]
    try:
        output = container.engine.ask(*container.arguments(container.python, *arguments))
        return _ImageAnswer(**json.loads(output.rpartition("\n")[2]))
    except (Unavailable, ValueError) as error:
        raise Unavailable(f"The image {settings.image} cannot be examined: {error}.") from error


def _moved_folders(access: _ImageAnswer, home: Path) -> dict[str, str]:
    moved = {}
    for name in access.unwritable:
        if name.endswith("TMPDIR"):
            moved[name] = "/tmp"  # The path of a socket in it must be short.
        elif name not in access.filled or not _READ_FOLDER.fullmatch(name):
            folder = home / ".cache" if name == "XDG_CACHE_HOME" else home / ".cache" / name.lower()
            folder.mkdir(parents=True, exist_ok=True)
            moved[name] = str(folder)
    return moved


def _with_user_entry(
    container: Container, access: _ImageAnswer, state: StateFolder, user: str
) -> Container:
    """Libraries look our user up by number, and fail if the image does not list it."""
    options = [*container.added_options, *container.user_options]
    if access.users is None or any(_USERS_FILE in option for option in options):
        return container

    entry = f"{user}:x:{access.uid}:{access.gid}::{state.container_home}:/bin/sh"
    lines = [line.encode("latin-1") for line in access.users.split("\n") if line]
    lines.append(entry.encode(errors="surrogateescape"))

    file = state.container_accounts(digest(access.users, entry))
    with atomic_write(file) as draft:
        draft.write_bytes(b"\n".join(lines) + b"\n")
        draft.chmod(0o644)
    return container.adding(volume(file, _USERS_FILE, "ro"))
