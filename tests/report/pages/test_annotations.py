from types import SimpleNamespace

from cardrun.base.console import Console
from cardrun.report.pages.terminal import annotate_uncovered
from cardrun.services import SERVICES


def test_the_annotations_that_a_service_keeps_tell_of_the_others(capsys):
    summary = SimpleNamespace(diff=SimpleNamespace(missing={"a.py": list(range(1, 25, 2))}))

    annotate_uncovered(summary, "", Console(SERVICES["github"].dialect))

    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 10
    assert "Only 10 of 12 places" in lines[0]
