import pytest

from cardrun.base.errors import UsageError
from cardrun.config.load import load_settings


@pytest.mark.parametrize(
    "settings",
    [
        "simulate = 100000000",
        "shards = 100000000",
        "retries = 100000000",
        "unit-cards = 100000000",
        "case-cards = 100000000",
        "bench-cards = 100000000",
        "[backends.cuda]\ncards = [100000000]",
    ],
)
def test_an_absurd_count_is_refused(project, settings):
    project.write({"cardrun.toml": settings})

    with pytest.raises(UsageError, match=r"a whole number from \d to \d+"):
        load_settings(project.root, {})


def test_an_absurd_count_in_a_variable_is_refused(project):
    project.write({"cardrun.toml": ""})

    with pytest.raises(UsageError, match="from 0 to 1024"):
        load_settings(project.root, {"CARDRUN_SIMULATE": "100000000"})
