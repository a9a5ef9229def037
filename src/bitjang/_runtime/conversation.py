"""What the agent loop keeps with its run, and so in the store if the run is named.

A conversation only grows, so its messages are stored in numbered parts, and each save adds one.
Small parts are joined now and then, so that a long conversation is read in few rows.
"""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._base.binding import Steps
from .._base.errors import BitjangError
from .._base.media import Media, to_base64
from .._base.values import digest
from .._core import budgets, history
from .._core.state import State
from .effects import LiveEffects

Message = dict[str, Any]
_PARTS_JOINED = 32


class WaitingCall(NamedTuple):
    """A call that needed a person, and has not been made yet."""

    tool: str
    args: Any
    id: str
    # The scope of the turn that it belongs to.
    scope: str
    # A delegation can wait for several requests.
    approval_ids: list[str]
    # The loop had begun to make it, and may have been cut off before it could tell the model.
    begun: bool = False


class Progress(NamedTuple):
    """Where the run's conversation stood when it was last saved."""

    # How many prompts the run had had.
    prompts: int = 0
    # Whether the loop was interrupted, and whether it stopped to wait for a person.
    interrupted: bool = False
    pending: bool = False
    # The model's answer, if it is done, for a caller that was interrupted before it heard it.
    answer: str | None = None
    waiting: Sequence[WaitingCall] = ()
    # The number of messages, and their digest, by which a caller's copy of them is recognised.
    length: int = 0
    digest: str = ""
    # The messages end with a turn that the provider has paused, which may look like an answer.
    paused: bool = False


class SavedTurn(NamedTuple):
    """A model turn that made calls."""

    # The digest of the history up to and with this turn.
    key: str
    # Given to each call, so that its id replays a write of this turn and of no other.
    scope: str
    # The name and id of each call as the model sent them, which the history may have respelt.
    sent: list[tuple[str, str]]
    # The text and the error flag of each call's answer, or None while it has not ended.
    answers: list[tuple[str, bool] | None]
    # The media of those answers, by the call's position, for as long as no message holds it.
    media: dict[int, tuple[Media, ...]]


class Overtaken(BitjangError):
    """Another caller has taken the conversation up."""


class ConversationStore:
    """`holder` names the caller. Only the last caller to `take_over` may save."""

    def __init__(self, effects: LiveEffects, holder: str) -> None:
        self._effects, self._holder = effects, holder

    def take_over(self) -> Steps[Progress]:
        def take(state: State) -> Progress:
            state.need_current(self._effects.run)
            state.facts[self._key("holder")] = self._holder
            saved = state.facts.get(self._key("talk"))
            if saved is None:
                return Progress()
            if isinstance(saved, list):
                return self._from_format_1(state, *saved)
            progress = Progress(*saved["progress"])
            return progress._replace(waiting=[WaitingCall(*each) for each in progress.waiting])

        return self._effects.transact(take)

    def messages(self, last: int = 0) -> Steps[list[Message]]:
        """A private copy of the whole conversation, or of so many of its `last` messages."""

        def load(state: State) -> list[Message]:
            # Each part holds at least one message.
            parts = state.facts.get_many(self._part_keys(range(self._parts(state))[-last:]))
            messages: list[Message] = json.loads(_as_one(parts))
            return messages[-last:]

        # It may be long, so `shared` is set to keep it off an event loop.
        return self._effects.transact(load, shared=True)

    def turn(self, key: str) -> Steps[SavedTurn | None]:
        """The turn that ends the history with this digest, if it was taken in this run."""
        name = self._key("turn", key)
        saved = yield from self._effects.transact(lambda state: state.facts.get(name))
        if saved is None:
            return None
        scope, sent, answers, *encoded = saved
        media = {
            index: tuple(Media(b64decode(data), type) for type, data in items)
            for index, items in (encoded[0] if encoded else ())
        }
        return SavedTurn(key, scope, sent, list(answers), media)

    def save(
        self,
        progress: Progress,
        added: Sequence[Message],
        turn: SavedTurn | None = None,
        results: Iterable[str] = (),
        *,
        pause: bool = False,
    ) -> Steps[None]:
        """`added` are the messages since the last save, or all of them, which replace the old.

        `results` came through this run. With `pause`, the run's clock stops until its next event.
        """
        run, results = self._effects.run, list(results)
        part = (yield from self._effects.compute(added, _as_json, added)) if added else None
        saved_turn = turn and (
            self._key("turn", turn.key),
            [turn.scope, turn.sent, [*turn.answers], _encoded(turn.media)],
        )

        def write(state: State) -> bool:
            state.need_current(run)
            facts = state.facts
            if facts.get(self._key("holder")) not in (None, self._holder):
                return False
            if pause:
                budgets.pause_time(state, run)
            history.remember(state, run, results)
            if saved_turn is not None:
                facts[saved_turn[0]] = saved_turn[1]
            self._write(state, progress, part, replaces=len(added) == progress.length)
            return True

        if not (yield from self._effects.transact(write, retry_if_store_down=True)):
            raise Overtaken(f"another caller has gone on with run {run.root.id!r}")

    def _write(self, state: State, progress: Progress, part: str | None, replaces: bool) -> None:
        saved, parts = state.facts.get(self._key("talk")), self._parts(state)
        # A save whose commit was not confirmed is applied again, and must not add its part twice.
        earlier = Progress(*saved["progress"]) if parts else None
        if earlier and not replaces and earlier.length > progress.length:
            return
        # So many of the first parts have been joined from smaller ones.
        joined = saved["joined"] if parts else 0
        if not (earlier and earlier.digest == progress.digest):
            if replaces:
                self._remove(state, range(parts))
                parts = joined = 0
            if part is not None and parts - joined + 1 >= _PARTS_JOINED:
                small = state.facts.get_many(self._part_keys(range(joined, parts)))
                self._remove(state, range(joined, parts))
                part, parts, joined = _as_one([*small, part]), joined, joined + 1
            if part is not None:
                state.facts[self._key("messages", parts)] = part
                parts += 1
        talk = {"parts": parts, "joined": joined, "progress": list(progress)}
        state.facts[self._key("talk")] = talk

    def _remove(self, state: State, numbers: range) -> None:
        for key in self._part_keys(numbers):
            state.facts[key] = None

    def _part_keys(self, numbers: range) -> list[str]:
        return [self._key("messages", number) for number in numbers]

    def _parts(self, state: State) -> int:
        saved = state.facts.get(self._key("talk"))
        return saved["parts"] if isinstance(saved, dict) else 0

    def _from_format_1(
        self,
        state: State,
        prompts: int,
        messages: list[Message],
        unfinished: bool,
        answer: str | None,
    ) -> Progress:
        """There, one fact held all the messages. They get no digest, so they are judged again."""
        progress = Progress(prompts, unfinished, False, answer, (), len(messages))
        self._write(state, progress, _as_json(messages), replaces=True)
        return progress

    def _key(self, kind: str, detail: Any = None) -> str:
        return f"{kind}:{digest(self._effects.run.id, detail)}"


def _as_json(messages: Sequence[Message]) -> str:
    return json.dumps(messages, ensure_ascii=False)


def _as_one(lists: Sequence[str]) -> str:
    """One JSON list of the items of these."""
    return f"[{', '.join(each[1:-1] for each in lists if each != '[]')}]"


def _encoded(media: dict[int, tuple[Media, ...]]) -> list[Any]:
    return [
        [index, [[item.type, to_base64(item)] for item in items]] for index, items in media.items()
    ]
