"""What the MCP proxy needs of a run, beyond what the other entry points do."""

from __future__ import annotations

from .._base.binding import Call
from .._core.call import GuardedCall
from .._output.secrets import Secrets
from .session import Session

__all__ = ["GuardedCall", "ProxySession"]


class ProxySession(Session):
    def guarded(self, call: Call) -> GuardedCall:
        """A call to `make`. If its outcome then never reaches the client, `abandon` it."""
        return GuardedCall(self._effects, call)

    def secrets(self) -> Secrets:
        """A server can quote these outside any result, as in a log message or a question."""
        return self._effects.secrets()
