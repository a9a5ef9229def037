"""Takes each call of a tool, and each read of a resource or a prompt, through the guard."""

from __future__ import annotations

import asyncio
from collections import deque
from dataclasses import replace
from functools import partial
from typing import Any

from .._base.binding import Binding, Call
from .._base.outcome import Outcome, Refusal, Status
from .._base.policy import Tool
from .._runtime.driver import adrive
from .._runtime.proxy_session import GuardedCall, ProxySession
from .._runtime.remote import ServerTools, in_thread_if_large, refusing
from .._upstream.messages import (
    CAPABILITIES_KEY,
    CLIENT_KEY,
    CONTINUATION_KEYS,
    INVALID_PARAMS,
    Message,
    error_reply,
    has_lookalike,
    is_stateless,
    log,
    member,
)
from .._upstream.peer import Peer
from . import approvals, replies
from .capabilities import shows_forms
from .forwarding import Forwarder
from .questions import MultiRoundCall, OpenQuestions
from .reads import READS, bind_read

_PARAMETERS = frozenset({"name", "arguments", "uri", "ref", "task", "_meta", *CONTINUATION_KEYS})
# A cancellation can cross its call's reply on the wire, so this many writes are remembered.
_RECENT_WRITES = 100


class GuardedRequests:
    """Answers the client's requests that the guard has to judge."""

    def __init__(self, session: ProxySession, client: Peer, server: ServerTools) -> None:
        self._session, self._client, self._server = session, client, server
        self._approvals = session.services.control.approvals
        self._questions = OpenQuestions(session.policy.approval_expires)
        self._recent_writes = deque[tuple[MultiRoundCall, GuardedCall]](maxlen=_RECENT_WRITES)
        # Each of these tasks saves that a cancelled write's effect is unknown to the model.
        self._abandoning: set[asyncio.Task[None]] = set()
        # This is set if the client's handshake says that it can show a form.
        self.approver: approvals.ElicitationApprover | None = None

    async def answer(self, request: Message) -> Message:
        params = request.get("params")
        if not params or has_lookalike(params, _PARAMETERS):
            return error_reply(INVALID_PARAMS, "the parameters are missing or ambiguous")
        if params.get("requestState") is not None:
            return await self._questions.resume(request)
        self._server.connection.note_revision(request)
        return await self._begin(request, may_ask=request["method"] != "completion/complete")

    def on_cancelled(self, id: Any) -> None:
        """A client ignores the reply to a write that it cancels, so its model may ask again."""

        async def abandon(task: asyncio.Task[Any], guarded: GuardedCall) -> None:
            if not task.done():
                await asyncio.wait([task])
            await adrive(guarded.abandon())

        for rounds, guarded in reversed(self._recent_writes):
            if rounds.request["id"] == id:
                self._recent_writes.remove((rounds, guarded))
                if id not in self._client.received:
                    # The reply may have been a question, whose answer would now never come.
                    rounds.task.cancel()
                task = asyncio.create_task(abandon(rounds.task, guarded))
                self._abandoning.add(task)
                task.add_done_callback(self._abandoning.discard)
                return

    async def _begin(self, request: Message, *, may_ask: bool) -> Message:
        """`may_ask` is false once the user has been asked to approve this request."""
        work = self._call_tool if request["method"] == "tools/call" else self._read
        rounds = MultiRoundCall(self._questions, self._client, request)
        forwarder = Forwarder(self._server.connection, rounds, self._session.secrets())
        return await rounds.run(partial(work, rounds, forwarder, may_ask))

    async def _call_tool(
        self, rounds: MultiRoundCall, forwarder: Forwarder, may_ask: bool
    ) -> Message:
        request, stateless = rounds.request, is_stateless(rounds.request)
        name, args = request["params"].get("name"), request["params"].get("arguments")
        call = Call(name, args, approver=None if stateless else self.approver)
        tool = schema = None
        if isinstance(name, str) and name in self._session.identity.tools:
            tool = self._session.policy.tools[name]
            try:
                call.binding = await self._bind(tool, forwarder)
                if self._abandoning:  # This call may be the repeat of a write just cancelled.
                    await asyncio.wait(self._abandoning)
            except asyncio.CancelledError:
                # Even a call that is cancelled while it waits for the server has to be recorded.
                await adrive(self._session.guarded(call).abandon())
                raise
            schema = member(self._server.tool_list.tools, tool.remote_name or "", "outputSchema")
        guarded = self._session.guarded(call)
        if tool is not None and tool.effect != "read":
            self._recent_writes.append((rounds, guarded))
        outcome = await _make(guarded)
        if may_ask and (question := await self._ask_user(request, outcome)):
            return question
        parts = outcome, tool, schema, forwarder.failure, stateless
        try:
            reply = await in_thread_if_large(_bulk(outcome, forwarder), replies.to_call, *parts)
        except (Exception, asyncio.CancelledError):
            await adrive(guarded.abandon())
            raise
        if outcome.status is Status.OK and reply["result"].get("isError"):
            # The result could not be sent as a success, so the model may ask for the write again.
            await adrive(guarded.abandon())
        return reply

    async def _bind(self, tool: Tool, forwarder: Forwarder) -> Binding:
        server = self._server
        if tool.server != server.name:
            message = f"{tool.name} is not a tool of the server {server.name}"
            return refusing(tool, Refusal(Status.DENIED, "unlisted_tool", message, tool.where))
        binding = await server.bind_fresh(tool)

        async def function(**arguments: Any) -> Any:
            return forwarder.note(await server.call(binding, forwarder.send, arguments))

        return replace(binding, function=function)

    async def _read(self, rounds: MultiRoundCall, forwarder: Forwarder, may_ask: bool) -> Message:
        session, server, request = self._session, self._server, rounds.request
        binding = bind_read(session.policy, session.identity.agent, server.name, request)
        tool, method, params = binding.tool, READS[request["method"]], request["params"]

        async def function(**checked: Any) -> Any:
            send = partial(forwarder.send, checked)
            return forwarder.note(await server.attempt(tool, send, method.read_result))

        args = {name: params[name] for name in method.parameters if name in params}
        call = Call(tool.name, args, None, replace(binding, function=function), self.approver)
        outcome = await _make(session.guarded(call))
        if may_ask and (question := await self._ask_user(request, outcome)):
            return question
        parts = outcome, method.key, tool.max_output, forwarder.failure
        return await in_thread_if_large(_bulk(outcome, forwarder), replies.to_read, *parts)

    async def _ask_user(self, request: Message, outcome: Outcome) -> Message | None:
        """The reply that puts a pending call to the user, if a stateless client can show it."""
        meta, approval = request["params"].get("_meta"), outcome.approval_id or ""
        if outcome.status is not Status.PENDING or not shows_forms(member(meta, CAPABILITIES_KEY)):
            return None

        async def resume(again: Message) -> Message:
            responses = again["params"].get("inputResponses")
            user = approvals.user_of(member(meta, CLIENT_KEY))
            await approvals.record_decision(self._approvals, approval, responses, user)
            return await self._begin(again, may_ask=False)

        result = await approvals.input_required(self._approvals, approval)
        return None if result is None else self._questions.ask(request, result, resume)


async def _make(guarded: GuardedCall) -> Outcome:
    outcome = await adrive(guarded.make())
    if outcome.is_error and outcome.ran == "no":
        log(f"bitjang: {outcome.status}: {outcome.reason}")
    return outcome


def _bulk(outcome: Outcome, forwarder: Forwarder) -> object:
    """The part of a reply that can be large: the server's result, or else its error."""
    return forwarder.failure if outcome.value is None else outcome.value
