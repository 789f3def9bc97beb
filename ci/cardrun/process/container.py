"""Running commands in an image, through docker or podman.

Every command gets a container of its own, in which our folders lie at their paths on the host.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template

from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.text import redact

_ENGINES = ("docker", "podman")
_PATIENCE = 120.0
# An option of ours, and the user's options beside which an engine would refuse it.
_RIVALS = {
    "--network": ("--network", "--net"),
    "--shm-size": ("--shm-size", "--ipc"),
    "--user": ("--user", "-u", "--userns"),
}


@dataclass(frozen=True)
class Engine:
    path: str
    # The client's variables, which say where its daemon and its settings are.
    environ: Mapping[str, str]
    is_podman: bool = False
    is_rootless: bool = False

    def ask(self, *arguments: str) -> str:
        shown = f"{os.path.basename(self.path)} {arguments[0]}"
        try:
            done = subprocess.run(
                [self.path, *arguments],
                env=self.environ,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PATIENCE,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise Unavailable(f"`{shown}` gave no answer in {_PATIENCE:g} s") from None
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())[-400:]
            raise Unavailable(f"`{shown}` failed: {redact(said).rstrip('.')}")
        return os.fsdecode(done.stdout).strip()

    def image_id(self, image: str) -> str | None:
        """None if the image is not on this machine."""
        try:
            found = self.ask("image", "inspect", "--format={{.Id}}", "--", image)
        except Unavailable:
            return None
        return found.removeprefix("sha256:")


def find_engine(wanted: str | None, environ: Mapping[str, str]) -> Engine:
    """The first that works. A docker client without a daemon is common beside podman."""
    causes = []
    for name in [wanted] if wanted else _ENGINES:
        if not (path := shutil.which(name, path=environ.get("PATH"))):
            causes.append(f"{name} is not on PATH")
            continue
        try:
            engine = Engine(path, environ)
            podman = "podman" in engine.ask("--version").lower()  # It may be called docker.
            fact = "{{.Host.Security.Rootless}}" if podman else "{{.SecurityOptions}}"
            said = engine.ask("info", f"--format={fact}")
            return Engine(path, environ, podman, said == "true" or "rootless" in said)
        except Unavailable as cause:
            causes.append(str(cause))
    raise Unavailable(
        f"'image' needs a container engine: {'; '.join(causes)}. Install docker or podman and let "
        "this user use it, or set CARDRUN_IMAGE=none to run on the host."
    )


@dataclass(frozen=True)
class Container:
    engine: Engine
    # An id, so that a tag which moves meanwhile changes nothing.
    image: str
    shm_size: str
    # The user's own.
    options: Sequence[str] = ()
    ours: Sequence[str] = ()
    # The image's Python, which runs the keeper.
    python: str = ""

    def mounting(self, *paths: str | Path, read_only: bool = False) -> "Container":
        return self.adding(*(volume(path, path, "ro" if read_only else "") for path in paths))

    def with_devices(
        self, files: Sequence[str], cdi: str | None, ids: Sequence[str]
    ) -> "Container":
        """`ids` name the cards to the vendor's container toolkit, whose CDI kind is `cdi`."""
        options = [f"--device={each}" for each in files]
        if cdi and self.engine.is_podman:
            options += [f"--device={cdi}={each}" for each in ids]
        elif cdi:
            options.append(f'--gpus="device={",".join(ids)}"')  # The quotes are docker's, as CSV.
        if not self.engine.is_rootless:
            # By number, since the image's video and render groups need not be the host's.
            options += [f"--group-add={each}" for each in _groups(files)]
        elif self.engine.is_podman and files:
            options.append("--group-add=keep-groups")
        return self.adding(*options)

    def adding(self, *options: str) -> "Container":
        return replace(self, ours=[*self.ours, *options])

    def arguments(self, program: str, *arguments: str) -> list[str]:
        """The engine's arguments that run a program."""
        defaults = {
            # Leased ports are the host's, and so are proxies on its loopback.
            "--network": "host",
            "--shm-size": self.shm_size,
            # A rootless engine maps root to its user. Either way, what is written is ours.
            "--user": "0:0" if self.engine.is_rootless else f"{os.getuid()}:{os.getgid()}",
        }
        theirs = {each.partition("=")[0] for each in self.options}
        return [
            *("run", "--rm", "--stop-timeout=0", f"--entrypoint={program}"),
            *["--http-proxy=false"] * self.engine.is_podman,  # It would pass the host's on.
            *(
                f"{name}={text}"
                for name, text in defaults.items()
                if theirs.isdisjoint(_RIVALS[name])
            ),
            *dict.fromkeys(self.ours),
            *(*self.options, self.image, *arguments),
        ]


def volume(source: str | Path, target: str | Path, options: str = "") -> str:
    if ":" in f"{source}{target}":
        raise UsageError(
            f"{source} cannot be mounted in a container, because its path has a colon."
        )
    return f"--volume={source}:{target}:{options}".removesuffix(":")


def declared_volume(mount: str, project: Path, environ: Mapping[str, str], home: Path) -> str:
    """An item of the setting 'mounts'. In its second part, ~ is the container's `home`."""
    source, *rest = mount.split(":")
    target = (
        re.sub(r"^~(?=/|$)", lambda _: str(home), rest.pop(0))
        if rest and rest[0][0] in "/~$"
        else source
    )
    try:
        here, there = (
            os.path.normpath(project / os.path.expanduser(Template(each).substitute(environ)))
            for each in (source, target)
        )
    except (KeyError, ValueError):
        raise UsageError(f"'mounts' names {mount}, with a variable that is not set.") from None
    options = rest[0].split(",") if rest else []
    if "create" in options:
        os.makedirs(here, exist_ok=True)
    if not os.path.exists(here):  # docker would make it, empty and root's.
        raise Unavailable(
            f"'mounts' names {here}, which this machine lacks. Create or mount it; for a cache, "
            "add the option :create."
        )
    if os.path.isdir(here) and Path(there).is_relative_to(home):
        os.makedirs(there, exist_ok=True)  # Or the engine would make it, as root.
    return volume(here, there, ",".join(each for each in options if each != "create"))


def _groups(files: Sequence[str]) -> list[int]:
    paths = [Path(each.partition(":")[0]) for each in files]
    nodes = [node for path in paths for node in (path, *path.glob("*")) if node.is_char_device()]
    return sorted({node.stat().st_gid for node in nodes} - {0})
