"""On the same project, the current code writes every JSON key that the releases wrote."""

import gzip
import json

import pytest

from release import demo, engine
from release.released import unpack_state
from throwaway import Project

BUNDLES = f"store/runs/{demo.RUN}/*"
# A pattern in the gathered state, and after a colon the member of a tarball.
DEMO_DOCUMENTS = [
    "store/archives/*/*/source.tar.gz:cardrun-manifest.json",
    f"{BUNDLES}/cuda_unit.tar.gz:cardrun-bundle.json",
    f"{BUNDLES}/cuda_unit.tar.gz:result.json",
    f"{BUNDLES}/cuda_2cards.*of2.tar.gz:result.json",
    f"{BUNDLES}/cuda_bench.tar.gz:result.json",
    f"{BUNDLES}/cuda_bench.tar.gz:tuning.json",
    f"{BUNDLES}/durations/cuda_2cards.json",
    "store/durations/simulated/cuda/cuda_2cards.json",
    "store/baselines/real/cuda/Stand-in/main.json",
    "last/cuda_unit.json",
    "tickets/cards.ticket",
    "tickets/ports.ticket",
    "tickets/waiting.ticket",
    "build-result.json",
    "summary.json",
    "tuning.json",
    "matrix.json",
    "cards.json",
]
ENGINE_DOCUMENTS = [
    "store/archives/*/*/source.tar.gz:cardrun-manifest.json",
    f"store/runs/{engine.RUN}/*/cuda_unit.tar.gz:cardrun-bundle.json",
    f"store/runs/{engine.RUN}/*/cuda_unit.tar.gz:result.json",
    f"store/runs/{engine.RUN}/*/builds/cuda_build.json",
    "store/history/*/jobs/main/cuda_unit-*.json.gz",
    "store/history/*/jobs/main/cuda_bench-*.json.gz",
    "store/history/*/tests/*.json.gz",
    "store/history/*/coverage/*.json.gz",
    "store/wheels/cuda/*/*/wheels.json",
    "store/wheels/cuda/*/overlay-*/overlay.json",
    "build-folder/wheel/*/wheels.json",
    "reused-result.json",
    "updates.json",
    "summary.json",
    "history.json",
]
RELEASES = {"657f608": (demo, DEMO_DOCUMENTS), "9f0e12e": (engine, ENGINE_DOCUMENTS)}


@pytest.fixture(scope="module")
def release(request):
    return request.param


@pytest.fixture(scope="module")
def then(tmp_path_factory, release):
    return unpack_state(tmp_path_factory.mktemp("then"), release)


@pytest.fixture(scope="module")
def now(tmp_path_factory, release):
    folder = tmp_path_factory.mktemp("now")
    played, _ = RELEASES[release]
    played.play(Project(folder / "project"), folder / "state")
    return folder / "state"


def key_paths(value, above=()):
    """The path of every key at any depth. The items of a list share their paths."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield (*above, key)
            yield from key_paths(inner, (*above, key))
    elif isinstance(value, list):
        for item in value:
            yield from key_paths(item, (*above, "[]"))


def read(file, member):
    if member:
        return demo.member(file, member)
    return gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_text()


def keys_of(state, document):
    pattern, _, member = document.partition(":")
    texts = [read(file, member) for file in state.glob(pattern)]
    assert texts, f"nothing matches {pattern}"
    return {path for text in texts for path in key_paths(json.loads(text))}


@pytest.mark.parametrize(
    "release, document",
    [(release, document) for release, (_, documents) in RELEASES.items() for document in documents],
    indirect=["release"],
    scope="module",
)
def test_no_key_is_lost(then, now, document):
    assert keys_of(then, document) - keys_of(now, document) == set()
