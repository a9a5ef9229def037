"""The keys of each part of a policy. The editors' schema and docs/policy.md are made from these.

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

    value: Any = key(
        "A constant or a `$name`. The model never sees the parameter. `$$` is a dollar sign."
    )
    provided: v.NonEmpty = key(
        "The name of an object in `start(provide=...)`. It is never shown, stored or audited."
    )
    follow: Annotated[str, v.one_of("same_site")] = key(
        "With `same_site`, a vouched URL may also be a link on a page of its own host."
    )
    fields: dict[str, Annotated[Any, nested("Argument")]] = key(
        "A rule for each field of an object, to any depth. An unlisted field is refused."
    )
    vouched: v.Kind = key(
        "A kind of value. In a tainted run, a person is asked if nothing vouches for the value."
        " `email`, `url`, `path` and `iban` are normalised, and any other kind is matched exactly."
    )
    outgoing: v.Flag = key(
        "The text leaves the system. In a tainted run, a person is asked if a link in it has no"
        " voucher, or the run has read a secret.",
        False,
    )


@cache
def argument_shape(*kinds: str) -> type[Argument]:
    """`Argument` with a key for each kind of rule. No rule's module is imported for it."""
    rules: dict[str, Any] = {kind: (Annotated[Any, nested(kind.title())], None) for kind in kinds}
    return create_model("Argument", __base__=Argument, **rules)


class Voucher(Shape):
    # An entry under `vouches`: a field of a result whose values count as named by a trusted source.
    required: ClassVar = {"kind": ("Add the kind of value, such as kind: email.", "email")}
    kind: v.Kind = key("`email`, `url`, `path`, `iban`, or a word of your own. Required.", ...)
    when: dict[str, Any] = key(
        "Paths from the object that holds the field, each with the value (or one of the list)"
        " that it must have.",
        {},
    )


class Result(Shape):
    trusted: v.Flag = key("No outsider can write any of it, so it does not taint.", False)
    secret: v.Flag = key(
        "Once a tainted run has read it, a tool that is `external`, takes a URL or has an"
        " `outgoing` argument asks a person.",
        False,
    )
    vouches: dict[str, Annotated[Any, nested("Voucher")]] = key(
        "For each field that vouches: its kind, its `kind` and `when`, or a list of those.", {}
    )
    html: v.Flag = key("Reduce a page to its visible text. It needs the `html` extra.", False)
    error_key: v.NonEmpty | None = key(
        "The field that marks a failure, or null. Default: `error`.", "error"
    )
    media: list[v.MediaType] = key(
        "The types of media that reach the model, such as `image/*`.", []
    )


class Requirement(Shape):
    required: ClassVar = {"call": ("Add the tool that must be called first.", "-")}
    call: v.OneOrMore = key(
        "The tool, or a list of tools that return the same record. Required.", ...
    )
    args: dict[str, Any] = key("The arguments that it must have been called with.", {})
    result: dict[str, Any] = key(
        "For each field: a value, a list of allowed values, `{at_least: X}`, `{at_most: X}` or"
        " `{not: X}`.",
        {},
    )
    within: v.Duration = key("How old that call may be.")
    once: v.Flag = key(
        "That call permits only one of this tool. It is given back as a total's amount is.", False
    )
    otherwise: Annotated[str, v.one_of("deny", "ask")] = key(
        "`deny` (the default), or `ask` to let a person waive it. Then no other rule may read its"
        " fields.",
        "deny",
    )


class Total(Shape):
    sum: v.NonEmpty = key(
        "The argument to add up, or a dotted path into one. Without it, calls are counted."
    )
    max: Any = key("A number or a `$name`. Past it the call is `limited`, whoever approves.")
    ask_above: Any = key("A number or a `$name`. Past it a person is asked.")
    per: v.OneOrMore = key("One total is kept for each value of these `$names`.", [])
    within: v.Window = key(
        "A sliding window over every run on the store, or `forever`. Default: one delegation tree."
    )
    name: v.NonEmpty = key(
        "Tools share the totals that have one name. List their `per` values in the same order."
    )


class Rate(Shape):
    required: ClassVar = {"limit": ("Add one, such as limit: 20/hour.", "1/hour")}
    limit: v.PlainRate = key("Such as `20/hour`. Required.", ...)
    per: v.OneOrMore = key("One rate is kept for each value of these `$names`.", [])


