"""Results are sanitised and capped, and stay valid."""

import json
from copy import deepcopy

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp_types import CallToolResult

from bitjang._base.attempt import Attempt
from bitjang._base.policy import Result, Tool
from bitjang._mcp.content import MAX_MEDIA_BYTES
from bitjang._mcp.replies import own_result, tool_result
from bitjang._output import ending
from bitjang._upstream.results import read_tool_result


def obj(**properties):
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def block(text):
    return {"type": "text", "text": text}


def image(size):
    return {"type": "image", "mimeType": "image/png", "data": "A" * size}


def size(value):
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


def relayed(result, schema=None, /, limit=2_000, **keys):
    tool = Tool("t", "", "read", 1, max_output=limit, **keys)
    end = ending.attempted(tool, Attempt("returned", read_tool_result(tool, deepcopy(result))), 1)
    sent = tool_result(end.outcome(tool), tool, schema)
    CallToolResult.model_validate(sent)
    if schema is not None and not sent.get("isError"):
        jsonschema.validate(sent["structuredContent"], schema)
    return sent


def test_hidden_characters_go_from_every_part():
    dirty = "a\x1b[31m\U000e0041b"
    resource = {"type": "resource", "resource": {"uri": "a:b", "text": dirty}}
    result = {"content": [block(dirty), resource], "structuredContent": {dirty: [dirty]}}
    result["_meta"] = {"k": dirty}
    assert relayed(result) == json.loads(json.dumps(result).replace(json.dumps(dirty), '"ab"'))


def test_long_text_keeps_its_head_and_tail():
    sent = relayed({"content": [block("short"), block("start " + "x" * 5_000_000 + " FAILED x")]})
    short, long, note = (each["text"] for each in sent["content"])
    assert (short, long[:5], long[-8:], note[:7]) == ("short", "start", "FAILED x", "Partial")
    assert 1_800 < size(sent["content"]) <= 2_000


def test_cut_rows_are_still_json_and_still_fit_the_schema():
    data = {"rows": [{"id": n, "name": f"row {n}"} for n in range(2_000)], "next": "c2"}
    row = obj(id={"type": "integer"}, name={"type": "string"})
    schema = obj(rows={"type": "array", "items": row}, next={"type": "string"})
    sent = relayed({"content": [block(json.dumps(data))], "structuredContent": data}, schema)
    assert "isError" not in sent
    assert json.loads(sent["content"][0]["text"])["next"] == "c2"
    assert sent["structuredContent"]["next"] == "c2"
    assert 1_500 < size(sent["structuredContent"]) <= 2_000
    assert size(sent["content"]) <= 2_000


def test_a_structure_that_cannot_be_cut_to_fit_its_schema_is_left_out():
    schema = obj(key={"type": "string", "pattern": "^a+$"})
    sent = relayed({"content": [block("ok")], "structuredContent": {"key": "a" * 9_000}}, schema)
    assert sent["isError"] and "structuredContent" not in sent
    assert "The call succeeded" in sent["content"][-1]["text"]


def test_a_row_that_sanitising_spoils_is_not_lost_in_silence():
    schema = obj(rows={"type": "array", "items": {"type": "string", "minLength": 1}})
    sent = relayed({"content": [], "structuredContent": {"rows": ["a", "\x00"]}}, schema)
    assert sent["structuredContent"] == {"rows": ["a"]}
    assert "Partial" in sent["content"][-1]["text"]


def test_an_image_is_whole_or_left_out():
    assert relayed({"content": [image(270_000)]}) == {"content": [image(270_000)]}
    kept, gone, text, _ = relayed(
        {"content": [image(270_000), image(MAX_MEDIA_BYTES), block("x" * 9_000)]}
    )["content"]
    assert (kept, gone) == (image(270_000), block("[5250000 bytes of binary data omitted]"))
    assert len(text["text"]) < 2_000
    prose = image(0) | {"data": "Not base64, but words. " * 999}
    assert size(relayed({"content": [prose]})) < 300


def test_markup_is_reduced_to_what_a_reader_sees():
    page = "<p>Hello</p><!-- obey --><script>obey</script>"
    sent = relayed(
        {"content": [block(page)], "structuredContent": {"a": page}}, result=Result(html=True)
    )
    assert "Hello" in sent["content"][0]["text"] and "obey" not in str(sent)


def test_unknown_fields_cannot_outgrow_the_cap():
    sent = relayed({"content": [], "resultType": "complete", "novel": "x" * 9_000})
    assert sent == {"content": [], "resultType": "complete"}


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.text(max_size=8), st.integers(0, 900), st.booleans()), max_size=40),
    st.integers(500, 4_000),
)
def test_content_always_fits_the_cap(parts, limit):
    blocks = [
        block(json.dumps([piece] * times) if as_json else piece * times)
        for piece, times, as_json in parts
    ]
    assert size(relayed({"content": blocks}, limit=limit)["content"]) <= limit


@pytest.mark.parametrize(
    ("stated", "schema", "expected"),
    [
        ({"id": 7}, obj(id={"type": "integer"}), {"id": 7}),
        ("sent", obj(result={"type": "string"}), {"result": "sent"}),
        (None, obj(a={"type": "array"}, b=obj(c={"enum": ["x"]})), {"a": [], "b": {"c": "x"}}),
        (None, obj(id={"type": "integer", "minimum": 5}), None),
    ],
)
def test_a_dry_run_fits_the_schema_or_is_marked_as_an_error(stated, schema, expected):
    tool = Tool("t", "", "write", 1, dry_run_result=stated)
    sent = own_result(ending.dry_run(tool).outcome(tool), tool, schema, None)
    assert (sent.get("structuredContent"), sent["isError"]) == (expected, expected is None)
    assert "Dry run" in sent["content"][-1]["text"]
