import pytest

from cardrun.process import masking

SECRETS = masking.Secrets(["hush&hush", "short"])
MASKED = {
    "https://ghp_x@a.example/r.git": "https://*****@a.example/r.git",
    "GET /x?n=1&token=abc HTTP/1.1": "GET /x?n=1&token=*** HTTP/1.1",
    "?X-Amz-Security-Token=ab&X-Amz-Signature=c": "?X-Amz-Security-Token=**&X-Amz-Signature=*",
    "is hush&hush, not short": "is *********, not short",
}
ORDINARY = [
    '{"url":"http://localhost:8000","user":"bob@a.example"}',
    "/generate?max_token=5&eos_token=2",
]


def as_log(text):
    """Repeat a text on many lines, each with a byte that is not UTF-8."""
    return (text.encode() + b" \xff\n") * 50


@pytest.mark.parametrize("text", MASKED)
def test_secrets_become_stars(text):
    assert SECRETS.masked(text) == MASKED[text]


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_stays(text):
    assert SECRETS.masked(text) == text


@pytest.mark.parametrize("text", [*MASKED, *ORDINARY])
def test_a_file_is_masked_across_its_blocks(tmp_path, monkeypatch, text):
    monkeypatch.setattr(masking, "_BLOCK_SIZE", 100)
    log = tmp_path / "log"
    log.write_bytes(as_log(text))

    SECRETS.mask_file(log)

    assert log.read_bytes() == as_log(MASKED.get(text, text))


def test_a_link_is_not_followed(tmp_path):
    target = tmp_path / "target"
    target.write_text("hush&hush")
    link = tmp_path / "link"
    link.symlink_to(target)

    SECRETS.mask_file(link)

    assert target.read_text() == "hush&hush"