class Approvers(Shape):
    roles: v.OneOrMore = key("Whoever decides must have one of these roles.", [])
    but_not: v.NonEmpty = key("A `$name` for the person who may not decide.", alias="except")


class Tool(Shape):
    required: ClassVar = {
        "effect": ("Add effect: read, write or destroy.", "read"),
        "timeout": ("Add timeout: 3s for a read, or timeout: 10s for a write.", "1s"),
    }
    may_be_blank = ("args",)
    effect: Annotated[Literal["read", "write", "destroy"], v.one_of("read", "write", "destroy")] = (
        key("`read`, `write` or `destroy`. Required.", ...)
    )
    timeout: v.Duration = key(
        "For each attempt. Required. Start with `3s` for a read and `10s` for a write.", ...
    )
    args: dict[str, Annotated[Any, nested("Argument")]] = key(
        "The allowed parameters, each with its rule.", {}
    )
    function: v.NonEmpty = key(
        "`module:name`, importable from the policy's folder. Without it, pass the function to"
        " `Guard`."
    )
    description: v.Text = key("What the model is told. Default: the function's docstring.")
    isolation: Annotated[
        Literal["thread", "process", "sandbox"], v.one_of("thread", "process", "sandbox")
    ] = key(
        "`thread` (the default) releases the caller at the deadline. `process` kills the worker,"
        " and `sandbox` also has the kernel confine it.",
        "thread",
    )
    external: v.Flag = key("It calls an outside service, so it needs a `rate`.", False)
    idempotent: v.Flag = key("Repeating a call changes nothing more.", False)
    retries: v.Count = key(
        "Default: 2 for a read, else 0. A write or destroy must be `idempotent` to have any."
    )
    max_output: v.Size = key(
        "The cap on the text for the model, at least `500B`. Default: `50KB`.", 50_000
    )
    rate: v.RateOrName = key(
        "At most so many calls in any window, across every process on the store. It is a rate, a"
        " name under `rates`, or a `limit` with `per`."
    )
    max_calls: v.CountOrNone = key("The most calls for each run and its children.")
    poll: v.DurationOrNone = key("For this long, identical calls are waiting, not looping.")
    identity: list[v.NonEmpty] = key(
        "The arguments that tell one write from another. While a write's effect is unknown, only"
        " a call that differs in them runs without approval.",
        [],
    )
    dry_run_result: Any = key("What a dry run returns, so that later steps can go on.")
    approval: Annotated[str, v.one_of("always", "tainted", "none")] = key(
        "`always` asks a person for every call, and `tainted` for every call of a tainted run."
        " Default: `none`.",
        "none",
    )
    approvers: Annotated[Any, nested("Approvers")] = key(
        "Who may decide its requests. Default: anyone."
    )
    requires: dict[str, Annotated[Any, nested("Requirement")]] = key(
        "The calls that must come first, each under a name.", {}
    )
    totals: list[Annotated[Any, nested("Total")]] = key("Caps on sums over many calls.", [])
    validator: v.NonEmpty = key(
        "A function of yours that may refuse a call or have a person asked: `module:name`, or a"
        " name in `Guard(validators=...)`."
    )
    max_media: v.Size = key("The cap on the media of one result. Default: `5MB`.", 5_000_000)
    plain_args: list[v.NonEmpty] = key("Arguments that the audit does not mask for their name.", [])
    secret_args: list[v.NonEmpty] = key(
        "Arguments or fields to mask in the audit, beside those that it recognises.", []
    )
    sandbox: Annotated[Any, nested("Sandbox")] = key(
        "Grants beyond those from the rules. It needs `isolation: sandbox`.", {}
    )
    result: Annotated[Any, nested("Result")] = key(
        "How far the result is trusted. Default: not at all.", {}
    )
    server: v.NonEmpty = key("The MCP server, under `servers`, that has the tool.")
    name: v.NonEmpty = key("The tool's name on its server. Default: its name here.")
    pin: v.NonEmpty = key(
        "A digest of its description and schemas on its server. It is refused once they change."
    )


