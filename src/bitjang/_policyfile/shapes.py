"""The keys of each part of a policy. The JSON Schema for editors is made from these."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from . import values as v


def _part(shape: str) -> WithJsonSchema:
    """A nested part is read by itself, later, so that a mistake in it hides no other."""
    return WithJsonSchema({"part": shape})


def _key(description: str, default: Any = None, **options: Any) -> Any:
    if isinstance(default, list | dict):
        return Field(default_factory=type(default), description=description, **options)
    return Field(default, description=description, **options)


class Shape(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)
    # For each required key: what to suggest, and what stands in while the rest is checked.
    required: ClassVar[dict[str, tuple[str, Any]]] = {}
    # Keys that may be left with nothing after the colon.
    may_be_blank: ClassVar[tuple[str, ...]] = ()


class Path(Shape):
    under: list[v.Filled] = _key("The allowed folders. Optional only with relative_to.")
    excluded: list[v.Filled] = _key("Refused names, as in .gitignore.", alias="except")
    base: v.Filled = _key("Where a relative path starts. Default: the first folder.")
    relative_to: v.Filled = _key("The argument that a relative path starts from.")


class Email(Shape):
    domains: list[v.Filled] = _key("The allowed domains.")
    addresses: list[v.Filled] = _key("The allowed addresses.")


class Url(Shape):
    required: ClassVar = {"hosts": ("Add the allowed hosts, such as hosts: [docs.example].", [])}
    hosts: list[v.Filled] = _key("The allowed hosts: host, host:port or '*.host'.", ...)
    schemes: list[v.Filled] = _key("Default: [https].")


class Text(Shape):
    one_of: list[v.Text] = _key("The allowed values.")
    pattern: v.Text = _key("A regular expression for the whole value.")
    max_length: v.Count = _key("In characters.")


class Number(Shape):
    min: v.NumberOrName = _key("The least value allowed.")
    max: v.NumberOrName = _key("The greatest value allowed.")
    ask_above: v.NumberOrName = _key("A greater value needs approval.")


class Command(Shape):
    required: ClassVar = {"allow": ("Add the allowed commands, such as allow: [git status].", [])}
    allow: list[v.Filled] = _key("The words that each command must start with.", ...)


class Sql(Shape):
    dialect: v.Filled = _key("sqlite, postgres or mysql. Default: all three.")
    read_only: v.Flag = _key("Default: true.")
    tables: list[v.Filled] = _key("The allowed tables.")
    functions: list[v.Filled] = _key("The allowed functions. Default: the pure built-ins.")


class Argument(Shape):
    value: Any = _key("A constant or a $name. The model cannot set it.")
    fields: dict[str, Annotated[Any, _part("Argument")]] = _key("A rule for each field.")
    path: Annotated[Any, _part("Path")] = _key("A file or folder.")
    email: Annotated[Any, _part("Email")] = _key("Recipients.")
    url: Annotated[Any, _part("Url")] = _key("A URL.")
    text: Annotated[Any, _part("Text")] = _key("Text.")
    number: Annotated[Any, _part("Number")] = _key("A number.")
    command: Annotated[Any, _part("Command")] = _key("A shell line.")
    sql: Annotated[Any, _part("Sql")] = _key("An SQL statement.")
    vouched: v.Kind = _key("In a tainted run, a value of this kind needs a voucher or approval.")
    outgoing: v.Flag = _key("The text leaves the system, so its links need vouching.", False)


class Sandbox(Shape):
    read: list[v.Filled] = _key("More paths to read.", [])
    write: list[v.Filled] = _key("More paths to write.", [])
    hosts: list[v.Filled] = _key("More hosts to reach.", [])
    env: list[v.Filled] = _key("The environment variables to pass on.", [])
    memory: v.Size = _key("The memory limit.")
    processes: v.Positive = _key("The most processes.")


class Voucher(Shape):
    required: ClassVar = {"kind": ("Add the kind of value, such as kind: email.", "email")}
    kind: v.Kind = _key("email, url, path, iban, or a word of your own.", ...)
    when: dict[str, Any] = _key("Fields of the same object, and the values they must have.", {})


class Result(Shape):
    trusted: v.Flag = _key("No outsider can write any of it, so it does not taint.", False)
    secret: v.Flag = _key("It must not leave without approval.", False)
    vouches: dict[str, Annotated[Any, _part("Voucher")]] = _key("The fields that vouch.", {})
    html: v.Flag = _key("Reduce a page to its visible text.", False)
    error_key: v.Filled | None = _key("The field that marks a failure, or null.", "error")


class Tool(Shape):
    required: ClassVar = {
        "effect": ("Add effect: read, write or destroy.", "read"),
        "timeout": ("Add timeout: 3s for a read, or timeout: 10s for a write.", "1s"),
    }
    may_be_blank = ("args",)
    effect: Annotated[Literal["read", "write", "destroy"], v.one_of("read", "write", "destroy")] = (
        _key("What a call does to the world.", ...)
    )
    timeout: v.Duration = _key("For each attempt.", ...)
    args: dict[str, Annotated[Any, _part("Argument")]] = _key("The allowed parameters.", {})
    function: v.Filled = _key("module:name, importable from the policy's folder.")
    description: v.Text = _key("For the model. Default: the function's docstring.")
    isolation: Annotated[
        Literal["thread", "process", "sandbox"], v.one_of("thread", "process", "sandbox")
    ] = _key("Where the function runs.", "thread")
    external: v.Flag = _key("It calls an outside service, so it needs a rate.", False)
    idempotent: v.Flag = _key("Repeating a call changes nothing more.", False)
    retries: v.Count = _key("Default: 2 for a read, else 0.")
    max_output: v.Size = _key("The cap on the text for the model.", 50_000)
    rate: v.RateOrName = _key("Such as 20/hour, or a name under `rates`.")
    max_calls: v.CountOrNone = _key("For each run and its children.")
    poll: v.DurationOrNone = _key("For this long, identical calls are no loop.")
    identity: list[v.Filled] = _key("The arguments that tell one write from another.", [])
    dry_run_result: Any = _key("What a dry run returns.")
    approval: Annotated[str, v.one_of("always", "none")] = _key("Ask a person.", "none")
    secret_args: list[v.Filled] = _key("Arguments to mask in the audit.", [])
    sandbox: Annotated[Any, _part("Sandbox")] = _key("Grants beyond those from the rules.", {})
    result: Annotated[Any, _part("Result")] = _key("How far the result is trusted.", {})
    server: v.Filled = _key("The MCP server, under `servers`, that has the tool.")
    name: v.Filled = _key("The tool's name on its server.")
    pin: v.Filled = _key("The digest of the tool's description and schema on its server.")


class Limits(Shape):
    iterations: v.CountOrNone = _key("Model turns for each prompt.", 10)
    calls: v.CountOrNone = _key("Admitted tool calls.", 100)
    tokens: v.CountOrNone = _key("Input and output tokens.")
    cost: v.MoneyOrNone = _key("Such as 0.50 USD.")
    duration: v.DurationOrNone = _key("Active time.")


class Agent(Shape):
    may_be_blank = ("tools", "delegates")
    tools: list[v.Filled] = _key("The tools that it may call.", [])
    delegates: list[v.Filled] = _key("The agents that it may hand work to.", [])
    description: v.Text = _key("What a delegating model is told about it.", "")
    model: v.Filled = _key("provider:name, such as anthropic:claude-haiku-4-5.")
    instructions: v.Text = _key("Its system prompt.", "")
    returns: dict[str, Any] = _key("A JSON Schema for its answer.")
    on_violation: Annotated[str, v.one_of("halt", "continue")] = _key("After a denial.", "halt")
    prompt: Annotated[str, v.one_of("trusted", "untrusted")] = _key(
        "untrusted: the prompt comes from the public.", "trusted"
    )
    limits: Annotated[Any, _part("Limits")] = _key("Each may be none.", {})
    resources: list[v.Filled] = _key("The MCP servers whose resources it may read.", [])
    prompts: list[v.Filled] = _key("The MCP servers whose prompts it may read.", [])


class Server(Shape):
    command: list[v.Text] = _key("The program and its arguments.", [])
    url: v.Filled = _key("A Streamable HTTP endpoint.")
    env: v.Environment = _key("Variables for the command, or the names of those to pass on.", {})
    headers: dict[str, v.Text] = _key("HTTP headers; a value may hold ${VARIABLES}.", {})
    sandbox: Annotated[Any, _part("Sandbox")] = _key("Confine the command to these grants.")


class Price(Shape):
    required: ClassVar = {
        "input": ("Add the price of a million tokens, such as input: 1 USD.", "0 USD"),
        "output": ("Add the price of a million tokens, such as output: 5 USD.", "0 USD"),
    }
    input: v.Money = _key("For a million input tokens.", ...)
    output: v.Money = _key("For a million output tokens.", ...)


class Example(Shape):
    required: ClassVar = {
        "agent": ("Add the agent that makes the call.", "-"),
        "call": ("Add the tool, such as call: read_file.", "-"),
        "expect": ("Add expect: allow, ask or deny.", "deny"),
    }
    may_be_blank = ("args",)
    agent: v.Filled = _key("Who calls.", ...)
    call: v.Filled = _key("The tool.", ...)
    args: dict[str, Any] = _key("The arguments, as the model would send them.", {})
    expect: Annotated[Literal["allow", "ask", "deny"], v.one_of("allow", "ask", "deny")] = _key(
        "The verdict that `bitjang check` must find.", ...
    )
    bind: dict[str, Any] = _key("Values for $names.", {})
    prompt: v.Text = _key("The user's own words.", "")
    tainted: v.Flag = _key("The run has read something untrusted.", False)


ENVIRONMENTS = ("production", "development", "staging")


class Policy(Shape):
    may_be_blank = ("tools", "agents", "servers", "rates", "known", "prices", "examples")
    version: v.Version = _key("The format of this file.", 1)
    audit: v.Filled = _key("A path, a postgresql:// URL or ${VARIABLE}.", ".bitjang/audit.jsonl")
    store: v.Filled = _key("A path, a postgresql:// URL or ${VARIABLE}.", ".bitjang/state.db")
    audit_rotate: v.SizeOrNone = _key("The size at which the audit file is rotated.")
    environment: Annotated[str, v.one_of(*ENVIRONMENTS)] = _key(
        "In staging, every write is a dry run.", "production"
    )
    mode: Annotated[str, v.one_of("enforce", "observe")] = _key(
        "observe: argument rules and provenance only record.", "enforce"
    )
    retention: v.Duration = _key("How long a named run is kept. Default: 30d.", 30 * 86_400)
    approval_expires: v.Duration = _key("How long a request lasts. Default: 1h.", 3_600)
    tools: dict[str, Annotated[Any, _part("Tool")]] = _key("Every tool that may run.", {})
    agents: dict[str, Annotated[Any, _part("Agent")]] = _key("Who may call what.", {})
    servers: dict[str, Annotated[Any, _part("Server")]] = _key("MCP servers.", {})
    rates: dict[str, v.SharedRate] = _key("Rates that tools share, by name.", {})
    known: dict[str, list[v.Filled]] = _key("For each kind, values that are always vouched.", {})
    prices: dict[str, Annotated[Any, _part("Price")]] = _key("By model.", {})
    examples: list[Annotated[Any, _part("Example")]] = _key("Run by `bitjang check`.", [])
