"""The keys of each part of a policy. The JSON Schema for editors is made from these.

`key` takes the text that an editor shows, then the default: None if left out, and `...` for a
required key. `Shape`, in _base/shape.py, explains `required` and `may_be_blank`.
"""

from __future__ import annotations

from functools import cache
from typing import Annotated, Any, ClassVar, Literal

from pydantic import WithJsonSchema, create_model

from .._base import settings as v
from .._base.shape import Shape, key


def _nested(shape: str) -> WithJsonSchema:
    """Marks a key whose value has the shape of this name. schema.py turns the mark into a `$ref`.

    The key's type is `Any` because the loader checks the value separately, so that a mistake in it
    does not hide those around it.
    """
    return WithJsonSchema({"part": shape})


class Argument(Shape):
    """The keys of an argument's entry, apart from the rules, which `argument_shape` adds."""

    value: Any = key("A constant or a $name. The model cannot set it.")
    fields: dict[str, Annotated[Any, _nested("Argument")]] = key("A rule for each field.")
    vouched: v.Kind = key("In a tainted run, a value of this kind needs a voucher or approval.")
    outgoing: v.Flag = key("The text leaves the system, so its links need vouching.", False)


@cache
def argument_shape(*kinds: str) -> type[Argument]:
    """`Argument` with a key for each kind of rule. No rule's module is imported for it."""
    rules: dict[str, Any] = {kind: (Annotated[Any, _nested(kind.title())], None) for kind in kinds}
    return create_model("Argument", __base__=Argument, **rules)


class Sandbox(Shape):
    read: list[v.NonEmpty] = key("More paths to read.", [])
    write: list[v.NonEmpty] = key("More paths to write.", [])
    hosts: list[v.NonEmpty] = key("More hosts to reach.", [])
    env: list[v.NonEmpty] = key("The environment variables to pass on.", [])
    memory: v.Size = key("The memory limit.")
    processes: v.Positive = key("The most processes.")


class Voucher(Shape):
    # An entry under `vouches`: a field of a result whose values count as named by a trusted source.
    required: ClassVar = {"kind": ("Add the kind of value, such as kind: email.", "email")}
    kind: v.Kind = key("email, url, path, iban, or a word of your own.", ...)
    when: dict[str, Any] = key("Fields of the same object, and the values they must have.", {})


class Result(Shape):
    trusted: v.Flag = key("No outsider can write any of it, so it does not taint.", False)
    secret: v.Flag = key("It must not leave without approval.", False)
    vouches: dict[str, Annotated[Any, _nested("Voucher")]] = key("The fields that vouch.", {})
    html: v.Flag = key("Reduce a page to its visible text.", False)
    error_key: v.NonEmpty | None = key("The field that marks a failure, or null.", "error")


class Tool(Shape):
    required: ClassVar = {
        "effect": ("Add effect: read, write or destroy.", "read"),
        "timeout": ("Add timeout: 3s for a read, or timeout: 10s for a write.", "1s"),
    }
    may_be_blank = ("args",)
    effect: Annotated[Literal["read", "write", "destroy"], v.one_of("read", "write", "destroy")] = (
        key("What a call does to the world.", ...)
    )
    timeout: v.Duration = key("For each attempt.", ...)
    args: dict[str, Annotated[Any, _nested("Argument")]] = key("The allowed parameters.", {})
    function: v.NonEmpty = key("module:name, importable from the policy's folder.")
    description: v.Text = key("For the model. Default: the function's docstring.")
    isolation: Annotated[
        Literal["thread", "process", "sandbox"], v.one_of("thread", "process", "sandbox")
    ] = key("Where the function runs.", "thread")
    external: v.Flag = key("It calls an outside service, so it needs a rate.", False)
    idempotent: v.Flag = key("Repeating a call changes nothing more.", False)
    retries: v.Count = key("Default: 2 for a read, else 0.")
    max_output: v.Size = key("The cap on the text for the model.", 50_000)
    rate: v.RateOrName = key("Such as 20/hour, or a name under `rates`.")
    max_calls: v.CountOrNone = key("For each run and its children.")
    poll: v.DurationOrNone = key("For this long, identical calls are no loop.")
    identity: list[v.NonEmpty] = key("The arguments that tell one write from another.", [])
    dry_run_result: Any = key("What a dry run returns.")
    approval: Annotated[str, v.one_of("always", "none")] = key("Ask a person.", "none")
    secret_args: list[v.NonEmpty] = key("Arguments to mask in the audit.", [])
    sandbox: Annotated[Any, _nested("Sandbox")] = key("Grants beyond those from the rules.", {})
    result: Annotated[Any, _nested("Result")] = key("How far the result is trusted.", {})
    server: v.NonEmpty = key("The MCP server, under `servers`, that has the tool.")
    name: v.NonEmpty = key("The tool's name on its server.")
    pin: v.NonEmpty = key("The digest of the tool's description and schema on its server.")


