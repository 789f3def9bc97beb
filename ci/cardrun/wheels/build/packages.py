"""The packages of a build's environment. Their list also decides whether a wheel is reused."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cardrun.config.job_settings import JobSettings
from cardrun.envs.requirements import prepare_requirements, read_with_nested
from cardrun.envs.resolving import IndexPolicy, Resolver, list_packages
from cardrun.envs.reuse import Environment
from cardrun.envs.vendor.frameworks import is_shared
from cardrun.envs.venv import Venv
from cardrun.process.run import Shell
from cardrun.source.tree import SourceTree
from cardrun.wheels.build.backend import build_requirements

# What a `build` command finds in its environment.
_TOOLS_FOR_COMMAND = ("pip", "setuptools", "wheel", "build")


def requirements_of_build(settings: JobSettings, pyproject: Mapping[str, Any]) -> list[str]:
    tools = _TOOLS_FOR_COMMAND if settings.build else build_requirements(pyproject)
    return [*tools, *settings.build_dependencies]


@dataclass(frozen=True)
class BuildPackages:
    """`further` are the requirements that the backend adds."""

    venv: Venv
    # Its folder is `build-dir` in the tree, so that no copy is needed to resolve.
    shell: Shell
    tree: SourceTree
    requirements: Sequence[str]
    # What the tests ask of the frameworks.
    preferred: Sequence[str]
    policy: IndexPolicy
    warn: Callable[[str], None]
    _environments: dict[tuple[str, ...], Environment] = field(default_factory=dict)

    def environment(self, further: Sequence[str]) -> Environment:
        key = tuple(sorted(further))
        if key not in self._environments:
            resolver = self._resolver(self.shell, further)
            listed = list_packages(resolver, self.preferred, self.policy, self.warn)
            self._environments[key] = Environment(resolver, listed, self.tree)
        return self._environments[key]

    def install(self, shell: Shell, further: Sequence[str], *, fresh: bool = False) -> None:
        """`shell` is in the build's copy of the source. Its log says what has changed."""
        environment = self.environment(further)
        upkeep = environment.upkeep(fresh=fresh)
        if upkeep is None:
            return

        shell.log.parent.mkdir(parents=True, exist_ok=True)
        with shell.log.open("a", errors="replace") as log:
            print(upkeep.message(self.venv), file=log)
        environment.apply(upkeep, self._resolver(shell, further))
        environment.save()

    def _resolver(self, shell: Shell, further: Sequence[str]) -> Resolver:
        lines = [*self.requirements, *further]
        scratch = self.venv.lists / "copies"
        return Resolver(
            self.venv, shell, prepare_requirements(lines, [], shell.cwd, shell.env, scratch)
        )


def wanted_by_tests(
    settings: JobSettings, tree: SourceTree, pyproject: Mapping[str, Any]
) -> list[str]:
    """The tests' constraints on the frameworks, as far as they are known before the build."""
    project = pyproject.get("project", {})
    lines = [*settings.dependencies, *project.get("dependencies", [])]
    for extra in settings.extras:
        lines += project.get("optional-dependencies", {}).get(extra, [])
    for file in settings.requirements:
        if (tree.folder / file).is_file():
            lines += chain.from_iterable(read_with_nested(tree.folder / file, {}).values())

    constraints = []
    for line in lines:
        with suppress(InvalidRequirement, TypeError):
            requirement = Requirement(str(line).partition(" --")[0])
            requirement.extras = set()
            if requirement.specifier and is_shared(canonicalize_name(requirement.name), settings):
                constraints.append(str(requirement))
    return constraints
