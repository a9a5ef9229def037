"""What all of one guard's runs share: the policy, the tools, the trail and the store."""

from __future__ import annotations

import inspect
import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from time import monotonic
from typing import TYPE_CHECKING, Any

from .._core.errors import PolicyError, Problem, Unavailable
from .._core.ledger import Stop
from .._core.policy import Policy, Tool
from .._db import is_postgres
from .._policyfile import load
from .control import Control
from .deadline import Deadlines
from .toolbox import Toolbox, Tools, by_name, every_argument

if TYPE_CHECKING:
    from .._workers import Workers
    from .servers import Servers

PolicySource = str | os.PathLike[str] | Mapping[str, Any]
Approver = Callable[[str, str, dict[str, Any], str], Any]
# How old the knowledge of the kill switches may be when a call starts.
_STOPS_LAST = 0.25


class Services:
    """With `hosted`, a tool need not have a function: a framework brings one with each call."""

    toolbox: Toolbox

    def __init__(
        self,
        policy: PolicySource,
        tools: Tools = (),
        *,
        environment: str | None = None,
        dry_run: bool = False,
        approver: Approver | None = None,
        hosted: bool = False,
    ) -> None:
        check_approver(approver)
        given = by_name(tools)
        self.workers: Workers | None = None
        self.policy = load(
            policy,
            environment=environment,
            entries={
                name: function.__bitjang_entry__
                for name, function in given.items()
                if hasattr(function, "__bitjang_entry__")
            },
            check=lambda loaded: self._bind(loaded, given, hosted),
        )
        self._servers = None if hosted else self._connect()
        self.dry_run = bool(dry_run) or self.policy.staging
        self.approver = approver
        self.control = Control(self.policy)
        self.deadlines = Deadlines()
        self.home = os.path.expanduser("~")
        self.grants = {name: frozenset(agent.tools) for name, agent in self.policy.agents.items()}
        self.store_is_remote = is_postgres(self.policy.store)
        self._names: dict[str, list[str]] = {}
        self._stops: tuple[float, Mapping[str, Stop]] = -math.inf, {}
        self._closed = False
        if self.policy.observe:
            # Not through `warnings` or `logging`, which an application may have silenced.
            print(
                f"bitjang: WARNING: {self.policy.source.cite('mode')} says `mode: observe`. "
                "Argument rules and provenance are recorded but NOT enforced.",
                file=sys.stderr,
            )

    def _bind(self, policy: Policy, given: Mapping[str, Any], hosted: bool) -> Iterable[Problem]:
        self.toolbox = toolbox = Toolbox(policy, given, partial=hosted)
        isolated = [tool for tool in policy.tools.values() if tool.isolation != "thread"]
        if not isolated:
            return toolbox.problems
        from .._workers import Workers

        problems = toolbox.problems + [
            policy.source.problem(
                ("tools", tool.name, "isolation"),
                "a framework's own tool can only run in a thread",
                "Name its code with `function: module:name`, which a worker can import.",
            )
            for tool in isolated
            if hosted and tool.function is None and tool.name not in toolbox.functions
        ]
        functions = {
            tool.name: toolbox.functions[tool.name]
            for tool in isolated
            if tool.name in toolbox.functions
        }
        try:
            self.workers = Workers(policy, toolbox.protected, functions)
        except PolicyError as error:
            problems += error.problems
        return problems

    def _connect(self) -> Servers | None:
        """To the MCP servers whose tools some agent may call."""
        granted = {name for agent in self.policy.agents.values() for name in agent.tools}
        names = sorted(granted - self.toolbox.functions.keys())
        tools = [self.policy.tools[name] for name in names if self.policy.tools[name].server]
        if not tools:
            return None
        from .servers import Servers

        try:
            return Servers(self.policy, self.toolbox, tools)
        except BaseException:
            if self.workers is not None:
                self.workers.close()
            raise

    def stops_are_stale(self) -> bool:
        return monotonic() - self._stops[0] > _STOPS_LAST

    def stops(self, refresh: bool) -> Mapping[str, Stop]:
        if self._closed:
            raise Unavailable("the guard has been closed")
        if refresh:
            asked = monotonic()
            stops = self.control.store.stops()
            if asked > self._stops[0]:
                self._stops = asked, stops
            return stops
        return self._stops[1]

    def bound_names(self, tool: Tool) -> list[str]:
        """The `$names` that the tool's rules read."""
        names = self._names.get(tool.name)
        if names is None:
            arguments = list(every_argument(tool.args))
            read = {name for each in arguments if each.rule for name in each.rule.names}
            read |= {each.fixed.name for each in arguments if each.fixed and each.fixed.name}
            names = self._names[tool.name] = sorted(read)
        return names

    def close(self) -> None:
        self._closed = True
        if self.workers is not None:
            self.workers.close()
        if self._servers is not None:
            self._servers.close()
        self.control.close()


def check_approver(approver: Any) -> None:
    if approver is None:
        return
    try:
        inspect.signature(approver).bind("agent", "tool", {}, "reason")
    except TypeError:
        raise TypeError("an approver is called as approver(agent, tool, args, reason)") from None
    except ValueError:
        pass  # A built-in that declares no signature.
