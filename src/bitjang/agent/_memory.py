"""What the loop keeps with its run, and so in the store if the run is named."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._base.binding import Steps
from .._base.errors import BitjangError
from .._base.values import digest
from .._core import budgets
from .._core.state import Tree
from .._runtime.session import Session
from .._wire.format import Answer, Message
from .._wire.history import results


class Talk(NamedTuple):
    """Where the run's conversation stood."""

    # How many prompts the run had had.
    prompts: int = 0
    history: Sequence[Message] = ()
    # Whether it was interrupted, or waits for a person.
    unfinished: bool = False
    # If the model is done, for a caller or a parent that was interrupted before hearing it.
    answer: str | None = None


class Turn(NamedTuple):
    """A model turn that made calls."""

    # A name for the history up to and with this turn.
    key: str
    # Given to each call, so that its id replays a write of this turn and of no other.
    scope: str
    # The name and id of each call as the model sent them, which the history may have respelt.
    sent: list[tuple[str, str]]
    # None for a call that has yet to end.
    answers: list[Answer | None]


class Overtaken(BitjangError):
    """Another caller has taken the conversation up."""


class Memory:
    def __init__(self, session: Session, holder: str) -> None:
        self._world, self._place, self._holder = session.world, session.place, holder

    def _name(self, kind: str, key: Any = None) -> str:
        return f"{kind}:{digest(self._place.id, key)}"

    def take_over(self) -> Steps[Talk]:
        """Whoever held the conversation until now can save no more, and so starts no more turns."""

        def take(tree: Tree) -> Any:
            tree.facts[self._name("holder")] = self._holder
            return tree.facts.get(self._name("talk"))

        return Talk(*(yield self._world.transact(take)) or ())

    def turn(self, history: Sequence[Message]) -> Steps[Turn | None]:
        """The turn that `history` ends with, if it was taken in this run."""
        key = digest(history)
        stored = yield self._world.transact(lambda tree: tree.facts.get(self._name("turn", key)))
        if stored is None:
            return None
        scope, sent, answers = stored
        return Turn(key, scope, sent, [answer and Answer(*answer) for answer in answers])

    def has_read(self, history: Sequence[Message]) -> Steps[bool]:
        """Whether every tool result in `history` came through this run."""
        names = [self._name("read", result) for result in results(history)]
        read: bool = yield self._world.transact(lambda tree: all(map(tree.facts.get, names)))
        return read

    def save(
        self, talk: Talk, turn: Turn | None = None, read: Iterable[Any] = (), *, pause: bool = False
    ) -> Steps[None]:
        """With `pause`, the time until the run's next event does not count as active."""
        facts: dict[str, Any] = {self._name("read", result): True for result in read}
        facts[self._name("talk")] = list(talk._replace(history=list(talk.history)))
        if turn is not None:
            facts[self._name("turn", turn.key)] = [turn.scope, turn.sent, list(turn.answers)]

        def write(tree: Tree) -> bool:
            if tree.facts.get(self._name("holder")) not in (None, self._holder):
                return False
            if pause:
                budgets.pause_time(tree, self._place)
            for name, value in facts.items():
                tree.facts[name] = value
            return True

        if not (yield self._world.transact(write, owed=True)):
            raise Overtaken(f"another caller has gone on with run {self._place.root.id!r}")
