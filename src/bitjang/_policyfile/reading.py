"""Fits one part of the document to its shape, and reports what does not fit."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from .._base.policy import Keys
from .._base.shape import Mistake, Shape, type_in_words
from .problems import Problems

S = TypeVar("S", bound=Shape)


def read(shape: type[S], data: Any, keys: Keys, problems: Problems) -> S:
    """Always gives a value: a key that is wrong is reported, and then treated as not written."""
    stand_ins = {key: value for key, (_, value) in shape.required.items()}
    if not isinstance(data, dict):
        hint = f"Its keys are: {', '.join(keys_of(shape))}."
        problems.add(keys, f"expected a mapping, not {type_in_words(data)}", hint)
        return shape.model_validate(stand_ins)
    for key in [key for key in data if (*keys, key) in problems.blank and key in keys_of(shape)]:
        if key not in shape.may_be_blank:
            problems.add((*keys, key), "no value follows the colon", "Fill it in, or remove it.")
        data = {other: value for other, value in data.items() if other != key}
    try:
        return shape.model_validate(data)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    for error in errors:
        _report(shape, error, (*keys, *error["loc"]), problems)
    wrong = {error["loc"][0] for error in errors}
    return shape.model_validate(stand_ins | {k: v for k, v in data.items() if k not in wrong})


@cache
def keys_of(shape: type[Shape]) -> tuple[str, ...]:
    return tuple(field.alias or name for name, field in shape.model_fields.items())


def _report(shape: type[Shape], error: ErrorDetails, keys: Keys, problems: Problems) -> None:
    key, found = str(keys[-1]), type_in_words(error["input"])
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, Mistake):
        problems.add_mistake(keys, cause)
    elif error["type"] == "missing":
        problems.add(keys, f"{key} is required", shape.required[key][0])
    elif error["type"] == "extra_forbidden" and key.isdecimal() and keys in problems.blank:
        problems.add(keys, "a comma splits this number in two", "Write it with no separator.")
    elif error["type"] == "extra_forbidden":
        problems.unknown(keys, key, "key", keys_of(shape))
    elif error["type"] == "list_type":
        problems.add(keys, f"expected a list, not {found}", f"Write {key}: [first, second].")
    elif error["type"] == "dict_type":
        problems.add(keys, f"expected a mapping, not {found}", f"Write {key}: {{name: ...}}.")
    else:
        problems.add(keys, error["msg"])
