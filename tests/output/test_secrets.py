import base64
import html
import json
from decimal import Decimal
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr, TypeAdapter, ValidationError

from bitjang._output.secret_search import PIECE, SecretSearch
from bitjang._output.secrets import Secrets

KEY = "Zq7wXv9KpL2mRt5YhB4nCd8FgJ3s"
HOOK = f"https://hooks.chat.example/services/T0123/B0456/{KEY}"


def masked(secret, value):
    return Secrets([secret]).mask(value)


@pytest.mark.parametrize("values", [[], [None], [""], [" "], [True], [{}], [{"a": [None, ""]}]])
def test_with_no_secret_it_is_false_and_changes_nothing(values):
    assert not Secrets(values)
    assert Secrets(values).mask({"a": ["None True ", 1]}) == {"a": ["None True ", 1]}


@pytest.mark.parametrize(
    "secret",
    [KEY, "correcthorse", "p'a\"s\\s\nw0", "열려라 참깨", "a+b/c=d&e f<", "🔑x9!", "hunter2"],
)
@pytest.mark.parametrize(
    "spell",
    [
        *(str, repr, ascii, json.dumps, quote, quote_plus, html.escape, str.lower, str.upper),
        lambda text: quote(quote(text, safe="")),
        lambda text: repr(repr(text)),
        lambda text: repr(text.encode()),
        lambda text: json.dumps(json.dumps(text)),
        lambda text: json.dumps(text).replace("/", "\\/"),
    ],
)
def test_a_secret_is_masked_in_every_spelling(secret, spell):
    text = masked(secret, f"refused: <{spell(secret)}>")
    assert text.removeprefix("refused: ").strip("<>'\"b\\") == "[masked]"


@pytest.mark.parametrize("secret", [KEY, "hunter2", "4821", "???>>>~~~???"])
@pytest.mark.parametrize("login", ["k:{}", "ki:{}", "kim:{}", "{}:"])
def test_a_secret_is_masked_in_a_basic_header(secret, login):
    header = base64.b64encode(login.format(secret).encode()).decode()
    assert masked(secret, f"{{'Authorization': 'Basic {header}'}}").endswith("'Basic [masked]'}")


@pytest.mark.parametrize("before", ["", "a", "ab"])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_a_secret_is_masked_at_any_offset_in_base64(before, encode):
    text = masked(f"???{KEY}>>>", encode(f"{before}???{KEY}>>>".encode()).decode())
    assert len(text.replace("[masked]", "").rstrip("=")) <= 4


@pytest.mark.parametrize(
    "echo",
    [KEY[:8], KEY[-9:], KEY[5:15], f"{KEY[:4]}...{KEY[-4:]}", f"{KEY[:3]}****", f"…{KEY[-5:]}"],
)
def test_a_truncated_secret_is_masked(echo):
    assert masked(KEY, f"bad key {echo} given") == "bad key [masked] given"


def test_a_truncated_secret_that_reads_as_words_is_masked():
    secret = "correcthorsebatterystaple" * 3
    with pytest.raises(ValidationError) as caught:
        TypeAdapter(int).validate_python(secret)
    assert "input_value='[masked]...[masked]'" in masked(secret, str(caught.value))
    assert masked(secret, "got correcthorse...") == "got [masked]..."


def test_nested_numeric_and_wrapped_secrets_are_masked_in_values_and_keys():
    secrets = Secrets([{"login": [{"pin": 4821}, KEY]}, Decimal("77.125"), SecretStr("hunter2")])
    value = {KEY: [4821, "pin 4821", 48210, True], KEY.lower(): (77.125, "hunter2"), "pin": None}
    before = repr(value)
    assert secrets.mask(value) == {
        "[masked]": ["[masked]", "pin [masked]", 48210, True],
        "[masked] (2)": ["[masked]", "[masked]"],
        "pin": None,
    }
    assert repr(value) == before


@pytest.mark.parametrize(
    ("secret", "text", "wanted"),
    [
        ("admin", "admin: ask an administrator", "[masked]: ask an administrator"),
        ("ok", "ok, book it", "[masked], book it"),
        (
            4821,
            r"pin%3D4821 a\n4821 4821입니다 148213",
            r"pin%3D[masked] a\n[masked] [masked]입니다 148213",
        ),
        ("password123", "Reset your password, then pass...", "Reset your password, then [masked]"),
        ("production-Zq7wXv9K", "the production-ready compro...", None),
        (HOOK, "See https://hooks.chat.example/services/ or https://...", None),
        (HOOK, "https://hooks.chat.example/services/T0123/B0456/other", None),
        (HOOK, f"404 for {HOOK}", "404 for [masked]"),
        (HOOK, f"404 for {HOOK[:-15]}", "404 for [masked]"),
        (HOOK, f"no such hook: {KEY}", "no such hook: [masked]"),
        (
            "postgresql://app:s3c@db.example:5432/shop",
            "db.example:5432/shop: s3c",
            "db.example:5432/shop: [masked]",
        ),
        (
            "https://api.example/v1/find?api_key=abcdef",
            "https://api.example/v1/find abcdef",
            "https://api.example/v1/find [masked]",
        ),
        (f"-----BEGIN PRIVATE KEY-----\n{KEY}\n", "-----BEGIN PUBLIC KEY-----", None),
    ],
)
def test_ordinary_text_that_a_secret_shares_is_kept(secret, text, wanted):
    assert masked(secret, text) == (wanted or text)


@pytest.mark.parametrize("unit", ["lorem ipsum ", "a", ".", "Basic ", "한"])
def test_a_secret_is_found_at_the_end_of_a_large_text(unit):
    # A search that is not linear would run into the suite's timeout here.
    text = unit * (300_000 // len(unit))
    assert Secrets([KEY, "aaaaaaa-1"]).mask([f"{text} {KEY}"]) == [f"{text} [masked]"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text("ab\u0161🔑", min_size=PIECE, max_size=14), st.data())
def test_the_search_finds_what_checking_every_position_finds(secret, data):
    parts = st.text("ab\u0161\ud800", max_size=3) | st.sampled_from(
        [secret, secret[2:], secret[:-3]]
    )
    text = "".join(data.draw(st.lists(parts, max_size=6)))
    search = SecretSearch()
    search.add(secret)
    starts = [at for at in range(len(text) - PIECE + 1) if text[at : at + PIECE] in secret]
    found = {at for span in search.long_runs(text) for at in range(*span)}
    assert found == {at for start in starts for at in range(start, start + PIECE)}
