import pytest

from cardrun.base.errors import UsageError
from cardrun.commands.cli.session_options import Selection, parse_session_options
from cardrun.stage.options import SessionKind


def parse(words, *kinds):
    selection = Selection({SessionKind[kind] for kind in kinds}, backends={"cuda"})
    return parse_session_options(words.split(), {}, selection)


@pytest.mark.parametrize(
    ("words", "kinds", "unused"),
    [
        ("--fail-under 90 -k a", ["TESTS"], ["--fail-under"]),
        ("--fail-under 90 -k a", ["REPORT"], ["-k", "a"]),
        ("--fail-under 90 -k a", ["TESTS", "REPORT"], []),
        ("--shard 1/2", ["BENCH"], ["--shard"]),
        ("--backend cuda", ["TESTS"], ["--backend"]),
        ("--other", ["BUILD"], ["--other"]),
    ],
)
def test_words_that_no_selected_session_uses_are_named(words, kinds, unused):
    assert parse(words, *kinds).unused == unused


def test_a_backend_that_is_not_ours_goes_to_pytest():
    options = parse("--backend=triton --backend cuda", "TESTS", "REPORT").options

    assert options.pytest_words == ["--backend=triton"]
    assert options.backend == ["cuda"]


def test_the_report_alone_gets_any_backend_to_refuse():
    assert parse("--backend=cdua", "REPORT").options.backend == ["cdua"]


def test_all_words_after_a_second_separator_go_to_pytest():
    line = parse("--fresh -- --backend cuda --debug", "TESTS")

    assert line.options.pytest_words == ["--backend", "cuda", "--debug"]
    assert (line.options.fresh, line.debug, line.options.backend) == (True, False, [])


def test_an_absurd_number_of_shards_is_refused():
    with pytest.raises(UsageError, match="N is at most"):
        parse("--shard 1/100000000", "TESTS")
