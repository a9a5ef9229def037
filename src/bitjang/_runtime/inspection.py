"""Judges calls against a policy with nothing run, stored or recorded."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from typing import Any, cast

from .._base.binding import Binding, Call
from .._base.errors import Problem
from .._base.outcome import Decision, Verdict
from .._base.policy import Policy, Tool
from .._base.rule import Context, Protected
from .._base.values import plain
from .._core import lifecycle
from .._core.life import Life
from .._core.state import Place, Tree
from .._core.world import World
from .._policyfile import load
from .resolve import resolve
from .services import PolicySource
from .toolbox import Function, Toolbox


class Inspector:
    """A tool with no function is judged by its rules alone. Raises `PolicyError`."""

    clock = staticmethod(time.monotonic)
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

    def context(self, tool: Tool, place: Place) -> Context:
        return Context(tool.effect, place.bind, self.protected, resolve, os.path.expanduser("~"))

    def decide(
        self,
        agent: str,
        tool: str,
        args: Any,
        *,
        bind: Mapping[str, Any] | None = None,
        prompt: str = "",
        tainted: bool = False,
        secret: bool = False,
    ) -> Decision:
        """The decision on the first call of a run, which has perhaps read something already."""
        spec = self.policy.agents.get(agent)
        if spec is None:
            where = self.policy.source.cite("agents")
            return Decision(Verdict.DENY, f"{where}: there is no agent called {agent!r}", where)
        place = Place("", spec, frozenset(spec.tools), plain(bind or {}))
        tree = Tree({})
        lifecycle.attach(tree, place)
        tree.node(place).turns = 1
        if prompt:
            lifecycle.add_prompt(tree, place, prompt)
        if tainted:
            tree.taint(place, "an earlier result")
        if secret:
            tree.mark_secret(place)
        # Deciding in a new run needs no more of a world than this class has.
        return Life(cast(World, self), place, Call(tool, args)).decide(tree)
