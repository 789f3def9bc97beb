"""`cardrun run`: running sessions and tags as nox would, with cardrun's own exit codes."""

import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from cardrun.base.console import Console
from cardrun.base.errors import CardrunError, UsageError
from cardrun.base.text import first_few, suggest
from cardrun.commands.cli.catalogue import Catalogue, read_catalogue
from cardrun.commands.cli.entry import report_error
from cardrun.config.host import RUN_COMMAND, read_host
from cardrun.config.load import find_root
from cardrun.stage.options import OPTIONS, SessionKind, flag_of

_DESCRIPTION = "Run jobs or tags, as in `cardrun run xpu_4cards -- -k decode`."
_USAGE = "Usage: cardrun run NAME... [-- OPTIONS]"


def run(words: Sequence[str]) -> int:
    """Return the exit code of the first session that has failed."""
    names = [name.replace("-", "_") for name in takewhile(_is_name, words)]
    options = list(words[len(names) :])
    if options[:1] == ["--"]:
        del options[0]
    # After a name, -l is pytest's.
    help_words = ["--help", "-h"] if names else ["--help", "-h", "--list", "-l"]
    wants_help = bool(options) and options[0] in help_words

    try:
        if wants_help:
            Console().say(f"{_USAGE}\n\n{_DESCRIPTION}\n\n{_describe_options()}")
        catalogue = read_catalogue(find_root(Path.cwd()), RUN_COMMAND)
        if wants_help:
            Console().say(f"\n{_describe_names(catalogue)}")
            return 0
        selected = _select(catalogue, names)
        catalogue.read_line(options, selected)
    except CardrunError as error:
        return 0 if wants_help else report_error(error, debug="--debug" in words)

    # As under nox, the paths in options start at the settings' folder.
    os.chdir(catalogue.root)
    for name in selected:
        code = catalogue.run(name, options, selected)
        if code and catalogue.entries[name].kind is SessionKind.ARCHIVE:
            break  # No other session would get its source.

    failed = {name: code for name, code in catalogue.codes.items() if code}
    if failed and len(catalogue.codes) > 1 and "coverage_report" not in catalogue.codes:
        Console().error(f"Run failed: {first_few(list(failed))} did not pass.")

    code = next(iter(failed.values()), 0)
    if exit_file := read_host(os.environ).exit_file:
        exit_file.write_text(f"{code}\n")
    return code


def _is_name(word: str) -> bool:
    return not word.startswith("-")


def _select(catalogue: Catalogue, names: Sequence[str]) -> list[str]:
    if not names:
        raise UsageError(
            f"Name what to run, before any option.\n{_USAGE}\n\n{_describe_names(catalogue)}"
        )

    selected = []
    for name in names:
        entries = catalogue.entries.items()
        matches = [other for other, entry in entries if name == other or name in entry.tags]
        if not matches:
            hint = suggest(name, [*catalogue.entries, *catalogue.tags])
            if "/" in name or "." in name:
                hint = "Put a test's path after `--`."
            raise UsageError(f"There is no job or tag '{name}'. {hint}")
        selected += matches

    # Tags share the archive and the report, which must come first and last.
    if not set(catalogue.tags).isdisjoint(names):
        return [name for name in catalogue.entries if name in selected]
    return list(dict.fromkeys(selected))


def _describe_names(catalogue: Catalogue) -> str:
    width = max(map(len, catalogue.entries))
    lines = [f"  {name:{width}}  {entry.description}" for name, entry in catalogue.entries.items()]
    tags = ", ".join(catalogue.tags)
    return "\n".join(["Jobs:", *lines, "", f"Tags, which run from archive to report: {tags}"])


def _describe_options() -> str:
    lines = [f"  {flag_of(name):18} {option.help}" for name, option in OPTIONS.items()]
    return "\n".join(["Options. Test jobs pass all other words to pytest:", *lines])