class Limits(Shape):
    iterations: v.CountOrNone = key("Model turns for each prompt. Default: 10.", 10)
    calls: v.CountOrNone = key("Admitted tool calls. Default: 100.", 100)
    tokens: v.CountOrNone = key("Input and output tokens.")
    cost: v.MoneyOrNone = key(
        "Such as `0.50 USD`. Its model and those of its delegates need a bundled price, or one"
        " under `prices`."
    )
    duration: v.DurationOrNone = key(
        "Active time. A delegate with a `model` must have it, as the delegation's timeout."
    )


class Agent(Shape):
    may_be_blank = ("tools", "delegates")
    tools: list[v.NonEmpty] = key("The tools that it may call.", [])
    delegates: list[v.NonEmpty] = key(
        "The agents that it may hand work to. That grants none of their tools.", []
    )
    description: v.Text = key("What a delegating model is told about it.", "")
    model: v.NonEmpty = key(
        "`provider:name`, such as `anthropic:claude-haiku-4-5`, for the built-in loop."
    )
    instructions: v.Text = key("Its system prompt.", "")
    returns: dict[str, Any] = key(
        "A JSON Schema for its answer, with no `$ref` to another document."
    )
    on_violation: Annotated[
        Literal["halt", "continue", "pause"], v.one_of("halt", "continue", "pause")
    ] = key(
        "At a denied call, `halt` (the default) stops the whole delegation tree, `pause` stops it"
        " until the user's next prompt, and `continue` goes on.",
        "halt",
    )
    on_limit: Annotated[Literal["halt", "pause"], v.one_of("halt", "pause")] = key(
        "`halt` (the default) or `pause`, after a loop or when `iterations` is spent. The other"
        " limits always halt.",
        "halt",
    )
    unlisted: Annotated[str, v.one_of("deny", "ask")] = key(
        "For hooks: `deny` (the default) or `ask`, for a tool that the policy does not define.",
        "deny",
    )
    extends: v.NonEmpty = key(
        "An agent whose tools and delegates it has too, and whose other keys are its defaults."
        " `limits` merge key by key."
    )
    model_options: dict[str, Any] = key(
        "Options for its model's requests, such as `max_tokens`.", {}
    )
    prompt: Annotated[str, v.one_of("trusted", "untrusted")] = key(
        "`trusted` by default. An `untrusted` prompt comes from the public, so it taints and"
        " never vouches.",
        "trusted",
    )
    limits: Annotated[Any, nested("Limits")] = key("Its budgets. Each may be `none`.", {})
    resources: list[v.NonEmpty] = key(
        "The MCP servers whose resources it may read through the proxy.", []
    )
    prompts: list[v.NonEmpty] = key(
        "The MCP servers whose prompts it may read through the proxy.", []
    )


class Price(Shape):
    required: ClassVar = {
        "input": ("Add the price of a million tokens, such as input: 1 USD.", "0 USD"),
        "output": ("Add the price of a million tokens, such as output: 5 USD.", "0 USD"),
    }
    input: v.Money = key("For a million input tokens. Required.", ...)
    output: v.Money = key("For a million output tokens. Required.", ...)
    cache_read: v.Money = key("For a million tokens read from a cache. Default: as `input`.")
    cache_write: v.Money = key("For a million tokens written to a cache. Default: as `input`.")


class Kind(Shape):
    required: ClassVar = {"from": ("Add from: [prompt], [quoted], [$name] or [].", [])}
    sources: v.OneOrMore = key(
        "What vouches for it: `prompt` (a whole word, but no short id), `quoted` (text within"
        " quotes in the prompt) or `$names`. Required.",
        ...,
        alias="from",
    )


class Remember(Shape):
    required: ClassVar = {
        "per": ("Add per: [$user], or per: [] for everyone on the store.", []),
        "within": ("Add how long a value is remembered, such as within: 90d.", "1d"),
    }
    per: v.OneOrMore = key(
        "A value is remembered for runs that share these `$names`. `[]` is everyone on the store."
        " Required.",
        ...,
    )
    within: v.Duration = key("How long a value is remembered. Required.", ...)
    kinds: list[v.Kind] = Field(
        ["email", "url", "iban"],
        description="What may be remembered. Default: `[email, url, iban]`.",
    )


class Notify(Shape):
    required: ClassVar = {"urls": ('Add urls: ["${CHAT_URL}"], with Apprise URLs.', [])}
    urls: v.OneOrMore = key("Apprise URLs, which may hold `${NAME}`. Required.", ...)
    page: v.NonEmpty = key("The address of the approvals page, which each message links to.")


