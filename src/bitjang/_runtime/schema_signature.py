"""The parameters of a tool that is known only by its JSON Schema, or not at all."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from .._arguments.schemas import DEFINITIONS, alternatives, follow, types_of
from .._base.outcome import quoted
from .._base.values import MAX_DEPTH, Invalid, decode, plain
from .older_schemas import modernised
from .python_signature import Mismatch

_UNUSABLE = (ValueError, TypeError, RecursionError)
_JSON_TYPES = {
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number", "integer"),
    list: ("array",),
    dict: ("object",),
}


class OpenSignature:
    """Takes any values as they are. It serves where a tool's code is not at hand."""

    description = ""

    @property
    def schema(self) -> Mapping[str, Any]:
        return {}

    def convert(self, sent: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        return sent, plain(sent)

    def retype(self, name: str, value: Any) -> Any:
        return plain(value)

    def split(self, typed: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (), typed


class SchemaSignature(OpenSignature):
    """Checks arguments against a JSON Schema, without fetching any `$ref`.

    The constructor raises `Mismatch` if the schema does not fit the policy's `args`.
    """

    def __init__(
        self, schema: Mapping[str, Any], description: str, listed: Collection[str]
    ) -> None:
        self.description = description
        try:
            self._schema, self._validator = _prepared(schema)
        except _UNUSABLE as error:
            raise Mismatch([(None, _why_unusable(schema, error), "")]) from None
        schema = self._schema
        top = follow(schema, schema)
        self._properties = {
            name: follow(each, schema)
            for name, each in top.get("properties", {}).items()
            if name in listed
        }
        problems: list[tuple[str | None, str, str]] = [
            (
                None,
                f"the tool requires `{name}`, which is unlisted",
                f"Add `{name}: any` to `args`.",
            )
            for name in top.get("required", ())
            if name not in listed
        ]
        # A misspelt name would leave the real parameter at its default, unchecked.
        if "properties" in top and not top.get("additionalProperties"):
            remedy = f"Its parameters are: {', '.join(top['properties']) or 'none'}."
            problems += [
                (name, "the tool has no such parameter", remedy)
                for name in listed
                if name not in self._properties
            ]
        if problems:
            raise Mismatch(problems)

    @property
    def schema(self) -> Mapping[str, Any]:
        return self._schema

    def convert(self, sent: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        for name, schema in self._properties.items():
            if name not in sent and schema.get("default") is not None:
                sent[name] = plain(schema["default"])
        if not self._validator.is_valid(sent):
            sent = self._coerced(sent, self._schema, 0)
            error = next(iter(self._validator.iter_errors(sent)), None)
            if error is not None:
                place = ".".join(map(str, error.instance_path))[:200]
                raise Invalid(f"{place or 'the arguments'}: {error.message[:300]}")
        return super().convert(sent)

    def _coerced(self, value: Any, schema: Any, depth: int) -> Any:
        """Parses each string as JSON where the schema takes the result but takes no string."""
        if depth > MAX_DEPTH:
            return value
        options = alternatives(schema, self._schema)
        types = {kind for each in options for kind in types_of(each)}
        if isinstance(value, str) and types and not types & {"string", "any"}:
            try:
                decoded = plain(decode(value))
            except Invalid:
                return value
            if types.intersection(_JSON_TYPES.get(type(decoded), ())):
                value = decoded
        if isinstance(value, list):
            items = {"anyOf": [each["items"] for each in options if "items" in each]}
            return [self._coerced(item, items, depth + 1) for item in value]
        if isinstance(value, dict):
            declared = [each["properties"] for each in options if "properties" in each]
            return {
                key: self._coerced(
                    item, {"anyOf": [d[key] for d in declared if key in d]}, depth + 1
                )
                for key, item in value.items()
            }
        return value


def _prepared(schema: Mapping[str, Any]) -> tuple[Mapping[str, Any], Any]:
    """The schema in a form that validators and model providers take, and its validator."""
    modern = modernised(schema)
    if modern == schema:
        with suppress(ValueError):  # It may name a draft that is unknown, or that it does not fit.
            return schema, _validator_for(modern, None)
    # Up to draft 7, a `format` is a restriction and not a note.
    checks_formats = "draft-0" in str(modern.pop("$schema", ""))
    return modern, _validator_for(modern, checks_formats)


def _why_unusable(schema: Mapping[str, Any], error: Exception) -> str:
    why = str(error).partition("\n")[0][:200]
    properties = schema.get("properties")
    shared = {key: schema[key] for key in DEFINITIONS if key in schema}
    for name, each in properties.items() if isinstance(properties, Mapping) else ():
        if not _is_usable({"properties": {name: each}, **_used_by(each, shared)}):
            return f"its input schema cannot be used, at the parameter {quoted(name)}: {why}"
    return f"its input schema cannot be used: {why}"


def _used_by(part: Any, shared: dict[str, Any]) -> dict[str, Any]:
    """The definitions, if `part` refers to any. A broken one is no fault of other parameters."""
    with suppress(RecursionError):
        return shared if "$ref" in str(part) else {}
    return {}


def _is_usable(schema: dict[str, Any]) -> bool:
    try:
        _prepared(schema)
    except _UNUSABLE:
        return False
    return True


def _validator_for(schema: dict[str, Any], checks_formats: bool | None) -> Any:
    from jsonschema_rs import RegexOptions, validator_for

    options: dict[str, Any] = {"offline": True, "mask": "it", "validate_formats": checks_formats}
    try:
        return validator_for(schema, pattern_options=RegexOptions(), **options)
    except ValueError:
        # The linear-time engine has no look-around. The default one backtracks, up to a limit.
        return validator_for(schema, **options)
