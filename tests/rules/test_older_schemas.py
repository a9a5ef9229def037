import jsonschema_rs
import pytest

from bitjang._base.values import Invalid
from bitjang._runtime.python_signature import Mismatch
from bitjang._runtime.schema_signature import SchemaSignature

DRAFTS = [None, *(f"http://json-schema.org/draft-0{n}/schema#" for n in (3, 4, 6, 7))]


def signature(parameter, draft=None):
    schema = {"type": "object", "properties": {"fine": {"type": "string"}, "a": parameter}}
    return SchemaSignature(schema | ({"$schema": draft} if draft else {}), "", ["a"])


@pytest.mark.parametrize("draft", DRAFTS)
@pytest.mark.parametrize(
    ("parameter", "good", "bad"),
    [
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"maximum": "5", "exclusiveMaximum": False}, 5, 6),
        ({"exclusiveMinimum": 0}, 1, 0),
        ({"type": "string", "enum": ["x"], "nullable": True}, None, "y"),
        ({"allOf": [{"type": "integer"}], "nullable": True}, None, "y"),
        ({"properties": {"b": {"type": "any", "required": True}}}, {"b": 1}, {}),
        ({"items": [{"type": "integer"}], "additionalItems": False}, [1], [1, 2]),
        ({"type": ["null", {"type": "int", "divisibleBy": 2}]}, 4, 3),
        ({"dependencies": {"b": "c"}, "$id": "#/properties/a"}, {"b": 1, "c": 1}, {"b": 1}),
        ({"type": "STRING", "pattern": "(?P<a", "description": None, "examples": "x"}, "x", []),
    ],
)
def test_an_older_schema_means_what_it_meant(draft, parameter, good, bad):
    made = signature(parameter, draft)
    assert made.convert({"a": good})[0] == {"a": good}
    with pytest.raises(Invalid, match=r"^a"):
        made.convert({"a": bad})
    assert jsonschema_rs.Draft202012Validator(made.schema, offline=True).is_valid({"a": good})


def test_a_parameter_named_like_a_keyword_is_left_alone():
    inner = {"properties": {"nullable": {"type": "boolean"}}, "default": {"required": True}}
    assert signature(inner).schema["properties"]["a"] == inner


@pytest.mark.parametrize("parameter", [{"type": "nonsense"}, {"$ref": "#/$defs/gone"}, 5])
def test_a_schema_that_cannot_be_used_names_its_parameter(parameter):
    with pytest.raises(Mismatch) as caught:
        signature(parameter)
    assert "at the parameter 'a'" in caught.value.problems[0][1]
