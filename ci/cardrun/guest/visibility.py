"""Keeping the processes of a job off the cards that they can reach and do not hold.

A process that would start on such a card fails, and one that would start without its visibility
variable gets it back. A running process may change `os.environ` as it likes, since tests mock it.
The runtimes of the cards read the C library's copy, which keeps the cards that the process holds.
"""

import contextlib
import functools
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import Any, Literal

from .protocol import HELD_CARDS_VARIABLE, AllowedCards, WarningEvent
from .wrapping import wrap

# Before a variable's name, this tells a child what its parent has tried to set that variable to.
_ASKED = "CARDRUN_ASKED_"
_NO_CARD = ("", "-1", "none", "NoDevFiles")
# An assignment at the start of a shell's command, or after `env` or `export`.
_ASSIGNMENT = re.compile(
    r"""(?:^|[;&|(\n]|\b(?:env|export|(?:ba)?sh\ -c)\ )\s*
        (?:\w+=\S*\s+)*?
        (\w+_VISIBLE_\w+|ZE_AFFINITY_MASK)=["']?([\w,-]+)
    """,
    re.VERBOSE,
)
_MAX_EVENTS = 5


def guard_cards(description: str) -> None:
    """`description` is the JSON of the HeldCards."""
    guard = _Guard(description)
    guard.check_own_start()

    wrap(os, "putenv", guard.around_putenv)
    wrap(os, "unsetenv", guard.around_unsetenv)
    wrap(os, "system", guard.around_system)
    for name in ("execve", "posix_spawn", "posix_spawnp"):
        wrap(os, name, guard.around_start)

    start_process = subprocess.Popen.__init__

    @functools.wraps(start_process)
    def start_guarded(self: Any, args: Any, *others: Any, **options: Any) -> None:
        guard.check_command(args)
        if options.get("env") is not None:
            options["env"] = guard.for_child(options["env"])
        start_process(self, args, *others, **options)

    subprocess.Popen.__init__ = start_guarded  # type: ignore[method-assign]


class _Guard:
    def __init__(self, description: str) -> None:
        self._held: AllowedCards = json.loads(description)
        self._variables = {**self._held["variables"], HELD_CARDS_VARIABLE: description}
        self._reported: set[str] = set()

        # Tests may patch these, so we keep the originals.
        self._open = open
        self._putenv = os.putenv
        self._unsetenv = os.unsetenv

    def check_own_start(self) -> None:
        for name, value in self._variables.items():
            os.environ.setdefault(name, value)

        for name in self._held["others"]:
            value = os.environ.get(_ASKED + name, os.environ[name])
            if self._names_other_card(name, value):
                print(self._refuse(name, value), file=sys.stderr, flush=True)
                os._exit(1)

    def for_child(self, env: Mapping[Any, Any]) -> dict[str, str]:
        """The variables with which to start a child that does not inherit ours."""
        variables = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
        for name in self._held["others"]:
            if self._names_other_card(name, variables.get(name, "")):
                raise RuntimeError(self._refuse(name, variables[name]))
        return self._variables | variables

    def check_command(self, command: Any) -> None:
        """A shell or `env` may set a variable for a program that is not Python."""
        words = command if isinstance(command, list | tuple) else [command]
        for name, value in _ASSIGNMENT.findall(" ".join(map(str, words))):
            if name in self._held["others"] and self._names_other_card(name, value):
                raise RuntimeError(self._refuse(name, value))

    def around_system(self, system: Callable[..., int], command: Any) -> int:
        self.check_command(command)
        return system(command)

    def around_start(
        self, start: Callable[..., Any], path: Any, argv: Any, env: Any, **options: Any
    ) -> Any:
        return start(path, argv, None if env is None else self.for_child(env), **options)

    def around_putenv(self, putenv: Callable[..., None], key: bytes, value: bytes, /) -> None:
        name, text = os.fsdecode(key), os.fsdecode(value)
        if name not in self._held["others"]:
            putenv(key, value)
        elif self._names_other_card(name, text):
            putenv(_ASKED + name, value)
            self._report("warning", f"set {name}={text}", "It stays on its own cards")
        else:
            putenv(key, value)
            self._unsetenv(_ASKED + name)

    def around_unsetenv(self, unsetenv: Callable[..., None], key: bytes, /) -> None:
        name = os.fsdecode(key)
        if name in self._variables:
            self._putenv(name, self._variables[name])
            unsetenv(_ASKED + name)
        else:
            unsetenv(key)

    def _names_other_card(self, name: str, value: str) -> bool:
        others = self._held["others"][name]
        for entry in (part.strip() for part in value.split(",")):
            if entry in _NO_CARD:
                continue
            if others is None or entry == "all" or entry in others:
                return True
            # A runtime also takes the start of an id.
            if not entry.isdecimal() and any(card.startswith(entry) for card in others):
                return True
        return False

    def _refuse(self, name: str, value: str) -> str:
        return self._report("fault", f"started a process with {name}={value}", "That is refused")

    def _report(self, kind: Literal["warning", "fault"], what: str, consequence: str) -> str:
        text = (
            f"{self._held['owner']} {what}, and holds only {self._held['description']}. "
            f"{consequence}, since other jobs may use the rest. Leave the variable as it is, or "
            "let 'test-env' give the test its cards."
        )
        if kind == "fault" or (text not in self._reported and len(self._reported) < _MAX_EVENTS):
            self._reported.add(text)
            event: WarningEvent = {"event": kind, "text": text}
            with contextlib.suppress(OSError), self._open(self._held["events_file"], "a") as events:
                events.write(json.dumps(event) + "\n")
        return text
