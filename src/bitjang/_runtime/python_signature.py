"""A Python function's parameters, converted by pydantic."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Collection, Iterator, Set
from contextlib import suppress
from copy import deepcopy
from functools import cached_property, partial
from itertools import repeat
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from .._base.attempt import failed
from .._base.values import Invalid, WithDefaults, decode, plain, plain_default
from .annotations import SCALARS, adapter_for, innermost, scalar_adapter

_Parameter = inspect.Parameter
_VARIADIC = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)


class Mismatch(Exception):
    """The function and its entry do not fit. Each of `problems` is (argument, message, remedy)."""

    def __init__(self, problems: list[tuple[str | None, str, str]]) -> None:
        self.problems = problems


class PythonSignature:
    def __init__(
        self, function: Callable[..., Any], listed: Collection[str], provided: Collection[str] = ()
    ) -> None:
        self._function, self._provided = function, provided
        try:
            declared = inspect.signature(function).parameters
        except (TypeError, ValueError):
            raise Mismatch([(None, "its function has no signature", "Wrap it in a def.")]) from None
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise Mismatch([(None, "its function is a generator", "Return the whole result.")])
        named = {name: each for name, each in declared.items() if each.kind not in _VARIADIC}
        open_ended = any(each.kind is _Parameter.VAR_KEYWORD for each in declared.values())
        self._adapters: dict[str, TypeAdapter[Any]] = {}
        self._defaults: dict[str, Callable[[], Any]] = {}
        # Defaults that a call must pass itself: a pydantic Field's, and positional-only ones.
        self._unlisted_defaults: dict[str, Callable[[], Any]] = {}
        self._required: list[str] = []
        self._generated = {
            name for name, each in named.items() if getattr(each.default, "default_factory", None)
        }
        self._positional = [n for n, each in named.items() if each.kind is each.POSITIONAL_ONLY]
        problems: list[tuple[str | None, str, str]] = []
        for name, parameter in named.items():
            default = _default_of(parameter)
            if name in provided:
                continue
            if name in listed:
                try:
                    self._adapters[name] = adapter_for(function, parameter)
                except Exception as error:
                    why = failed(error).detail.partition("\n")[0][:200]
                    remedy = "Use a type that JSON converts to, defined at the top of a module."
                    problems.append((name, f"its annotation cannot be used ({why})", remedy))
                if default is None:
                    self._required.append(name)
                else:
                    self._defaults[name] = default
            elif default is None:
                remedy = f"Add `{name}: any`, or a rule for it, under `args`."
                if name == "self":
                    remedy = "For a method, pass the bound method to a Guard."
                problems.append(
                    (None, f"the function requires `{name}`, which is unlisted", remedy)
                )
            elif name in self._positional or isinstance(parameter.default, FieldInfo):
                self._unlisted_defaults[name] = default
        for name in listed:
            if name not in named and open_ended and name not in provided:
                self._adapters[name] = scalar_adapter(Any)
            elif name not in named and not open_ended:
                remedy = f"Its parameters are: {', '.join(named) or 'none'}."
                problems.append((name, "the function has no such parameter", remedy))
        if problems:
            raise Mismatch(problems)

    @property
    def description(self) -> str:
        return inspect.getdoc(innermost(self._function)) or inspect.getdoc(self._function) or ""

    @cached_property
    def schema(self) -> dict[str, Any]:
        from pydantic.json_schema import GenerateJsonSchema

        class Lenient(GenerateJsonSchema):
            def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Any:
                return {}

            def encode_default(self, dft: Any) -> Any:
                return plain_default(super().encode_default(dft))

        schemas, definitions = TypeAdapter.json_schemas(
            [(name, "validation", adapter) for name, adapter in self._adapters.items()],
            schema_generator=Lenient,
        )
        properties = {name: schemas[name, "validation"] for name in self._adapters}
        for name, default in self._defaults.items():
            # Only plain defaults are shown: an object may hold hidden fields, or be a secret.
            if name not in self._generated and type(value := default()) in SCALARS:
                properties[name]["default"] = plain_default(value)
        return {
            "type": "object",
            "properties": properties,
            "required": self._required,
            **definitions,
        }

    def convert(self, sent: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        values: dict[str, Any] = {}
        typed, errors, generated = {}, [], set()
        for name in self._adapters:
            try:
                if name in sent:
                    typed[name] = self._validate(name, sent[name])
                    if typed[name] is sent[name] and type(sent[name]) in SCALARS:
                        values[name] = sent[name]
                        continue
                    values[name] = plain(typed[name])
                    if mark_generated(values[name], sent[name]):
                        generated.add(name)
                elif name in self._defaults:
                    typed[name] = self._defaults[name]()
                    values[name] = plain_default(typed[name])
                    if name in self._generated and values[name]:
                        generated.add(name)
                elif name in self._required:
                    errors.append(f"{name}: is required")
            except Invalid as error:
                text = str(error)
                errors.append(text if text.startswith(name) else f"{name}: {text}")
        if errors:
            raise Invalid("; ".join(errors))
        for name in self._provided:
            typed[name] = sent.get(name)
        if generated:
            values = WithDefaults(values)
            values.generated = generated - sent.keys()
        return values, typed

    def retype(self, name: str, value: Any) -> Any:
        typed = self._validate(name, without_defaults(value))
        expected = sorted(set(value), key=repr) if isinstance(typed, Set) else value
        if typed is not value and plain(typed) != expected:
            raise Invalid(f"{name}: the tool's type would change the value that was checked")
        return typed

    def split(self, typed: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        kwargs = dict(typed)
        for name, default in self._unlisted_defaults.items():
            kwargs[name] = default()
        return tuple(map(kwargs.pop, self._positional)), kwargs

    def _validate(self, name: str, value: Any) -> Any:
        validator = self._adapters[name].validator
        try:
            try:
                typed = validator.validate_python(value)
            except ValidationError as error:
                typed = _validate_as_json(validator, value, error)
            # pydantic would check an Iterable only as it is read.
            if typed is not value and isinstance(typed, Iterator):
                typed = list(typed)
        except ValidationError as error:
            raise Invalid(explain(error, name)) from None
        except Exception as error:  # A validator of the tool's own.
            raise Invalid(f"{name}: it could not be converted ({type(error).__name__})") from None
        if type(value) is bool and isinstance(typed, int | float) and type(typed) is not bool:
            raise Invalid(f"{name}: send a number, not true or false")
        return typed


def explain(error: ValidationError, *under: str) -> str:
    """What to correct, without the values that were sent."""
    return "; ".join(
        f"{'.'.join([*under, *map(str, each['loc'])])[:200]}: {each['msg'][:300]}"
        for each in error.errors(include_url=False, include_input=False)[:5]
    )


def _validate_as_json(validator: Any, value: Any, error: ValidationError) -> Any:
    """Validates `value` again as JSON, and raises `error` if that fails too.

    A strict type reads a date only from JSON, and models often send JSON inside a string.
    """
    with suppress(ValidationError):
        return validator.validate_json(json.dumps(value))
    if type(value) is str and value.lstrip().startswith(("[", "{")):
        with suppress(Invalid):
            return validator.validate_python(plain(decode(value)))
    raise error


def mark_generated(value: Any, sent: Any) -> bool:
    """Narrows each `generated` inside `value` to what was not sent. True if any is left."""
    if not isinstance(value, list | dict):
        return False
    if isinstance(sent, str):
        with suppress(Invalid):
            sent = decode(sent)
    if isinstance(value, list):
        paired = isinstance(sent, list) and len(sent) == len(value)
        # Every item must be visited, so `any` gets a finished list.
        found = list(map(mark_generated, value, sent if paired else repeat(None)))
        return any(found)
    if isinstance(value, WithDefaults):
        if isinstance(sent, dict):
            value.generated = value.generated - sent.keys()
        else:
            # What was sent has another shape, so only the model knows which fields were unset.
            value.generated = value.generated & value.defaults
        value.defaults = value.defaults | value.generated
    sent = sent if isinstance(sent, dict) else {}
    found = [mark_generated(item, sent.get(key)) for key, item in value.items()]
    return any(found) or bool(isinstance(value, WithDefaults) and value.generated)


def _default_of(parameter: _Parameter) -> Callable[[], Any] | None:
    default = parameter.default
    if isinstance(default, FieldInfo):
        required = default.is_required()
        return None if required else partial(default.get_default, call_default_factory=True)
    if default is _Parameter.empty:
        return None
    return partial(deepcopy, default) if type(default) in (list, dict, set) else lambda: default


def without_defaults(value: Any) -> Any:
    """Removes the defaults that a type filled in, so that it still sees those fields as unset."""
    if isinstance(value, list):
        return [without_defaults(item) for item in value]
    if isinstance(value, dict):
        defaults = value.defaults - value.generated if isinstance(value, WithDefaults) else ()
        return {key: without_defaults(item) for key, item in value.items() if key not in defaults}
    return value
