"""Follows one run of the Agents SDK through its hooks, and shows the guard each turn."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from inspect import isawaitable
from itertools import takewhile
from typing import Any

from agents import (
    Agent,
    Handoff,
    ModelResponse,
    RunConfig,
    RunHooks,
    RunState,
    Tool,
    ToolApprovalItem,
)
from agents.models import get_default_model

from .._base.binding import Call, Steps
from .._base.conversation import UNMARKED, Event, TurnEnd, is_whole_json, quotes_a_result
from .._base.errors import ApprovalError
from .._base.outcome import Outcome
from .._runtime.driver import adrive
from ._invocation import Invocation
from ._once import Once
from ._openai_agents_models import ReportingProvider, reporting
from ._usage import Usage

# A guarded agent can serve many runs at once, so its tools find their run here.
CURRENT: ContextVar[GuardedRun | None] = ContextVar("bitjang_openai_agents_run", default=None)


class GuardedAgent(Agent[Any]):
    """Marks the guard's copy of an agent."""


def current_run() -> GuardedRun:
    if (run := CURRENT.get()) is None:
        raise TypeError("run this agent with the guard's `run`, not with the SDK's `Runner`")
    return run


def report_end(end: TurnEnd | None, response: Any) -> None:
    # There is no run while an agent works as a tool, since it has no tools of its own.
    if (run := CURRENT.get()) is not None:
        run.turn_end, run.response = end or run.turn_end, response or run.response


