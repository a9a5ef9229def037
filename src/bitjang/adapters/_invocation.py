"""One invocation of a framework's agent, as a run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .._arguments.describe import describe_tool
from .._base.attempt import Attempt
from .._base.binding import Binding, Call, Steps
from .._base.conversation import WHOLE, TurnEnd
from .._base.errors import Denied
from .._base.outcome import Outcome, Refusal
from .._runtime.deadline import is_async
from .._runtime.session import ModelTurn, Session
from ._once import Once
from ._tools import Signature, ToolBinder

_CHANGED = Attempt("unstarted", detail="its own validation would change what a rule has checked")
# Is given the checked arguments, and calls the framework's tool.
Invoke = Callable[[dict[str, Any]], Any]


class Invocation:
    """Joins the hooks of a framework, which come one by one, into the kernel's model turns."""

    def __init__(self, session: Session, binder: ToolBinder) -> None:
        self.session, self.binder = session, binder
        self.once = Once()
        # The tools that the framework offers now, for calls that bring no binding.
        self.bindings: dict[str, Binding] = {}
        # Turns are kept by name, since each branch of a graph can be in a turn of its own.
        self._turns: dict[str, ModelTurn] = {}
        self.latest_turn = ""

    def describe(self, binding: Binding) -> tuple[str, dict[str, Any]]:
        """The description and the schema to give the model."""
        described = describe_tool(binding, self.session.identity.bind)
        return described["description"], described["input_schema"]

    def begin_turn(self) -> Steps[None]:
        """Raises `Denied` if the model may not be asked again."""
        try:
            yield from self.session.begin_turn()
        except Refusal as refusal:
            raise Denied(refusal.reason) from None

    def screen(self, calls: Sequence[Call], name: str, end: TurnEnd) -> Steps[None]:
        """Checks a turn's calls before the framework starts any. Raises `Denied` on a halt."""
        session = self.session
        turn = session.turn([replace(self.bound(call), turn=name) for call in calls], end)
        self._turns[name], self.latest_turn = turn, name
        if not calls:
            return
        earlier = yield from session.halt()
        violation = yield from turn.open()
        if halt := earlier[0] if earlier else violation:
            # Nothing in it can start, but each call must be recorded.
            yield from turn.make_all(opened=True)
            raise Denied(halt)
        yield from session.remember_results([each.text for each in (yield from turn.end_refused())])

    def refusal(self, id: Any) -> Outcome | None:
        """The outcome of a call of the latest turn that did not pass `screen`."""
        turn = self._turns.get(self.latest_turn)
        return turn.refused(id) if turn is not None else None

    def withdraw(self, id: Any, turn: str = "") -> None:
        """The framework will not make this call now, so the later ones need not wait for it."""
        if (own := self._turns.get(turn or self.latest_turn)) is not None:
            own.withdraw(id)

    def bound(self, call: Call, invoke: Invoke | None = None) -> Call:
        """The call with its tool's binding, which runs the tool through `invoke`."""
        binding = call.binding or self.bindings.get(call.tool)
        if binding is None:
            return replace(call, binding=self.binder.absent(call.tool))
        if invoke is not None and isinstance(binding.signature, Signature):
            function = _as_tool(invoke, binding.signature)
            binding = replace(binding, function=function, is_async=is_async(invoke))
        return replace(call, binding=binding)

    def call(self, call: Call, invoke: Invoke, end: TurnEnd = WHOLE) -> Steps[Outcome]:
        """Makes a call when the framework comes to it, in `call.turn` or else the latest turn.

        `end` is for a turn that an earlier invocation screened, and this one only resumes.
        """
        call = replace(self.bound(call, invoke), turn=call.turn or self.latest_turn)
        turn = self._turns.get(call.turn) or self.session.turn([], end)
        outcome = yield from turn.make(call)
        yield from self.session.remember_results([outcome.text])
        return outcome


def _as_tool(invoke: Invoke, signature: Signature) -> Callable[..., Any]:
    """The framework validates the arguments again, so it gets none that this would change."""

    def call(**args: Any) -> Any:
        return invoke(args) if signature.keeps(args) else _CHANGED

    async def acall(**args: Any) -> Any:
        return await invoke(args) if signature.keeps(args) else _CHANGED

    return acall if is_async(invoke) else call
