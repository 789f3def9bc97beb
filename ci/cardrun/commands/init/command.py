"""A project's first settings, noxfile and tasks file. What exists is never changed."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.files import is_within, read_text
from cardrun.base.text import first_few, plural
from cardrun.commands.init.needs import find_needs
from cardrun.commands.init.survey import Survey, survey
from cardrun.config.schema import BackendSettings
from cardrun.hardware.cards import MissingTool, Tools
from cardrun.hardware.vendors import VENDORS
from cardrun.pipeline.checkout import list_project
from cardrun.pipeline.context import Context
from cardrun.source.git import Git
from cardrun.suite.discovery import read_pytest_settings

_NOXFILE = "from cardrun.sessions import register\n\nregister()\n"
_TASKS = "from cardrun.tasks import namespace  # noqa: F401\n"
_BUILDS = re.compile(r"(?m)^\[(project|build-system|tool\.poetry)\]")


def init(context: Context, tasks: Sequence[str]) -> None:
    """`tasks` are the names of cardrun's task functions."""
    root, console = context.settings.root, context.console
    if context.settings.file:
        console.say(f"{context.settings.file.name} has cardrun settings, and is left alone.")
    else:
        _offer(context, root / "cardrun.toml", "\n".join(_settings(context)) + "\n", "")
    _offer(context, root / "noxfile.py", _NOXFILE, _NOXFILE)
    file = package if (package := root / "tasks/__init__.py").exists() else root / "tasks.py"
    # invoke takes a namespace, where there is one, in place of the file's own tasks.
    addition = f"from cardrun.tasks import {', '.join(tasks)}\n"
    if file.is_file() and (own := re.search(r"(?m)^(ns|namespace)\b.*=", read_text(file))):
        addition = "import cardrun.tasks\n\nfor each in cardrun.tasks.namespace.tasks.values():\n"
        addition += f"    {own[1]}.add_task(each)\n"
    _offer(context, file, _TASKS, addition)
    backend = next(iter(context.settings.backends), "cpu")
    console.say(f"Next: nox -t {backend}\nThen open .cardrun/report/index.html.")


def _offer(context: Context, file: Path, text: str, addition: str) -> None:
    name = file.relative_to(context.settings.root)
    try:
        with file.open("x", encoding="utf-8") as new:
            new.write(text)
    except FileExistsError:
        if file.is_file() and re.search(r"(?m)^\s*(from|import) cardrun\b", read_text(file)):
            context.console.say(f"{name} uses cardrun already.")
        else:
            context.console.say(f"{name} exists. Add these lines at its end:\n\n{addition or text}")
    else:
        context.console.say(f"Wrote {name}" + ("." if addition else f":\n\n{text}"))


def _settings(context: Context) -> Iterator[str]:
    root, warn = context.settings.root, context.console.warn
    git, listed = list_project(root, context.host.environ, context.console)
    files = [name for name in listed if (root / name).is_file()]
    build_dir = _build_dir(root, files)
    found = survey(
        files, naming := read_pytest_settings(root, []), lambda name: (root / name).read_bytes()
    )
    paths = [
        re.sub(r"/?[^/]*\{.*", "", p) or "." for p in (*found.unit, *found.cases, *found.bench)
    ]
    tests = [
        name
        for name in files
        if naming.is_test_file(name) or Path(name).name == "conftest.py"
        if name == "conftest.py" or any(is_within(name, path) for path in paths)
    ]
    needs = find_needs(root, build_dir, files, tests)
    if not paths:
        warn("No tests were found. Put them in tests/, or correct 'unit' in cardrun.toml.")
    if needs.guessed:
        warn(
            f"Check these packages, whose names come from imports: {first_few(needs.guessed, 20)}."
        )
    values = {
        "build-dir": build_dir != "." and build_dir,
        "unit": found.unit if paths else ["tests"],
        "cases": found.cases,
        "case-cards": int(found.unmarked),
        "bench": found.bench,
        "extras": needs.extras,
        "requirements": needs.requirements,
        "dependencies": needs.dependencies,
    }
    yield from (f"{key} = {json.dumps(v, ensure_ascii=False)}" for key, v in values.items() if v)
    yield from _backends(context, found)
    if git and (trunk := _trunk(git)) != "main":
        yield f"\n[workflow]\nbranches = [{json.dumps(trunk)}]"


def _trunk(git: Git) -> str:
    if remote := git.ask("symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
        return remote.removeprefix("origin/")
    usual = ("main", "master", "develop")
    return next((n for n in usual if git.ask("rev-parse", "--verify", f"refs/heads/{n}")), "main")


def _build_dir(root: Path, files: Sequence[str]) -> str:
    for name in sorted(files, key=lambda name: (name.count("/"), not name.startswith("python/"))):
        folder, _, base = name.rpartition("/")
        builds = base == "pyproject.toml" and _BUILDS.search(read_text(root / name))
        if (builds or base == "setup.py") and "/" not in folder:
            return folder or "."
    raise UsageError(
        f"{root} has no package to build: no setup.py, and no pyproject.toml with [project]. Run "
        "this at the top of the project."
    )


def _backends(context: Context, found: Survey) -> Iterator[str]:
    """cpu, which runs anywhere, and each vendor whose cards or whose cases are here."""
    tools = Tools(context.host.environ, context.settings.root, BackendSettings().probe_timeout)
    sizes = dict.fromkeys(["cpu", *found.backends], max(found.counts, default=1))
    for name, backend in VENDORS.items():
        if not backend.probe or name == "migraphx":  # Its cards are rocm's.
            continue
        try:
            if cards := backend.probe(tools):
                context.console.say(f"This host has {plural(len(cards), f'{name} card')}.")
                sizes[name] = len(cards)
        except MissingTool:
            continue
        except Unavailable as error:
            context.console.warn(f"The backend {name} is left out. {error}")
    for name, size in sizes.items():
        yield f"\n[backends.{name}]"
        if name != "cpu":
            yield "# system-site-packages = true  # if this Python has the vendor's framework"
        if (
            found.cases
            and name not in found.backends
            and all("{backend}" in p for p in found.cases)
        ):
            yield f"\n[jobs.{name}_1card]\ncases = []  # {name} has no folder of cases yet"
        elif found.cases:
            # Cases of all sizes share the widest job, but a {cards} folder needs its own.
            fitting = [n for n in found.counts if n <= size] or [size]
            yield f"cards = {fitting if '{cards}' in str(found.cases) else fitting[-1:]}"
