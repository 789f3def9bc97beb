"""Reading a wheel, and building one through the standard hooks."""

import email
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller, HookMissing

from cardrun.base.errors import Failed, Unavailable, UsageError
from cardrun.envs.venv import Venv
from cardrun.process.run import Shell

_DEFAULT_BACKEND = "setuptools.build_meta:__legacy__"


@dataclass(frozen=True)
class Wheel:
    path: Path
    # Its proper file name, which a URL need not have.
    file_name: str
    name: str
    extras: list[str]
    # All that decides which other packages it brings.
    requirements: list[str]
    # What it puts into site-packages, and the checksum of each.
    files: dict[str, int]
    is_pytest_plugin: bool


def read_wheel(path: Path, shown: str) -> Wheel:
    try:
        with zipfile.ZipFile(path) as archive:
            (info,) = {
                m[1] for n in archive.namelist() if (m := re.match(r"([^/]+)\.dist-info/", n))
            }
            metadata, facts = (
                email.message_from_string(archive.read(f"{info}.dist-info/{each}").decode())
                for each in ("METADATA", "WHEEL")
            )
            points = f"{info}.dist-info/entry_points.txt"
            is_plugin = points in archive.namelist() and b"[pytest11]" in archive.read(points)
            tags = zip(*(tag.split("-") for tag in facts.get_all("Tag", [])), strict=True)
            files = {
                re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", each.filename): each.CRC
                for each in archive.infolist()
                if not each.is_dir()
            }
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, IsADirectoryError):
        raise Unavailable(f"{shown} is not a wheel, or is damaged.") from None
    return Wheel(
        path=path,
        file_name="-".join([info, *(".".join(dict.fromkeys(part)) for part in tags)]) + ".whl",
        name=canonicalize_name(metadata.get("Name", "")),
        extras=[canonicalize_name(each) for each in metadata.get_all("Provides-Extra", [])],
        requirements=[*metadata.get_all("Requires-Dist", []), metadata.get("Requires-Python", "")],
        files=files,
        is_pytest_plugin=is_plugin,
    )


def build_requirements(pyproject: Mapping[str, Any]) -> list[str]:
    system = pyproject.get("build-system", {})
    requires = system.get("requires", ["setuptools>=40.8"]) if isinstance(system, dict) else None
    if not isinstance(requires, list) or not all(isinstance(each, str) for each in requires):
        raise UsageError("In pyproject.toml, build-system.requires must be a list of strings.")
    return requires


def build_standard(
    venv: Venv,
    shell: Shell,
    pyproject: Mapping[str, Any],
    run: Callable[[Shell, Sequence[str]], None],
) -> None:
    """Leave a wheel in dist/.

    Front ends build in a temporary environment, whose random path gets into compiler command lines
    and defeats ccache. This one stays in one place.
    """

    def runner(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        _, script, _, control = cmd
        inside = shell.container and shell.container.mounting(script, read_only=True).mounting(
            control
        )
        run(replace(shell, env={**shell.env, **(extra_environ or {})}, container=inside), cmd)

    system = pyproject.get("build-system", {})
    backend = system.get("build-backend", _DEFAULT_BACKEND)
    try:
        hooks = BuildBackendHookCaller(
            str(shell.cwd), backend, system.get("backend-path"), runner, str(venv.python)
        )
        if more := hooks.get_requires_for_build_wheel():
            venv.install(shell, *more)
        hooks.build_wheel(str(shell.cwd / "dist"))
    except (BackendUnavailable, HookMissing, ValueError) as error:
        raise Failed(
            f"The build backend {backend} cannot be used: {str(error).strip().splitlines()[-1]}\n"
            "Check [build-system] in pyproject.toml."
        ) from None