class GuardedRun(RunHooks[Any]):
    """`options` are the keyword arguments for the SDK's `Runner`. Their own hooks still run."""

    def __init__(
        self, start: Callable[[], Steps[Invocation]], input: Any, options: dict[str, Any]
    ) -> None:
        self._state = input if isinstance(input, RunState) else None
        self._start, self._once, self._options = start, Once(), options
        config = options.get("run_config") or {}
        self._config = RunConfig(**config) if isinstance(config, dict) else config
        self._app_hooks: RunHooks[Any] = options.get("hooks") or RunHooks()
        for name in dir(RunHooks):
            if name.startswith("on_") and name not in vars(GuardedRun):
                setattr(self, name, getattr(self._app_hooks, name))
        # With either option, the provider keeps a history that the guard never sees.
        is_hidden = options.get("previous_response_id") or options.get("conversation_id")
        self._hidden_history = [Event("summary")] if is_hidden else []
        self.model_was_asked = False
        # How the latest turn ended, if its model has reported that, and the response itself.
        self.turn_end = UNMARKED
        self.response: Any = None
        # The latest turn's calls that were refused while the guard asked about them, by their ids.
        self.refused_ahead: dict[str, Outcome] = {}
        # The tools that have a `needs_approval` of their own.
        self.asking_tools: set[str] = set()

    def start(self) -> Steps[Invocation]:
        """Starts the guard's run, unless that has been done."""
        return self._once.get("start", self._start_or_resume)

    def _start_or_resume(self) -> Steps[Invocation]:
        """The SDK cannot pause at a call that it has approved, so each must be decided by now."""
        invocation, state = (yield from self._start()), self._state
        if invocation.interrupted is None or state is None or state._context is None:
            return invocation
        for item in state.get_interruptions():
            call = Call(item.name, item.arguments, item.call_id)
            found = yield from invocation.interrupted.find(call, "")
            approved = state._context.get_approval_status(call.tool, call.id, existing_pending=item)
            if approved and found is not None and found.standing == "pending":
                raise ApprovalError(
                    f"the request {found.request} for {call.tool} has not been decided; decide it "
                    "with `approvals.approve` or `approvals.reject`, then resume this state again"
                )
        return invocation

    async def invocation(self) -> Invocation:
        return await adrive(self.start())

    @contextmanager
    def as_current(self) -> Iterator[dict[str, Any]]:
        """Gives the options to call the SDK's `Runner` with, inside the block."""
        config = replace(
            self._config,
            model=reporting(self._config.model, report_end),
            model_provider=ReportingProvider(self._config.model_provider, report_end),
            tool_not_found_behavior="return_error_to_model",
            tool_error_formatter=self._error_text,
        )
        token = CURRENT.set(self)
        try:
            yield self._options | {"hooks": self, "run_config": config}
        finally:
            CURRENT.reset(token)

    async def _error_text(self, error: Any) -> Any:
        """The SDK asks this for the answer to a call of an unknown tool, or a rejected call."""
        invocation, formatter = await self.invocation(), self._config.tool_error_formatter
        invocation.withdraw(error.call_id)
        refusal = invocation.refusal(error.call_id)
        if error.kind == "tool_not_found" and refusal is not None:
            return refusal.text
        text = formatter(error) if formatter else None
        return await text if isawaitable(text) else text

    async def _invocation_for(self, agent: Agent[Any]) -> Invocation:
        invocation = await self.invocation()
        if not isinstance(agent, GuardedAgent):
            remedy = "Give `RunState.from_json` the guard's `wrap(agent)`."
            invocation.binder.refuse(f"{agent.name!r} was restored without its guard", remedy)
        return invocation

    async def on_llm_start(
        self, context: Any, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        invocation = await self._invocation_for(agent)
        session, history = invocation.session, _history(input_items)
        if not self.model_was_asked:
            self.model_was_asked, opening = True, history
            if self._config.call_model_input_filter is not None:
                # The filter may have added messages, so the user's words come from the run's input.
                opening = [e for e in history if e.kind != "words"] + _history(context.turn_input)
            # A named run has had the prompt of a state that it resumes.
            has_prompt = session.history_opened or (session.named and self._state is not None)
            prompt = [] if has_prompt else _prompt(context.turn_input)
            await adrive(invocation.read_history([*opening, *self._hidden_history], prompt))
        await adrive(invocation.read_history(history))
        await adrive(invocation.begin_turn())
        self.turn_end, self.response, self.refused_ahead = UNMARKED, None, {}
        await self._app_hooks.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        invocation = await self.invocation()
        model = self._config.model or agent.model or get_default_model()
        name = model if isinstance(model, str) else str(getattr(model, "model", "unknown"))
        await adrive(invocation.record_turn(name, _usage_of(response.usage, self.response)))
        await adrive(invocation.read_history(_history(response.to_input_items())))
        handoffs = {
            each.tool_name if isinstance(each, Handoff) else Handoff.default_tool_name(each)
            for each in agent.handoffs
        }
        items = [
            item
            for item in response.output
            if item.type == "function_call" and item.name not in handoffs
        ]
        calls = [Call(item.name, item.arguments, item.call_id) for item in items]
        await adrive(invocation.screen(calls, os.urandom(16).hex(), self.turn_end))
        for item in items if invocation.interrupted is not None else ():
            if not is_whole_json(item.arguments):
                await self._pause_only_if_pending(context, agent, item)
        await self._app_hooks.on_llm_end(context, agent, response)

    async def _pause_only_if_pending(self, context: Any, agent: Agent[Any], item: Any) -> None:
        """The SDK pauses at empty or broken arguments without asking, unless they are approved."""
        invocation, call = await self.invocation(), Call(item.name, item.arguments, item.call_id)
        if invocation.refusal(call.id) is None:
            outcome = await adrive(invocation.ask_ahead(call, in_order=False))
            is_pending = outcome is not None and invocation.interrupts(outcome)
            if is_pending or call.tool in self.asking_tools:
                invocation.withdraw(call.id)
                return
        context.approve_tool(ToolApprovalItem(agent=agent, raw_item=item))

    async def on_handoff(self, context: Any, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        # The SDK answers the handoff's call with this text, which must not taint the run.
        answer = json.dumps({"assistant": to_agent.name})
        await adrive((await self.invocation()).session.remember_results([answer]))
        await self._app_hooks.on_handoff(context, from_agent, to_agent)

    async def on_tool_start(self, context: Any, agent: Agent[Any], tool: Tool) -> None:
        await self._invocation_for(agent)
        if not self.model_was_asked:
            await adrive(self._once.get("resume", self._open_resumed_history))
        await self._app_hooks.on_tool_start(context, agent, tool)

    def _open_resumed_history(self) -> Steps[None]:
        """A `RunState` resumes with its calls, before any hook has been shown its history.

        A named run has judged that history already. To any other run it is hidden.
        """
        session = (yield from self.start()).session
        prompts, _ = yield from session.latest_prompt()
        yield from session.open_history(self._hidden_history if prompts else [Event("summary")])


def _usage_of(usage: Any, response: Any) -> Usage:
    if not (usage.input_tokens or usage.output_tokens):
        return Usage()
    details = usage.input_tokens_details
    cached = details.cached_tokens or 0, getattr(details, "cache_write_tokens", 0) or 0
    return Usage(usage.input_tokens, usage.output_tokens, *cached, response)


def _prompt(items: Sequence[Any]) -> list[Event]:
    """The user's messages at the end of the input."""
    said = (item for item in reversed(items) if item.get("role") not in ("system", "developer"))
    return _history([*takewhile(lambda each: each.get("role") == "user", said)][::-1])


def _history(items: Sequence[Any]) -> list[Event]:
    events: list[Event] = []
    for item in items:
        content, kind = item.get("content"), item.get("type", "message")
        if item.get("role") == "user":
            texts = [content] if isinstance(content, str) else [e.get("text") for e in content]
            events += [Event("attachment") if e is None else Event("words", e) for e in texts]
        elif kind == "function_call":
            events.append(Event("call", item.get("name")))
        elif kind in ("compaction", "item_reference"):
            events.append(Event("summary"))
        elif kind not in ("message", "reasoning"):
            # A hosted tool's call holds its result too.
            events.append(Event("result", item.get("output")))
        elif item.get("role") == "assistant" and isinstance(content, str):
            # A handoff can fold the history into a message.
            events += [Event("result", content)] if quotes_a_result(content) else []
    return events
