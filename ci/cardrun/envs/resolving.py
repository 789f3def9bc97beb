"""Asking uv which packages a new environment would get, and from where."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from packaging.utils import canonicalize_name
from packaging.version import Version

from cardrun.base.errors import InstallFailed, Unavailable, UsageError
from cardrun.base.hashing import digest
from cardrun.base.text import first_few, redact
from cardrun.base.toml import read_toml
from cardrun.envs.requirements import Requirements
from cardrun.envs.venv import Venv
from cardrun.model.codec import dumps, loads
from cardrun.process.run import Shell

# At a desk, an index is passed over after this long, and twice the time that it took before.
_PATIENCE_SECONDS = 10.0
_PIN = r"(?P<name>[\w.-]+)(?:==(?P<version>\S+)| @ (?P<url>.+))"
_COMPILED = re.compile(rf"(?m)^{_PIN}$(?:\n +# from (?P<index>.+))?")
_WOULD_INSTALL = re.compile(rf"(?m)^ \+ {_PIN}$")
# It says this in place of "NAME @ URL" once it has the package in its cache.
_FROM_URL = re.compile(r"(?m)==\S+ \(from (.+)\)$")
# uv names a package by its path alone if a requirement does so.
_UNNAMED = re.compile(rf"(?m)^(?!{_PIN}$)[^\s#].*")
# These undo what a project's settings may ask of its own lock files.
_COMPILE_OPTIONS = (
    *("--quiet", "--no-header", "--no-annotate", "--no-universal", "--no-generate-hashes"),
    *("--strip-extras", "--strip-markers", "--emit-index-annotation"),
)


@dataclass(frozen=True)
class ListedPackage:
    # A package has a version if it comes from an index, and else a URL.
    version: str | None
    url: str | None
    index: str | None = None


@dataclass(frozen=True)
class PackageList:
    FORMAT: ClassVar[int] = 1

    packages: dict[str, ListedPackage]
    # What it takes, besides the requirements, to install these versions.
    constraints: list[str] = field(default_factory=list)
    # The lines by which local packages were asked for, such as "-e ./lib".
    paths: list[str] = field(default_factory=list)
    # How long it took to resolve.
    seconds: float = 0.0

    @property
    def pins(self) -> list[str]:
        return [f"{name}=={item.version}" for name, item in self.packages.items() if item.version]


@dataclass(frozen=True)
class Resolver:
    venv: Venv
    shell: Shell
    requirements: Requirements
    # Unlike pip, uv would trust its copy of an index's page for ten minutes.
    refresh: Sequence[str] = ("--refresh",)

    def write(self, constraints: Sequence[str]) -> tuple[Shell, Path]:
        """Write the requirements into one file. Return it, with the shell in which uv reads it."""
        self.venv.lists.mkdir(parents=True, exist_ok=True)
        file = self.venv.lists / "requirements.txt"
        constraints_file = file.with_name("constraints.txt")
        constraints_file.write_text("\n".join(constraints), encoding="utf-8")
        lines = [*self.requirements.lines, f"-c {constraints_file.name}"]
        file.write_text("\n".join(lines), encoding="utf-8")

        env = dict(self.shell.env)
        if self.requirements.names_indexes:
            env.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")  # This is pip's way.
        return replace(self.shell, env=env), file

    def resolve(self, preferred: Sequence[str] = ()) -> PackageList:
        """`preferred` are constraints that hold only if the requirements allow them."""
        constraints = self._pins_of_closed_files()
        if preferred:
            with suppress(InstallFailed):
                return self._resolve_with_indexes_first([*constraints, *preferred])
        return self._resolve_with_indexes_first(constraints)

    def _pins_of_closed_files(self) -> list[str]:
        """Such a file gets the versions that its own indexes have. pytest need not be there."""
        lines = [f"-r {file.as_uri()}" for file in self.requirements.closed_files]
        if not lines:
            return []

        # A file's index beats that of a variable in pip, and not in uv.
        env = {name: value for name, value in self.shell.env.items() if name != "PIP_INDEX_URL"}
        env.pop("UV_DEFAULT_INDEX", None)
        requirements = replace(self.requirements, lines=lines)
        alone = replace(self, shell=replace(self.shell, env=env), requirements=requirements)
        return alone._resolve([]).pins

    def _resolve_with_indexes_first(self, constraints: list[str]) -> PackageList:
        """A package that the setting `indexes` has comes from there, though pip's way applies."""
        listed = self._resolve(constraints)
        own_indexes = {_plain(index) for index in self.venv.settings.indexes}
        if not own_indexes or not self.requirements.names_indexes:
            return listed

        def from_elsewhere(listed: PackageList) -> set[str]:
            packages = listed.packages.items()
            return {name for name, item in packages if item.index not in (None, *own_indexes)}

        options = [line for line in self.requirements.all_lines if line.startswith("--extra-index")]
        names = from_elsewhere(listed)
        asking = replace(self, requirements=Requirements([*options, *names], []))
        latest, _ = asking._compile([], "--no-deps", "--index-strategy=first-index")
        strays = {name for name in names if latest[name].index in own_indexes}
        if not strays:
            return listed

        limits = [f"{name}<={Version(latest[name].version or '').public}" for name in strays]
        listed = self._resolve([*constraints, *limits])
        if unmet := sorted(strays & from_elsewhere(listed)):
            raise InstallFailed(
                f"'indexes' has {first_few(unmet)}, but not in the version that is needed. Pin a "
                "version that it has."
            )
        return listed

    def _resolve(self, constraints: list[str]) -> PackageList:
        inherited = self.venv.inherited
        if not inherited:
            packages, paths = self._compile(constraints)
            if not paths:
                return PackageList(packages, constraints)
            own = self._dry_run(constraints)
        else:
            # Only an install can tell what is left to get, and only `compile` from where.
            own = self._dry_run(constraints)
            pins = PackageList(own).pins
            excluded = self.venv.lists / "inherited.txt"
            excluded.write_text("\n".join(inherited.packages.keys() - own.keys()))
            overrides = excluded.with_name("pins.txt")
            overrides.write_text("\n".join(pins))

            options = [f"--excludes={excluded.as_uri()}", f"--overrides={overrides.as_uri()}"]
            pinned = replace(self, requirements=self.requirements.adding(*pins))
            packages, paths = pinned._compile([], "--no-deps", *options)

        from_indexes = {name: item for name, item in packages.items() if item.version}
        packages = {name: from_indexes.get(name, item) for name, item in own.items()}
        return PackageList(packages, constraints, paths)

    def _compile(
        self, constraints: Sequence[str], *options: str
    ) -> tuple[dict[str, ListedPackage], list[str]]:
        """Return the packages with a name, and the lines of those without one."""
        shell, file = self.write(constraints)
        answer = self.venv.lists / "resolved.txt"
        answer.unlink(missing_ok=True)  # uv would prefer the versions in it.

        options = (*_COMPILE_OPTIONS, *options, f"--output-file={answer}", str(file))
        self._ask(
            partial(self.venv.pip, shell, "compile", self.venv.interpreter.executable, *options)
        )
        text = answer.read_text(encoding="utf-8")
        return _read_pins(_COMPILED, text), [line[0] for line in _UNNAMED.finditer(text)]

    def _ask(self, run_uv: Callable[..., str]) -> str:
        try:
            return run_uv(*self.requirements.options, *self.refresh)
        except InstallFailed as error:
            if "`--refresh" not in str(error):
                raise
            return run_uv(*self.requirements.options)  # It is set to work offline.

    def _dry_run(self, constraints: Sequence[str]) -> dict[str, ListedPackage]:
        shell, file = self.write(constraints)
        lines = self.requirements.all_lines
        output = self._ask(partial(self.venv.install, shell, "-r", file, lines=lines, dry_run=True))
        return _read_pins(_WOULD_INSTALL, _FROM_URL.sub(r" @ \1", output))


