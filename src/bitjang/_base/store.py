"""What the kernel needs of the store."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple, Protocol

from .business import Rate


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


class KillSwitch(NamedTuple):
    """`generation` counts an agent's stops, so that a run notices one that was lifted since."""

    generation: int
    active: bool

    def stops(self, generation: int) -> bool:
        """Whether it halts a run that began when the agent had been stopped this many times."""
        return self.generation > generation or (self.active and self.generation == generation)


class Facts(Protocol):
    """One delegation tree's state, as JSON values. Nobody else can change it meanwhile."""

    def get(self, key: str, /) -> Any:
        """The value, or None."""

    def get_many(self, keys: Sequence[str], /) -> list[Any]: ...

    def search(self, first: str, last: str, text: str, /) -> Iterable[Any]:
        """In this range of keys, each value `[number, string]` whose string may hold `text`."""

    def __setitem__(self, key: str, value: Any, /) -> None:
        """None removes the fact."""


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

    def get_approval(self, id: str, /) -> Approval | None:
        """Its state is `expired` if its time ran out while it was pending or approved."""

    def use_approval(self, id: str, call: str, /) -> bool:
        """Spends it on the call of that name. False unless it is approved, unexpired and unused."""

    def restore_approval(self, id: str, call: str, /) -> None:
        """Undoes `use_approval`, if it was this call that spent it."""

    def withdraw_approval(self, id: str, /) -> None:
        """Marks a pending or approved request as used, since its call has run without it."""
