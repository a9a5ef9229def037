"""Judges calls against a policy with nothing run, stored or recorded."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, cast

from .._base.attempt import Attempt
from .._base.binding import Binding, Call, Steps
from .._base.errors import Denied, Problem
from .._base.identity import RunIdentity
from .._base.outcome import Code, Decision, Outcome, Verdict
from .._base.policy import Earlier, Policy, Tool
from .._base.rule import Context, Protected
from .._base.ticket import Grounds, Ticket
from .._base.validators import Proposal
from .._base.values import plain
from .._core import runs
from .._core.call import GuardedCall, finish
from .._core.effects import Effects
from .._core.state import State
from .._output.ending import CallEnd
from .._output.secrets import Secrets
from .._policyfile import load
from .deadline import Deadlines, Job, is_async
from .driver import blocking, drive
from .memory_store import memory_shared
from .resolve import leads_through_proc, resolve
from .snapshot import PolicySource
from .state import new_state
from .toolbox import Function, Toolbox


class Judged(NamedTuple):
    decision: Decision
    # Why a person would be asked, as the audit trail gives it.
    codes: Sequence[Code] = ()
    # Set if the verdict is only what it would be apart from this, such as a validator not called.
    unjudged: str | None = None


class Inspector:
    """A tool with no function is judged by its rules alone. Raises `PolicyError`."""

    bindings: Mapping[str, Binding]
    functions: Mapping[str, Function]
    validators: Mapping[str, Function]
    protected: Protected

    def __init__(self, policy: PolicySource, *, import_functions: bool = True) -> None:
        def bind(loaded: Policy) -> Iterable[Problem]:
            toolbox = Toolbox(loaded, {}, partial=True, import_functions=import_functions)
            self.bindings, self.functions = toolbox.bindings, toolbox.functions
            self.validators, self.protected = toolbox.validators, toolbox.protected
            return toolbox.problems

        self.policy = load(policy, check=bind)

    def without_business_rules(self) -> Inspector:
        """A copy that judges only grants, argument rules and provenance."""
        other, bindings = copy(self), dict(self.bindings)
        for name, binding in self.bindings.items():
            tool = replace(binding.tool, requires=(), totals=(), validator=None, rate=None)
            bindings[name] = replace(binding, tool=tool)
        other.bindings = bindings
        return other

    def decide(self, agent: str, tool: str, args: Any, **run: Any) -> Decision:
        """Takes the arguments of `judge`."""
        return self.judge(agent, tool, args, **run).decision

    def judge(
        self,
        agent: str,
        tool: str,
        args: Any,
        *,
        bind: Mapping[str, Any] | None = None,
        prompt: str = "",
        tainted: bool = False,
        secret: bool = False,
        after: Sequence[Earlier] = (),
    ) -> Judged:
        """Judges a call of a new run, which has perhaps read something or made some calls.

        Raises `Denied` if one of those earlier calls would itself be refused.
        """
        if (run := self._root(agent, bind)) is None:
            where = self.policy.source.cite("agents")
            reason = f"{where}: there is no agent called {agent!r}"
            return Judged(Decision(Verdict.DENY, reason, where))
        state = new_state()
        state.shared = memory_shared(lambda: state.now)
        runs.attach(state, run)
        state.of(run).turns = 1
        if prompt:
            runs.add_prompt(state, run, prompt)
        if tainted:
            state.taint(run, "an earlier result")
        if secret:
            state.mark_secret(run)
        for earlier in after:
            state.now, state.of(run).active_since = -earlier.ago, None
            self._take_as_made(state, run, earlier)
        state.now, state.of(run).active_since = 0.0, None
        effects = _DecidingEffects(self, run, state)
        guarded = GuardedCall(cast(Effects, effects), Call(tool, args))
        decision, question = drive(guarded.decide()), guarded.grounds.question
        return Judged(decision, question.codes if question else (), effects.unjudged)

    def _take_as_made(self, state: State, run: RunIdentity, earlier: Earlier) -> None:
        """Any agent of the team may have made it, and a person may have approved it."""
        team = self.policy.team(run.agent.name)
        run = replace(run, tools=frozenset(name for agent in team for name in agent.tools))
        effects = cast(Effects, _DecidingEffects(self, run, state))
        begun = drive(GuardedCall(effects, Call(earlier.call, earlier.args)).begin())
        if isinstance(begun, Outcome):
            raise Denied(f"the earlier call of {earlier.call} would be refused: {begun.reason}")
        failure = Attempt("permanent", detail="it failed")
        drive(
            finish(effects, begun, Attempt("returned", earlier.result) if earlier.ok else failure)
        )

    def delegation(self, agent: str, to: str, tools: Iterable[str] | None) -> Decision:
        """Whether a root run of `agent` may delegate like this."""
        where = self.policy.source.cite("agents", agent, "delegates")
        try:
            if (run := self._root(agent, None)) is None:
                raise Denied(f"{where}: there is no agent called {agent!r}")
            runs.delegate(self.policy, run, to, tools, "")
        except Denied as denied:
            return Decision(Verdict.DENY, str(denied))
        return Decision(Verdict.ALLOW, f"{where}: allowed")

    def _root(self, agent: str, bind: Mapping[str, Any] | None) -> RunIdentity | None:
        if (spec := self.policy.agents.get(agent)) is None:
            return None
        return RunIdentity("", spec, frozenset(spec.tools), plain(bind or {}))


class _DecidingEffects:
    """The kernel's `Effects`, for calls whose tools do not run."""

    dry_run, approver = False, None
    clock = staticmethod(float)

    def __init__(self, inspector: Inspector, run: RunIdentity, state: State) -> None:
        self._state, self._inspector = state, inspector
        self.policy, self.run = inspector.policy, run
        self.binding = inspector.bindings.__getitem__
        self.unjudged: str | None = None

    def context(self, tool: Tool) -> Context:
        home, protected = os.path.expanduser("~"), self._inspector.protected
        return Context(tool.effect, self.run.bind, protected, resolve, leads_through_proc, home)

    def compute(self, value: object, work: Callable[..., Any], *args: Any) -> Steps[Any]:
        return (yield blocking(work, *args))

    def transact(self, change: Callable[[State], Any], **needs: Any) -> Steps[Any]:
        return (yield blocking(change, self._state))

    def validate(self, tool: Tool, proposal: Proposal) -> Steps[Attempt]:
        validator = self._inspector.validators.get(tool.name)
        if validator is None or tool.provided:
            why = "was not imported" if validator is None else "may need what is provided"
            self.unjudged = f"its validator {tool.validator} {why}, so it was not asked"
            return Attempt("returned", True)
        job = Job(validator, is_async(validator), (proposal,), {}, None)
        attempt: Attempt = yield blocking(Deadlines().call, tool.name, job, tool.timeout)
        return attempt

    def announce(self, request: object) -> None:
        pass

    def secrets(self) -> Secrets:
        return Secrets(())

    def shown_args(self, tool: Tool, values: dict[str, Any]) -> dict[str, Any]:
        return values

    def open_log(self, call: Call, tool: Tool | None, ticket: Ticket | None = None) -> _NoLog:
        return _NoLog(tool, str(self._state.tree.tick))


class _NoLog:
    def __init__(self, tool: Tool | None, name: str) -> None:
        self.tool, self.name = tool, name

    def start_timer(self) -> None:
        pass

    def intent(self, ticket: Ticket) -> Steps[None]:
        yield from ()

    def result(
        self, grounds: Grounds, ticket: Ticket | None, end: CallEnd, outcome: Outcome
    ) -> Steps[Outcome]:
        yield from ()
        return outcome
