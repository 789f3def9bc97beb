"""A name for all that decides a wheel, besides the content of its source."""

import os
import platform
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cardrun.base.hashing import digest
from cardrun.envs.runtime import Place
from cardrun.model.jobs import Job
from cardrun.pipeline.archive import Tree

# Inherited variables that compilers and version tools read without any build file naming them.
_ALWAYS_READ = re.compile(
    r"CC|CXX|FC|AR|LD|LDSHARED|\w*FLAGS|CPATH|\w*INCLUDE_PATH|LIBRARY_PATH|SOURCE_DATE_EPOCH"
    r"|(CMAKE|SKBUILD|MESON|MATURIN|SETUPTOOLS_SCM|VCS_VERSIONING|HATCH_BUILD|PDM_BUILD)_\w+"
    r"|\w+_(ARCH|ARCH_LIST|VERSIONING_BYPASS)|(CUDA|ROCM|HIP|XPU)_(HOME|PATH)|PBR_VERSION"
)
# These differ from shell to shell, or set only how fast a build is.
_NEVER_READ = re.compile(
    r"_|PATH|PWD|OLDPWD|HOME|USER|SHELL|SHLVL|TERM|TMPDIR|HOSTNAME|VIRTUAL_ENV|MAKEFLAGS|MAX_JOBS"
    r"|CMAKE_BUILD_PARALLEL_LEVEL|\w+_VISIBLE_DEVICES|CARDRUN_\w+|(?i:\w+_proxy)"
)
_BUILD_CODE = ("setup.py", "hatch_build.py", "CMakeLists.txt", "meson.build")
_BUILD_FILES = (*_BUILD_CODE, "pyproject.toml", "Makefile")


def wheel_key(job: Job, tree: Tree, place: Place, pyproject: Mapping[str, Any]) -> str:
    settings, manifest, environ = job.settings, tree.manifest, place.inherited
    scripts = [*_BUILD_FILES, *re.findall(r"[\w./-]+", settings.build or "")]
    paths = {os.path.normpath(f"{settings.build_dir}/{name}") for name in scripts}
    texts = [
        (tree.folder / name).read_text(errors="replace")
        for name in paths.intersection(tree.files)
        if (tree.folder / name).is_file()
    ]
    named = set(re.findall(r"\w+", " ".join([settings.build or "", *texts])))
    inherited = {
        name: value
        for name, value in environ.items()
        if (name in named or _ALWAYS_READ.fullmatch(name)) and not _NEVER_READ.fullmatch(name)
    }
    # Unless the version is written down and no code of the project's builds, git may count.
    fixed = "version" in pyproject.get("project", {}) and not settings.build
    fixed &= not any((tree.folder / settings.build_dir / name).exists() for name in _BUILD_CODE)
    history = None if fixed or not manifest.history else replace(manifest.history, abbrev=0)
    return digest(
        [manifest.commit, replace(history, dirty=history.dirty[:1])] if history else None,
        [settings.build, settings.build_dir, settings.build_dependencies, settings.artifacts],
        inherited | dict(settings.env),
        [place.venv.identity(environ), platform.machine(), settings.image or platform.libc_ver()],
    )
