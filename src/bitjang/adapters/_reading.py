"""What an invocation's model reads, and how much of it is the user's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .._base.binding import Steps
from .._base.errors import Unavailable
from .._base.values import digest
from .._core.state import Tree
from .._runtime.session import Session

# The parts of messages in the user's role. None stands for what is not text, such as a file.
Words = Sequence[str | None]
# The quote is escaped where a framework has folded a result into a message, as JSON.
_SOURCE = re.compile(r'<tool_output source=\\*"([^"\\]+)')


class History(NamedTuple):
    words: Words = ()
    # What tools said. None stands for what may hide results, such as a summary.
    results: Sequence[Any] = ()


class Reading:
    """`caller` is the run whose tool started this one, so that a model wrote the prompt."""

    def __init__(self, session: Session, caller: Any) -> None:
        self._session, self._caller = session, caller
        self.opened = False
        # The words that the invocation began with, and the results that are accounted for.
        self._words: set[str | None] = set()
        self._results: set[str] = set()

    def open(self, prompt: Words, history: History) -> Steps[None]:
        """Takes the user's new words, and the whole history that the invocation was given."""
        session, caller = self._session, self._caller
        self.opened, self._words = True, {*prompt, *history.words}
        hidden = any(not isinstance(each, str) for each in history.results)
        if hidden and (yield from session.latest_prompt())[0] == 0:
            yield from self._mark_secret(session.place.tools)
        if caller is not None:
            yield from session.taint("a prompt that a model wrote")
            world, place = caller
            if (yield world.transact(lambda tree: tree.node(place).secret)):
                yield session.world.transact(lambda tree: tree.mark_secret(session.place))
        yield from self.read(History([*prompt, *history.words], history.results))
        if prompt:
            own = [each for each in prompt if each and not caller and not quotes_a_result(each)]
            yield from session.add_prompt("\n".join(own))

    def read(self, history: History) -> Steps[None]:
        """Taints the run for all but the user's words, and results that came through it."""
        session, results = self._session, list(history.results)
        if None in history.words:
            yield from session.taint("an attachment, or a message that is not the user's")
        elif not self._words.issuperset(history.words):
            yield from session.taint("a message that was added in the user's name")
        results += [each for each in history.words if each and quotes_a_result(each)]
        texts = (each if isinstance(each, str) else "" for each in results)
        new = {name: text for text in texts if (name := self._fact(text)) not in self._results}
        if not new:
            return

        def check(tree: Tree) -> list[str]:
            foreign = [text for name, text in new.items() if not tree.facts.get(name)]
            if foreign:
                tree.taint(session.place, "the tool results in its history")
            return foreign

        foreign = yield session.world.transact(check, owed=True)
        yield from self._mark_secret(name for text in foreign for name in _SOURCE.findall(text))
        self._results.update(new)

    def remember(self, *results: str) -> Steps[None]:
        """These came through the run, so they taint no later history."""
        names, world = list(map(self._fact, results)), self._session.world
        self._results.update(names)

        def keep(tree: Tree) -> None:
            for name in names:
                tree.facts[name] = True

        if names and world.named:
            with suppress(Unavailable):
                yield world.transact(keep, owed=True)

    def _mark_secret(self, called: Iterable[str]) -> Steps[None]:
        world, place = self._session.world, self._session.place
        tools = world.policy.tools
        if any(name in tools and tools[name].result.secret for name in called):
            yield world.transact(lambda tree: tree.mark_secret(place), owed=True)

    def _fact(self, result: str) -> str:
        return f"read:{digest(self._session.place.id, result)}"


def quotes_a_result(text: str) -> bool:
    return "</tool_output>" in text
