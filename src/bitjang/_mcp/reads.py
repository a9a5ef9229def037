"""Reading a resource or a prompt is guarded as a call of a tool that the policy only implies."""

from __future__ import annotations

from typing import NamedTuple

from .._base.binding import Binding, Shaped
from .._base.outcome import Refusal, Status
from .._base.policy import Agent, Argument, Policy, Result, Tool
from .._runtime.schema_signature import OpenSignature
from .._upstream.messages import BadAnswer, Message, member
from .._upstream.results import require_final

_TIMEOUT = 30.0
_MAX_BYTES = 200_000
_A_YEAR = 365 * 86_400


class ReadMethod(NamedTuple):
    # These parameters say what is read, and this member of the result holds it.
    parameters: tuple[str, ...]
    key: str

    def read_result(self, result: Message) -> Shaped:
        require_final(result)
        if not isinstance(result.get(self.key), dict if self.key == "completion" else list):
            raise BadAnswer(f"the server sent a result whose `{self.key}` is malformed")
        return Shaped(result, result[self.key])


READS = {
    "resources/read": ReadMethod(("uri",), "contents"),
    "prompts/get": ReadMethod(("name", "arguments"), "messages"),
    "completion/complete": ReadMethod(("ref", "argument", "context"), "completion"),
}


def granted_features(agent: Agent, server: str) -> set[str]:
    """Which of "resources" and "prompts" the agent may read from this server."""
    grants = {"resources": agent.resources, "prompts": agent.prompts}
    return {feature for feature, servers in grants.items() if server in servers}


def feature_of(request: Message) -> str:
    """Whether one of `READS` is about "resources" or "prompts"."""
    method = request["method"]
    of_prompt = method == "prompts/get" or member(request, "params", "ref", "type") == "ref/prompt"
    return "prompts" if of_prompt and method != "resources/read" else "resources"


def bind_read(policy: Policy, agent: Agent, server: str, request: Message) -> Binding:
    """The binding for one of `READS`, which refuses without a grant."""
    method, feature = request["method"], feature_of(request)
    where = policy.source.cite("agents", agent.name, feature)
    tool = Tool(
        f"{server}/{method}",
        where,
        "read",
        _TIMEOUT,
        dict.fromkeys(READS[method].parameters, Argument(where)),
        max_output=_MAX_BYTES,
        # A URI can carry a secret out.
        external=True,
        # It is the application that repeats these, and not a model in a loop.
        poll=_A_YEAR,
        result=Result(error_key=None),
    )
    refusal = None
    if feature not in granted_features(agent, server):
        message = f"{agent.name} may not read the {feature} of {server}"
        remedy = f"to allow it, add {server} to agents.{agent.name}.{feature}"
        refusal = Refusal(Status.DENIED, "unlisted_tool", message, where, remedy)
    return Binding(tool, OpenSignature(), implied=True, refusal=refusal)
