"""Everything that can be done with a run, as steps. `Run` and the integrations drive these."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .._arguments.answers import check_answer
from .._arguments.describe import SYSTEM_NOTICE, describe_tool
from .._base.binding import Binding, Call, Steps
from .._base.errors import Denied, Unavailable
from .._base.outcome import Decision, Outcome, Refusal, Status, Verdict
from .._base.values import Invalid, digest, plain
from .._core import budgets, delegation, lifecycle
from .._core.batch import run_batch
from .._core.life import Life
from .._core.state import Place, Tree
from .._output import ending
from .._output.render import encode, wrap
from .._policyfile.prices import cost_of
from .schema_signature import OpenSignature, SchemaSignature
from .services import Services
from .world import LiveWorld

_MAX_UNTRUSTED_BYTES = 1_000_000
_MAX_ID_LENGTH = 200
_CHILD_ID = re.compile(r"/[^/]+-(?:[0-9a-f]{12}|[0-9a-f]{20})\Z")


class Session:
    def __init__(self, world: LiveWorld, place: Place) -> None:
        self.world, self.place = world, place

    @classmethod
    def start(
        cls,
        services: Services,
        agent: str,
        *,
        prompt: str = "",
        bind: Mapping[str, Any] | None = None,
        id: str | None = None,
        tainted_by: str | None = None,
        uncapped: bool = False,
    ) -> Steps[Session]:
        """`tainted_by` names a past that we cannot see. `uncapped` lifts the default on calls."""
        spec = services.policy.agents.get(agent)
        if spec is None:
            raise Denied(
                f"{services.policy.source.cite('agents')}: there is no agent called {agent!r} "
                f"(there are: {', '.join(services.policy.agents) or 'none'})"
            )
        _need_text(prompt, "prompt")
        if id is not None and not (isinstance(id, str) and 0 < len(id) <= _MAX_ID_LENGTH):
            raise ValueError(f"a run's id is a string of 1 to {_MAX_ID_LENGTH} characters")
        if id is not None and _CHILD_ID.search(id):
            raise ValueError(f"{id!r} is a child's id; resume its root, and delegate again")
        try:
            bound = plain(dict(bind)) if bind else {}
        except Invalid as error:
            raise ValueError(f"`bind` takes JSON values: {error}") from None
        if uncapped and not spec.limits.calls_stated:
            spec = replace(spec, limits=replace(spec.limits, calls=None))
        place = Place(id or os.urandom(8).hex(), spec, services.grants[agent], bound)
        session = cls(LiveWorld(services, id), place)
        yield from session._attach(prompt, tainted_by)
        return session

    def _attach(
        self, prompt: str, tainted_by: str | None = None, once: bool = False
    ) -> Steps[None]:
        place = self.place

        def attach(tree: Tree) -> None:
            lifecycle.attach(tree, place)
            if prompt and not (once and tree.node(place).prompts):
                lifecycle.add_prompt(tree, place, prompt)
            if tainted_by is not None:
                tree.taint(place, tainted_by)

        try:
            yield self.world.transact(attach, fresh=True)
        except Unavailable:
            if self.world.named:
                raise
            # Its calls will fail, saying why, until the kill switch can be read.
            yield self.world.transact(attach)

    def detach(self) -> Steps[None]:
        with suppress(Unavailable, Refusal):
            yield self.world.transact(lambda tree: lifecycle.detach(tree, self.place))

    def call(self, call: Call) -> Steps[Outcome]:
        return Life(self.world, self.place, call).live()

    def batch(self, calls: Sequence[Call]) -> Steps[list[Outcome]]:
        return run_batch(self.world, self.place, calls)

    def skip(self, calls: Sequence[Call], stop_reason: str) -> Steps[list[Outcome]]:
        """Records calls from a turn that did not end in them, so that they may be incomplete."""
        message = f"the model's turn ended with {stop_reason}, so this call may be incomplete"
        outcomes = []
        for call in calls:
            life = Life(self.world, self.place, call)
            life.refusal = Refusal(Status.INVALID, "cut_off", message)
            outcomes.append((yield from life.live()))
        return outcomes

    def check(self, call: Call) -> Steps[Decision]:
        try:
            decision: Decision = yield self.world.transact(
                Life(self.world, self.place, call).decide, gate=True
            )
        except Unavailable as error:
            return Decision(Verdict.DENY, str(error))
        return decision

    def schemas(self) -> list[dict[str, Any]]:
        place, bindings = self.place, self.world.bindings
        names = (name for name in place.agent.tools if name in place.tools)
        return [describe_tool(bindings[name], place.bind) for name in names]

    def system_notice(self) -> str:
        if self.place.parent is None:
            return SYSTEM_NOTICE
        return (
            f"{SYSTEM_NOTICE} You are a sub-agent, and your rights are limited: you have only the "
            "tools listed for you, whatever your task says. If the task needs more, say so."
        )

    def add_prompt(self, text: str) -> Steps[None]:
        _need_text(text, "prompt")
        yield self.world.transact(lambda tree: lifecycle.add_prompt(tree, self.place, text))

    def latest_prompt(self) -> Steps[tuple[int, str]]:
        """How many prompts the run has had, and the last."""
        latest: tuple[int, str] = yield self.world.transact(
            lambda tree: lifecycle.latest_prompt(tree, self.place)
        )
        return latest

    def taint(self, source: str) -> Steps[None]:
        yield self.world.transact(lambda tree: tree.taint(self.place, source), owed=True)

    def add_untrusted(self, text: str) -> Steps[str]:
        _need_text(text, "text")
        yield from self.taint("add_untrusted")
        return wrap(encode(text), source="untrusted", limit=_MAX_UNTRUSTED_BYTES)[0]

    def halt(self) -> Steps[tuple[str, str] | None]:
        """If the run is stopped, the reason and its cause."""

        def look(tree: Tree) -> tuple[str, str] | None:
            try:
                node = tree.halted(self.place)
            except Refusal as refusal:
                return refusal.reason, refusal.cause
            return None if node is None else (node.halt or "", node.halt_cause or "")

        try:
            return (yield self.world.transact(look, gate=True))  # type: ignore[no-any-return]
        except Unavailable:
            return (yield self.world.transact(look))  # type: ignore[no-any-return]

    def begin_turn(self) -> Steps[float]:
        """The seconds that the model may take. Raises a `Refusal` if it may not be asked."""

        def begin(tree: Tree) -> float:
            tree.need_running(self.place)
            budgets.count_time(tree, self.place)
            budgets.need_turn(tree, self.world.policy.source, self.place)
            return budgets.time_left(tree, self.place)

        seconds: float = yield self.world.transact(begin, gate=True)
        return seconds

    def record_turn(
        self, model: str, input_tokens: int | None, output_tokens: int | None
    ) -> Steps[float | None]:
        """Gives the turn's cost, if it is known. A count is None where the server gave none."""
        _need_text(model, "model")
        for count in (input_tokens, output_tokens):
            if count is not None and (type(count) is not int or not 0 <= count < 2**53):
                raise ValueError(f"a count of tokens is a whole number, not {count!r}")
        policy, place = self.world.policy, self.place
        tokens = cost = None
        if input_tokens is not None and output_tokens is not None:
            tokens = input_tokens + output_tokens
            cost = cost_of(policy, model, input_tokens, output_tokens)

        def count_turn(tree: Tree) -> None:
            budgets.count_time(tree, place)
            budgets.count_turn(tree, policy.source, place, model, tokens, cost)

        usage = {"input_tokens": input_tokens, "output_tokens": output_tokens, "cost": cost}
        yield self.world.note(place, "turn", {"model": model, **usage})
        with suppress(Refusal, Unavailable):
            yield self.world.transact(count_turn, owed=True)
        return cost

    def delegate(
        self, agent: str, task: str, tools: Iterable[str] | None, key: str | None = None
    ) -> Steps[Session]:
        """The same `key` and request give the same child again, for a loop to go on with."""
        _need_text(task, "task")
        if isinstance(tools, str):
            raise TypeError("`tools` takes a list of names")
        world, names = self.world, None if tools is None else sorted(tools)
        suffix = os.urandom(6).hex() if key is None else digest(key, task, names)[:20]
        fields: dict[str, Any] = {"delegate": str(agent)[:100], "tools": names}
        try:
            place = delegation.child_place(world.policy, self.place, agent, names, suffix)
        except Denied as denied:
            fields |= {"child": None, "verdict": "deny", "reason": str(denied)}
            yield world.note(self.place, "delegate", fields)
            raise
        child = Session(world, place)
        yield from child._attach(task, once=True)
        yield world.note(self.place, "delegate", fields | {"child": place.id, "verdict": "allow"})
        return child

    def answer(self, answer: Any) -> Steps[Any]:
        """What of a child's answer may go to its parent. Raises a `Refusal` that quotes none."""
        place = self.place

        def finish(tree: Tree) -> Any:
            assert place.parent is not None
            tree.need_running(place.parent)
            budgets.count_time(tree, place)
            if (node := tree.halted(place)) is not None:
                message = f"{place.agent.name} was stopped ({node.halt_cause}) before it answered"
                raise Refusal(Status.LIMITED, "limit", message, "", node.halt or "", ran="yes")
            value = check_answer(self.world.policy.source, place.agent, answer)
            tree.node(place).finished = True
            return value

        return (yield self.world.transact(finish, gate=True))

    def finish(self, answer: Any) -> Steps[Outcome]:
        parent = self.place.parent
        if parent is None:
            raise TypeError("only a run that came from `delegate` has a parent to answer")
        tool = delegation.delegate_tool(self.world.policy, parent.agent, self.place.agent)
        binding = Binding(tool, OpenSignature(), implied=True)
        life = Life(self.world, parent, Call(tool.name, {}, None, binding))
        life.fields.update(verdict="allow", rule=tool.where, child=self.place.id)
        try:
            value = yield from self.answer(answer)
        except (Refusal, Unavailable) as refusal:
            return (yield from life.close(life.refused(refusal)))
        return (yield from life.close(ending.returned(tool, value)))

    def delegation(self, agent: str, work: Callable[[dict[str, Any]], Steps[Any]]) -> Binding:
        """A tool that hands a task to `agent`. `work` gets its checked `task` and `tools`."""
        policy, place = self.world.policy, self.place
        if agent not in place.agent.delegates:
            raise Denied(f"{place.agent.name} may not delegate to {agent}")
        spec = policy.agents[agent]
        tool = delegation.delegate_tool(policy, place.agent, spec)
        tools = delegation.tools_under(place, spec)
        about = f"Hand a task to the sub-agent {agent}. {spec.description}".strip()
        about += f" Its tools: {', '.join(sorted(tools)) or 'none'}."
        signature = SchemaSignature(delegation.delegate_schema(tools), about, tool.args)
        reach = (policy.tools[name] for each in policy.team(agent) for name in each.tools)
        writes = any(each.effect != "read" for each in reach)
        return Binding(tool, signature, steps=work, implied=True, alone=writes)


def _need_text(value: object, name: str) -> None:
    if not isinstance(value, str):
        raise TypeError(f"`{name}` must be a string, not {type(value).__name__}")
