"""A project's first settings, noxfile and tasks file. What exists is never changed."""

import re
from collections.abc import Sequence
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.files import read_text
from cardrun.commands.init.settings_text import settings_text
from cardrun.config.load import DEFAULT_BACKEND, imports_cardrun, load_settings
from cardrun.stage.checkout import list_project
from cardrun.stage.context import Context

_NOXFILE = """\
from cardrun.sessions import register

register()
"""
_TASKS_FILE = "from cardrun.tasks import namespace  # noqa: F401\n"
_ADD_TO_NAMESPACE = """\
import cardrun.tasks

for each in cardrun.tasks.namespace.tasks.values():
    {namespace}.add_task(each)
"""
_ASSIGNS_NAMESPACE = re.compile(r"^(?P<name>ns|namespace)\b.*=", re.MULTILINE)


def init(context: Context, task_names: Sequence[str]) -> None:
    """`task_names` are the names of cardrun's task functions."""
    settings = context.settings
    console = context.console
    root = settings.root

    if settings.file:
        console.say(f"{settings.file.name} has cardrun settings, and is left alone.")
    else:
        git, listing = list_project(root, context.host.environ, console)
        files = listing.files
        text = settings_text(root, files, git, context.host, console)
        if _create(root / "cardrun.toml", text):
            console.say(f"Wrote cardrun.toml:\n\n{text}")
        else:
            _advise(root, "cardrun.toml", text, console)

    if _create(root / "noxfile.py", _NOXFILE):
        console.say("Wrote noxfile.py.")
    else:
        _advise(root, "noxfile.py", _NOXFILE, console)

    tasks_file = "tasks/__init__.py" if (root / "tasks/__init__.py").exists() else "tasks.py"
    if _create(root / tasks_file, _TASKS_FILE):
        console.say(f"Wrote {tasks_file}.")
    else:
        _advise(root, tasks_file, _lines_that_add_tasks(root / tasks_file, task_names), console)

    backend = next(iter(load_settings(root, context.host.environ).backends), DEFAULT_BACKEND)
    console.say(f"Next: cardrun run {backend}\nThen open .cardrun/report/index.html.")


def _create(file: Path, text: str) -> bool:
    """Write a file unless its name is taken, and tell whether it was written."""
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        return False
    return True


def _advise(root: Path, name: str, lines_to_add: str, console: Console) -> None:
    """Say what a file that exists still needs."""
    if imports_cardrun(root / name):
        console.say(f"{name} uses cardrun already.")
    else:
        console.say(f"{name} exists. Add these lines at its end:\n\n{lines_to_add}")


def _lines_that_add_tasks(tasks_file: Path, task_names: Sequence[str]) -> str:
    # Where a file has a namespace, invoke ignores the tasks that the file only imports.
    text = read_text(tasks_file) if tasks_file.is_file() else ""
    if match := _ASSIGNS_NAMESPACE.search(text):
        return _ADD_TO_NAMESPACE.format(namespace=match["name"])

    return f"from cardrun.tasks import {', '.join(task_names)}\n"
