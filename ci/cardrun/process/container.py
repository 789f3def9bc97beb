"""Running commands in an image, through docker or podman.

Every command gets a container of its own, in which our folders lie at their paths on the host.
"""

import os
import re
import resource
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from string import Template

from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.tools import ToolTimeout, run_tool

_ENGINES = ("docker", "podman")
_ENGINE_TIMEOUT = 120.0
_MAX_ERROR_LENGTH = 400
_VOLUME = re.compile(r"(-v|--volume)=?(?P<source>/[^:]*):(?P<target>[^:]+)(:.*)?")
_MOUNT = re.compile(
    r"--mount=(?=.*\b(src|source)=(?P<source>/[^,]*))(?=.*\b(dst|destination|target)=(?P<target>[^,]+)).*"
)
# For each default option, these are the user's options beside which an engine would refuse it.
_CONFLICTS = {
    "--network": ("--network", "--net"),
    "--shm-size": ("--shm-size", "--ipc"),
    "--user": ("--user", "-u", "--userns"),
}
# podman's default is 2,048 threads. Its versions disagree on how to say "no limit".
_MAX_THREADS = 1 << 20


@dataclass(frozen=True)
class Engine:
    path: str
    # The client's variables, which say where its daemon and its settings are.
    environ: Mapping[str, str]
    is_podman: bool = False
    is_rootless: bool = False
    uses_selinux: bool = False

    def ask(self, *arguments: str) -> str:
        """Return the output of a short command. An error's message fits inside a sentence."""
        command = f"{os.path.basename(self.path)} {arguments[0]}"
        try:
            result = run_tool([self.path, *arguments], env=self.environ, timeout=_ENGINE_TIMEOUT)
        except ToolTimeout as error:
            raise ToolTimeout(f"`{command}` gave no answer in {_ENGINE_TIMEOUT:g} s") from error

        if not result.ok:
            cause = result.error_text[-_MAX_ERROR_LENGTH:].rstrip(".")
            raise Unavailable(f"`{command}` failed: {cause}")
        return result.output.strip()

    def image_id(self, image: str) -> str | None:
        """Return None if the image is not on this machine."""
        try:
            image_id = self.ask("image", "inspect", "--format={{.Id}}", "--", image)
        except Unavailable:
            return None
        return image_id.removeprefix("sha256:")


def find_engine(wanted: str | None, environ: Mapping[str, str]) -> Engine:
    """Find the first engine that works. Hosts with podman often have a docker without a daemon."""
    names = (wanted,) if wanted else _ENGINES

    causes = []
    for name in names:
        path = shutil.which(name, path=environ.get("PATH"))
        if not path:
            causes.append(f"{name} is not on PATH")
            continue

        try:
            return _inspect_engine(path, environ)
        except Unavailable as error:
            causes.append(str(error))

    raise Unavailable(
        f"'image' needs a container engine: {'; '.join(causes)}. Install docker or podman and let "
        "this user use it, or set CARDRUN_IMAGE=none to run on the host."
    )


def _inspect_engine(path: str, environ: Mapping[str, str]) -> Engine:
    engine = Engine(path=path, environ=environ)

    # The name says nothing, since podman may be installed as docker.
    if "podman" in engine.ask("--version").lower():
        fields = "{{.Host.Security.Rootless}} {{.Host.Security.SELinuxEnabled}}"
        rootless, _, selinux = engine.ask("info", f"--format={fields}").partition(" ")
        return replace(
            engine, is_podman=True, is_rootless=rootless == "true", uses_selinux=selinux == "true"
        )

    security_options = engine.ask("info", "--format={{.SecurityOptions}}")
    if security_options in ("", "[]"):
        # Before docker 28.1, `info --format` succeeds without a daemon. This command does not.
        engine.ask("version", "--format={{.Server.Version}}")

    return replace(
        engine,
        is_rootless="rootless" in security_options,
        uses_selinux="selinux" in security_options,
    )


