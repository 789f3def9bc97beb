"""Which variables decide a pass."""

import re
from collections.abc import Collection, Mapping

from cardrun.config.job_settings import JobSettings
from cardrun.envs.watching.variables import OF_THE_SESSION, RUN_PREFIXES, is_named
from cardrun.hardware.vendor import CARD_VARIABLES

# These prefixes are common words, as in BUILD_TYPE or SYSTEM_PROMPT. Each is taken for a service's
# only where the variable that marks the service is set.
_SERVICE_MARKERS = {
    "AGENT_": "TF_BUILD",
    "BUILD_": "TF_BUILD",
    "CI_": "GITLAB_CI",
    "RUNNER_": "GITHUB_ACTIONS",
    "SYSTEM_": "TF_BUILD",
}
_RUN_WORD = re.compile(rf"(?i)\b(?:{'|'.join(RUN_PREFIXES)})\w*")
_NEVER_COUNTED = re.compile(
    rf""" {OF_THE_SESSION}
        | AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)                   # These rotate.
        | (UV|PIP)_CACHE_DIR
        | PYTEST_(XDIST_\w+|CURRENT_TEST) | COVERAGE_(PROCESS_\w+|FILE)         # Tests lack these.
        | {CARD_VARIABLES}                                                      # Leases set these.
    """,
    re.VERBOSE,
)


def without_places(env: Mapping[str, str], places: Mapping[str, str]) -> dict[str, str]:
    """Give cardrun's own folders the same names in every checkout. `places` has their paths."""
    longest_first = sorted(places.items(), key=lambda place: -len(place[1]))

    variables = {}
    for name, value in env.items():
        for place, path in longest_first:
            value = value.replace(path, f"<{place}>")
        variables[name] = value
    return variables


def counted_variables(
    env: Mapping[str, str],
    settings: JobSettings,
    visibility: Collection[str],
    host_environ: Mapping[str, str],
) -> dict[str, str]:
    """The variables that count for every process. Those of `visibility` get the leased cards."""
    # Pull requests have other cache folders than branches, whose passes must serve them.
    replaced = {*settings.caches, *visibility}
    named = {*settings.env, *settings.pass_env}
    prefixes = _run_prefixes(host_environ)

    variables = {}
    for name, value in env.items():
        varies = name.startswith(prefixes) or _NEVER_COUNTED.fullmatch(name)
        if name not in replaced and (name in named or not varies):
            variables[name] = value
    return variables


def run_variables_in(text: str, variables: Collection[str]) -> set[str]:
    """The words by which this text may ask for a run's variable. `variables` are this run's."""
    words = set()
    for word in set(_RUN_WORD.findall(text)):
        # Libraries for settings take a name in small letters too.
        if word.isupper() or any(is_named(name, [word.upper()]) for name in variables):
            words.add(word.upper())
    return words


def _run_prefixes(host_environ: Mapping[str, str]) -> tuple[str, ...]:
    foreign = {prefix for prefix, marker in _SERVICE_MARKERS.items() if marker not in host_environ}
    return tuple(prefix for prefix in RUN_PREFIXES if prefix not in foreign)
