import pytest

from cardrun.job.passes.inputs import InputValues
from cardrun.job.passes.source import Source
from cardrun.job.passes.stamp import Metadata


@pytest.fixture
def inputs_of():
    """The inputs of a source whose files have these texts."""

    def make(texts, env=(), version="1", description="text"):
        files = {name: f"f{text}" for name, text in texts.items()}
        source = Source(files, routed=[], no_retest=["docs/**", "*.md"])
        metadata = {"pkg": Metadata(version, description)}
        return InputValues(source, dict(env), metadata, ["tests"], ["tests/test_a.py"])

    return make
