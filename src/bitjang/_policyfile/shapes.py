"""The keys of each part of a policy. The JSON Schema for editors is made from these.

`key` takes the text that an editor shows, then the default: None if left out, and `...` for a
required key. `Shape`, in _base/shape.py, explains `required` and `may_be_blank`.
"""

from __future__ import annotations

from functools import cache
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, create_model

from .._base import settings as v
from .._base.shape import Shape, key, nested


class Argument(Shape):
    """The keys of an argument's entry, apart from the rules, which `argument_shape` adds."""

    value: Any = key("A constant or a $name. The model cannot set it.")
    provided: v.NonEmpty = key("The name of an object that the application hands to the tool.")
    follow: Annotated[str, v.one_of("same_site")] = key(
        "same_site: the URL may also be a link on a page of its own host that the run has read."
    )
    fields: dict[str, Annotated[Any, nested("Argument")]] = key("A rule for each field.")
    vouched: v.Kind = key("In a tainted run, a value of this kind needs a voucher or approval.")
    outgoing: v.Flag = key("The text leaves the system, so its links need vouching.", False)


@cache
def argument_shape(*kinds: str) -> type[Argument]:
    """`Argument` with a key for each kind of rule. No rule's module is imported for it."""
    rules: dict[str, Any] = {kind: (Annotated[Any, nested(kind.title())], None) for kind in kinds}
    return create_model("Argument", __base__=Argument, **rules)


class Voucher(Shape):
    # An entry under `vouches`: a field of a result whose values count as named by a trusted source.
    required: ClassVar = {"kind": ("Add the kind of value, such as kind: email.", "email")}
    kind: v.Kind = key("email, url, path, iban, or a word of your own.", ...)
    when: dict[str, Any] = key("Fields of the same object, and the values they must have.", {})


class Result(Shape):
    trusted: v.Flag = key("No outsider can write any of it, so it does not taint.", False)
    secret: v.Flag = key("It must not leave without approval.", False)
    vouches: dict[str, Annotated[Any, nested("Voucher")]] = key("The fields that vouch.", {})
    html: v.Flag = key("Reduce a page to its visible text.", False)
    error_key: v.NonEmpty | None = key("The field that marks a failure, or null.", "error")
    media: list[v.MediaType] = key("The types of media that reach the model, such as image/*.", [])


class Requirement(Shape):
    required: ClassVar = {"call": ("Add the tool that must be called first.", "-")}
    call: v.OneOrMore = key("The tool, or a list of tools that return the same record.", ...)
    args: dict[str, Any] = key("The arguments that it must have been called with.", {})
    result: dict[str, Any] = key(
        "For each field: a value, a list, {at_least: X}, {at_most: X} or {not: X}.", {}
    )
    within: v.Duration = key("How old that call may be.")
    once: v.Flag = key("That call permits only one of this tool.", False)
    otherwise: Annotated[str, v.one_of("deny", "ask")] = key("If it is unmet.", "deny")


class Total(Shape):
    sum: v.NonEmpty = key("The argument to add up. Without it, calls are counted.")
    max: Any = key("A number or a $name. Past it, the call is refused.")
    ask_above: Any = key("A number or a $name. Past it, a person is asked.")
    per: v.OneOrMore = key("$names. There is one total for each of their values.", [])
    within: v.Window = key("A sliding window over every run, or forever. Default: one run.")
    name: v.NonEmpty = key("Tools whose totals have the same name share one.")


class Rate(Shape):
    required: ClassVar = {"limit": ("Add one, such as limit: 20/hour.", "1/hour")}
    limit: v.PlainRate = key("Such as 20/hour.", ...)
    per: v.OneOrMore = key("$names. There is one rate for each of their values.", [])


