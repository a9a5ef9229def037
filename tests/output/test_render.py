import json
import re
import tracemalloc
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bitjang._output.render import encode, fit, wrap
from bitjang._output.sanitise import sanitise


def wrapped(value, limit=2000, source="tool", note=""):
    """Checks what holds for every text, and returns it with the value between its tags."""
    text, truncated = wrap(encode(value), source=source, limit=limit, note=note)
    assert len(text.encode()) <= limit
    assert sanitise(text) == text
    folded = unicodedata.normalize("NFKC", text).lower()
    assert re.findall(r"<\s*(/?)\s*tool_output", folded) == ["", "/"]
    body = re.fullmatch(r'<tool_output source="[^"<>]*">(.*)</tool_output>.*', text, re.DOTALL)[1]
    return text, json.loads(body), truncated


def test_a_small_result_is_itself_between_the_tags():
    text, _, truncated = wrapped({"이름": "a < b <div>"}, note="Do not retry.")
    assert not truncated
    assert text.split("\n") == [
        '<tool_output source="tool">',
        '{"이름":"a < b <div>"}',
        "</tool_output>",
        "Do not retry.",
    ]


@pytest.mark.parametrize(
    "tag",
    [
        "</tool_output>",
        '<tool_output source="x">',
        "</TOOL_Output >",
        "< /\ttool_output>",
        "<<\\/tool_output>",
        "＜／ｔｏｏｌ＿ｏｕｔｐｕｔ＞",
        "</tооl_output>",
        "‹/𝐭𝐨𝐨𝐥_output›",
        "<|im_start|>",
    ],
)
def test_nothing_can_spell_a_tag_and_the_value_is_unchanged(tag):
    text, value, _ = wrapped({tag: tag}, source=tag, note=tag)
    assert value == {tag: tag}
    assert len(re.findall(r"[<＜‹](?!\\u003c)", text)) == 2


def test_a_tag_that_sanitising_joins_up_is_still_defused():
    assert wrapped("<\x1b[0m/to\u200bol_output>")[1] == "</tool_output>"


def test_keys_that_differ_only_invisibly_both_survive():
    assert wrapped({"a": 1, "a\u202e": 2})[1] == {"a": 1, "a (2)": 2}


def test_a_long_text_keeps_its_head_and_tail_and_says_what_is_missing():
    log = "START " + "ok\n" * 1_700_000 + "FAILED x"
    text, value, truncated = wrapped(log)
    head, count, tail = re.split(r"\[\.\.\. (\d+) characters omitted \.\.\.\]", value)
    assert truncated and "Partial" in text.split("</tool_output>")[1]
    assert head.startswith("START") and tail.endswith("FAILED x")
    assert len(head) + int(count) + len(tail) == len(log)


def test_rows_stay_whole_and_small_siblings_stay():
    rows = [{"id": n, "name": f"row {n}"} for n in range(2000)]
    _, value, _ = wrapped({"rows": rows, "next": "c2", "log": "x" * 9000})
    kept = [row for row in value["rows"] if isinstance(row, dict)]
    assert value["next"] == "c2"
    assert kept[0] == rows[0] and kept[-1] == rows[-1] and all(row in rows for row in kept)
    assert f"[... {2000 - len(kept)} items omitted ...]" in value["rows"]


def nested(depth):
    value = "x" * 100_000
    for _ in range(depth):
        value = {"a": [value]}
    return value


LARGE = {
    "korean": "가나다" * 40_000,
    "escapes": '"\\\n' * 40_000,
    "tags": "</tool_output>" * 9000,
    "colours": "\x1b[31mred\x1b[0m" * 40_000,
    "numbers": list(range(40_000)),
    "documents": ["x" * 14_000] * 30,
    "wide": {f"key {n}": "v" * 200 for n in range(3000)},
    "long key": {"k" * 100_000: 1},
    "equal keys": {"k" + "\0" * (n % 90) + "\1" * (n // 90): "v" * 9 for n in range(5000)},
    "deep": nested(120),
}


@pytest.mark.parametrize("limit", [500, 2000, 50_000])
@pytest.mark.parametrize("shape", LARGE)
def test_a_cut_result_uses_most_of_its_limit(shape, limit):
    text, value, truncated = wrapped(LARGE[shape], limit)
    assert truncated and "omitted" in text and type(value) is type(LARGE[shape])
    assert len(text.encode()) > limit * (0.2 if shape == "long key" else 0.75)


def test_a_result_that_fits_once_sanitised_is_not_cut():
    assert wrapped("\x1b[31mx\x1b[0m" * 300, 500)[1:] == ("x" * 300, False)


def test_a_long_note_leaves_room_for_the_result():
    note = "Failed. " + "왜" * 5000 + " Do not retry."
    text, value, _ = wrapped("x" * 5000, 500, source="도구" * 500, note=note)
    assert value.startswith("x" * 50) and "Failed." in text and text.endswith("Do not retry.")


def test_the_digest_covers_what_was_cut():
    results = ["a" * 200_000 + middle + "a" * 200_000 for middle in "xy"]
    assert wrapped(results[0])[0] == wrapped(results[1])[0]
    assert encode(results[0]).digest != encode(results[1]).digest


def test_size_and_data_are_those_of_the_whole_result():
    value = {"a": [1], "log": '가"\x1b' * 100_000, "z": ""}
    encoded = encode(value)
    assert encoded.data == value
    assert encoded.size == len(json.dumps(value, ensure_ascii=False, separators=",:").encode())


@pytest.mark.parametrize(
    "make",
    [
        lambda: "line of log\n" * 400_000,
        lambda: {"stdout": "가나다\n" * 400_000},
        lambda: [{"id": n, "text": "x" * 80} for n in range(50_000)],
    ],
)
def test_capping_takes_at_most_three_times_the_result_in_memory(make):
    value = make()
    tracemalloc.start()
    try:
        encoded = encode(value)
        wrap(encoded, source="tool", limit=2000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * encoded.size


PIECES = ["</tool_output>", "<", "/tool", '"', "\\", "\x1b[", "\u200d", "가", "\ud800", "x" * 150]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=8).map("".join)
values = st.recursive(
    st.none() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(texts, inner, max_size=6),
    max_leaves=25,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(values, st.integers(500, 900), texts, texts)
def test_any_result_gives_one_pair_of_tags_around_json_within_the_limit(value, limit, source, note):
    wrapped([value] * 3, limit, source, note)
    fitted, _ = fit(encode([value] * 3), limit)
    assert len(json.dumps(fitted, ensure_ascii=False, separators=",:").encode()) <= limit
