"""Checking the tables that users name: backends, suites, further wheels and metrics."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from cardrun.base.errors import UsageError
from cardrun.base.text import suggest
from cardrun.config.job_settings import JobSettings
from cardrun.config.schema import (
    ORDINARY,
    BackendSettings,
    MetricSettings,
    SuiteSettings,
    WheelSettings,
    suite_layer,
)
from cardrun.config.tables import check_table
from cardrun.hardware.vendors import VENDORS

TABLE_NAME = r"[a-z][a-z0-9_]*"
# A table's job settings, by field name.
Layer = dict[str, Any]


def check_backends(
    tables: Mapping[str, object], prefix: str
) -> tuple[dict[str, BackendSettings], dict[str, Layer]]:
    """Split each backend's table into its own settings and those for its jobs."""
    own_values = {}
    layers = {}
    for name, table in tables.items():
        where = f"{prefix}backends.{name}"
        checked = check_table(table, f"{where}.", [BackendSettings, JobSettings])
        own_values[name] = checked[BackendSettings]
        layers[name] = checked[JobSettings]
        _check_backend_name(name, own_values[name], where)

    backends = {}
    for name in tables:
        backends[name] = BackendSettings(**_inherit([name], own_values, prefix))
    return backends, layers


def check_suites(
    tables: Mapping[str, object], backends: Collection[str], prefix: str
) -> tuple[dict[str, SuiteSettings], dict[str, Layer]]:
    suites = {}
    layers = {}
    for name, table in tables.items():
        where = f"{prefix}suites.{name}"
        checked = check_table(table, f"{where}.", [SuiteSettings, JobSettings])
        suites[name] = SuiteSettings(**checked[SuiteSettings])
        # The backend's `cases` are not the suite's.
        layers[suite_layer(name)] = {"cases": (), **checked[JobSettings]}

        if not re.fullmatch(TABLE_NAME, name):
            raise UsageError(f"{where}: a suite's name is lower-case letters, digits and _.")
        if name == ORDINARY:
            raise UsageError(f"{where}: that word stands for the jobs of no suite. Rename it.")
        for key in ("unit", "bench"):
            if key in checked[JobSettings]:
                raise UsageError(f"{where} has '{key}'. Name a suite's folders in 'cases'.")

        tags = {name, *[f"{backend}_{name}" for backend in backends]}
        if taken := tags.intersection(backends):
            raise UsageError(f"{where} would give the tag {min(taken)}, which is a backend's name.")
        _check_known(suites[name].backends, backends, f"{where}.backends")
    return suites, layers


def check_wheels(
    tables: Mapping[str, object], backends: Collection[str], prefix: str
) -> dict[str, WheelSettings]:
    wheels = {}
    for name, table in tables.items():
        where = f"{prefix}wheels.{name}"
        wheel = WheelSettings(**check_table(table, f"{where}.", [WheelSettings])[WheelSettings])

        if not re.fullmatch(r"[A-Za-z0-9][\w-]*", name, re.ASCII):
            raise UsageError(f"{where}: a wheel's name is letters, digits, - and _.")
        if wheel.build_dir is None:
            raise UsageError(f"{where} needs 'build-dir', the folder in which it is built.")
        _check_known(wheel.backends, backends, f"{where}.backends")
        wheels[name] = wheel
    return wheels


def check_metrics(tables: Mapping[str, object], prefix: str) -> dict[str, MetricSettings]:
    metrics = {}
    for name, table in tables.items():
        where = f"{prefix}metrics.{name}"
        metrics[name] = MetricSettings(
            **check_table(table, f"{where}.", [MetricSettings])[MetricSettings]
        )
        if not metrics[name].better:
            raise UsageError(f'{where} needs better = "higher" or better = "lower".')
    return metrics


def _check_backend_name(name: str, own_values: Mapping[str, Any], where: str) -> None:
    if not re.fullmatch(TABLE_NAME, name):
        hint = suggest(name, VENDORS)
        raise UsageError(f"{where}: a backend's name is lower-case letters and digits. {hint}")

    if "like" in own_values:
        if name in VENDORS:
            raise UsageError(f"{where} has a vendor's name, so it cannot be 'like' another.")
        return

    describes_a_vendor = "variable" in own_values and "probe" in own_values
    if name not in VENDORS and not describes_a_vendor:
        of_maker = [vendor.name for vendor in VENDORS.values() if vendor.maker == name]
        hint = f"Did you mean '{of_maker[0]}'?" if of_maker else suggest(name, VENDORS)
        raise UsageError(
            f"{where} is an unknown backend. {hint} "
            "Make it 'like' one of them, or to add a vendor, give it a 'variable' and a 'probe'."
        )


def _inherit(
    chain: Sequence[str], own_values: Mapping[str, Mapping[str, Any]], prefix: str
) -> dict[str, Any]:
    """The settings of the last backend in `chain`, each of which is like the next."""
    values = dict(own_values.get(chain[-1], {}))
    like = values.get("like")
    if like is None:
        return values

    where = f"{prefix}backends.{chain[-1]}.like"
    if like in chain:
        raise UsageError(f"{where} leads in a circle: {', '.join([*chain, like])}.")
    _check_known([like], {*VENDORS, *own_values}, where)
    return _inherit([*chain, like], own_values, prefix) | values


def _check_known(names: Sequence[str], backends: Collection[str], where: str) -> None:
    for name in names:
        if name not in backends:
            raise UsageError(
                f"{where} names the unknown backend '{name}'. {suggest(name, backends)}"
            )
