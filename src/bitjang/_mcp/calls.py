"""Takes each call of a tool, and each read of a resource or a prompt, through the guard."""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from functools import partial
from typing import Any

from .._base.binding import Binding, Call, Shaped, Signature
from .._base.outcome import Outcome, Status, text_parts
from .._base.policy import Argument, Result, Tool
from .._runtime.driver import adrive
from .._runtime.remote import Remote, Withheld
from .._runtime.schema_signature import OpenSignature
from .._runtime.session import Session
from .._upstream.messages import (
    CAPABILITIES_KEY,
    CLIENT_KEY,
    CONTINUATION_KEYS,
    INVALID_PARAMS,
    BadAnswer,
    Message,
    error_reply,
    has_lookalike,
    is_stateless,
    log,
    member,
)
from .._upstream.peer import Peer
from .._upstream.results import read_tool_result, require_final
from . import approvals, replies
from .capabilities import shows_forms
from .forwarding import Forwarding
from .questions import MultiRoundCall, OpenQuestions

# For each method: the parameters that say what is read, and where the result holds it.
READS = {
    "resources/read": (("uri",), "contents"),
    "prompts/get": (("name", "arguments"), "messages"),
    "completion/complete": (("ref", "argument", "context"), "completion"),
}
_PARAMETERS = frozenset({"name", "arguments", "uri", "ref", "task", "_meta", *CONTINUATION_KEYS})
_READ_TIMEOUT = 30.0
_READ_BYTES = 200_000
_A_YEAR = 365 * 86_400


