import pytest

from throwaway import USAGE

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("arguments", [["s3://b/k", "--hours", "169"], ["/a/file"]])
def test_what_cannot_be_signed_is_refused(project, arguments):
    assert "error:" in project.run("cardrun", "sign", *arguments, code=USAGE).text
