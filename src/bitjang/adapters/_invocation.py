"""One invocation of a framework's agent, as a run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .._arguments.describe import describe_tool
from .._base.attempt import Attempt
from .._base.binding import Binding, Call, Steps
from .._base.conversation import WHOLE, Event, TurnEnd, tools_quoted_in
from .._base.errors import Denied, Unavailable
from .._base.outcome import Outcome, Refusal, Status, approval_expired
from .._runtime.deadline import is_async
from .._runtime.driver import blocking
from .._runtime.interrupted import InterruptedCalls
from .._runtime.session import ModelTurn, Session
from .._wire.media import Encoder, Part, encode
from ._media import as_judged, has_blocks
from ._once import Once
from ._tools import OfferedTools, Signature, ToolBinder
from ._usage import Usage

_CHANGED = Attempt("unstarted", detail="its own validation would change what a rule has checked")
# Is given the checked arguments, and calls the framework's tool.
Invoke = Callable[[dict[str, Any]], Any]


class Invocation:
    """Joins the hooks of a framework, which come one by one, into the kernel's model turns."""

    def __init__(self, session: Session, binder: ToolBinder, interrupt: bool = False) -> None:
        self.session, self.binder = session, binder
        self.once = Once()
        # The tools that the framework offers now, for calls that bring no binding.
        self.offered = OfferedTools(binder)
        # Turns are kept by name, since each branch of a graph can be in a turn of its own.
        self._turns: dict[str, ModelTurn] = {}
        self.latest_turn = ""
        # Set if a pending call pauses the framework.
        self.interrupted = InterruptedCalls(session) if interrupt else None
        # For each turn that is resumed, the calls of it that were pending, in their order.
        self._resumed: dict[str, ModelTurn] = {}
        # The writes that worked, by their call's id, until the model is known to be told so.
        self._passed_on: dict[Any, ModelTurn] = {}

    @property
    def bindings(self) -> dict[str, Binding]:
        return self.offered.bindings

    def describe(self, binding: Binding) -> tuple[str, dict[str, Any]]:
        """The description and the schema to give the model."""
        described = describe_tool(binding, self.session.identity.bind)
        return described["description"], described["input_schema"]

    def read_history(
        self, events: Sequence[Event], prompt: Sequence[Event] | None = None
    ) -> Steps[None]:
        """With `prompt`, it is the history that the invocation begins with."""
        if any(map(has_blocks, events)):
            events = yield blocking(as_judged, events)
        if prompt is None:
            return (yield from self.session.read_history(events))
        yield from self.session.open_history(events, prompt)

    def record_turn(self, model: str, usage: Usage) -> Steps[None]:
        yield from self.session.record_turn(model, *usage.consistent())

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

    def call(
        self, call: Call, invoke: Invoke, end: TurnEnd = WHOLE, *, resumed: bool = False
    ) -> Steps[Outcome]:
        """Makes a call when the framework comes to it, in `call.turn` or else the latest turn.

        `end` is for a `resumed` turn, which an earlier invocation screened.
        """
        scope = call.turn
        lent = _Lent(invoke)
        call = replace(self.bound(call, lent.invoke), turn=call.turn or self.latest_turn)
        turn = self._turns.get(call.turn) or self.session.turn([call], end)
        if resumed and self.interrupted is not None:
            call, turn = yield from self._as_resumed(call, turn)
        try:
            outcome = yield from turn.make(call)
        finally:
            lent.give_back()
        if outcome.status is Status.OK and call.binding and call.binding.tool.effect != "read":
            self._passed_on[call.id] = turn
        if self.interrupted is not None and (call.approval_id or self.interrupts(outcome)):
            yield from self.interrupted.note(call, scope, outcome)
        yield from self.session.remember_results([outcome.text])
        return outcome

    def _as_resumed(self, call: Call, turn: ModelTurn) -> Steps[tuple[Call, ModelTurn]]:
        """If the framework had paused at this call: the call for its request, and its place."""
        assert self.interrupted is not None
        try:
            found = yield from self.interrupted.find(call, call.turn)
        except Unavailable as error:
            message = "the store is unavailable"
            refusal = Refusal(Status.ERROR, "unavailable", message, "", str(error))
            return replace(call, refusal=refusal), turn
        if found is None:
            return call, turn
        # The turn's other calls have ended, and will not come again.
        turn.withdraw(call.id)
        waiting = self.session.turn([Call(tool, {}, id) for id, tool in found.unfinished])
        refusal_now = approval_expired() if found.standing == "expired" else None
        call = replace(call, turn=found.turn, approval_id=found.request, refusal=refusal_now)
        return call, self._resumed.setdefault(found.turn, waiting)

    def wait_for_arrivals(self, turn: str) -> Steps[None]:
        if (screened := self._turns.get(turn)) is not None:
            yield from screened.wait_for_arrivals()

    def interrupts(self, outcome: Outcome) -> bool:
        return self.interrupted is not None and outcome.status is Status.PENDING

    def ask_ahead(self, call: Call, *, in_order: bool = True) -> Steps[Outcome | None]:
        """The outcome of a call of the latest turn, if it is one that has to wait for a person."""
        if self.interrupted is None or (turn := self._turns.get(self.latest_turn)) is None:
            return None
        call = replace(self.bound(call), turn=self.latest_turn)
        as_of = yield from turn.wait_for_place(call.id if in_order else None)
        outcome = yield from self.interrupted.ask_ahead(call, as_of)
        if outcome is not None:
            turn.withdraw(call.id)
            yield from self.interrupted.note(call, "", outcome)
            yield from self.session.remember_results([outcome.text])
        return outcome

    def for_model(self, outcome: Outcome, encoder: Encoder) -> Steps[tuple[str, list[Part]]]:
        """The text to give the model, and a part for each piece of media that it takes."""
        if not outcome.media:
            return outcome.text, []
        text, parts = yield blocking(encode, outcome.text, outcome.media, encoder)
        yield from self.session.remember_results([text])
        return text, parts

    @property
    def awaits_results(self) -> bool:
        return bool(self._passed_on)

    def note_told(self, id: Any, result: Any) -> Steps[None]:
        """Takes what the model will read for a call. None stands for an error, or for nothing.

        A write whose result was replaced may be asked for again, so it is held. A result that was
        only edited, as to redact it, still has its tag.
        """
        turn = self._passed_on.pop(id, None)
        if turn is not None and (result is None or not tools_quoted_in(result)):
            yield from turn.untold(id)


class _Lent:
    """A turn keeps its calls, but must not keep the framework's objects alive through them.

    LangGraph's invocation is found under one of those, and lasts for as long as that does.
    """

    def __init__(self, invoke: Invoke) -> None:
        self._invoke = invoke
        self.invoke: Invoke = self._acall if is_async(invoke) else self._call

    def _call(self, args: dict[str, Any]) -> Any:
        return self._invoke(args)

    async def _acall(self, args: dict[str, Any]) -> Any:
        return await self._invoke(args)

    def give_back(self) -> None:
        self._invoke = lambda args: Attempt("expired")


def _as_tool(invoke: Invoke, signature: Signature) -> Callable[..., Any]:
    """The framework validates the arguments again, so it gets none that this would change."""

    def call(**args: Any) -> Any:
        return invoke(args) if signature.keeps(args) else _CHANGED

    async def acall(**args: Any) -> Any:
        return await invoke(args) if signature.keeps(args) else _CHANGED

    return acall if is_async(invoke) else call
