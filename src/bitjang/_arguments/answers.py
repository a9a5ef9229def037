"""A sub-agent's answer, held to its `returns` schema."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._base.outcome import Refusal, Status
from .._base.policy import Agent, Source
from .._base.values import Invalid, decode, plain

_TYPES_WITHOUT_TEXT = {"boolean", "integer", "null", "number"}
_MAX_DEPTH = 32


def check_answer(source: Source, agent: Agent, answer: Any) -> Any:
    """The answer as a value. A refusal never quotes it, since the parent reads the refusal."""
    if agent.returns is None:
        return answer
    from jsonschema_rs import Draft202012Validator

    validator = Draft202012Validator(dict(agent.returns), offline=True)
    try:
        value = plain(answer)
        if isinstance(value, str) and not validator.is_valid(value):
            value = plain(decode(_unfenced(value)))
        if validator.is_valid(value):
            return value
    except (Invalid, ValueError):
        pass
    raise Refusal(
        Status.ERROR,
        "answer",
        f"the answer of {agent.name} does not fit its `returns` schema, and was dropped",
        source.cite("agents", agent.name, "returns"),
        ran="yes",
    )


def _unfenced(text: str) -> str:
    """Models often put JSON in a Markdown fence."""
    text = text.strip()
    if text.startswith("```") and text.endswith("```"):
        return text[3:-3].removeprefix("json")
    return text


def admits_free_text(schema: Mapping[str, Any] | None) -> bool:
    """False only where the schema plainly allows no string but those that it lists."""
    return schema is None or not _has_no_free_text(schema, schema, 0, {})


def _has_no_free_text(
    schema: Any, root: Mapping[str, Any], depth: int, refs: dict[str, bool]
) -> bool:
    if not isinstance(schema, Mapping):
        return schema is False
    # An inner `$id` or `$schema` changes what the keywords below it mean.
    if depth > _MAX_DEPTH or (depth and ("$id" in schema or "$schema" in schema)):
        return False

    def closed(inner: Any) -> bool:
        return _has_no_free_text(inner, root, depth + 1, refs)

    if isinstance(ref := schema.get("$ref"), str):
        if ref not in refs:
            refs[ref] = False
            name = ref.removeprefix("#/$defs/")
            plain_name = name != ref and not set(name) & set("/~%")
            refs[ref] = plain_name and closed(root.get("$defs", {}).get(name))
        return refs[ref]
    if "enum" in schema or "const" in schema:
        return True
    if any(closed(each) for each in schema.get("allOf", ())):
        return True
    if any(key in schema and all(map(closed, schema[key])) for key in ("anyOf", "oneOf")):
        return True
    types = schema.get("type")
    if types is None:
        return False
    for kind in [types] if isinstance(types, str) else types:
        if kind == "object":
            if schema.get("additionalProperties") is not False or "patternProperties" in schema:
                return False
            inner = list(schema.get("properties", {}).values())
        elif kind == "array":
            inner = [schema.get("items"), *schema.get("prefixItems", ())]
        elif kind in _TYPES_WITHOUT_TEXT:
            continue
        else:
            return False
        if not all(map(closed, inner)):
            return False
    return True
