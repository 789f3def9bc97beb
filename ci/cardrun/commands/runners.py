"""Showing which runner each of a workflow's jobs asks for, and what looks like a mistake."""

import json
from collections import defaultdict

from cardrun.base.console import Console
from cardrun.base.text import plural
from cardrun.config.schema import Settings
from cardrun.model.jobs import Job, JobKind
from cardrun.services.layout import Layout
from cardrun.services.own_keys import RUNNER_KEYS


def show_runners(layout: Layout, settings: Settings, console: Console) -> None:
    rows = []
    models = defaultdict(set)
    for session in layout.sessions:
        job, own_keys = session.job, session.job_keys
        own = [own_keys[key] for key in RUNNER_KEYS if key in own_keys]
        runner = json.dumps(own[0]) if own else ", ".join(session.runs_on)
        has_cards = job is not None and job.backend.vendor.has_cards
        cards = str(session.cards) if has_cards and session.cards else "-"
        if job and job.is_simulated and session.cards:
            cards += " simulated"
        elif job and has_cards and session.cards:
            models[runner].add((job.backend.vendor.maker, job.backend.model or ""))
        rows.append((session.name, cards, runner))

        inherits = job and job.settings.system_site_packages and not job.settings.image
        if job and inherits and job.kind is JobKind.BUILD and runner.startswith("ubuntu-"):
            console.warn(
                f"{job.backend.name} uses the packages of its Python, which {runner} will lack. "
                "Set 'image', or your own 'runs-on'."
            )

        is_inherited = job and not settings.layers.get(job.name, {}).get("runs_on")
        if job and is_inherited and not own and "{cards}" in "".join(job.settings.runs_on):
            _warn_of_labels(job, runner, console)

    console.table(("job", "cards", "runner"), rows)
    for runner, kinds in models.items():
        if len(kinds) > 1:
            names = ", ".join(sorted(model or maker for maker, model in kinds))
            console.warn(
                f"Jobs for different cards ({names}) ask for the same runner: {runner}. Give each "
                "backend its own 'runs-on'."
            )


def _warn_of_labels(job: Job, runner: str, console: Console) -> None:
    """A label with {cards} is mostly meant for the case jobs alone."""
    advice = f"If no such runner suits it, set 'runs-on' under [jobs.{job.name}]."
    if not job.host_cards:
        console.warn(f"{job.name} needs no cards, so it asks only for: {runner}. {advice}")
    elif job.kind is not JobKind.CASES:
        console.warn(
            f"{job.name} needs {plural(job.cards, 'card')}, so it asks for: {runner}. {advice}"
        )
