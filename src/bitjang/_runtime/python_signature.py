"""A Python function's parameters, converted by pydantic."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator
from copy import deepcopy
from functools import cached_property, lru_cache, partial
from typing import Annotated, Any, get_type_hints

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from .._core.arguments import Filled, Invalid, decode, plain
from .._core.attempt import failed

_Parameter = inspect.Parameter
_VARIADIC = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)
_SCALARS = (str, int, float, bool)


class Mismatch(Exception):
    """The function and its entry do not fit. Each of `problems` is (argument, message, remedy)."""

    def __init__(self, problems: list[tuple[str | None, str, str]]) -> None:
        self.problems = problems


class PythonSignature:
    def __init__(self, function: Callable[..., Any], listed: Collection[str]) -> None:
        self._function = function
        try:
            declared = inspect.signature(function).parameters
        except (TypeError, ValueError):
            raise Mismatch([(None, "its function has no signature", "Wrap it in a def.")]) from None
        named = {name: each for name, each in declared.items() if each.kind not in _VARIADIC}
        open_ended = any(each.kind is _Parameter.VAR_KEYWORD for each in declared.values())
        self._adapters: dict[str, TypeAdapter[Any]] = {}
        self._defaults: dict[str, Callable[[], Any]] = {}
        # Defaults that Python will not fill in: a pydantic Field's, and positional-only ones.
        self._hidden: dict[str, Callable[[], Any]] = {}
        self._required: list[str] = []
        self._positional = [n for n, each in named.items() if each.kind is each.POSITIONAL_ONLY]
        problems: list[tuple[str | None, str, str]] = []
        for name, parameter in named.items():
            default = _default_of(parameter)
            if name in listed:
                try:
                    self._adapters[name] = _adapter_for(function, parameter)
                except Exception as error:
                    why = failed(error).detail.partition("\n")[0][:200]
                    remedy = "Annotate it with a type that JSON can be converted to."
                    problems.append((name, f"its annotation cannot be used ({why})", remedy))
                if default is None:
                    self._required.append(name)
                else:
                    self._defaults[name] = default
            elif default is None:
                remedy = f"Add `{name}: any`, or a rule for it, under `args`."
                problems.append(
                    (None, f"the function requires `{name}`, which is unlisted", remedy)
                )
            elif name in self._positional or isinstance(parameter.default, FieldInfo):
                self._hidden[name] = default
        for name in listed:
            if name not in named and open_ended:
                self._adapters[name] = _scalar_adapter(Any)
            elif name not in named:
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

        schemas, definitions = TypeAdapter.json_schemas(
            [(name, "validation", adapter) for name, adapter in self._adapters.items()],
            schema_generator=Lenient,
        )
        properties = {name: schemas[name, "validation"] for name in self._adapters}
        for name, default in self._defaults.items():
            properties[name]["default"] = _plain_default(default())
        return {
            "type": "object",
            "properties": properties,
            "required": self._required,
            **definitions,
        }

    def convert(self, sent: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        values, typed, errors = {}, {}, []
        for name in self._adapters:
            try:
                if name in sent:
                    value = sent[name]
                    typed[name] = converted = self._validate(name, value)
                    same = converted is value and type(value) in _SCALARS
                    values[name] = value if same else plain(converted)
                elif name in self._defaults:
                    typed[name] = self._defaults[name]()
                    values[name] = _plain_default(typed[name])
                elif name in self._required:
                    errors.append(f"{name}: is required")
            except Invalid as error:
                text = str(error)
                errors.append(text if text.startswith(name) else f"{name}: {text}")
        if errors:
            raise Invalid("; ".join(errors))
        return values, typed

    def retype(self, name: str, value: Any) -> Any:
        typed = self._validate(name, without_defaults(value))
        if typed is not value and plain(typed) != value:
            raise Invalid(f"{name}: the tool's type would change the value that was checked")
        return typed

    def split(self, typed: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if not self._positional and not self._hidden:
            return (), typed
        kwargs = {name: default() for name, default in self._hidden.items()} | typed
        return tuple(kwargs.pop(name) for name in self._positional), kwargs

    def _validate(self, name: str, value: Any) -> Any:
        validator = self._adapters[name].validator
        try:
            try:
                typed = validator.validate_python(value)
            except ValidationError as error:
                typed = _from_json_text(validator, value, error)
            if typed is value:
                return typed
            if isinstance(typed, Iterator):  # pydantic would check an Iterable only as it is read.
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


def _from_json_text(validator: Any, value: Any, error: ValidationError) -> Any:
    """Models often send a list or an object as a string that holds its JSON."""
    if type(value) is not str or not value.lstrip().startswith(("[", "{")):
        raise error
    try:
        return validator.validate_python(plain(decode(value)))
    except Invalid:
        raise error from None


def innermost(function: Any) -> Any:
    """The plain function under any partials, decorators and methods."""
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    function = getattr(function, "__func__", function)
    plain_callable = inspect.isroutine(function) or inspect.isclass(function)
    return function if plain_callable else inspect.unwrap(type(function).__call__)


def _default_of(parameter: _Parameter) -> Callable[[], Any] | None:
    default = parameter.default
    if isinstance(default, FieldInfo):
        required = default.is_required()
        return None if required else partial(default.get_default, call_default_factory=True)
    if default is _Parameter.empty:
        return None
    return partial(deepcopy, default) if type(default) in (list, dict, set) else lambda: default


def _plain_default(value: Any) -> Any:
    try:
        return plain(value)
    except Invalid:
        # Infinity is for a `number` rule to judge. Anything else is a sentinel: it names nothing.
        return str(value) if isinstance(value, float) else None


def _adapter_for(function: Callable[..., Any], parameter: _Parameter) -> TypeAdapter[Any]:
    annotation: Any = Any if parameter.annotation is _Parameter.empty else parameter.annotation
    if annotation not in _SCALARS:
        inner = innermost(function)
        # One at a time: an unlisted parameter's type may exist only for a type checker.
        holder = type("Holder", (), {"__annotations__": {"value": annotation}})
        names = {**getattr(inner, "__globals__", {}), **_enclosed(inner)}
        annotation = get_type_hints(holder, names, names, include_extras=True)["value"]
    if isinstance(parameter.default, FieldInfo):
        annotation = Annotated[annotation, parameter.default]
    if annotation is Any or annotation in _SCALARS:
        return _scalar_adapter(annotation)
    adapter = TypeAdapter(annotation)
    adapter.rebuild()
    return adapter


def _enclosed(function: Any) -> dict[str, Any]:
    try:
        return dict(inspect.getclosurevars(function).nonlocals) if function.__closure__ else {}
    except (AttributeError, TypeError, ValueError):
        return {}


@lru_cache
def _scalar_adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def without_defaults(value: Any) -> Any:
    """A copy in which a model's defaults are left to it again, so that it knows what was set."""
    if isinstance(value, list):
        return [without_defaults(item) for item in value]
    if isinstance(value, dict):
        defaults = value.defaults if isinstance(value, Filled) else ()
        return {key: without_defaults(item) for key, item in value.items() if key not in defaults}
    return value
