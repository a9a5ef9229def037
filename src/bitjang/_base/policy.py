"""A loaded policy. Durations are seconds, sizes bytes, money US dollars, and paths absolute."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from .business import Approvers, CustomKind, Kept, Rate, Reference, Remember, Requirement, Total
from .errors import Problem
from .rule import Access, Effect, Rule
from .sandbox import Sandbox as Sandbox
from .values import digest

Keys = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Source:
    """Where each key of the policy stands, as (line, column)."""

    file: str
    positions: Mapping[Keys, tuple[int, int]] = field(default_factory=dict)

    def position(self, keys: Keys) -> tuple[int, int]:
        """The position of `keys`, or else of the nearest enclosing key that is written."""
        while keys and keys not in self.positions:
            keys = keys[:-1]
        return self.positions.get(keys, (0, 0))

    def cite(self, *keys: str | int) -> str:
        """FILE:LINE, which is what each `where` in this module holds."""
        line, _ = self.position(keys)
        return f"{self.file}:{line}" if line else f"{self.file}:{'.'.join(map(str, keys))}"

    def problem(self, keys: Keys, message: str, suggestion: str = "") -> Problem:
        text = f"{'.'.join(map(str, keys))}: {message}" if keys else message
        return Problem(self.file, *self.position(keys), text, suggestion)


@dataclass(frozen=True, slots=True)
class Fixed:
    """The `value` rule: a constant, or the bound value called `name`. Or the `provided` rule."""

    constant: Any = None
    name: str | None = None
    # The name of an object that the application provides. No record or digest holds it.
    provided: str | None = None


@dataclass(frozen=True, slots=True)
class Argument:
    """An entry under `args`. It has one of `rule`, `fixed` and `fields`, or none for `any`."""

    where: str
    rule: Rule | None = None
    fixed: Fixed | None = None
    fields: Mapping[str, Argument] | None = None
    vouched: str | None = None
    outgoing: bool = False
    # A sibling's rule is `relative_to` it.
    is_anchor: bool = False
    # `follow: same_site`
    follows: bool = False

    @property
    def is_provided(self) -> bool:
        return self.fixed is not None and self.fixed.provided is not None

    @property
    def admits_free_text(self) -> bool:
        """Whether the model can put words of its own in it. Its fields speak for themselves."""
        if self.fixed is not None or self.fields is not None:
            return False
        return self.rule is None or self.rule.admits_free_text

    @property
    def kind(self) -> str:
        """The policy's word for its rule: `any`, `value`, `provided`, `fields`, or a kind."""
        if self.rule is not None:
            return self.rule.kind
        if self.fixed is not None:
            return "provided" if self.is_provided else "value"
        return "any" if self.fields is None else "fields"

    @property
    def sends_outward(self) -> bool:
        """Whether its value reaches an outsider, and so could carry a secret out."""
        by_rule = self.rule is not None and self.rule.sends_outward
        return by_rule or self.outgoing or self.vouched == "url"

    def walk(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Argument]]:
        """Yields this entry, at `path`, and then the entries of its fields at any depth."""
        yield path, self
        for name, inner in (self.fields or {}).items():
            yield from inner.walk((*path, name))


@dataclass(frozen=True, slots=True)
class Voucher:
    """The values at `path` in a result vouch, as `kind`, where every condition holds.

    Lists on the way are entered, `*` is every value of an object, and an empty path is the result
    itself. A condition is a path, from the object that holds the value, and the values it may have
    there; a string among them may be a `$name`.
    """

    path: tuple[str, ...]
    kind: str
    when: tuple[tuple[tuple[str, ...], tuple[Any, ...]], ...] = ()


