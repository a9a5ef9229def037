"""What every rule is: a pure function from a value to the value that the tool receives."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from .printable import printable

Effect = Literal["read", "write", "destroy"]

# The remedy for what a rule refuses whatever its keys say.
NEVER = "no setting of this rule allows it"

_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Violation(Exception):
    """The value is outside the rule. The model reads `message`; only the developer, `remedy`."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        # For `mode: observe`: whether it holds even there, and if not, what the tool would receive.
        self.firm = False
        self.normalised: Any = None


class Mistyped(Exception):
    """The value is not of the type that the rule reads. The message says what to send."""


@dataclass(frozen=True, slots=True)
class Protected:
    """What no `path` rule admits. All are absolute and resolved."""

    # The policy, the audit and the store. A side file is `NAME-*` or `NAME.*` beside the last two.
    policy: str | None = None
    state: tuple[str, ...] = ()
    # The tools' source files, which a write may not name.
    modules: tuple[str, ...] = ()


@dataclass(slots=True)
class Context:
    """What a rule may know besides the value. One is made for each call."""

    effect: Effect
    bind: Mapping[str, Any]
    protected: Protected
    # Follows symlinks as the kernel would, and keeps a tail that does not exist; raises OSError.
    resolve: Callable[[str], str]
    # What `~` stands for.
    home: str
    # The sibling arguments checked so far; those with `relative_to` are checked last.
    siblings: Mapping[str, Any] = field(default_factory=dict)
    # True while checking an argument that a sibling's `relative_to` names.
    anchor: bool = False
    # A rule that wants a person to be asked adds its reason here.
    questions: list[str] = field(default_factory=list)


class Rule(ABC):
    """A constructor raises ValueError, saying what to correct, for keys that make no sense."""

    # Whether a value that passes is sent to an outsider, as a URL is, and so can carry a secret.
    sends_outward = False

    @abstractmethod
    def check(self, value: Any, context: Context) -> Any:
        """Return what the tool receives, or raise. `value` is JSON, never a list and never None."""

    @abstractmethod
    def describe(self, bind: Mapping[str, Any]) -> str:
        """The rule in a sentence, for the model."""

    @property
    def names(self) -> frozenset[str]:
        """The `$names` that the rule reads, without the `$`."""
        return frozenset()

    def base_for(self, bind: Mapping[str, Any]) -> str | None:
        """The folder that a relative value is read from, for a rule whose values are paths."""
        return None


def shown(value: object, limit: int = 120) -> str:
    """`value` for a message: quoted, shortened, and with nothing hidden in it."""
    text = str(value)
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[-(limit // 2) :]}"
    return f"'{printable(text)}'"


def listing(entries: Iterable[str]) -> str:
    return ", ".join(entries) or "(none)"


def as_text(value: object, what: str, limit: int) -> str:
    """`value` as a string that a parser can be given: UTF-8, without NUL, `limit` long at most."""
    if not isinstance(value, str):
        raise Mistyped(f"send {what} as a string")
    if len(value) > limit:
        raise Violation(
            f"{shown(value)} is too long for {what}: the limit is {limit:,} characters",
            "no policy raises this limit",
        )
    if "\0" in value or (not value.isascii() and _SURROGATE.search(value)):
        raise Violation(f"{shown(value)} holds a NUL or broken Unicode", NEVER)
    return value
