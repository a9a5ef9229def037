"""Guards the built-in tools of the Claude Agent SDK, as `bitjang hook` guards Claude Code's."""

# The SDK's version is checked before anything is imported from it.
# ruff: noqa: E402

from __future__ import annotations

import os
import threading
from typing import Any

from ._versions import require_extra

require_extra("claude-agent")

from claude_agent_sdk import HookMatcher

from .._base.binding import Steps
from .._hook.claude import Claude
from .._hook.events import Json, Origin
from .._hook.gateway import Gateway, RunSettings, failure, need_usable
from .._hook.lines import LineSocket
from .._runtime.driver import adrive, blocking
from ._adapter import Adapter, _given

__all__ = ["ClaudeAgentGuard"]

_CLAUDE = Claude()
# The SDK has no event for the end of a session.
_EVENTS = [name for name, kind in _CLAUDE.events.items() if kind != "end"]
_SECONDS = 30.0
_first_use = threading.Lock()


class ClaudeAgentGuard(Adapter):
    """Pass `hooks()` to `ClaudeAgentOptions`. Each of the SDK's sessions is one named run.

    `bind` adds to `$workspace` and `$user`, and `id` names the run in place of the session's own
    id. Either may be a function of the session's first hook input.
    """

    _hosted, _can_interrupt = "hook", False
    # These are made by the first call of `hooks`.
    _gateway: Gateway | None = None
    _socket: LineSocket | None = None
    # The folder that each session began in. That of its later events follows the model's `cd`.
    _workspaces: dict[str, str]

    def hooks(self) -> dict[Any, list[HookMatcher]]:
        """Raises `PolicyError` if hooks cannot enforce what the policy says of this agent."""
        with _first_use:
            if self._gateway is None:
                self._socket, self._workspaces = LineSocket(), {}
                lines, settings = self._socket.lines, self._run_settings
                self._gateway = Gateway(self._services, self._agent, lines, settings)
        waits = self._services.policy.approval_expires if self._services.approver else 0.0
        return {
            name: [HookMatcher(hooks=[self._hook], timeout=_SECONDS + waits, on_failure="block")]
            for name in _EVENTS
        }

    def close(self) -> None:
        """Also ends the sessions' sandboxes, with their background jobs."""
        for part in (self._gateway, self._socket):
            if part is not None:
                part.close()
        super().close()

    async def _hook(self, payload: Any, tool_use_id: str | None, context: Any) -> Any:
        try:
            return await adrive(self._answer(payload))
        except Exception as error:
            return {"decision": "block", "reason": failure(error)}

    def _answer(self, payload: Json) -> Steps[Json]:
        assert self._gateway is not None
        need_usable(self._services.policy, self._agent)  # It may have been reloaded.
        yield blocking(self._gateway.close_idle)
        event = _CLAUDE.read(payload)
        workspace = self._workspaces.setdefault(event.session, event.folder)
        # These two would be those of a Claude Code that started this application.
        own = ("CLAUDE_PROJECT_DIR", "CLAUDE_CODE_SESSION_ATTENDED")
        origin = Origin(workspace, {k: v for k, v in os.environ.items() if k not in own})
        return (yield from self._gateway.answer(_CLAUDE, event, origin))

    def _run_settings(self, payload: Json) -> RunSettings:
        settings = self._bind, self._id, self._provide, self._rebind
        return RunSettings(*(_given(each, payload) for each in settings))
