"""What the core needs of shared state. The store implements it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple, Protocol

from .policy import Rate


@dataclass(frozen=True, slots=True)
class Approval:
    """A call that waits for a person, or waited."""

    id: str
    run: str
    agent: str
    tool: str
    args: Mapping[str, Any]
    reason: str
    created: datetime
    expires: datetime
    state: Literal["pending", "approved", "rejected", "used", "expired"] = "pending"
    by: str | None = None


class Stop(NamedTuple):
    """An agent's kill switch. `generation` counts its stops, so a run sees one that is over."""

    generation: int
    active: bool


class Facts(Protocol):
    """One delegation tree's state, as JSON values. Nobody else can change it meanwhile."""

    def get(self, key: str, /) -> Any:
        """The value, or None."""

    def __setitem__(self, key: str, value: Any, /) -> None: ...


class Shared(Protocol):
    """What holds across runs, inside one transaction, by the store's own clock."""

    def take_rate(self, rate: Rate, /) -> float:
        """Take a slot and return 0, or take nothing and return the seconds until one is free."""

    def request_approval(
        self,
        fingerprint: str,
        /,
        *,
        run: str,
        agent: str,
        tool: str,
        args: Mapping[str, Any],
        reason: str,
        lasts: float,
    ) -> Approval | None:
        """The unexpired, unused request with this fingerprint, else a new pending one.

        None if the run has too many pending already.
        """

    def find_approval(self, fingerprint: str, /) -> Approval | None:
        """The unexpired, unused request with this fingerprint."""

    def use_approval(self, id: str, /) -> bool:
        """Spend it. False unless it is approved, unexpired and unused."""

    def restore_approval(self, id: str, /) -> None:
        """Undo `use_approval`, for a call that did not start after all."""
