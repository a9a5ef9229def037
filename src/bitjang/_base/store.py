"""What the kernel needs of the store."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

from .approval import Approval, Memo, Remembered
from .business import Rate
from .labels import Labels, selects


class KillSwitch(NamedTuple):
    """`generation` counts an agent's stops, so that a run notices one that was lifted since."""

    generation: int
    active: bool
    # The agent's further switches, each for only the runs that its labels select.
    narrower: Sequence[tuple[Labels, KillSwitch]] = ()

    def for_labels(self, labels: Labels) -> KillSwitch:
        """All that concern a run with these labels, as one."""
        if not self.narrower:
            return self
        own = [self, *(switch for where, switch in self.narrower if selects(where, labels))]
        return KillSwitch(sum(each.generation for each in own), any(each.active for each in own))

    def stops(self, generation: int) -> bool:
        """Whether it halts a run that began when the agent had been stopped this many times."""
        return self.active or self.generation > generation


class Facts(Protocol):
    """One delegation tree's state, as JSON values. Nobody else can change it meanwhile."""

    def get(self, key: str, /) -> Any:
        """The value, or None."""

    def get_many(self, keys: Sequence[str], /) -> list[Any]: ...

    def search(self, first: str, last: str, text: str, /) -> Iterable[Any]:
        """In this range of keys, each value `[number, string, ...]` that may hold `text`."""

    def __setitem__(self, key: str, value: Any, /) -> None:
        """None removes the fact."""


class Shared(Protocol):
    """What holds across runs, inside one transaction, by the store's own clock.

    So that no two transactions wait for each other, each touches its totals first, in the order of
    their names, then an approval, and then at most one rate.
    """

    def together(self) -> AbstractContextManager[object]:
        """The steps inside are one durable transaction, even for a tree that lives in memory."""

    def take_rate(self, rate: Rate, /) -> float:
        """Take a slot and return 0, or take nothing and return the seconds until one is free."""

    def total(self, ledger: str, window: float, /) -> Decimal:
        """The sum of the last `window` seconds. Nobody else can add to it until the commit."""

    def add_to_total(self, ledger: str, amount: Decimal, lasts: float, call: str, /) -> int:
        """Gives the number of the new entry."""

    def take_from_total(self, ledger: str, entry: int, call: str, /) -> None:
        """Undoes `add_to_total`, if this call made that entry. Twice is the same as once."""

    def request_approval(
        self, fingerprint: str, /, *, lasts: float, **details: Any
    ) -> Approval | None:
        """The unexpired, unused request with this fingerprint, else a new pending one.

        `details` are members of an `Approval`. None if the run has too many pending already.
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

    def expire_approval(self, id: str, /) -> None:
        """Ends a pending or approved request now."""

    def expire_approvals_of(self, root: str, /) -> None:
        """Ends all the requests of a tree now."""

    def remember(self, memo: Memo, by: str, labels: Labels, /) -> None:
        """For an approver's "always"."""

    def remembered(self, scopes: Sequence[str], within: float, /) -> list[Remembered]:
        """The entries under these scopes that have not expired, and are at most this old."""
