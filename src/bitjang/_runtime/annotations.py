"""From a parameter's annotation to the pydantic adapter that converts to it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints, is_typeddict

import typing_extensions
from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

SCALARS = (str, int, float, bool)


def innermost(function: Any) -> Any:
    """The plain function under any partials, decorators and methods."""
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    function = getattr(function, "__func__", function)
    plain_callable = inspect.isroutine(function) or inspect.isclass(function)
    return function if plain_callable else inspect.unwrap(type(function).__call__)


def adapter_for(function: Callable[..., Any], parameter: inspect.Parameter) -> TypeAdapter[Any]:
    annotation: Any = (
        Any if parameter.annotation is inspect.Parameter.empty else parameter.annotation
    )
    if annotation not in SCALARS:
        inner = innermost(function)
        # Only this annotation is evaluated, since another's type may exist only for a type checker.
        holder = type("Holder", (), {"__annotations__": {"value": annotation}})
        names = {**getattr(inner, "__globals__", {}), **_closure_variables(inner)}
        annotation = get_type_hints(holder, names, names, include_extras=True)["value"]
        if sys.version_info < (3, 12):
            annotation = _with_backported_typeddicts(annotation)
    if isinstance(parameter.default, FieldInfo):
        annotation = Annotated[annotation, parameter.default]
    if annotation is Any or annotation in SCALARS:
        return scalar_adapter(annotation)
    adapter = TypeAdapter(annotation)
    adapter.rebuild()
    return adapter


def _closure_variables(function: Any) -> dict[str, Any]:
    try:
        return dict(inspect.getclosurevars(function).nonlocals) if function.__closure__ else {}
    except (AttributeError, TypeError, ValueError):
        return {}


@lru_cache
def scalar_adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _with_backported_typeddicts(annotation: Any) -> Any:
    """Before Python 3.12, pydantic takes only the TypedDict of typing_extensions."""
    if is_typeddict(annotation):
        hints = get_type_hints(annotation, include_extras=True)
        fields = {name: _with_backported_typeddicts(hint) for name, hint in hints.items()}
        make: Any = typing_extensions.TypedDict
        rebuilt = make(annotation.__name__, fields, total=annotation.__total__)
        rebuilt.__required_keys__ = annotation.__required_keys__
        return rebuilt
    args = get_args(annotation)
    portable = tuple(map(_with_backported_typeddicts, args))
    if all(new is old for new, old in zip(portable, args, strict=True)):
        return annotation
    origin: Any = Union if get_origin(annotation) is UnionType else get_origin(annotation)
    return origin[portable if len(portable) > 1 else portable[0]]