@dataclass(frozen=True, slots=True)
class Result:
    trusted: bool = False
    secret: bool = False
    vouches: tuple[Voucher, ...] = ()
    html: bool = False
    error_key: str | None = "error"
    # The types of media that reach the model, such as `image/*`.
    media: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tool:
    name: str
    where: str
    effect: Effect
    timeout: float
    # In the order of checking: those with `relative_to` come last.
    args: Mapping[str, Argument] = field(default_factory=dict)
    function: str | None = None
    description: str | None = None
    isolation: Literal["thread", "process", "sandbox"] = "thread"
    external: bool = False
    idempotent: bool = False
    retries: int = 0
    max_output: int = 50_000
    rate: Rate | None = None
    max_calls: int | None = None
    poll: float | None = None
    identity: tuple[str, ...] = ()
    dry_run_result: Any = None
    always_ask: bool = False
    secret_args: frozenset[str] = frozenset()
    sandbox: Sandbox = field(default_factory=Sandbox)
    result: Result = Result()
    server: str | None = None
    # The tool's name on its server: `name` in the policy, else the tool's own.
    remote_name: str | None = None
    pin: str | None = None
    max_media: int = 5_000_000
    plain_args: frozenset[str] = frozenset()
    # `approval: tainted`
    asks_when_tainted: bool = False
    approvers: Approvers | None = None
    # In the order of judging.
    requires: tuple[Requirement, ...] = ()
    totals: tuple[Total, ...] = ()
    validator: str | None = None
    # Set if another tool requires calls of this one.
    kept: Kept | None = None

    def references(self) -> Iterator[Reference]:
        """Yields each `$name` of its business rules."""
        for requirement in self.requires:
            yield from requirement.references()
        for total in self.totals:
            yield from total.references()
        yield from self.rate.per if self.rate else ()

    def bound_names(self) -> set[str]:
        """The bound values that its rules read."""
        names = {each.name for each in self.references() if each.source == "bind"}
        for _, argument in self.arguments():
            names.update(argument.rule.names if argument.rule else ())
            if argument.fixed and argument.fixed.name:
                names.add(argument.fixed.name)
        box = self.sandbox
        paths = (*box.read, *box.write, *box.hide, *box.read_only)
        return names | {path[1:].partition("/")[0] for path in paths if path[0] == "$"}

    @cached_property
    def provided(self) -> dict[str, str]:
        """For each provided parameter, the name that the application provides it under."""
        fixed = ((name, each.fixed) for name, each in self.args.items())
        return {name: each.provided for name, each in fixed if each and each.provided}

    @cached_property
    def takes_vouched_values(self) -> bool:
        return any(each.vouched or each.outgoing for _, each in self.arguments())

    @cached_property
    def follows_links(self) -> bool:
        return any(each.follows for _, each in self.arguments())

    @cached_property
    def has_business_rules(self) -> bool:
        return bool(self.requires or self.totals or self.validator or (self.rate and self.rate.per))

    @cached_property
    def is_judged_by_values(self) -> bool:
        """Whether the state of a run can matter to what a call of it may send."""
        outward = any(each.sends_outward for _, each in self.arguments())
        return outward or self.takes_vouched_values or self.has_business_rules or bool(self.kept)

    @cached_property
    def has_shared_totals(self) -> bool:
        return any(total.within is not None for total in self.totals)

    def arguments(self) -> Iterator[tuple[tuple[str, ...], Argument]]:
        """Yields each entry under `args` at any depth, with its path, such as ("mail", "to")."""
        for name, argument in self.args.items():
            yield from argument.walk((name,))

    def argument_values(self, values: Mapping[str, Any]) -> Iterator[tuple[str, Argument, Any]]:
        """Yields each value that the model chose at any depth, with its dotted name and entry."""
        return _chosen(self.args, values, "")

    def rules(self) -> list[Rule]:
        return [argument.rule for _, argument in self.arguments() if argument.rule is not None]

    def access(self, bind: Mapping[str, Any]) -> list[Access]:
        """What its rules grant to a sandbox, in a run with these bound values."""
        return [access for rule in self.rules() if (access := rule.access(bind)) is not None]

    def keys_of(self, path: tuple[str, ...]) -> tuple[str, ...]:
        """Where the argument at `path` stands in the policy file."""
        below = (key for name in path[1:] for key in ("fields", name))
        return ("tools", self.name, "args", path[0], *below)

    def sends_outward(self, values: Mapping[str, Any]) -> bool:
        """Whether a call with these values could carry a secret to an outsider."""
        chosen = self.argument_values(values) if self.is_judged_by_values else ()
        return self.external or any(
            argument.sends_outward and value is not None for _, argument, value in chosen
        )


def _chosen(
    listed: Mapping[str, Argument], values: Any, prefix: str
) -> Iterator[tuple[str, Argument, Any]]:
    if isinstance(values, list):
        for item in values:
            yield from _chosen(listed, item, prefix)
    elif isinstance(values, Mapping):
        for name, argument in listed.items():
            # An empty default names nothing.
            is_blank = name in getattr(values, "defaults", ()) and values.get(name) == ""
            if name in values and argument.fixed is None and not is_blank:
                yield prefix + name, argument, values[name]
                if argument.fields is not None:
                    yield from _chosen(argument.fields, values[name], f"{prefix}{name}.")


@dataclass(frozen=True, slots=True)
class Limits:
    iterations: int | None = 10
    calls: int | None = 100
    tokens: int | None = None
    cost: float | None = None
    duration: float | None = None
    # Whether `calls` was written, since a proxy's run has no default cap.
    calls_stated: bool = False


