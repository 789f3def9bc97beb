import base64
import html
import json
import os
from urllib.parse import quote

import pytest

from cardrun.base import masking

SECRETS = masking.Secrets(["hush&hush", "short"])
MASKED = {
    "https://ghp_x@a.example/r.git": "https://*****@a.example/r.git",
    "GET /x?n=1&token=abc HTTP/1.1": "GET /x?n=1&token=*** HTTP/1.1",
    "?X-Amz-Security-Token=ab&X-Amz-Signature=c": "?X-Amz-Security-Token=**&X-Amz-Signature=*",
    "is hush&hush, short, shortest": "is *********, *****, shortest",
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


@pytest.mark.parametrize(
    "encode",
    [
        json.dumps,
        repr,
        html.escape,
        lambda text: quote(text, safe=""),
        *[
            lambda text, n=n: base64.b64encode(f"{'x' * n}{text}".encode()).decode()
            for n in range(3)
        ],
    ],
)
def test_a_secret_is_masked_as_programs_spell_it(encode):
    secret = 'it\'s "a\\b" <é&d>/ef+gh'

    assert masking.Secrets([secret]).masked(encode(secret)).count("*") >= len(secret) - 2


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("HF_TOKEN", "hf_abcdefgh", True),
        ("SYSTEM_ACCESSTOKEN", "abcdefgh", True),
        ("AWS_ACCESS_KEY_ID", "abcdefgh", True),
        ("db_password", "abcdefgh", True),
        ("DECLARED", "abcdefgh", True),
        ("MAX_TOKEN", "12345678", False),
        ("GOOGLE_APPLICATION_CREDENTIALS", os.devnull, False),
        ("BUILDKITE_STEP_KEY", "cpu_unit", False),
        ("TOKENIZER", "gpt2-large", False),
    ],
)
def test_a_variables_name_tells_whether_it_holds_a_secret(name, value, is_secret):
    assert (masking.secrets_of({name: value}, ["DECLARED"]).masked(value) != value) is is_secret


def test_what_pytest_shows_of_a_long_secret_is_masked():
    text = "assert 'hf_abcdefg...tuvwxyz' == 'hf_other...'"

    masked = masking.Secrets(["hf_abcdefghijklmnopqrstuvwxyz"]).masked(text)

    assert masked == "assert '**********...*******' == 'hf_other...'"
