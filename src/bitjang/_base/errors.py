"""The exceptions, split by whose fault they are."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class BitjangError(Exception):
    """The base of every exception that Bitjang raises."""


class Problem(NamedTuple):
    """One thing wrong with a policy. A policy given as a mapping has no lines, so they are 0."""

    file: str
    line: int
    column: int
    message: str
    suggestion: str = ""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}:{self.column}" if self.line else self.file
        return f"{place}: {self.message}" + (f"\n  {self.suggestion}" if self.suggestion else "")


class PolicyError(BitjangError):
    """The policy does not load, or cannot be enforced here. `problems` lists every reason."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Denied(BitjangError):
    """The policy, or a person, does not allow this."""


class CallFailed(BitjangError):
    """`Outcome.unwrap()` has no value to give."""


class Unavailable(BitjangError):
    """The audit trail or the store cannot be used; the message names the cause."""


class ApprovalError(BitjangError):
    """The request is unknown, expired or already decided."""


class ToolError(Exception):
    """For a tool to raise when trying again cannot help. The model reads the message."""