@dataclass(frozen=True)
class IndexPolicy:
    """When the list of an earlier run may serve in place of today's."""

    # A narrowed run at a desk does not ask the index.
    prefers_kept: bool = False
    # Any run at a desk goes on without it.
    falls_back: bool = False


def list_packages(
    resolver: Resolver, preferred: Sequence[str], policy: IndexPolicy, warn: Callable[[str], None]
) -> PackageList:
    file = resolver.venv.lists / f"{_request_id(resolver, preferred)}.json"
    try:
        kept = loads(PackageList, file.read_bytes(), file.name)
    except (OSError, Unavailable):
        kept = None
    if kept and policy.prefers_kept:
        return kept

    if kept:
        # Refreshing a local package would run its build again.
        remote = [name for name, item in kept.packages.items() if item.version]
        resolver = replace(resolver, refresh=[f"--refresh-package={name}" for name in remote])
    if kept and policy.falls_back:
        env = {"UV_HTTP_RETRIES": "0", **resolver.shell.env}
        timeout = _PATIENCE_SECONDS + 2 * kept.seconds
        resolver = replace(resolver, shell=replace(resolver.shell, env=env, timeout=timeout))

    started = time.monotonic()
    try:
        listed = resolver.resolve(preferred)
    except Unavailable:
        if not kept or not policy.falls_back:
            raise
        warn(
            "The package index is away or slow, so the packages are those of the last run. "
            "--fresh waits for it."
        )
        return kept

    file.write_text(dumps(replace(listed, seconds=time.monotonic() - started)))
    return listed


def _request_id(resolver: Resolver, preferred: Sequence[str]) -> str:
    shell = resolver.shell
    variables = {name: shell.env[name] for name in shell.env if name.startswith(("UV_", "PIP_"))}
    settings = []
    with suppress(UsageError):
        settings.append(read_toml(shell.cwd / "uv.toml"))
    with suppress(UsageError):
        settings.append(read_toml(shell.cwd / "pyproject.toml").get("tool", {}).get("uv"))

    lines = sorted(resolver.requirements.all_lines)
    return digest(
        lines, resolver.requirements.options, preferred, variables, settings, resolver.venv.identity
    )


def _read_pins(pattern: re.Pattern[str], text: str) -> dict[str, ListedPackage]:
    packages: dict[str, ListedPackage] = {}
    for pin in pattern.finditer(text):
        index = pin.groupdict().get("index")
        package = ListedPackage(pin["version"], pin["url"], index and _plain(index))
        packages[canonicalize_name(pin["name"])] = package
    return packages


def _plain(index: str) -> str:
    return redact(index).rstrip("/")
