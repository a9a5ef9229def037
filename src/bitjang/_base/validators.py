"""What a policy's `validator` is given, and what it may answer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Refuse:
    """A validator's answer: the call is denied, and the model is told `why`."""

    why: str


@dataclass(frozen=True, slots=True)
class Ask:
    """A validator's answer: a person is asked, and is told `why`."""

    why: str


@dataclass(frozen=True, slots=True)
class Proposal:
    """The call that a validator judges. All but `provided` are copies."""

    tool: str
    args: dict[str, Any] = field(repr=False)
    agent: str
    run: str
    bind: dict[str, Any] = field(repr=False)
    provided: Mapping[str, Any] = field(repr=False)
    tainted: bool
    # The kept fields of each requirement that is met, by its name.
    records: dict[str, Any] = field(repr=False)