class Limits(Shape):
    iterations: v.CountOrNone = key("Model turns for each prompt.", 10)
    calls: v.CountOrNone = key("Admitted tool calls.", 100)
    tokens: v.CountOrNone = key("Input and output tokens.")
    cost: v.MoneyOrNone = key("Such as 0.50 USD.")
    duration: v.DurationOrNone = key("Active time.")


class Agent(Shape):
    may_be_blank = ("tools", "delegates")
    tools: list[v.NonEmpty] = key("The tools that it may call.", [])
    delegates: list[v.NonEmpty] = key("The agents that it may hand work to.", [])
    description: v.Text = key("What a delegating model is told about it.", "")
    model: v.NonEmpty = key("provider:name, such as anthropic:claude-haiku-4-5.")
    instructions: v.Text = key("Its system prompt.", "")
    returns: dict[str, Any] = key("A JSON Schema for its answer.")
    on_violation: Annotated[str, v.one_of("halt", "continue")] = key("After a denial.", "halt")
    prompt: Annotated[str, v.one_of("trusted", "untrusted")] = key(
        "untrusted: the prompt comes from the public.", "trusted"
    )
    limits: Annotated[Any, _nested("Limits")] = key("Each may be none.", {})
    resources: list[v.NonEmpty] = key("The MCP servers whose resources it may read.", [])
    prompts: list[v.NonEmpty] = key("The MCP servers whose prompts it may read.", [])


class Server(Shape):
    command: list[v.Text] = key("The program and its arguments.", [])
    url: v.NonEmpty = key("A Streamable HTTP endpoint.")
    env: v.Environment = key("Variables for the command, or the names of those to pass on.", {})
    headers: dict[str, v.Text] = key("HTTP headers; a value may hold ${VARIABLES}.", {})
    sandbox: Annotated[Any, _nested("Sandbox")] = key("Confine the command to these grants.")


class Price(Shape):
    required: ClassVar = {
        "input": ("Add the price of a million tokens, such as input: 1 USD.", "0 USD"),
        "output": ("Add the price of a million tokens, such as output: 5 USD.", "0 USD"),
    }
    input: v.Money = key("For a million input tokens.", ...)
    output: v.Money = key("For a million output tokens.", ...)


class Example(Shape):
    required: ClassVar = {
        "agent": ("Add the agent that makes the call.", "-"),
        "call": ("Add the tool, such as call: read_file.", "-"),
        "expect": ("Add expect: allow, ask or deny.", "deny"),
    }
    may_be_blank = ("args",)
    agent: v.NonEmpty = key("Who calls.", ...)
    call: v.NonEmpty = key("The tool.", ...)
    args: dict[str, Any] = key("The arguments, as the model would send them.", {})
    expect: Annotated[Literal["allow", "ask", "deny"], v.one_of("allow", "ask", "deny")] = key(
        "The verdict that `bitjang check` must find.", ...
    )
    bind: dict[str, Any] = key("Values for $names.", {})
    prompt: v.Text = key("The user's own words.", "")
    tainted: v.Flag = key("The run has read something untrusted.", False)


ENVIRONMENTS = ("production", "development", "staging")


class Policy(Shape):
    may_be_blank = ("tools", "agents", "servers", "rates", "known", "prices", "examples")
    version: v.Version = key("The format of this file.", 1)
    audit: v.NonEmpty = key("A path, a postgresql:// URL or ${VARIABLE}.", ".bitjang/audit.jsonl")
    store: v.NonEmpty = key("A path, a postgresql:// URL or ${VARIABLE}.", ".bitjang/state.db")
    audit_rotate: v.SizeOrNone = key("The size at which the audit file is rotated.")
    environment: Annotated[str, v.one_of(*ENVIRONMENTS)] = key(
        "In staging, every write is a dry run.", "production"
    )
    mode: Annotated[str, v.one_of("enforce", "observe")] = key(
        "observe: argument rules and provenance only record.", "enforce"
    )
    retention: v.Duration = key("How long a named run is kept. Default: 30d.", 30 * 86_400)
    approval_expires: v.Duration = key("How long a request lasts. Default: 1h.", 3_600)
    tools: dict[str, Annotated[Any, _nested("Tool")]] = key("Every tool that may run.", {})
    agents: dict[str, Annotated[Any, _nested("Agent")]] = key("Who may call what.", {})
    servers: dict[str, Annotated[Any, _nested("Server")]] = key("MCP servers.", {})
    rates: dict[str, v.SharedRate] = key("Rates that tools share, by name.", {})
    known: dict[str, list[v.NonEmpty]] = key("For each kind, values that are always vouched.", {})
    prices: dict[str, Annotated[Any, _nested("Price")]] = key("By model.", {})
    examples: list[Annotated[Any, _nested("Example")]] = key("Run by `bitjang check`.", [])
