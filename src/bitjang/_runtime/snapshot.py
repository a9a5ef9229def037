"""One reading of a policy, joined to the code of its tools. It never changes once it is made."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from .._base.binding import Binding
from .._base.errors import PolicyError, Problem
from .._base.policy import Policy
from .._policyfile import load
from .announcer import notify_problems
from .control import audit_head
from .secret_values import SecretNames
from .toolbox import Toolbox

if TYPE_CHECKING:
    from .._workers import Workers
    from .servers import Servers

PolicySource = str | os.PathLike[str] | Mapping[str, Any]
Functions = Mapping[str, Callable[..., Any]]
# Under "hook" a client runs the tools, and a sandboxed one is a shell line with no function.
Hosted = bool | Literal["hook"]


class _Use:
    """Lives for as long as a snapshot's workers and servers are needed."""


class Snapshot:
    """Raises `PolicyError`. With `hosted`, a framework brings a tool's function with each call."""

    toolbox: Toolbox

    def __init__(
        self,
        source: PolicySource,
        given: Functions,
        environment: str | None,
        hosted: Hosted,
        validators: Functions | None = None,
    ) -> None:
        self._validators = validators or {}
        self.workers: Workers | None = None
        self.policy = policy = load(
            source,
            environment=environment,
            # A function under `@safe_tool` brings its own entry.
            entries={
                name: function.__bitjang_entry__
                for name, function in given.items()
                if hasattr(function, "__bitjang_entry__")
            },
            check=lambda loaded: self._bind(loaded, given, hosted),
        )
        self._servers = None if hosted else self._connect()
        self.grants = {name: frozenset(agent.tools) for name, agent in policy.agents.items()}
        self.audit_head = audit_head(policy)
        self.secret_names = SecretNames(policy, self.binding)
        # The snapshot holds this while it is current, and each of its calls holds it too.
        self._use: _Use | None = _Use()
        self.in_use = weakref.ref(self._use)
        if policy.observe:
            # Not through `warnings` or `logging`, which an application may have silenced.
            print(
                f"bitjang: WARNING: {policy.source.cite('mode')} says `mode: observe`. "
                "Argument rules and provenance are recorded but NOT enforced.",
                file=sys.stderr,
            )

    def binding(self, tool: str) -> Binding:
        return self.toolbox.bindings[tool]

    def retire(self, closed: Callable[[Snapshot], None]) -> None:
        """It is no longer current. Closes it once its last call has ended, and then says so."""

        def close() -> None:
            self.close()
            closed(self)

        def close_soon() -> None:
            # The last call may end on an event loop, which must not wait for a worker to exit.
            with suppress(RuntimeError):
                threading.Thread(target=close, name="bitjang-retire", daemon=True).start()

        use, self._use = self._use, None
        finalizer = weakref.finalize(use, close_soon)
        finalizer.atexit = False
        del use

    def close(self) -> None:
        if self.workers is not None:
            self.workers.close()
        if self._servers is not None:
            self._servers.close()

    def _bind(self, policy: Policy, given: Functions, hosted: Hosted) -> Iterable[Problem]:
        self.toolbox = toolbox = Toolbox(
            policy, given, validators=self._validators, partial=bool(hosted)
        )
        toolbox.problems += notify_problems(policy)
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
            if hosted is True and tool.function is None and tool.name not in toolbox.functions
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
        """Connects to the MCP servers whose tools some agent may call."""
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
