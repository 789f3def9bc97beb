"""Building a wheel, with the project's own command or through its build backend.

We call the backend ourselves because pip and build do that in a temporary environment. Its random
path gets into compiler command lines, and defeats ccache.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller, HookMissing

from cardrun.base.errors import BuildFailed, Unavailable, UsageError
from cardrun.envs.runner_faults import is_runner_fault
from cardrun.envs.venv import Venv
from cardrun.process.run import Shell
from cardrun.wheels.build.observing import hooked

# What pip uses where pyproject.toml does not say.
_DEFAULT_BACKEND = "setuptools.build_meta:__legacy__"
_DEFAULT_REQUIREMENTS = ["setuptools>=40.8"]


def build_requirements(pyproject: Mapping[str, Any]) -> list[str]:
    build_system = pyproject.get("build-system", {})
    if isinstance(build_system, dict):
        requires = build_system.get("requires", _DEFAULT_REQUIREMENTS)
        if isinstance(requires, list) and all(isinstance(item, str) for item in requires):
            return requires

    raise UsageError("In pyproject.toml, build-system.requires must be a list of strings.")


def build_with_command(shell: Shell, venv: Venv, command: str) -> None:
    _run(shell, venv, ["/bin/sh", "-c", command])


def build_with_backend(
    shell: Shell,
    venv: Venv,
    pyproject: Mapping[str, Any],
    install: Callable[[Shell, Sequence[str]], None],
) -> list[str]:
    """Leave a wheel in dist/. Return what the backend has asked for, and `install` has added."""
    build_system = pyproject.get("build-system", {})
    backend = build_system.get("build-backend", _DEFAULT_BACKEND)

    try:
        hooks = BuildBackendHookCaller(
            source_dir=str(shell.cwd),
            build_backend=backend,
            backend_path=build_system.get("backend-path"),
            runner=partial(_run_hook, shell, venv),
            python_executable=str(venv.python),
        )
        further_requirements = list(hooks.get_requires_for_build_wheel())
        if further_requirements:
            install(shell, further_requirements)
        hooks.build_wheel(str(shell.cwd / "dist"))
    except (BackendUnavailable, HookMissing, ValueError) as error:
        last_line = str(error).strip().splitlines()[-1]
        raise BuildFailed(
            f"The build backend {backend} cannot be used: {last_line}\n"
            "Check [build-system] in pyproject.toml."
        ) from error
    return further_requirements


def _run_hook(
    shell: Shell,
    venv: Venv,
    cmd: Sequence[str],
    cwd: str | None = None,
    extra_environ: Mapping[str, str] | None = None,
) -> None:
    """pyproject_hooks calls this, with arguments of these names."""
    _python, script, _hook, control_folder = cmd

    container = shell.container
    if container:
        container = container.mounting(script, read_only=True).mounting(control_folder)

    env = {**shell.env, **(extra_environ or {})}
    _run(replace(shell, env=env, container=container), venv, cmd)


def _run(shell: Shell, venv: Venv, argv: Sequence[str]) -> None:
    with hooked(venv):
        result = shell.run(*argv)
    if result.ok:
        return

    message = f"The build {result.cause(shell.timeout)}:\n{shell.tail()}\nLog: {shell.log}"
    if is_runner_fault(shell):
        raise Unavailable(message)
    raise BuildFailed(message)
