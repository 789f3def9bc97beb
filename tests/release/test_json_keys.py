"""On the same project, the current code writes every JSON key that the release wrote."""

import json

import pytest

from release import demo
from release.released import unpack_state
from throwaway import Project

BUNDLES = f"store/runs/{demo.RUN}/*"
# A pattern in the gathered state, and after a colon the member of a tarball.
DOCUMENTS = [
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


@pytest.fixture(scope="module")
def then(tmp_path_factory):
    return unpack_state(tmp_path_factory.mktemp("then"))


@pytest.fixture(scope="module")
def now(tmp_path_factory):
    folder = tmp_path_factory.mktemp("now")
    demo.play(Project(folder / "project"), folder / "state")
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


def keys_of(state, document):
    pattern, _, name = document.partition(":")
    texts = [demo.member(file, name) if name else file.read_text() for file in state.glob(pattern)]
    assert texts, f"nothing matches {pattern}"
    return {path for text in texts for path in key_paths(json.loads(text))}


@pytest.mark.parametrize("document", DOCUMENTS)
def test_no_key_is_lost(then, now, document):
    assert keys_of(then, document) - keys_of(now, document) == set()
