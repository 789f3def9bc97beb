"""Finding the bundles of a run."""

from cardrun.model.keys import parse_bundle_name
from cardrun.store.stores import Store


def bundles_by_job(store: Store, prefix: str, *, partial: bool) -> dict[str, dict[str, str]]:
    """For each job under a run's prefix, the URL of its bundle, or of each shard's, by name."""
    bundles: dict[str, dict[str, str]] = {}
    newest_shard_count: dict[str, int | None] = {}
    superseded = set()

    for key in store.keys(prefix):  # The newest comes first.
        name = key.removeprefix(f"{prefix}/")
        parsed = parse_bundle_name(name)
        if not parsed or parsed.partial != partial:
            continue

        # A job that was split in another way has replaced all bundles from before that.
        if parsed.shards != newest_shard_count.setdefault(parsed.job, parsed.shards):
            superseded.add(parsed.job)
        if parsed.job not in superseded:
            name = name.removesuffix(".tar.gz").removesuffix(".partial")
            bundles.setdefault(parsed.job, {})[name] = store.url(key)

    return {job: dict(sorted(found.items())) for job, found in bundles.items()}
