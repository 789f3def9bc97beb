"""Keeping Python from compiling modules while cards are held.

As a program, this compiles the files that a list names.
"""

import json
import os
import sys
import warnings
from importlib.machinery import SourceFileLoader
from typing import Any


def keep_bytecode_in(kept: str, inherited_folders: list[str]) -> None:
    """Keep the bytecode of the standard library and the inherited packages in a folder of ours.

    What Python writes into an image is gone with the container. Unlike PYTHONPYCACHEPREFIX, this
    still uses the bytecode that the image has. Python checks both against their source.
    """
    get_data, set_data = SourceFileLoader.get_data, SourceFileLoader.set_data
    folders = (f"{os.path.dirname(os.__file__)}/", *inherited_folders)

    def is_kept(path: object) -> bool:
        return isinstance(path, str) and path.endswith(".pyc") and path.startswith(folders)

    def read(self: SourceFileLoader, path: str) -> bytes:
        if is_kept(path) and os.path.exists(kept + path):
            path = kept + path
        return get_data(self, path)

    def write(self: SourceFileLoader, path: str, data: bytes, **options: Any) -> None:
        set_data(self, kept + path if is_kept(path) else path, data, **options)

    SourceFileLoader.get_data = read  # type: ignore[method-assign, assignment]
    SourceFileLoader.set_data = write  # type: ignore[method-assign, assignment]


def _compile(file: str) -> None:
    import compileall

    # With bytecode, an import would not repeat a warning, which the tests may take for an error.
    warnings.simplefilter("error")
    # A package may ship templates or files for another Python, which nothing imports.
    compileall.compile_file(file, quiet=2)


def _main(list_file: str, processes: str) -> None:
    import multiprocessing

    with open(list_file, "rb") as file:
        files = json.load(file)
    with multiprocessing.get_context("fork").Pool(int(processes)) as pool:
        pool.map(_compile, files, chunksize=16)


if __name__ == "__main__":
    _main(*sys.argv[1:])