@dataclass(frozen=True)
class Container:
    """How to start a container. The methods that add to it return a copy."""

    engine: Engine
    # This is an id, so that a tag which moves meanwhile changes nothing.
    image: str
    shm_size: str
    # The options of `run` that the user's settings give.
    user_options: Sequence[str] = ()
    # The options of `run` that cardrun adds.
    added_options: Sequence[str] = ()
    # The image's Python, which runs the keeper.
    python: str = ""

    def adding(self, *options: str) -> "Container":
        return replace(self, added_options=[*self.added_options, *options])

    @property
    def runs_as_root(self) -> bool:
        """Whether that is certain. The user's options may choose any user."""
        return "--user=0:0" in self._default_options()

    def wanted_limits(self) -> list[str]:
        """The options that lift limits for a start on many cards. An engine may refuse them."""
        options = []
        if self.engine.is_podman and not self._user_sets("--pids-limit"):
            options.append(f"--pids-limit={_MAX_THREADS}")

        if not self._user_sets("--ulimit", "memlock=", "host"):
            # NCCL pins memory. Only root may go above the hard limit.
            limit = -1
            if self.engine.is_rootless:
                _, limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)
            options.append(f"--ulimit=memlock={limit}:{limit}")
        return options

    def mounting(self, *paths: str | Path, read_only: bool = False) -> "Container":
        mode = "ro" if read_only else ""
        volumes = [volume(path, path, mode) for path in paths]
        return self.adding(*volumes)

    def samples_of_mounts(self) -> dict[str, Path]:
        """For each mount, a path that is missing if the engine has put an empty folder there.

        An engine does that for a source that its daemon lacks. The values are the host's paths.
        """
        mounts = {
            mount["target"]: Path(mount["source"])
            for mount in filter(None, map(_VOLUME.fullmatch, self.added_options))
            if not mount["target"].startswith("/sys/")  # An engine hides some of those.
        }
        samples: dict[str, Path] = {}
        for target, source in mounts.items():
            entries = [source] if source.is_file() else source.glob("*")
            # The engine makes the path of another mount in any case.
            paths = ((f"{target}/{entry.name}", entry) for entry in entries)
            samples.update(islice((pair for pair in paths if pair[0] not in mounts), 1))
        return samples

    def with_devices(
        self, files: Sequence[str], cdi: str | None, ids: Sequence[str]
    ) -> "Container":
        """Pass cards in. `ids` name them to the vendor's toolkit, whose CDI kind is `cdi`."""
        options = [f"--device={file}" for file in files]

        if cdi and self.engine.is_podman:
            options += [f"--device={cdi}={card_id}" for card_id in ids]
        elif cdi:
            # docker reads the value as CSV, so a list with commas needs these quotes.
            options.append(f'--gpus="device={",".join(ids)}"')

        if not self.engine.is_rootless:
            # Groups go by number, since the image's video and render groups need not be the host's.
            options += [f"--group-add={group}" for group in _device_groups(files)]
        elif self.engine.is_podman and files:
            options.append("--group-add=keep-groups")

        return self.adding(*options)

    def arguments(self, program: str, *arguments: str) -> list[str]:
        """Build the engine's arguments that run a program."""
        words = ["run", "--rm", "--stop-timeout=0", f"--entrypoint={program}"]
        if self.engine.is_podman:
            # podman would pass the host's proxy variables on.
            words.append("--http-proxy=false")

        words += self._default_options()
        # An engine refuses a folder that is mounted twice, so repeats are dropped.
        words += dict.fromkeys(self.added_options)
        words += self.user_options
        return [*words, self.image, *arguments]

    def _default_options(self) -> list[str]:
        # A rootless engine maps root to its user. Either way, the files that are written are ours.
        user = "0:0" if self.engine.is_rootless else f"{os.getuid()}:{os.getgid()}"
        defaults = {
            # Leased ports are the host's, and so are proxies on its loopback.
            "--network": "host",
            "--shm-size": self.shm_size,
            "--user": user,
        }
        set_by_user = {option.partition("=")[0] for option in self.user_options}

        options = []
        for name, value in defaults.items():
            if set_by_user.isdisjoint(_CONFLICTS[name]):
                options.append(f"{name}={value}")

        # SELinux denies mounts without a container's label, and relabelling changes users' files.
        if self.engine.uses_selinux and not self._user_sets("--security-opt", "label"):
            options.append("--security-opt=label=disable")
        return options

    def _user_sets(self, name: str, *value_starts: str) -> bool:
        """Whether the user gives an option, with a value that starts with one of these if any."""
        starts = tuple(f"{name}={start}" for start in value_starts or [""])

        # An option's value may be the next word.
        pairs = [f"{word}={following}" for word, following in pairwise(self.user_options)]
        return any(option.startswith(starts) for option in (*self.user_options, *pairs))