@dataclass(frozen=True, slots=True)
class Agent:
    name: str
    where: str
    tools: tuple[str, ...] = ()
    delegates: tuple[str, ...] = ()
    description: str = ""
    model: str | None = None
    instructions: str = ""
    returns: Mapping[str, Any] | None = None
    on_violation: Literal["halt", "continue", "pause"] = "halt"
    on_limit: Literal["halt", "pause"] = "halt"
    # For hooks: a tool that the policy does not define is put to a person.
    asks_for_unlisted: bool = False
    model_options: Mapping[str, Any] = field(default_factory=dict)
    untrusted_prompt: bool = False
    limits: Limits = Limits()
    # The MCP servers whose resources, and whose prompts, the agent may read through the proxy.
    resources: tuple[str, ...] = ()
    prompts: tuple[str, ...] = ()
    # The agent that it `extends`. What it has from that one is already in the fields above.
    extends: str | None = None


@dataclass(frozen=True, slots=True)
class Server:
    """An MCP server. Values of `env` and `headers` may hold `${VARIABLES}`, not yet expanded."""

    name: str
    command: tuple[str, ...] = ()
    url: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    sandbox: Sandbox | None = None
    start_timeout: float = 60.0


@dataclass(frozen=True, slots=True)
class Price:
    """The price of a million tokens."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


@dataclass(frozen=True, slots=True)
class Notify:
    """Where a new request is announced. Either may hold `${VARIABLES}`, not yet expanded."""

    urls: tuple[str, ...] = field(repr=False)
    page: str | None = None


@dataclass(frozen=True, slots=True)
class Earlier:
    """A call that an example takes as made. It failed if `ok` is false."""

    call: str
    args: Mapping[str, Any] = field(default_factory=dict)
    result: Any = None
    ok: bool = True
    # How many seconds before the example's own call.
    ago: float = 0.0


@dataclass(frozen=True, slots=True)
class Example:
    where: str
    agent: str
    call: str
    args: Mapping[str, Any]
    expect: Literal["allow", "ask", "deny"]
    bind: Mapping[str, Any] = field(default_factory=dict)
    prompt: str = ""
    tainted: bool = False
    after: tuple[Earlier, ...] = ()


@dataclass(frozen=True)
class Policy:
    source: Source
    # The policy file, resolved; None for a mapping.
    path: str | None
    folder: str
    # A hash of the parsed content, so a comment or a line ending does not change it.
    hash: str
    # Each a path, or a postgresql:// URL that may hold a password.
    audit: str = field(repr=False)
    store: str = field(repr=False)
    tools: Mapping[str, Tool]
    agents: Mapping[str, Agent]
    staging: bool = False
    observe: bool = False
    # The size at which the audit file is rotated.
    audit_rotate: int | None = None
    retention: float = 30 * 86_400
    approval_expires: float = 3_600
    known: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    servers: Mapping[str, Server] = field(default_factory=dict)
    prices: Mapping[str, Price] = field(default_factory=dict)
    examples: tuple[Example, ...] = ()
    labels: tuple[str, ...] = ()
    kinds: Mapping[str, CustomKind] = field(default_factory=dict)
    remember: Remember | None = None
    notify: Notify | None = None

    def bound_names(self) -> set[str]:
        """The bound values that its rules, labels and questions read."""
        names = {*self.labels, *(self.remember.per if self.remember else ())}
        names.update(name for kind in self.kinds.values() for name in kind.names)
        for tool in self.tools.values():
            names |= tool.bound_names()
            if tool.approvers and tool.approvers.but_not:
                names.add(tool.approvers.but_not)
        return names

    @cached_property
    def takes_vouched_values(self) -> bool:
        return any(tool.takes_vouched_values for tool in self.tools.values())

    @cached_property
    def vouching_digest(self) -> str:
        """Of all that decides what has a voucher, so that replay knows when that is unchanged."""
        tools = [
            (
                tool.name,
                tool.result.vouches,
                tool.approvers,
                [
                    (
                        path,
                        each.vouched,
                        each.outgoing,
                        each.follows,
                        each.rule and each.rule.base_for({}),
                    )
                    for path, each in sorted(tool.arguments(), key=lambda each: each[0])
                    if each.vouched or each.outgoing
                ],
            )
            for _, tool in sorted(self.tools.items())
            if tool.result.vouches or tool.takes_vouched_values
        ]
        public = sorted(name for name, agent in self.agents.items() if agent.untrusted_prompt)
        lists = sorted(self.known.items()), sorted(self.kinds.items()), self.remember
        return digest(repr([tools, public, lists]))[:12]

    def team(self, agent: str) -> list[Agent]:
        """`agent`, then every agent that work can reach from it by delegation."""
        names = [agent]
        for name in names:
            names += [each for each in self.agents[name].delegates if each not in names]
        return [self.agents[name] for name in names]
