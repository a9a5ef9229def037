"""What all of one guard's runs share: the policy, the tools, the trail and the store."""

from __future__ import annotations

import inspect
import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

from .._arguments.schemas import password_names
from .._audit.shapes import is_secret_name
from .._base.errors import PolicyError, Problem, Unavailable
from .._base.policy import Argument, Policy, Tool
from .._base.store import Stop
from .._db import is_postgres
from .._policyfile import load
from .control import Control
from .deadline import Deadlines
from .toolbox import Toolbox, Tools, by_name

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
        self._audited: dict[str, tuple[list[str], frozenset[str]]] = {}
        # When they must be read again, and the kill switches as last read.
        self.stops: tuple[float, Mapping[str, Stop]] = -math.inf, {}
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

    def known_stops(self) -> Mapping[str, Stop]:
        if self._closed:
            raise Unavailable("the guard has been closed")
        return self.stops[1]

    def read_stops(self) -> Mapping[str, Stop]:
        self.known_stops()
        expiry = monotonic() + _STOPS_LAST
        stops = self.control.store.stops()
        if expiry > self.stops[0]:
            self.stops = expiry, stops
        return stops

    def audited(self, tool: Tool) -> tuple[list[str], frozenset[str]]:
        """The `$names` that the tool's rules read, and the names whose values are secret."""
        audited = self._audited.get(tool.name)
        if audited is None:
            binding = self.toolbox.bindings.get(tool.name)
            secret = set(tool.secret_args)
            with suppress(Exception):  # A type that has no schema can still be called with.
                secret.update(password_names(binding.signature.schema) if binding else ())
            read = _bound_names(tool.args, secret, False)
            audited = self._audited[tool.name] = sorted(read), frozenset(secret)
        return audited

    def close(self) -> None:
        self._closed = True
        if self.workers is not None:
            self.workers.close()
        if self._servers is not None:
            self._servers.close()
        self.control.close()


def _bound_names(listed: Mapping[str, Argument], secret: set[str], inside_secret: bool) -> set[str]:
    """Those that feed a secret argument are secret too, and are added to `secret`."""
    read: set[str] = set()
    for name, argument in listed.items():
        names = set(argument.rule.names if argument.rule else ())
        if argument.fixed and argument.fixed.name:
            names.add(argument.fixed.name)
        hidden = inside_secret or name in secret or is_secret_name(name)
        secret.update(names if hidden else ())
        read |= names | _bound_names(argument.fields or {}, secret, hidden)
    return read


def check_approver(approver: Any) -> None:
    if approver is None:
        return
    try:
        inspect.signature(approver).bind("agent", "tool", {}, "reason")
    except TypeError:
        raise TypeError("an approver is called as approver(agent, tool, args, reason)") from None
    except ValueError:
        pass  # A built-in that declares no signature.
