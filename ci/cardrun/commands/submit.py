"""Running the job graph on a Slurm cluster whose nodes see this checkout."""

import os
import re
import shlex
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cardrun.base.errors import Failed, Unavailable, UsageError
from cardrun.base.text import plural
from cardrun.hardware.groups import Groups
from cardrun.job.cards import card_pool
from cardrun.model.jobs import select_pipelines
from cardrun.model.results import Shard, shard_name
from cardrun.pages.folder import retire
from cardrun.pipeline.archive import archive
from cardrun.pipeline.context import Context
from cardrun.process.cancel import deferred
from cardrun.services.nodes import REPORT, Node, nodes_of
from cardrun.services.slurm import Slurm, State, resources

_LONGEST_PAUSE, _SILENCE = 15.0, 900.0
_WORDS = ("passed", "failed", "had wrong settings", "could not judge")
# These speak of this machine and this step.
_LOCAL = re.compile(
    r"\w+_VISIBLE_DEVICES|GITHUB_(OUTPUT|STEP_SUMMARY)|(COVERAGE_.+|CARDRUN_WHEEL)_URL"
)


@dataclass
class _Sent:
    name: str
    node: Node
    id: str
    log: Path
    state: State = field(default_factory=lambda: State("SUBMITTED"))
    code: int = Unavailable.code


def submit(context: Context, backends: Sequence[str], base: str | None) -> None:
    nodes = nodes_of(context.settings, select_pipelines(context.settings, backends))
    run = time.strftime("slurm-%Y%m%d-%H%M%S-") + os.urandom(3).hex()
    (folder := context.state.slurm_run(run)).mkdir(parents=True)
    retire(context.state.report)
    environ = {
        name: text for name, text in context.host.environ.items() if not _LOCAL.fullmatch(name)
    }
    environ["CARDRUN_RUN"] = run if context.ci.id == "local" else context.ci.id
    environ["CARDRUN_ARCHIVE_URL"] = archive(context, base)
    slurm, sent = Slurm(context.settings.root, environ), list[_Sent]()
    with context.state.lock(run, context.console):
        try:
            with deferred() as signals:
                # The widest first: see _dependencies.
                for node in sorted(nodes[1:-1], key=lambda n: (n.is_test, -_cards(n))) + nodes[-1:]:
                    for shard in () if signals else range(1, node.shards + 1):
                        sent.append(_send(context, slurm, node, shard, sent, folder))
            context.console.say(f"Submitted {plural(len(sent), 'job')}. Their logs: {folder}")
            _follow(context, slurm, sent)
        finally:
            if left := [each.id for each in sent if not each.state.ended]:
                slurm.cancel(left)
                context.console.say(f"Cancelled Slurm's jobs {', '.join(left)}.")
    _judge(context, sent)


def _cards(node: Node) -> int:
    return node.job.cards if node.job else 0


def _send(
    context: Context, slurm: Slurm, node: Node, shard: int, sent: Sequence[_Sent], folder: Path
) -> _Sent:
    name = shard_name(node.name, Shard(shard, node.shards) if node.shards > 1 else None)
    env = {"CARDRUN_EXIT_FILE": folder / f"{name}.exit", "GITHUB_OUTPUT": folder / f"{name}.urls"}
    argv = [sys.executable, "-m", "nox", "--no-color", "-s", node.name, "--", *node.arguments]
    if node.shards > 1:
        # Shards that shared their folders would have to take turns.
        env["CARDRUN_STATE_DIR"] = context.state.shard(name).root
        argv += ["--shard", f"{shard}/{node.shards}"]
    lines = [f"export {key}={shlex.quote(str(path))}" for key, path in env.items()]
    if build := node.takes.get("wheel_url"):
        urls = shlex.quote(str(folder / f"{build}.urls"))
        lines.append(f'export CARDRUN_WHEEL_URL="$(sed -n s/^wheel_url=//p {urls})"')
    script, log = "\n".join([*lines, f"exec {shlex.join(argv)}"]), folder / f"{name}.log"
    options = resources(node, context.settings.of().slurm_options)
    try:
        number = slurm.submit(name, script, log, options, _dependencies(context, node, sent))
    except Unavailable as error:
        raise Unavailable(f"{name} ({shlex.join(options)}) was not submitted. {error}") from None
    return _Sent(name, node, number, log)


def _dependencies(context: Context, node: Node, sent: Sequence[_Sent]) -> dict[str, list[str]]:
    if not node.job:
        return {"afterany": [each.id for each in sent]}
    # Slurm knows nothing of card groups, and gives out the lowest free cards. They make an aligned
    # group only if the wider jobs have had theirs.
    any_will_do = (
        card_pool(
            context.settings, context.host.environ, node.job.backend.name, node.name
        ).vendor.groups
        == Groups()
    )
    wider = [e.id for e in sent if e.node.needs == node.needs and _cards(e.node) > _cards(node)]
    return {
        "afterok": [each.id for each in sent if each.node.name in node.needs],
        "after": [] if any_will_do else wider,
    }


def _follow(context: Context, slurm: Slurm, sent: Sequence[_Sent]) -> None:
    started = heard = time.monotonic()
    while running := [each for each in sent if not each.state.ended]:
        time.sleep(min(_LONGEST_PAUSE, 1 + (time.monotonic() - started) / 60))
        try:
            states, heard = slurm.states([each.id for each in running]), time.monotonic()
        except Unavailable as error:
            if time.monotonic() - heard > _SILENCE:
                raise
            context.console.warn(str(error))  # A controller's restart must not end the run.
            continue
        for each in running:
            before, each.state = each.state, states[each.id]
            if each.state.ended:
                _tell_end(context, each)
            elif each.state != before and each.state.name != "COMPLETING":
                why = f" ({each.state.reason})" if each.state.reason != "None" else ""
                context.console.say(
                    f"{each.name}: job {each.id} is {each.state.name.lower()}{why}."
                )


def _tell_end(context: Context, job: _Sent) -> None:
    # Listing the folder makes a network file system look again.
    exit_file = next(job.log.parent.glob(f"{job.name}.exit"), None)
    if exit_file and (text := exit_file.read_text().strip()):
        job.code, said = int(text), _WORDS[int(text)]
    elif job.log.exists():
        said = f"ended without a result: {job.state.name.lower() or 'Slurm no longer knows it'}"
    elif job.state.name == "FAILED":
        said = f"failed and left no log. Its node must see {context.settings.root}"
    else:
        said = "did not run"
    if job.log.exists() and (job.code or job.name == REPORT):
        lines = job.log.read_text(errors="replace").splitlines()
        context.console.show_log(f"{job.name}: {job.log}", "\n".join(lines[-60:]))
    context.console.say(f"{job.name} {said}.")


def _judge(context: Context, sent: Sequence[_Sent]) -> None:
    summary = context.state.report / "summary.md"
    if context.ci.summary_file and summary.exists():
        with context.ci.summary_file.open("ab") as steps:
            steps.write(summary.read_bytes())
    bad = [each for each in sent if each.code and each.node.required]
    # What follows a failed build fails for that reason alone.
    if bad := [each for each in bad if each.node.gives] or bad:
        error = next(
            e for e in (Unavailable, UsageError, Failed) if e.code in {b.code for b in bad}
        )
        raise error(f"These jobs did not pass: {', '.join(each.name for each in bad)}.")
    context.console.say("Every required job passed.")
