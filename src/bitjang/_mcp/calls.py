"""Takes each call of a tool, and each read of a resource or a prompt, through the guard."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable
from functools import partial
from typing import Any

from .._base.attempt import Attempt
from .._base.binding import Call, Shaped
from .._base.outcome import Outcome, Refusal, Status
from .._base.policy import Tool
from .._runtime.driver import adrive
from .._runtime.proxy_session import GuardedCall, ProxySession
from .._runtime.remote import in_thread_if_large, refusing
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
from . import approvals, replies
from .backend import Backend
from .backends import Backends
from .capabilities import shows_forms
from .client import Client
from .directory import Directory
from .forwarding import Forwarder
from .handshake import suited
from .questions import MultiRoundCall, OpenQuestions
from .reads import READS, bind_read, feature_of

_PARAMETERS = frozenset({"name", "arguments", "uri", "ref", "task", "_meta", *CONTINUATION_KEYS})
# A cancellation can cross its call's reply on the wire, so this many writes are remembered.
_RECENT_WRITES = 100


class GuardedRequests:
    """Answers the client's requests that the guard has to judge."""

    def __init__(
        self, session: ProxySession, client: Client, backends: Backends, directory: Directory
    ) -> None:
        self._session, self._client = session, client
        self._backends, self._directory = backends, directory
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
                if id not in self._client.peer.received:
                    # The reply may have been a question, whose answer would now never come.
                    rounds.task.cancel()
                task = asyncio.create_task(abandon(rounds.task, guarded))
                self._abandoning.add(task)
                task.add_done_callback(self._abandoning.discard)
                return

    async def _begin(self, request: Message, *, may_ask: bool) -> Message:
        """`may_ask` is false once the user has been asked to approve this request."""
        work = self._call_tool if request["method"] == "tools/call" else self._read
        rounds = MultiRoundCall(self._questions, self._client.peer, request)
        forwarder = Forwarder(self._client, rounds)
        try:
            return rounds.end(suited(request, await work(rounds, forwarder, may_ask)))
        except Exception as error:
            return rounds.end(error)
        finally:
            forwarder.use(None)

    async def _call_tool(
        self, rounds: MultiRoundCall, forwarder: Forwarder, may_ask: bool
    ) -> Message:
        request, stateless = rounds.request, is_stateless(rounds.request)
        name, args = request["params"].get("name"), request["params"].get("arguments")
        call = Call(name, args, approver=None if stateless else self.approver)
        try:
            tool, backend = await self._bind(call, forwarder)
        except asyncio.CancelledError:
            # Even a call that is cancelled while it waits for the server has to be recorded.
            await adrive(self._session.guarded(call).abandon())
            raise
        schema = None
        if tool is not None and backend is not None:
            schema = backend.output_schema(tool, stateless=stateless)
        guarded = self._session.guarded(call)
        if tool is not None and tool.effect != "read":
            self._recent_writes.append((rounds, guarded))
        outcome = await adrive(guarded.make())
        if outcome.ran == "no" and (question := await self._not_run(request, outcome, may_ask)):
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
        if backend is not None and outcome.status is Status.OK:
            self._directory.note_links(backend, reply["result"]["content"])
        return reply

    async def _bind(self, call: Call, forwarder: Forwarder) -> tuple[Tool | None, Backend | None]:
        """Sets the call's binding, if its tool is granted. It may wait for the tool's server."""
        while True:
            call.binding = None
            policy, agent = self._backends.follow_policy()
            if not (isinstance(call.tool, str) and call.tool in agent.tools):
                return None, None
            tool = policy.tools[call.tool]
            if (backend := self._backends.by_name.get(tool.server or "")) is None:
                message = f"{tool.name} is not a tool of a server behind this proxy"
                refusal = Refusal(Status.DENIED, "unlisted_tool", message, tool.where)
                call.binding = refusing(tool, refusal)
                return tool, None
            forwarder.use(backend)
            binding = await backend.server.bind_fresh(tool)
            start = partial(backend.server.call, binding, forwarder.send)
            call.binding = forwarder.bound(binding, start)
            if self._abandoning:  # This call may be the repeat of a write just cancelled.
                await asyncio.wait(self._abandoning)
            if self._session.policy is policy:  # Otherwise it was reloaded during the wait.
                return tool, backend

    async def _read(self, rounds: MultiRoundCall, forwarder: Forwarder, may_ask: bool) -> Message:
        session, request = self._session, rounds.request
        method = READS[request["method"]]
        args = {k: request["params"][k] for k in method.parameters if k in request["params"]}
        if not self._backends.granted(feature_of(request)):
            backend = next(iter(self._backends.by_name.values()), None)  # The guard refuses it.
        elif routed := await self._directory.route(feature_of(request), args):
            backend, args = routed
        else:
            return self._directory.not_found(args)
        if backend is None:
            return self._directory.not_found(args)
        forwarder.use(backend)
        binding = bind_read(session.policy, session.identity.agent, backend.name, request)
        tool, server = binding.tool, backend.server

        def start(checked: Message) -> Awaitable[Shaped | Attempt]:
            return server.attempt(tool, partial(forwarder.send, checked), method.read_result)

        call = Call(tool.name, args, None, forwarder.bound(binding, start), self.approver)
        outcome = await adrive(session.guarded(call).make())
        if outcome.ran == "no" and (question := await self._not_run(request, outcome, may_ask)):
            return question
        parts = outcome, method.key, tool.max_output, forwarder.failure
        return await in_thread_if_large(_bulk(outcome, forwarder), replies.to_read, *parts)

    async def _not_run(self, request: Message, outcome: Outcome, may_ask: bool) -> Message | None:
        """Logs why. If the call is pending and a stateless client can ask, gives that question."""
        if outcome.is_error:
            log(f"bitjang: {outcome.status}: {outcome.reason}")
        meta, approval = request["params"].get("_meta"), outcome.approval_id or ""
        can_ask = may_ask and shows_forms(member(meta, CAPABILITIES_KEY))
        if outcome.status is not Status.PENDING or not can_ask:
            return None

        async def resume(again: Message) -> Message:
            responses = again["params"].get("inputResponses")
            user = approvals.user_of(member(meta, CLIENT_KEY))
            await approvals.record_decision(self._approvals, approval, responses, user)
            return await self._begin(again, may_ask=False)

        result = await approvals.input_required(self._approvals, approval)
        return None if result is None else self._questions.ask(request, result, resume)


def _bulk(outcome: Outcome, forwarder: Forwarder) -> object:
    """The part of a reply that can be large: the server's result, or else its error."""
    return forwarder.failure if outcome.value is None else outcome.value