class Earlier(Shape):
    required: ClassVar = {"call": ("Add the tool, such as call: get_order.", "-")}
    may_be_blank = ("args",)
    call: v.NonEmpty = key("The tool. Required.", ...)
    args: dict[str, Any] = key("Its arguments.", {})
    result: Any = key("What it returned.")
    ok: v.Flag = key("`false` if it failed.", True)
    ago: v.Duration = key("How long before the example's own call it was made.", 0.0)


class Example(Shape):
    required: ClassVar = {
        "agent": ("Add the agent that makes the call.", "-"),
        "call": ("Add the tool, such as call: read_file.", "-"),
        "expect": ("Add expect: allow, ask or deny.", "deny"),
    }
    may_be_blank = ("args",)
    agent: v.NonEmpty = key("Who calls. Required.", ...)
    call: v.NonEmpty = key("The tool. Required.", ...)
    args: dict[str, Any] = key("The arguments, as the model would send them.", {})
    expect: Annotated[Literal["allow", "ask", "deny"], v.one_of("allow", "ask", "deny")] = key(
        "The verdict that it must get: `allow`, `ask` or `deny`. Required.", ...
    )
    bind: dict[str, Any] = key("Values for `$names`.", {})
    prompt: v.Text = key("The user's own words.", "")
    tainted: v.Flag = key("The run has read something untrusted.", False)
    after: list[Annotated[Any, nested("Earlier")]] = key("Earlier calls of the run, in order.", [])


ENVIRONMENTS = ("production", "development", "staging")


class Policy(Shape):
    may_be_blank = ("tools", "agents", "servers", "rates", "known", "prices", "examples")
    version: v.Version = key("The format of this file, which is 1.", 1)
    audit: v.NonEmpty = key(
        "The audit trail: a path, a `postgresql://` URL or `${NAME}`. Default:"
        " `.bitjang/audit.jsonl`.",
        ".bitjang/audit.jsonl",
    )
    store: v.NonEmpty = key(
        "The store: a path, a `postgresql://` URL or `${NAME}`. Default: `.bitjang/state.db`.",
        ".bitjang/state.db",
    )
    audit_rotate: v.SizeOrNone = key("The size at which the audit file is rotated.")
    environment: Annotated[str, v.one_of(*ENVIRONMENTS)] = key(
        "`production` (the default), `development` or `staging`. If this key, `BITJANG_ENV` or"
        " `Guard` says `staging`, every write and destroy is a dry run.",
        "production",
    )
    mode: Annotated[str, v.one_of("enforce", "observe")] = key(
        "`enforce` by default. With `observe`, argument rules, provenance, `requires` and"
        " validators only record what they would have stopped.",
        "enforce",
    )
    retention: v.Duration = key(
        "How long the store keeps a named run that nobody touches. Default: `30d`.", 30 * 86_400
    )
    approval_expires: v.Duration = key(
        "How long a request lasts from when it was made, approved or not. Default: `1h`.", 3_600
    )
    tools: dict[str, Annotated[Any, nested("Tool")]] = key("Every tool that may run.", {})
    agents: dict[str, Annotated[Any, nested("Agent")]] = key("Who may call what.", {})
    servers: dict[str, Annotated[Any, nested("Server")]] = key("MCP servers.", {})
    rates: dict[str, v.SharedRate] = key(
        "Rates that tools share, by name, as in `{mail: 20/hour}`.", {}
    )
    known: dict[str, list[v.NonEmpty]] = key("For each kind, values that are always vouched.", {})
    prices: dict[str, Annotated[Any, nested("Price")]] = key(
        "Prices by model, which win over the bundled ones.", {}
    )
    examples: list[Annotated[Any, nested("Example")]] = key(
        "Calls with their verdicts, which `bitjang check` tests.", []
    )
    labels: list[v.NonEmpty] = key("Bound values that stand on every record and request.", [])
    kinds: dict[str, Annotated[Any, nested("Kind")]] = key(
        "Kinds of vouched value of your own.", {}
    )
    remember: Annotated[Any, nested("Remember")] = key("Lets a person approve a value always.")
    notify: Annotated[Any, nested("Notify")] = key(
        "Where to announce a new request. It needs the `notify` extra."
    )