class Calls:
    """`granted` holds "resources" and "prompts", where the agent may read this server's."""

    def __init__(
        self, session: Session, client: Peer, remote: Remote, granted: Collection[str]
    ) -> None:
        self._session, self._remote, self._granted = session, remote, granted
        self._client, self._policy = client, session.policy
        self._approvals = session.services.control.approvals
        self._rounds = OpenQuestions(self._policy.approval_expires)
        self.approver: approvals.ElicitationApprover | None = None

    async def answer(self, request: Message) -> Message:
        params = request.get("params")
        if not params or has_lookalike(params, _PARAMETERS):
            return error_reply(INVALID_PARAMS, "the parameters are missing or ambiguous")
        if params.get("requestState") is not None:
            return await self._rounds.resume(request)
        self._remote.connection.note_revision(request)
        return await self._begin(request, may_ask=request["method"] != "completion/complete")

    async def _begin(self, request: Message, *, may_ask: bool) -> Message:
        work = self._call_tool if request["method"] == "tools/call" else self._read
        exchange = MultiRoundCall(self._rounds, self._client, request)
        return await exchange.run(partial(work, may_ask=may_ask))

    async def _guard(self, call: Call) -> Outcome:
        outcome = await adrive(self._session.call(call))
        if outcome.is_error and outcome.ran == "no":
            log(f"bitjang: {outcome.status}: {outcome.reason}")
        return outcome

    async def _call_tool(self, exchange: MultiRoundCall, may_ask: bool) -> Message:
        request, stateless = exchange.request, is_stateless(exchange.request)
        name, args = request["params"].get("name"), request["params"].get("arguments")
        forwarding = Forwarding(self._remote.connection, exchange)
        tool = binding = schema = None
        if isinstance(name, str) and name in self._session.identity.tools:
            tool = self._policy.tools[name]
            try:
                binding = await self._binding(tool, forwarding)
            except asyncio.CancelledError:
                # It was waiting for the server to be ready, and is still owed its record.
                unsent = Withheld(Status.ERROR, "cancelled", "the call was cancelled", tool.where)
                await self._guard(Call(name, args, binding=Binding(tool, unsent)))
                raise
            schema = member(self._remote.tool_list.tools, tool.remote_name or "", "outputSchema")
        approver = None if stateless else self.approver
        outcome = await self._guard(Call(name, args, binding=binding, approver=approver))
        if tool is not None and text_parts(outcome).shows_output:
            if outcome.ran == "yes" and outcome.value is not None:
                return {"result": replies.tool_result(outcome, tool, schema)}
            if forwarding.error is not None:
                return {"error": replies.server_error(forwarding.error, tool.max_output)}
            if isinstance(forwarding.lost, BadAnswer):
                return {"error": replies.own_error(outcome, str(forwarding.lost))}
        if may_ask and (reply := await self._ask(request, outcome)):
            return reply
        said = (
            str(forwarding.lost) if forwarding.lost and text_parts(outcome).shows_output else None
        )
        result = replies.own_result(outcome, tool, schema, said)
        return {"result": result | {"resultType": "complete"} if stateless else result}

    async def _binding(self, tool: Tool, forwarding: Forwarding) -> Binding:
        remote = self._remote
        if tool.server != remote.connection.name:
            message = f"{tool.name} is not a tool of the server {remote.connection.name}"
            return Binding(tool, Withheld(Status.DENIED, "unlisted_tool", message, tool.where))
        signature, read = await remote.current(tool), partial(read_tool_result, tool)

        async def function(**arguments: Any) -> Any:
            checked = {"name": tool.remote_name, "arguments": arguments}
            return await remote.attempt(tool, signature, lambda: forwarding.send(checked, read))

        return Binding(tool, signature, function, is_async=True)

    async def _ask(self, request: Message, outcome: Outcome) -> Message | None:
        """The reply that puts a pending call to the user, if the client can show it."""
        meta, approval = request["params"].get("_meta"), outcome.approval_id or ""
        if outcome.status is not Status.PENDING or not shows_forms(member(meta, CAPABILITIES_KEY)):
            return None

        async def resume(again: Message) -> Message:
            responses, by = again["params"].get("inputResponses"), member(meta, CLIENT_KEY)
            await approvals.record_decision(
                self._approvals, approval, responses, approvals.user_of(by)
            )
            return await self._begin(again, may_ask=False)

        result = await approvals.input_required(self._approvals, approval)
        return None if result is None else self._rounds.ask(request, result, resume)

    async def _read(self, exchange: MultiRoundCall, may_ask: bool) -> Message:
        method, params = exchange.request["method"], exchange.request["params"]
        names, key = READS[method]
        forwarding = Forwarding(self._remote.connection, exchange)

        async def function(**checked: Any) -> Any:
            return await self._remote.attempt(tool, None, lambda: forwarding.send(checked, read))

        def read(result: Message) -> Shaped:
            require_final(result)
            if not isinstance(result.get(key), dict if key == "completion" else list):
                raise BadAnswer(f"the server sent a result whose `{key}` is malformed")
            return Shaped(result, result[key])

        tool, signature = self._reading(method, params)
        binding = Binding(tool, signature, function, is_async=True, implied=True)
        args = {name: params[name] for name in names if name in params}
        outcome = await self._guard(Call(tool.name, args, binding=binding, approver=self.approver))
        if outcome.status is Status.OK:
            return {"result": replies.read_result(outcome, key, tool.max_output)}
        if forwarding.error is not None and text_parts(outcome).shows_output:
            return {"error": replies.server_error(forwarding.error, tool.max_output)}
        if may_ask and (reply := await self._ask(exchange.request, outcome)):
            return reply
        said = (
            str(forwarding.lost) if forwarding.lost and text_parts(outcome).shows_output else None
        )
        return {"error": replies.own_error(outcome, said)}

    def _reading(self, method: str, params: Message) -> tuple[Tool, Signature]:
        """A read as a tool that the agent's `resources` or `prompts` grant."""
        agent, server = self._session.identity.agent.name, self._remote.connection.name
        of_prompt = method == "prompts/get" or member(params, "ref", "type") == "ref/prompt"
        feature = "prompts" if of_prompt and method != "resources/read" else "resources"
        where = self._policy.source.cite("agents", agent, feature)
        tool = Tool(
            f"{server}/{method}",
            where,
            "read",
            _READ_TIMEOUT,
            dict.fromkeys(READS[method][0], Argument(where)),
            max_output=_READ_BYTES,
            # A URI can carry a secret out.
            external=True,
            # It is the application that repeats these, and not a model in a loop.
            poll=_A_YEAR,
            result=Result(error_key=None),
        )
        if feature in self._granted:
            return tool, OpenSignature()
        message = f"{agent} may not read the {feature} of {server}"
        remedy = f"to allow it, add {server} to agents.{agent}.{feature}"
        return tool, Withheld(Status.DENIED, "unlisted_tool", message, where, remedy)