class Approvers(Shape):
    roles: v.OneOrMore = key("Whoever decides must have one of these roles.", [])
    but_not: v.NonEmpty = key("A $name for the person who may not decide.", alias="except")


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
    args: dict[str, Annotated[Any, nested("Argument")]] = key("The allowed parameters.", {})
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
    approval: Annotated[str, v.one_of("always", "tainted", "none")] = key(
        "Ask a person for every call, or for every call of a tainted run.", "none"
    )
    approvers: Annotated[Any, nested("Approvers")] = key("Who may decide its requests.")
    requires: dict[str, Annotated[Any, nested("Requirement")]] = key("Calls that come first.", {})
    totals: list[Annotated[Any, nested("Total")]] = key("Caps on sums over many calls.", [])
    validator: v.NonEmpty = key("module:name, or a name in Guard(validators=...).")
    max_media: v.Size = key("The cap on the media of one result.", 5_000_000)
    plain_args: list[v.NonEmpty] = key("Arguments that are not masked for their name.", [])
    secret_args: list[v.NonEmpty] = key("Arguments to mask in the audit.", [])
    sandbox: Annotated[Any, nested("Sandbox")] = key("Grants beyond those from the rules.", {})
    result: Annotated[Any, nested("Result")] = key("How far the result is trusted.", {})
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
    on_violation: Annotated[
        Literal["halt", "continue", "pause"], v.one_of("halt", "continue", "pause")
    ] = key("After a denial. A pause lasts until the user's next prompt.", "halt")
    on_limit: Annotated[Literal["halt", "pause"], v.one_of("halt", "pause")] = key(
        "After a loop, or when its iterations are spent.", "halt"
    )
    unlisted: Annotated[str, v.one_of("deny", "ask")] = key(
        "For hooks: what happens to a tool that the policy does not define.", "deny"
    )
    extends: v.NonEmpty = key("An agent whose tools, delegates and other keys it has too.")
    model_options: dict[str, Any] = key("Options for its model's requests.", {})
    prompt: Annotated[str, v.one_of("trusted", "untrusted")] = key(
        "untrusted: the prompt comes from the public.", "trusted"
    )
    limits: Annotated[Any, nested("Limits")] = key("Each may be none.", {})
    resources: list[v.NonEmpty] = key("The MCP servers whose resources it may read.", [])
    prompts: list[v.NonEmpty] = key("The MCP servers whose prompts it may read.", [])


class Price(Shape):
    required: ClassVar = {
        "input": ("Add the price of a million tokens, such as input: 1 USD.", "0 USD"),
        "output": ("Add the price of a million tokens, such as output: 5 USD.", "0 USD"),
    }
    input: v.Money = key("For a million input tokens.", ...)
    output: v.Money = key("For a million output tokens.", ...)
    cache_read: v.Money = key("For a million tokens read from a cache. Default: as input.")
    cache_write: v.Money = key("For a million tokens written to a cache. Default: as input.")


class Kind(Shape):
    required: ClassVar = {"from": ("Add from: [prompt], [quoted], [$name] or [].", [])}
    sources: v.OneOrMore = key("What vouches for it: prompt, quoted or $names.", ..., alias="from")


class Remember(Shape):
    required: ClassVar = {
        "per": ("Add per: [$user], or per: [] for everyone on the store.", []),
        "within": ("Add how long a value is remembered, such as within: 90d.", "1d"),
    }
    per: v.OneOrMore = key("A value is remembered for runs that share these $names.", ...)
    within: v.Duration = key("How long a value is remembered.", ...)
    kinds: list[v.Kind] = Field(["email", "url", "iban"], description="What may be remembered.")


class Notify(Shape):
    required: ClassVar = {"urls": ('Add urls: ["${CHAT_URL}"], with Apprise URLs.', [])}
    urls: v.OneOrMore = key("Apprise URLs, which may hold ${VARIABLES}.", ...)
    page: v.NonEmpty = key("The address of the approvals page, which each message links to.")


class Earlier(Shape):
    required: ClassVar = {"call": ("Add the tool, such as call: get_order.", "-")}
    may_be_blank = ("args",)
    call: v.NonEmpty = key("The tool.", ...)
    args: dict[str, Any] = key("The arguments, as the model would send them.", {})
    result: Any = key("What it returned.")
    ok: v.Flag = key("false if it failed.", True)
    ago: v.Duration = key("How long before the example's own call it was made.", 0.0)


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
    after: list[Annotated[Any, nested("Earlier")]] = key("Earlier calls, with their results.", [])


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
    tools: dict[str, Annotated[Any, nested("Tool")]] = key("Every tool that may run.", {})
    agents: dict[str, Annotated[Any, nested("Agent")]] = key("Who may call what.", {})
    servers: dict[str, Annotated[Any, nested("Server")]] = key("MCP servers.", {})
    rates: dict[str, v.SharedRate] = key("Rates that tools share, by name.", {})
    known: dict[str, list[v.NonEmpty]] = key("For each kind, values that are always vouched.", {})
    prices: dict[str, Annotated[Any, nested("Price")]] = key("By model.", {})
    examples: list[Annotated[Any, nested("Example")]] = key("Run by `bitjang check`.", [])
    labels: list[v.NonEmpty] = key("Bound values that stand on every record and request.", [])
    kinds: dict[str, Annotated[Any, nested("Kind")]] = key(
        "Kinds of vouched value of your own.", {}
    )
    remember: Annotated[Any, nested("Remember")] = key("Lets a person approve a value always.")
    notify: Annotated[Any, nested("Notify")] = key("Where to announce a new request for approval.")
