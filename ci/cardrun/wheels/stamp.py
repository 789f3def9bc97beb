"""The stamp under which a built wheel is reused.

The store files a wheel under the content id of its source and under the key of its stamp. That
covers every other input of the build: its settings, its variables, the system and the state of git.
"""

import os
import platform
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from cardrun.base.errors import CardrunError
from cardrun.config.job_settings import JobSettings
from cardrun.envs.fingerprint import UNKNOWN, fingerprint
from cardrun.envs.runtime import Runtime
from cardrun.hardware.vendor import CARD_VARIABLES
from cardrun.model.stamp import Stamp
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
    rf"|CMAKE_BUILD_PARALLEL_LEVEL|{CARD_VARIABLES}|CARDRUN_\w+|(?i:\w+_proxy)"
)
# These packages never ask git about a project with a fixed version.
_BACKEND_WITHOUT_GIT = re.compile(
    r"(setuptools|wheel|flit[-_]core|hatchling|pdm[-_]backend|uv[-_]build)(?![\w.-])", re.IGNORECASE
)
# With one of these files, the project's own code takes part in the build.
_BUILD_CODE_FILES = ("setup.py", "hatch_build.py", "pdm_build.py", "CMakeLists.txt", "meson.build")
_BUILD_FILES = (*_BUILD_CODE_FILES, "pyproject.toml", "Makefile")


def wheel_stamp(
    settings: JobSettings, tree: SourceTree, runtime: Runtime, pyproject: Mapping[str, Any]
) -> Stamp:
    """All that decides a wheel, except its source and git."""
    history = tree.manifest.history
    return Stamp(
        {
            "settings": {
                "build": settings.build,
                "build-dir": settings.build_dir,
                "build-dependencies": settings.build_dependencies,
                "artifacts": settings.artifacts,
                "no-rebuild": settings.no_rebuild,
            },
            "variables": _variables_read(settings, tree, runtime.inherited) | dict(settings.env),
            "the system": {
                **runtime.venv.identity(runtime.inherited),
                "platform": [platform.machine(), settings.image or platform.libc_ver()],
            },
            "the build's packages": _outside_inputs(runtime, tree, pyproject),
            "what links lead to": outside_link_targets(tree.folder, tree.files),
            "files above the project": history.outer_rules if history else {},
        }
    )


def git_state(
    settings: JobSettings, tree: SourceTree, pyproject: Mapping[str, Any]
) -> dict[str, object]:
    """The content id covers the untracked files, and the content of the edited ones."""
    manifest = tree.manifest
    if manifest.history is None or not may_ask_git(settings, tree, pyproject):
        return {}
    history = manifest.history
    return {
        "the commit": manifest.commit,
        "tags": history.tags,
        "which files are edited": [history.dirty, history.staged],
        "refs and settings": replace(history, tags={}, dirty=[], staged=[]),
        "submodules": manifest.submodules,
    }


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


def _outside_inputs(
    runtime: Runtime, tree: SourceTree, pyproject: Mapping[str, Any]
) -> dict[str, object]:
    """All that a build installs from outside its source."""
    settings = runtime.venv.settings
    # Nothing runs in this shell. It says where the build's paths start, and what is mounted.
    shell = runtime.shell(tree.folder / settings.build_dir, Path(os.devnull), lock=-1)

    try:
        tools = [] if settings.build else build_requirements(pyproject)
        inputs = runtime.venv.inputs(shell, [*tools, *settings.build_dependencies])
    except CardrunError:
        return {"unknown": UNKNOWN}  # The build will say what is wrong.
    if urls := inputs.remote_files | inputs.unpinned_urls:
        return dict.fromkeys(urls, UNKNOWN)

    paths = inputs.packages | inputs.indexes
    outside = [path for path in paths if not path.is_relative_to(tree.folder)]
    fingerprints = sorted(fingerprint(path, tree.folder) for path in outside)
    return {**inputs.by_name(), "local packages": fingerprints}
