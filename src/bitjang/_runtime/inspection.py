"""Judges calls against a policy with nothing run, stored or recorded."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

from .._base.binding import Binding, Call, Steps
from .._base.errors import Denied, Problem
from .._base.identity import RunIdentity
from .._base.outcome import Code, Decision, Verdict
from .._base.policy import Policy, Tool
from .._base.rule import Context, Protected
from .._base.values import plain
from .._core import runs
from .._core.call import GuardedCall
from .._core.effects import Effects
from .._core.state import State
from .._policyfile import load
from .driver import blocking, drive
from .resolve import resolve
from .snapshot import PolicySource
from .state import new_state
from .toolbox import Function, Toolbox


class Judged(NamedTuple):
    decision: Decision
    # Why a person would be asked, as the audit trail gives it.
    codes: Sequence[Code] = ()


class Inspector:
    """A tool with no function is judged by its rules alone. Raises `PolicyError`."""

    bindings: Mapping[str, Binding]
    functions: Mapping[str, Function]
    protected: Protected

    def __init__(self, policy: PolicySource, *, import_functions: bool = True) -> None:
        def bind(loaded: Policy) -> Iterable[Problem]:
            toolbox = Toolbox(loaded, {}, partial=True, import_functions=import_functions)
            self.bindings, self.functions = toolbox.bindings, toolbox.functions
            self.protected = toolbox.protected
            return toolbox.problems

        self.policy = load(policy, check=bind)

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
    ) -> Judged:
        """Judges the first call of a run, which has perhaps read something already."""
        if (run := self._root(agent, bind)) is None:
            where = self.policy.source.cite("agents")
            reason = f"{where}: there is no agent called {agent!r}"
            return Judged(Decision(Verdict.DENY, reason, where))
        state = new_state()
        runs.attach(state, run)
        state.of(run).turns = 1
        if prompt:
            runs.add_prompt(state, run, prompt)
        if tainted:
            state.taint(run, "an earlier result")
        if secret:
            state.mark_secret(run)
        guarded = GuardedCall(cast(Effects, _DecidingEffects(self, run, state)), Call(tool, args))
        decision, question = drive(guarded.decide()), guarded.grounds.question
        return Judged(decision, question.codes if question else ())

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
    """The few of the kernel's `Effects` that it needs in order to decide, and not to run."""

    def __init__(self, inspector: Inspector, run: RunIdentity, state: State) -> None:
        self._state = state
        self._protected, self.policy, self.run = inspector.protected, inspector.policy, run
        self.binding = inspector.bindings.__getitem__

    def context(self, tool: Tool) -> Context:
        home = os.path.expanduser("~")
        return Context(tool.effect, self.run.bind, self._protected, resolve, home)

    def compute(self, value: object, work: Callable[..., Any], *args: Any) -> Steps[Any]:
        return (yield blocking(work, *args))

    def transact(self, change: Callable[[State], Any], **needs: Any) -> Steps[Any]:
        return (yield blocking(change, self._state))

    def open_log(self, call: Call, tool: Tool | None) -> SimpleNamespace:
        return SimpleNamespace(name="")
