"""Turns whatever was sent as arguments into plain JSON values, within limits."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum
from hashlib import sha256
from typing import Any

import orjson
from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import from_json, to_jsonable_python

MAX_CHARACTERS = 10_000_000
MAX_VALUES = 100_000
MAX_DEPTH = 64
_MAX_INTEGER_BITS = 4_096


class Invalid(Exception):
    """The arguments are malformed. The message says what to correct."""


class WithDefaults(dict[str, Any]):
    """A JSON object that remembers which of its values the tool's own type filled in."""

    # The keys that the caller left out.
    defaults: Set[str] = frozenset()
    # The keys whose value a default factory made, such as a fresh id. A call's digest omits them.
    generated: Set[str] = frozenset()


def without_generated(value: Any) -> Any:
    if isinstance(value, list):
        return [without_generated(item) for item in value]
    if isinstance(value, dict):
        generated = value.generated if isinstance(value, WithDefaults) else ()
        return {key: without_generated(item) for key, item in value.items() if key not in generated}
    return value


def parse(sent: object) -> dict[str, Any]:
    """A private copy of `sent`, which is a mapping or JSON text."""
    if isinstance(sent, str | bytes):
        # Some servers send no text at all for a call without arguments.
        sent = decode(sent) if sent else {}
    elif sent is None:
        sent = {}
    if not isinstance(sent, (dict, Mapping)):
        raise Invalid("the arguments must be a JSON object")
    arguments: dict[str, Any] = plain(sent)
    return arguments


def as_sent(sent: object) -> Any:
    """Refused arguments for the trail. They are parsed if possible, so that masking sees names."""
    try:
        return parse(sent)
    except Invalid:
        return sent


def decode(text: str | bytes) -> Any:
    if len(text) > MAX_CHARACTERS:
        raise Invalid(f"the arguments are longer than {MAX_CHARACTERS:,} characters")
    try:
        return from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError) as error:
        raise Invalid(f"the arguments are not valid JSON: {str(error)[:200]}") from None


def json_in(result: Any) -> Any:
    """A result that is the JSON text of an object or a list is read as that."""
    if isinstance(result, str) and result.lstrip()[:1] in ("{", "["):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(result)
    return result


def plain(value: Any) -> Any:
    """A copy of `value` made only of JSON's types.

    A model is read field by field, not through its serialisers, which could show a rule something
    other than what the tool will see.
    """
    try:
        return _plain(value, 0, [MAX_CHARACTERS, MAX_VALUES])
    except Invalid:
        raise
    except Exception as error:  # A mapping or an object that is itself broken.
        raise Invalid(f"a value is not JSON ({type(error).__name__})") from None


def plain_default(value: Any) -> Any:
    """As `plain`, for a parameter's default, which need not be JSON."""
    try:
        return plain(value)
    except Invalid:
        # Infinity becomes text, for a `number` rule to refuse. Anything else counts as not given.
        return str(value) if isinstance(value, float) else None


def _plain(value: Any, depth: int, left: list[int]) -> Any:
    """`left` holds how many more characters, and how many more values, are allowed."""
    kind = type(value)
    if kind is str:
        left[0] -= len(value)
        if left[0] < 0:
            raise Invalid(f"the arguments are longer than {MAX_CHARACTERS:,} characters")
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise Invalid("a string holds half of a surrogate pair") from None
        return value
    if value is None or kind is bool:
        return value
    if kind is int:
        if value.bit_length() > _MAX_INTEGER_BITS:
            raise Invalid("an integer is too large")
        return value
    if kind is float:
        if not math.isfinite(value):
            raise Invalid("a number is not finite")
        return value
    if depth >= MAX_DEPTH:
        raise Invalid(f"the arguments are nested more than {MAX_DEPTH} deep")
    if kind is not dict and kind is not list:
        return _from_object(value, depth, left)
    left[1] -= len(value)
    if left[1] < 0:
        raise Invalid(f"the arguments hold more than {MAX_VALUES:,} values")
    depth += 1
    if kind is list:
        return [_plain(item, depth, left) for item in value]
    copy = {}
    for key, item in value.items():
        name = _plain(key, depth, left)
        copy[name if type(name) is str else json.dumps(name)] = _plain(item, depth, left)
    if len(copy) != len(value):
        raise Invalid("two keys of an object are the same")
    return copy


def _from_object(value: Any, depth: int, left: list[int]) -> Any:
    if isinstance(value, BaseModel) and type(value).__pydantic_root_model__:
        return _plain(value.root, depth + 1, left)  # type: ignore[attr-defined]
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        fields, defaults, factories = _fields(value)
        fields.update({key: plain_default(fields[key]) for key in defaults})
        filled = WithDefaults(_plain(fields, depth, left))
        filled.defaults, filled.generated = defaults, {key for key in factories if filled[key]}
        return filled
    if isinstance(value, Mapping):
        return _plain(dict(value), depth, left)
    if isinstance(value, list | tuple):
        return _plain(list(value), depth, left)
    if isinstance(value, Set):
        return sorted(_plain(list(value), depth, left), key=repr)
    if isinstance(value, Enum):
        return _plain(value.value, depth + 1, left)
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return _plain(value.get_secret_value(), depth + 1, left)
    if isinstance(value, Iterator):
        raise Invalid("a value is an iterator, not JSON")
    return _plain(to_jsonable_python(value), depth + 1, left)


def _fields(value: Any) -> tuple[dict[str, Any], set[str], set[str]]:
    """Reads a model or a dataclass, under the names that a caller sends.

    Returns its values, the names left at their default, and those that a factory may have filled.
    """
    fields, defaults, factories = {}, set(), set()
    if isinstance(value, BaseModel):
        for name, info in type(value).model_fields.items():
            aliases = getattr(info.validation_alias, "choices", [info.validation_alias])
            key = next((alias for alias in aliases if isinstance(alias, str)), name)
            fields[key] = getattr(value, name)
            if name not in value.model_fields_set:
                defaults.add(key)
                if info.default_factory is not None:
                    factories.add(key)
        return {**(value.model_extra or {}), **fields}, defaults, factories
    for field in dataclasses.fields(value):
        if field.init:
            fields[field.name] = item = getattr(value, field.name)
            if field.default_factory is not dataclasses.MISSING:
                factories.add(field.name)
            if item == field.default or (field.name in factories and not item):
                defaults.add(field.name)
    return fields, defaults, factories


def digest(*values: Any) -> str:
    """A hash of plain values. Stores hold it, so the way it is computed must not change."""
    try:
        data = orjson.dumps(values, option=orjson.OPT_SORT_KEYS)
    except TypeError:  # An integer past 64 bits, or half of a surrogate pair in a call id.
        data = json.dumps(values, sort_keys=True).encode()
    return sha256(data).hexdigest()[:40]
