"""Pythons that have a framework, as a vendor's does, and a network that has only loopback."""

import fcntl
import os
import sys
from pathlib import Path

from programs import output
from throwaway import ROOT

PACKAGES = {
    "torch": ["torch==2.13.0"],
    "paddle": ["paddlepaddle==3.3.1", "setuptools", "wheel"],
    "jax": ["jax==0.10.2", "jaxlib==0.10.2"],
}
# Launchers listen on every address.
LOOPBACK_ONLY = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def python_with(framework):
    """The Python that a variable such as TORCH_PYTHON names, or one that is made once and kept."""
    if chosen := os.environ.get(f"{framework.upper()}_PYTHON"):
        return Path(chosen).absolute()

    packages = PACKAGES[framework]
    folder = ROOT / ".nox" / f"{packages[0].replace('==', '-')}-{sys.implementation.cache_tag}"
    python = folder / "bin/python"
    folder.parent.mkdir(exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "finished").exists() or not python.exists():
            output(sys.executable, "-m", "venv", "--clear", folder)
            # Unlike uv, pip finds a CPU build that the machine's pip.conf offers.
            output(python, "-m", "pip", "install", "--quiet", "--no-compile", *packages)
            (folder / "finished").touch()
    return python


def without_index(python, folder, *packages):
    """Download what a job installs, and return the variables with which it needs no network."""
    needed = ["pytest", "coverage", "setuptools", "wheel", "pip", "build", "flit-core<5", *packages]
    output(python, "-m", "pip", "download", "--quiet", "--dest", folder, *needed)
    for_pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": folder}
    return {"CARDRUN_PYTHON": python, "UV_OFFLINE": "1", "UV_FIND_LINKS": folder, **for_pip}
