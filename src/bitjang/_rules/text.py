"""The `text` rule: a choice, a pattern and a length."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic_core import SchemaError, SchemaValidator, core_schema

from .._base import settings as v
from .._base.changes import WIDENS, Changes, allowlist, amount, differs, optional, under
from .._base.rule import Context, Mistyped, Rule, Violation, listing, shown
from .._base.shape import Shape, key
from .names import Allowlist, unbound_hint

_ESCAPE_OR_CLASS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]")


class TextKeys(Shape):
    one_of: list[v.Text] = key("The allowed values.")
    pattern: v.Text = key("A regular expression for the whole value.")
    max_length: v.Count = key("In characters.")


class TextRule(Rule):
    kind = "text"
    shape = TextKeys
    summary = "Text."
    example = "{max_length: 200}"

    def __init__(
        self,
        *,
        one_of: Iterable[str] | None = None,
        pattern: str | None = None,
        max_length: int | None = None,
    ) -> None:
        if max_length is not None and max_length < 0:
            raise ValueError("`max_length` cannot be negative")
        self.one_of = None if one_of is None else tuple(one_of)
        self.pattern = pattern
        self.max_length = max_length
        self._choices = None if self.one_of is None else Allowlist(self.one_of)
        self._matcher = None if pattern is None else _whole_match(pattern)

    @property
    def names(self) -> frozenset[str]:
        return frozenset(self._choices.names if self._choices else ())

    def describe(self, bind: Mapping[str, Any]) -> str:
        parts = []
        if self._choices:
            parts.append(f"one of: {listing(map(repr, self._choices.entries(bind)))}")
        if self.pattern is not None:
            parts.append(f"wholly matching the regular expression {self.pattern}")
        if self.max_length is not None:
            parts.append(f"at most {self.max_length} characters")
        return f"{', '.join(['Text', *parts])}."

    @property
    def limits_target(self) -> bool:
        return self.one_of is not None or self.pattern is not None

    @property
    def admits_free_text(self) -> bool:
        return self.one_of is None

    def changes_to(self, new: Self) -> Changes:
        choices = optional("must now be one of {}", "need not be one of {}", allowlist("the value"))
        yield from under("one_of", choices(self.one_of, new.one_of))
        other = differs(WIDENS, "must match {new} instead of {old}, which may admit more")
        pattern = optional("must now match {}", "need not match {}", other)
        yield from under("pattern", pattern(self.pattern, new.pattern))
        yield from under("max_length", amount("the longest text")(self.max_length, new.max_length))

    def check(self, value: Any, context: Context) -> str:
        if not isinstance(value, str):
            raise Mistyped("send a string")
        if self.max_length is not None and len(value) > self.max_length:
            raise Violation(
                f"{shown(value)} has {len(value)} characters; the limit is {self.max_length}",
                f"raise `max_length` to {len(value)}",
            )
        if self._choices and value not in (choices := self._choices.entries(context.bind)):
            raise Violation(
                f"{shown(value)} is not one of: {listing(map(shown, choices))}",
                f"add {shown(value)} to `one_of`{unbound_hint(self.names, context.bind)}",
            )
        if self._matcher and not self._matcher.isinstance_python(value):
            raise Violation(
                f"{shown(value)} does not match {self.pattern}",
                "widen `pattern`, which must match the whole value",
            )
        return value


def _whole_match(pattern: str) -> SchemaValidator:
    if re.search(r"\$\{?[^\W\d]", _ESCAPE_OR_CLASS.sub("-", pattern)):
        raise ValueError("a `pattern` cannot hold a $name; use `one_of`, or \\$ for a dollar sign")
    try:
        # Alone first, since `a)|(b` would compile inside the anchors and slip out of them.
        _validator(pattern)
        return _validator(rf"\A(?:{pattern})\z")
    except SchemaError as error:
        cause = str(error).splitlines()[-1].strip().removeprefix("error: ")
        raise ValueError(
            f"{shown(pattern)} is not a linear-time regular expression: {cause}"
        ) from None


def _validator(pattern: str) -> SchemaValidator:
    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