def volume(source: str | Path, target: str | Path, options: str = "") -> str:
    """Build the option that mounts `source` at `target`."""
    if ":" in str(source) or ":" in str(target):
        raise UsageError(
            f"{source} cannot be mounted in a container, because its path has a colon."
        )

    if options:
        return f"--volume={source}:{target}:{options}"
    return f"--volume={source}:{target}"


def declared_volume(mount: str, project: Path, environ: Mapping[str, str], home: Path) -> str:
    """Build the option for an item of the setting 'mounts', which is SOURCE[:TARGET][:OPTIONS].

    In TARGET, ~ is the container's `home`.
    """
    source, target, options = _split_mount(mount, home)
    try:
        source = _expand_path(source, project, environ)
        target = _expand_path(target, project, environ)
    except (KeyError, ValueError) as error:
        raise UsageError(f"'mounts' names {mount}, with a variable that is not set.") from error

    if "create" in options:
        os.makedirs(source, exist_ok=True)

    # An engine would create a missing source or target as an empty folder that belongs to root.
    if not os.path.exists(source):
        raise Unavailable(
            f"'mounts' names {source}, which this machine lacks. Create or mount it; for a cache, "
            "add the option :create."
        )
    if os.path.isdir(source) and Path(target).is_relative_to(home):
        os.makedirs(target, exist_ok=True)

    engine_options = [option for option in options if option != "create"]
    return volume(source, target, ",".join(engine_options))


def _split_mount(mount: str, home: Path) -> tuple[str, str, list[str]]:
    source, *rest = mount.split(":")

    target = source
    if rest and rest[0].startswith(("/", "~", "$")):
        target = rest.pop(0)
        if target == "~" or target.startswith("~/"):
            target = str(home) + target.removeprefix("~")

    options = rest[0].split(",") if rest else []
    return source, target, options


def _expand_path(path: str, project: Path, environ: Mapping[str, str]) -> str:
    expanded = os.path.expanduser(Template(path).substitute(environ))
    return os.path.normpath(project / expanded)


def _device_groups(files: Sequence[str]) -> list[int]:
    """List the groups, except root's, that own these devices or the devices in these folders."""
    groups = set()
    for file in files:
        host_path = Path(file.partition(":")[0])
        for path in (host_path, *host_path.glob("*")):
            if path.is_char_device():
                groups.add(path.stat().st_gid)

    groups.discard(0)
    return sorted(groups)


def on_host(path: Path, container: Container | None) -> Path | None:
    """Where the host has a path that a command sees. None if that lies in the image."""
    if container is None:
        return path

    options = [*container.added_options, *container.user_options]
    options += [f"{word}={value}" for word, value in pairwise(container.user_options)]
    mounts = {}
    for option in options:
        if parts := _VOLUME.fullmatch(option) or _MOUNT.fullmatch(option):
            mounts[Path(parts["target"])] = Path(parts["source"])

    target = next((folder for folder in (path, *path.parents) if folder in mounts), None)
    return mounts[target] / path.relative_to(target) if target else None
