"""Offers a tool's schema in a form that the providers take. Calls are checked by the original."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any

from .._arguments.schemas import follow
from .._base.policy import Tool
from .._base.values import Invalid, parse

_CHOICES = ("anyOf", "oneOf", "allOf")
_REFUSED_AT_THE_ROOT = (*_CHOICES, "not", "enum", "const")
_DEEPEST_CHOICE = 3
_PLAIN_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def flat(schema: Mapping[str, Any]) -> dict[str, Any]:
    """The schema as one object with no choice at its root. It admits all that the original does."""
    root = {key: value for key, value in schema.items() if key not in _REFUSED_AT_THE_ROOT}
    root["type"] = "object"
    branches = list(_branches(schema, schema, 0))
    if not branches:
        return root
    # A branch may also name parameters that the policy hides, so only the root's are offered.
    offered = root["properties"] = dict(root.get("properties", {}))
    for name, own in offered.items():
        found = [
            each["properties"][name] for each in branches if name in each.get("properties", ())
        ]
        kinds = [each for index, each in enumerate(found) if each not in found[:index]]
        if kinds and own.keys() <= {"description"}:
            offered[name] = {"anyOf": kinds, **own}
    needs = ([name for name in each.get("required", ()) if name in offered] for each in branches)
    if groups := "; ".join(dict.fromkeys(", ".join(names) for names in needs if names)):
        how = "one of these groups" if schema.keys() & {"anyOf", "oneOf"} else "all of these"
        root["description"] = f"{root.get('description', '')} Give {how}: {groups}.".strip()
    return root


def _branches(
    schema: Mapping[str, Any], root: Mapping[str, Any], depth: int
) -> Iterator[dict[str, Any]]:
    for key in _CHOICES if depth < _DEEPEST_CHOICE else ():
        for each in schema.get(key, ()):
            yield (branch := follow(each, root))
            yield from _branches(branch, root, depth + 1)


def with_items(schema: Any) -> Any:
    """OpenAI refuses an array that does not say what its items are."""
    if isinstance(schema, list):
        return list(map(with_items, schema))
    if not isinstance(schema, dict):
        return schema
    values = ("const", "default", "enum", "examples")
    copy = {key: each if key in values else with_items(each) for key, each in schema.items()}
    types = schema.get("type")
    is_array = "array" in (types if isinstance(types, list) else [types])
    return {"items": {}, **copy} if is_array else copy


def with_plain_names(schema: dict[str, Any]) -> dict[str, Any]:
    """Anthropic refuses a parameter with a name such as `$filter`. `restored` undoes this."""
    if all(map(_PLAIN_NAME.fullmatch, properties := schema.get("properties", {}))):
        return schema
    return schema | {
        "properties": {_plain(name): each for name, each in properties.items()},
        "required": list(map(_plain, schema.get("required", ()))),
    }


def restored(args: Any, tool: Tool | None) -> Any:
    """`args`, under the tool's own names where the model was offered others."""
    names = tool.args if tool is not None else ()
    if renamed := {plain: name for name in names if (plain := _plain(name)) != name}:
        with suppress(Invalid):
            return {renamed.get(key, key): value for key, value in parse(args).items()}
    return args


def _plain(name: str) -> str:
    if _PLAIN_NAME.fullmatch(name):
        return name
    stem = "_".join(_PLAIN_NAME.findall(name))[:56]
    return f"{stem}_{sha256(name.encode(errors='replace')).hexdigest()[:6]}"
