"""A job's cards: finding them, and making them ready for its tests."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from cardrun.base.console import Console
from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.text import plural
from cardrun.config.schema import BackendSettings, Settings
from cardrun.hardware.cards import Card, Tools, by_model, describe_cards, describe_models
from cardrun.hardware.hiding import hide_real_cards
from cardrun.hardware.leasing.pool import Pool
from cardrun.hardware.vendors import VENDORS
from cardrun.job.execute.variables import HostView
from cardrun.model.jobs import Job, make_backend
from cardrun.process.run import Shell

_RESET_TIMEOUT = 300.0
_RESET_OUTPUT_LINES = 200
# amd-smi prints "Failed to reset GPU", and exits with 0.
_RESET_FAILURE = re.compile(
    r"(?i)(?<!\b0 )\bfailed\b(?!:? 0\b)|\bunable to\b|\bnot supported\b|\bdenied\b|\berror:"
)


def card_pool(
    settings: Settings, environ: Mapping[str, str], backend_name: str, job: Job | None = None
) -> Pool:
    """The cards of this host that a job may use. Without a job, those of the whole backend."""
    backend_settings = settings.backends.get(backend_name, BackendSettings())
    job_settings = job.settings if job else settings.of(backend_name)
    vendor = make_backend(settings, backend_name).vendor

    variables_by_setting = {
        "env": job_settings.env,
        "test-env": job_settings.test_env,
        "caches": job_settings.caches,
    }
    for key, variables in variables_by_setting.items():
        taken = [name for name in (*vendor.variables, *vendor.subfilters) if name in variables]
        if taken:
            raise UsageError(
                f"'{key}' sets {taken[0]}, which cardrun sets to each test's leased cards. Remove "
                "it; to keep jobs to some cards, set it in the runner's own environment."
            )

    tools = Tools({**environ, **job_settings.env}, settings.root, backend_settings.probe_timeout)
    gres = job_settings.gres
    model = backend_settings.model
    return Pool(backend_name, vendor, job_settings.simulate, tools, gres=gres, model=model)


def check_cards(job: Job, pool: Pool, count: int) -> None:
    """Fail now, and not after an hour's build, if the job could never run on this host."""
    if count == 0:
        return
    pool.usable(count)

    vendor = job.backend.vendor
    if job.settings.reset and vendor.has_cards and not vendor.reset:
        raise UsageError(
            f"'reset' is on, and the backend {job.backend.name} has no 'reset-command'."
        )


def announce_cards(job: Job, pool: Pool, cards: Sequence[Card], console: Console) -> None:
    if not cards:
        console.detail(f"{job.name} holds no cards.")
        return

    indices = ",".join(str(card.index) for card in cards)
    say = console.say if job.backend.vendor.has_cards else console.detail
    say(f"{job.name} holds {plural(len(cards), pool.noun)}: {indices}.")

    if len(by_model(cards)) > 1:
        console.warn(f"They are {describe_models(cards)}. Each test gets cards of one model.")
    if pool.vendor.has_cards and any(card.used_mib is None for card in cards):
        console.warn("The memory use of some of them is unknown, so they may be in use.")


def view_of_host(settings: Settings, job: Job, pool: Pool, console: Console) -> HostView:
    configured = [make_backend(settings, name).vendor for name in settings.backends]
    hidden = hide_real_cards(
        job.backend.vendor,
        [*configured, *VENDORS.values()],
        pool.tools,
        simulated=job.is_simulated,
        shown={*job.settings.env, *job.settings.test_env},
    )

    if hidden.makers and hidden.variables:
        message = (
            f"{job.name} hides this host's {' and '.join(hidden.makers)} cards from its tests."
        )
        if not job.backend.vendor.has_cards:
            message += " To show them without a lease, set their visibility variable in 'env'."
        console.say(message)

    # A job that needs no card has not probed, and also runs on a host that has none.
    with suppress(Unavailable):
        return HostView(pool.host.cards or pool.all_cards(), hidden.variables)
    return HostView([], hidden.variables)


def why_no_group(cards: Sequence[Card], tests: str) -> str:
    """Why some tests can never start on the cards that their job holds."""
    if len(by_model(cards)) > 1:
        return (
            f"The job's cards are {describe_models(cards)}, and no one model has enough for "
            f"{tests}. A test never gets cards of two models, so run the job on another host."
        )
    return f"The job's cards hold no allowed group for {tests}. Check 'groups'."


def reset_cards(pool: Pool, cards: Sequence[Card], shell: Shell, console: Console) -> list[str]:
    """Run the vendor's reset on the host, with the log and locks of `shell`. Return warnings."""
    if not pool.vendor.has_cards or not cards:
        return []
    if pool.simulated:
        console.say("Simulated cards are not reset.")
        return []
    if any(card.used_mib is None for card in cards):
        raise Unavailable(
            "The cards are not reset, and no test ran: their memory use is unknown, so someone may "
            "be using them. Turn 'reset' off on this runner."
        )

    if linked := pool.vendor.reached_by_reset(cards, pool.host.cards):
        return [
            f"The cards are not reset, since that may also reach {describe_cards(linked)}, which "
            "this job does not hold."
        ]

    shell = replace(shell, env=pool.environ, timeout=_RESET_TIMEOUT, container=None)
    for argv in pool.vendor.reset_commands(cards):
        console.say(f"Resetting: {shlex.join(argv)}")
        result = shell.run(*argv)

        # The first line of the log has the command itself.
        output = shell.tail(_RESET_OUTPUT_LINES).partition("\n")[2]
        if not result.ok or _RESET_FAILURE.search(output):
            cause = "reported a failure" if result.ok else result.cause(shell.timeout)
            raise Unavailable(
                f"The reset {cause}, so no test ran:\n{shell.tail(10)}\n"
                "A reset usually needs root. Fix 'reset-command', or turn 'reset' off."
            )
    return []
