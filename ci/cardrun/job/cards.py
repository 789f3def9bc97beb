"""A job's cards: finding them, leasing them and resetting them."""

from collections.abc import Mapping

from cardrun.base.errors import UsageError
from cardrun.config.schema import BackendSettings, Settings
from cardrun.hardware.cards import Tools
from cardrun.hardware.pool import Pool
from cardrun.model.jobs import make_backend


def card_pool(
    settings: Settings, environ: Mapping[str, str], backend_name: str, job_name: str = ""
) -> Pool:
    """The cards of this host that a job may use. Without a job, those of the whole backend."""
    backend_settings = settings.backends.get(backend_name, BackendSettings())
    job_settings = settings.of(backend_name, job_name)
    vendor = make_backend(backend_name, backend_settings).vendor

    for name in (*vendor.variables, *vendor.subfilters):
        if name in job_settings.env:
            raise UsageError(
                f"'env' sets {name}, which cardrun sets to each test's leased cards. Remove it; to "
                "keep jobs to some cards, set it in the runner's own environment."
            )

    tools = Tools({**environ, **job_settings.env}, settings.root, backend_settings.probe_timeout)
    return Pool(backend_name, vendor, job_settings.simulate, tools, job_settings.gres)
