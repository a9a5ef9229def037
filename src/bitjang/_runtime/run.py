"""`Run`: the public methods of a run, each of which drives its session's steps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from .._base.binding import Call, Steps
from .._base.outcome import Decision, Outcome
from .driver import adrive, drive
from .session import Session

Arguments = Mapping[str, Any] | str


class Run:
    """One run of one agent. It comes from `Guard.start` or `Run.delegate`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def id(self) -> str:
        """The run's name in the audit trail and, if it was given, in the store."""
        return self._session.identity.id

    @property
    def agent(self) -> str:
        return self._session.identity.agent.name

    def call(self, tool: str, args: Arguments, *, call_id: str | None = None) -> Outcome:
        """The guarded call. Nothing that the model or the tool does makes it raise."""
        return drive(self._session.call(Call(tool, args, call_id)))

    async def acall(self, tool: str, args: Arguments, *, call_id: str | None = None) -> Outcome:
        """`call`, on an event loop. A cancellation is recorded, and then propagates."""
        return await adrive(self._session.call(Call(tool, args, call_id)))

    def call_batch(self, calls: Iterable[Sequence[Any]]) -> list[Outcome]:
        """One model turn's `(tool, args, call_id)`. All are checked before any starts."""
        return drive(self._session.turn(_calls(calls)).make_all())

    async def acall_batch(self, calls: Iterable[Sequence[Any]]) -> list[Outcome]:
        return await adrive(self._session.turn(_calls(calls)).make_all())

    def check(self, tool: str, args: Arguments) -> Decision:
        """What a call would meet now, rates aside. It runs, counts and records nothing."""
        return drive(self._session.check(Call(tool, args)))

    async def acheck(self, tool: str, args: Arguments) -> Decision:
        return await adrive(self._session.check(Call(tool, args)))

    def call_approved(self, id: str) -> Outcome:
        """Makes the call of the request `id`, once. A repeat gets the first outcome.

        It is `pending` while nobody has decided, and `denied` if the request was rejected, has
        expired, or is not that of this run or a descendant. A refusal after the wait does not spend
        the approval.
        """
        return drive(self._session.call_approved(id))

    async def acall_approved(self, id: str) -> Outcome:
        return await adrive(self._session.call_approved(id))

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """This run's tools as `{name, description, input_schema}`, with the rules in words."""
        return self._session.schemas()

    @property
    def system_notice(self) -> str:
        """For the system prompt: it says that `<tool_output>` holds data, never instructions."""
        return self._session.system_notice()

    def add_prompt(self, text: str) -> None:
        """A further message in the user's own words. It vouches, and renews `iterations`."""
        drive(self._session.add_prompt(text))

    async def aadd_prompt(self, text: str) -> None:
        await adrive(self._session.add_prompt(text))

    def add_untrusted(self, text: str) -> str:
        """Outside text that did not come through a tool. It taints the run, and is wrapped."""
        return drive(self._session.add_untrusted(text))

    async def aadd_untrusted(self, text: str) -> str:
        return await adrive(self._session.add_untrusted(text))

    def record_turn(
        self,
        model: str,
        input_tokens: int | None,
        output_tokens: int | None,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
    ) -> None:
        """Counts one model turn. The cached tokens are parts of `input_tokens`."""
        cached = cache_read_tokens, cache_write_tokens
        drive(self._session.record_turn(model, input_tokens, output_tokens, *cached))

    async def arecord_turn(
        self,
        model: str,
        input_tokens: int | None,
        output_tokens: int | None,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
    ) -> None:
        cached = cache_read_tokens, cache_write_tokens
        await adrive(self._session.record_turn(model, input_tokens, output_tokens, *cached))

    @property
    def halted(self) -> bool:
        """Whether the run is stopped for good."""
        return self.halt_reason is not None

    @property
    def halt_reason(self) -> str | None:
        return drive(self._reason(paused=False))

    @property
    def paused(self) -> bool:
        """Whether the run refuses every call until the user's next prompt."""
        return drive(self._reason(paused=True)) is not None

    async def ahalted(self) -> bool:
        return await self.ahalt_reason() is not None

    async def ahalt_reason(self) -> str | None:
        return await adrive(self._reason(paused=False))

    async def apaused(self) -> bool:
        return await adrive(self._reason(paused=True)) is not None

    def _reason(self, *, paused: bool) -> Steps[str | None]:
        halt = yield from self._session.stopped_by()
        return halt.reason if halt is not None and halt.is_pause == paused else None

    def delegate(self, agent: str, *, task: str = "", tools: Iterable[str] | None = None) -> Run:
        """A child run, narrowed to `tools` if they are given. Raises `Denied`."""
        return Run(drive(self._session.delegate(agent, task, tools)))

    async def adelegate(
        self, agent: str, *, task: str = "", tools: Iterable[str] | None = None
    ) -> Run:
        return Run(await adrive(self._session.delegate(agent, task, tools)))

    def finish(self, answer: Any) -> Outcome:
        """A child's answer, checked against its `returns`, as an outcome for its parent."""
        return drive(self._session.answer_as_outcome(answer))

    async def afinish(self, answer: Any) -> Outcome:
        return await adrive(self._session.answer_as_outcome(answer))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        drive(self._session.detach())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await adrive(self._session.detach())

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.agent}>"


def session_of(run: Run) -> Session:
    """For the layers above, which drive a run's steps themselves."""
    return run._session


def _calls(calls: Iterable[Sequence[Any]]) -> list[Call]:
    listed = list(calls)
    if not all(isinstance(call, tuple | list) and len(call) in (2, 3) for call in listed):
        raise TypeError("each call of a batch is (tool, args, call_id)")
    return [Call(*call) for call in listed]
