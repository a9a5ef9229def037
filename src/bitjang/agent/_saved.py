"""Finds the messages that a run has saved, without reading and hashing all of them for each prompt.

A process keeps its latest histories, and adds to one only what others have saved since. Neither
such a history nor the caller's is trusted: either counts only if it has the digest in the store.
"""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

from .._base.binding import Steps
from .._runtime.conversation import ConversationStore, Progress
from .._runtime.driver import by_size
from .._runtime.session import Session
from .._wire.format import Format, Message
from ._history import History

# What one guard keeps, at most. The bytes are those of the messages as JSON.
_MOST_HISTORIES, _MOST_BYTES = 1_000, 16_000_000
# By run id, oldest first. A named run's history lasts with its guard, and another's with its run.
_recent: WeakKeyDictionary[object, dict[str, History]] = WeakKeyDictionary()


class Saved(NamedTuple):
    messages: list[Message]
    # None if they do not have their digest, or are in another format. They have to be judged again.
    history: History | None = None
    # Whether the caller's history begins with them.
    is_given: bool = False


def find_saved(
    session: Session, store: ConversationStore, progress: Progress, format: Format, given: object
) -> Steps[Saved]:
    # It is taken out, so that no two callers add to the same one.
    history = _recent_of(session).pop(session.identity.id, None)
    if history is None or history.format is not format:
        history = History(format)
    length = progress.length
    if not length:
        return Saved([])
    if isinstance(given, list) and len(given) >= length:
        messages = given[:length]
        history = history if history.begins(messages) else History(format)
        if found := (yield from _recognised(history, messages, progress)):
            found.callers = messages
            return Saved(found.messages[:], found, is_given=True)
    elif 0 < len(history) <= length:
        missing = length - len(history)
        messages = history.messages + ((yield from store.messages(missing)) if missing else [])
        if found := (yield from _recognised(history, messages, progress)):
            return Saved(messages, found)
    messages = yield from store.messages()
    return Saved(messages, (yield from _recognised(History(format), messages, progress)))


def keep_recent(session: Session, history: History) -> None:
    """Each step on the dictionary is atomic, so threads need no lock for this."""
    if history.size > _MOST_BYTES:
        return
    history.callers = []  # The caller can make those any size.
    recent = _recent_of(session)
    recent[session.identity.id] = history
    kept = recent.copy()
    count, size = len(kept), sum(each.size for each in kept.values())
    for id, oldest in kept.items():
        if count <= _MOST_HISTORIES and size <= _MOST_BYTES:
            break
        recent.pop(id, None)
        count, size = count - 1, size - oldest.size


def _recent_of(session: Session) -> dict[str, History]:
    return _recent.setdefault(session.services if session.named else session, {})


def _recognised(
    history: History, messages: list[Message], progress: Progress
) -> Steps[History | None]:
    unseen = messages[len(history) :]
    is_saved = yield from by_size(unseen, history.catch_up, messages, progress.digest)
    return history if is_saved else None
