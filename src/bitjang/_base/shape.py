"""How a part of the policy file declares its keys. The loader and the editors' schema read this."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema


class Mistake(ValueError):
    """Something in a policy that cannot be used, and what to write instead."""

    def __init__(self, message: str, suggestion: str = "", *keys: str | int) -> None:
        super().__init__(message)
        self.message = message
        self.suggestion = suggestion
        # Where it stands, below the part that is being read.
        self.keys = keys


class Shape(BaseModel):
    """One mapping of the policy file. Each field is a key, with a type from settings.py."""

    model_config = ConfigDict(extra="forbid", defer_build=True)
    # For each required key: what to suggest, and what stands in while the rest is checked.
    required: ClassVar[dict[str, tuple[str, Any]]] = {}
    # Keys that may be left with nothing after the colon.
    may_be_blank: ClassVar[tuple[str, ...]] = ()

    def mistakes(self) -> Iterator[Mistake]:
        """Yields what is wrong although every key has the right type."""
        yield from ()


def key(description: str, default: Any = None, **options: Any) -> Any:
    """Declares a key of a `Shape`. A default of `...` makes it required."""
    if isinstance(default, list | dict):
        return Field(default_factory=type(default), description=description, **options)
    return Field(default, description=description, **options)


def nested(shape: str) -> WithJsonSchema:
    """Marks a key whose value has the shape of this name. schema.py turns the mark into a `$ref`.

    The key's type is `Any` because the loader checks the value separately, so that a mistake in it
    does not hide those around it.
    """
    return WithJsonSchema({"part": shape})


def quoted(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:77] + "...")


def type_in_words(value: object) -> str:
    """Names a value's type without showing it, since it may be a secret."""
    if value is None:
        return "nothing"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return "a number"
    if isinstance(value, str):
        return "text"
    return "a list" if isinstance(value, list) else "a mapping"
