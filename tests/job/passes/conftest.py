import pytest

from cardrun.envs.watching.outside import Outside
from cardrun.job.passes.inputs import InputValues
from cardrun.job.passes.source import Source
from cardrun.job.passes.stamp import Metadata


@pytest.fixture
def inputs_of(tmp_path):
    """The inputs of a source whose files have these texts."""

    def make(texts, env=(), version="1", description="text", checkout="checkout"):
        files = {name: f"f{text}" for name, text in texts.items()}
        source = Source(files, routed=[], no_retest=["docs/**", "*.md"])
        metadata = {"pkg": Metadata(version, description)}
        own = [f"{tmp_path}/{name}/" for name in ("project", "site", "elsewhere", "bytecode")]
        outside = Outside(None, "/home/a", own, f"{tmp_path}/{checkout}")
        env = {"GITHUB_RUN_ID": "1", **dict(env)}
        return InputValues(source, outside, env, metadata, ["tests"], ["tests/test_a.py"])

    return make
