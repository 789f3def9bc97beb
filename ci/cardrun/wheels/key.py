"""The key under which a built wheel is reused.

The store files a wheel under the content id of its source and under this key. The key therefore
covers every other input of the build: its settings, its variables, the system and the state of git.
"""

import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cardrun.base.errors import CardrunError
from cardrun.base.hashing import digest
from cardrun.config.job_settings import JobSettings
from cardrun.envs.fingerprint import UNKNOWN, fingerprint
from cardrun.envs.runtime import Runtime
from cardrun.source.files import outside_link_targets
from cardrun.source.tree import SourceTree
from cardrun.wheels.build.backend import build_requirements

# Compilers and version tools read these variables, without any build file naming them.
_ALWAYS_READ = re.compile(
    r"CC|CXX|FC|AR|LD|LDSHARED|\w*FLAGS|CPATH|\w*INCLUDE_PATH|LIBRARY_PATH|SOURCE_DATE_EPOCH"
    r"|(CMAKE|SKBUILD|MESON|MATURIN|SETUPTOOLS_SCM|VCS_VERSIONING|HATCH_BUILD|PDM_BUILD)_\w+"
    r"|\w+_(ARCH|ARCH_LIST|VERSIONING_BYPASS)|(CUDA|ROCM|HIP|XPU)_(HOME|PATH)|PBR_VERSION"
)
# These variables differ from shell to shell, or only set how fast a build is.
_NEVER_IN_KEY = re.compile(
    r"_|PATH|PWD|OLDPWD|HOME|USER|SHELL|SHLVL|TERM|TMPDIR|HOSTNAME|VIRTUAL_ENV|MAKEFLAGS|MAX_JOBS"
    r"|CMAKE_BUILD_PARALLEL_LEVEL|\w+_VISIBLE_DEVICES|CARDRUN_\w+|(?i:\w+_proxy)"
)
# These packages never ask git about a project with a fixed version.
_BACKEND_WITHOUT_GIT = re.compile(
    r"(setuptools|wheel|flit[-_]core|hatchling|pdm[-_]backend|uv[-_]build)(?![\w.-])", re.IGNORECASE
)
# With one of these files, the project's own code takes part in the build.
_BUILD_CODE_FILES = ("setup.py", "hatch_build.py", "pdm_build.py", "CMakeLists.txt", "meson.build")
_BUILD_FILES = (*_BUILD_CODE_FILES, "pyproject.toml", "Makefile")


def wheel_key(
    settings: JobSettings,
    tree: SourceTree,
    runtime: Runtime,
    pyproject: Mapping[str, Any],
    *,
    whatever_commit: bool = False,
) -> str:
    git_matters = not whatever_commit and may_ask_git(settings, tree, pyproject)
    git_state = _git_state(tree) if git_matters else None
    recipe = [settings.build, settings.build_dir, settings.build_dependencies, settings.artifacts]
    variables = _variables_read(settings, tree, runtime.inherited) | dict(settings.env)
    system = [
        runtime.venv.identity(runtime.inherited),
        platform.machine(),
        settings.image or platform.libc_ver(),
    ]
    inputs = _outside_inputs(runtime, tree, pyproject)
    link_targets = outside_link_targets(tree.folder, tree.files)
    history = tree.manifest.history
    outer_rules = history.outer_rules if history else {}
    return digest(git_state, recipe, variables, system, inputs, link_targets, outer_rules)


def keys_with_no_rebuild(
    settings: JobSettings, tree: SourceTree, runtime: Runtime, pyproject: Mapping[str, Any]
) -> tuple[str, str]:
    """The key of a wheel, and the one that it shares with the builds of other commits."""
    key = wheel_key(settings, tree, runtime, pyproject, whatever_commit=True)
    shared_key = digest(key, settings.no_rebuild)
    git_state = _git_state(tree) if may_ask_git(settings, tree, pyproject) else None
    return digest(shared_key, git_state), shared_key


def may_ask_git(settings: JobSettings, tree: SourceTree, pyproject: Mapping[str, Any]) -> bool:
    # A project that states no version has a plugin compute it, most often from git's tags.
    if settings.build or "version" not in pyproject.get("project", {}):
        return True

    # A plugin, such as setuptools-scm's file finder, may ask git even if the version is fixed.
    if not _has_only_backend_without_git(pyproject) or settings.build_dependencies:
        return True

    package_folder = tree.folder / settings.build_dir
    return any((package_folder / name).exists() for name in _BUILD_CODE_FILES)


def _has_only_backend_without_git(pyproject: Mapping[str, Any]) -> bool:
    requirements = build_requirements(pyproject)
    has_own_backend = "backend-path" in pyproject.get("build-system", {})
    has_hatch_hooks = "'hooks':" in str(pyproject.get("tool", {}).get("hatch"))
    if has_own_backend or has_hatch_hooks:
        return False
    return all(_BACKEND_WITHOUT_GIT.match(item) for item in requirements)


def _git_state(tree: SourceTree) -> list[object] | None:
    history = tree.manifest.history
    if history is None:
        return None

    # The content id covers the untracked files, and the content of the edited ones.
    return [tree.manifest.commit, history, tree.manifest.submodules]


def _variables_read(
    settings: JobSettings, tree: SourceTree, environ: Mapping[str, str]
) -> dict[str, str]:
    """The inherited variables that the build may read."""
    mentioned = set(re.findall(r"\w+", "\n".join(build_file_texts(settings, tree))))

    variables = {}
    for name, value in environ.items():
        may_be_read = name in mentioned or _ALWAYS_READ.fullmatch(name)
        if may_be_read and not _NEVER_IN_KEY.fullmatch(name):
            variables[name] = value
    return variables


def build_file_texts(settings: JobSettings, tree: SourceTree) -> list[str]:
    """The build command, the scripts that it names, and the usual build files."""
    command = settings.build or ""
    texts = [command]

    names = [*_BUILD_FILES, *re.findall(r"[\w./-]+", command)]
    candidates = {os.path.normpath(f"{settings.build_dir}/{name}") for name in names}
    for name in candidates.intersection(tree.files):
        file = tree.folder / name
        if file.is_file():
            texts.append(file.read_text(errors="replace"))
    return texts


def _outside_inputs(runtime: Runtime, tree: SourceTree, pyproject: Mapping[str, Any]) -> object:
    """A value that changes with all that a build installs from outside its source."""
    settings = runtime.venv.settings
    # Nothing runs in this shell. It says where the build's paths start, and what is mounted.
    shell = runtime.shell(tree.folder / settings.build_dir, Path(os.devnull), lock=-1)

    try:
        tools = [] if settings.build else build_requirements(pyproject)
        inputs = runtime.venv.inputs(shell, [*tools, *settings.build_dependencies])
    except CardrunError:
        return UNKNOWN  # The build will say what is wrong.
    if inputs.remote_files or inputs.unpinned_urls:
        return UNKNOWN

    paths = inputs.packages | inputs.indexes
    outside = [path for path in paths if not path.is_relative_to(tree.folder)]
    fingerprints = sorted(fingerprint(path, tree.folder) for path in outside)
    return [inputs.texts, fingerprints]
