"""The keys under which a store keeps things. docs/formats.md lists them for users."""

import re
import time
from dataclasses import dataclass
from urllib.parse import quote

from cardrun.base.hashing import digest
from cardrun.model.manifests import ARCHIVE_FILE, Manifest

ARTIFACTS_FILE = "artifacts.tar.gz"
WHEEL_LIST_FILE = "wheels.json"
OVERLAY_FILE = "overlay.json"
HISTORY = "history"
PULL_REQUESTS = "pr"
PARSE_CACHE_KEY = "cache/report/1/parsed.msgpack"
OWNER_KEY = "owner/repository.json"
# Patterns of the folders that can be made again, and go when they are old. Durations,
# baselines and history are small, and stay.
REMADE = ("archives/*", "wheels/*/*/*", "runs/*/*", "passes/*/*")

_BUNDLE_NAME = re.compile(
    r"(?P<job>\w+)(?:\.\d+of(?P<shards>\d+))?(?P<partial>\.partial)?\.tar\.gz"
)
# A wheel's path in a store, or in a build job's folder.
_WHEEL_PATH = re.compile(r"/wheels?/(?:\w+/)?(?P<content_id>[0-9a-f]{32})/")
_HISTORY_RECORD = re.compile(
    r"""(?:pr/[^/]+/)? history/[\d-]+/
        (?: coverage/ | jobs/[^/]+/ (?P<name>(?P<job>\w+)(?:\.\d+of\d+)?) - )
        (?P<started>\d+\.\d+) - \w+ \.json\.gz
    """,
    re.VERBOSE,
)
# git allows no branch of this name.
_NO_BRANCH = "-"


@dataclass(frozen=True)
class BundleName:
    """What the key of a bundle tells."""

    job: str
    # How many shards the job had.
    shards: int | None
    partial: bool


@dataclass(frozen=True)
class HistoryEntry:
    """What the key of a record in the history tells."""

    # Unix time.
    started: float
    # Both are None for a report's record. `name` may be that of a shard.
    job: str | None
    name: str | None


def pull_request_prefix(number: str) -> str:
    """Below this, a pull request has the same keys as the main part of the store."""
    return f"{PULL_REQUESTS}/{_segment(number)}"


def archive_key(manifest: Manifest) -> str:
    return f"archives/{manifest.content_id}/{digest(manifest)}/{ARCHIVE_FILE}"


def wheel_prefix(backend: str, content_id: str, wheel_key: str) -> str:
    """For a further wheel, `content_id` is that of its own files."""
    return f"wheels/{backend}/{content_id}/{wheel_key}"


def build_records_prefix(backend: str, further_wheel: str | None) -> str:
    name = f"builds-{further_wheel}" if further_wheel else "builds"
    return f"wheels/{backend}/{name}"


def build_record_key(records: str, content_id: str, stamp_key: str) -> str:
    return f"{records}/{content_id}-{stamp_key}/build.json"


def overlaid_wheel_prefix(backend: str, content_id: str, base_wheel_id: str) -> str:
    return wheel_prefix(backend, content_id, f"overlay-{base_wheel_id}")


def source_of_wheel(url: str) -> str | None:
    """The content id in the URL of a wheel that cardrun built. None for any other wheel."""
    match = _WHEEL_PATH.search(url)
    return match["content_id"] if match else None


def run_prefix(run: str) -> str:
    return f"runs/{_segment(run)}"


def bundles_prefix(run: str, content_id: str) -> str:
    return f"{run_prefix(run)}/{content_id}"


def bundle_key(run: str, content_id: str, name: str, *, partial: bool) -> str:
    """`name` is that of a job, or of one of its shards. A partial run replaces no whole one."""
    suffix = ".partial" if partial else ""
    return f"{bundles_prefix(run, content_id)}/{name}{suffix}.tar.gz"


def build_result_key(bundles: str, job: str) -> str:
    """`bundles` is the prefix of the run's bundles."""
    return f"{bundles}/builds/{job}.json"


def parse_bundle_name(file_name: str) -> BundleName | None:
    """None if it is no bundle."""
    match = _BUNDLE_NAME.fullmatch(file_name)
    if not match:
        return None
    shards = int(match["shards"]) if match["shards"] else None
    return BundleName(match["job"], shards, partial=bool(match["partial"]))


def pinned_durations_key(run: str, content_id: str, job: str) -> str:
    return f"{bundles_prefix(run, content_id)}/durations/{job}.json"


def passes_prefix(job: str, stamp_key: str) -> str:
    return f"passes/{job}/{stamp_key}"


def last_stamp_key(job: str, name: str) -> str:
    return f"passes/{job}/last/{name}.json"


def split_key(job: str, common_id: str) -> str:
    """The durations by which a unit job splits its files, for as long as its passes may last."""
    return f"passes/{job}/split-{common_id}/durations.json"


def durations_prefix(backend: str, *, simulated: bool) -> str:
    return f"durations/{_kind_of_cards(simulated)}/{backend}"


def baseline_key(backend: str, model: str, branch: str, *, simulated: bool) -> str:
    folder = f"baselines/{_kind_of_cards(simulated)}/{backend}/{_segment(model)}"
    return f"{folder}/{_segment(branch)}.json"


def published_prefix(backend: str) -> str:
    return f"published/{backend}"


def metrics_prefix(backend: str, model: str, branch: str, *, simulated: bool) -> str:
    return f"metrics/{_kind_of_cards(simulated)}/{backend}/{_segment(model)}/{_segment(branch)}"


def history_prefix(moment: float) -> str:
    """The folder of the month that has this Unix time."""
    return f"{HISTORY}/{time.strftime('%Y-%m', time.gmtime(moment))}"


def job_records_prefix(moment: float, branch: str | None) -> str:
    return f"{history_prefix(moment)}/jobs/{_segment(branch or _NO_BRANCH)}"


def job_record_key(started: float, branch: str | None, name: str, token: str) -> str:
    """`token` is random, so that no job replaces another's record."""
    return f"{job_records_prefix(started, branch)}/{name}-{float(started)!r}-{token}.json.gz"


def coverage_record_key(started: float, token: str) -> str:
    return f"{history_prefix(started)}/coverage/{float(started)!r}-{token}.json.gz"


def test_list_key(started: float, list_digest: str) -> str:
    return f"{history_prefix(started)}/tests/{list_digest}.json.gz"


def test_list_beside(job_record_url: str, list_digest: str) -> str:
    month = job_record_url.rsplit("/", 3)[0]
    return f"{month}/tests/{list_digest}.json.gz"


def parse_history_key(key: str) -> HistoryEntry | None:
    """None if it is not the key of a job's or a report's record."""
    match = _HISTORY_RECORD.fullmatch(key)
    if not match:
        return None
    return HistoryEntry(float(match["started"]), match["job"], match["name"])


def _kind_of_cards(simulated: bool) -> str:
    return "simulated" if simulated else "real"


def _segment(name: str) -> str:
    """Turn any name into one part of a key."""
    return quote(name, safe="").replace(".", "%2E")
