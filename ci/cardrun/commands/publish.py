"""`cardrun publish-wheels`: adding the very files that a green run has tested to an index."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cardrun.base.errors import Failed, Unavailable
from cardrun.base.files import make_empty, remove
from cardrun.base.hashing import sha256_of
from cardrun.base.text import first_few
from cardrun.model.results import JobResult, Status, TestedWheel
from cardrun.report.session import write_report
from cardrun.report.summary import Summary
from cardrun.source.git import find_git
from cardrun.stage.context import Context
from cardrun.stage.options import Options
from cardrun.store.published import Published, WheelIndex, name_is_taken

_NAME = "publish_wheels"


def publish_wheels(context: Context, options: Options) -> None:
    if context.ci.pull_request:
        raise _refusal("This is a pull request's run, or is kept apart like one.")
    if context.ci.service and not context.settings.workflow.may_publish(context.ci.branch):
        context.console.warn(f"Nothing is published: workflow.branches lacks {context.ci.branch}.")
        return
    if not options.archive_url and not context.host.archive_url:
        _check_hidden_edits(context)

    with context.state.lock(_NAME, context.console):
        scratch = make_empty(context.state.work(_NAME))
        summary = write_report(context, replace(options, formats="none"), [], scratch / "report")
        _check_run(summary)

        # All is checked before the first upload, so that a refusal publishes nothing.
        plans = []
        for backend in dict.fromkeys(result.backend for result in summary.results):
            results = [result for result in summary.results if result.backend == backend]
            if any(result.status is Status.PASSED for result in results):
                index = WheelIndex(context.stores.main, context.access, backend, scratch)
                plans.append((index, _new_wheels(context, results, index)))
        if not plans:
            raise _refusal("No job has passed.")

        for index, wheels in plans:
            for wheel, file in wheels.items():
                index.add(wheel, file)
                context.console.say(f"Published {wheel.file} for {index.backend}.")
            context.output("index_url", index.write_page())
        remove(scratch)

    if failed := [result.name for result in summary.unsuccessful_results]:
        context.console.warn(f"These jobs have failed, and are allowed to: {first_few(failed)}.")
    if summary.simulated:
        context.console.warn("These wheels were tested on simulated cards.")
    top = context.settings.top
    if top.store_is_remote and not top.store_public_url:
        context.console.warn("pip reads no s3:// URL. Set 'store-public-url' to get one for it.")


def _check_hidden_edits(context: Context) -> None:
    """`git status` is silent about a file that is marked assume-unchanged or skip-worktree."""
    git = find_git(context.settings.project, context.host.environ)
    if not git:
        return

    for entry in git.names("ls-files", "-z", "--stage", "-v"):
        details, _, file = entry.partition("\t")
        mark, _, committed, _ = details.split()
        is_marked = mark != "H" and (git.folder / file).is_file()
        if is_marked and git.text("hash-object", "--", file) != committed:
            raise _refusal(f"{file} is edited, though git is told not to show that.")


def _check_run(summary: Summary) -> None:
    if summary.run.status is not Status.PASSED:
        missed = [f"{gate}." for gate in summary.gates if not gate.passed]
        raise _refusal("\n".join([f"{summary.run.headline}.", *summary.faults, *missed]))

    for result in summary.results:
        if result.edited or result.has_untracked_files or not result.commit:
            raise _refusal(
                f"{result.name} has tested source that is not a commit's. Commit or remove all "
                "that `git status` shows, and run the jobs again."
            )
        if result.overlay:
            raise _refusal(
                f"{result.name} has tested an overlaid wheel. {result.overlay.sentence()} Run the "
                "jobs again with --fresh."
            )
        if result.status is Status.PASSED and not result.wheels and any(result.tests.values()):
            raise _refusal(f"{result.name} does not say which wheel it tested. Run it again.")


def _new_wheels(
    context: Context, results: Sequence[JobResult], index: WheelIndex
) -> dict[Published, Path]:
    """One backend's unpublished wheels. The main wheel comes after those that it needs."""
    tested: dict[str, TestedWheel] = {}
    for result in results:
        for wheel in result.wheels:
            if tested.setdefault(wheel.file, wheel).sha256 != wheel.sha256:
                raise _refusal(
                    f"The jobs of {index.backend} have tested different builds of {wheel.file}. "
                    "Run them all again."
                )

    commit = results[0].commit or ""
    published = index.wheels()
    new = {}
    for wheel in tested.values():
        earlier = published.get(wheel.file)
        if earlier is None:
            file = _fetch(context, wheel, index.scratch / index.backend / wheel.file)
            new[Published(wheel.file, wheel.sha256, wheel.source, commit)] = file
        elif earlier.sha256 == wheel.sha256 or earlier.source == wheel.source:
            context.console.say(f"{wheel.file} is already published, from {earlier.commit[:12]}.")
        else:
            raise name_is_taken(wheel.file)
    return new


def _fetch(context: Context, wheel: TestedWheel, to: Path) -> Path:
    """A job may have had its own copy of the wheel, which only its machine can read."""
    store = context.stores.main

    def candidates() -> Iterator[str]:
        yield wheel.url
        yield from (
            store.url(key) for key in store.keys("wheels") if key.endswith(f"/{wheel.file}")
        )

    to.parent.mkdir(exist_ok=True)
    for url in candidates():
        with suppress(Unavailable):
            file = context.downloader.fetch(url, to, "wheel")
            if sha256_of(file) == wheel.sha256:
                return file
    raise Unavailable(f"The {wheel.file} that was tested is no longer stored. Run the jobs again.")


def _refusal(why: str) -> Failed:
    return Failed(f"Nothing is published. {why}")
