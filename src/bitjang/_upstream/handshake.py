"""The two generations of MCP, and how a request is put in the one that a server speaks.

Up to revision 2025-11-25 a session opens with `initialize`. From 2026-07-28 it is stateless: each
request describes its client in `_meta`, and `server/discover` describes the server.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from .messages import (
    CAPABILITIES_KEY,
    CLIENT_KEY,
    LOG_LEVEL_KEY,
    VERSION_KEY,
    Message,
    is_stateless,
    member,
    new_message,
)

STATELESS_REVISION = "2026-07-28"
HANDSHAKE_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_ENVELOPE = (VERSION_KEY, CAPABILITIES_KEY, CLIENT_KEY, LOG_LEVEL_KEY)


@cache
def own_description() -> Message:
    from importlib.metadata import version

    return {"name": "bitjang", "version": version("bitjang")}


class ClientHello(NamedTuple):
    """The client as servers are told of it: its generation, and the parameters of `initialize`."""

    stateless: bool
    params: Message

    @classmethod
    def of(cls, request: Message) -> ClientHello:
        """From `initialize`, or from any stateless request."""
        if request["method"] == "initialize":
            return cls(False, request.get("params") or {})
        meta = request["params"]["_meta"]
        return cls.of_stateless(meta.get(CAPABILITIES_KEY), meta.get(CLIENT_KEY))

    @classmethod
    def of_stateless(cls, capabilities: Any = None, client: Any = None) -> ClientHello:
        """With no arguments, this is Bitjang itself, which can answer no question."""
        params = {"capabilities": capabilities or {}, "clientInfo": client or own_description()}
        return cls(True, {"protocolVersion": HANDSHAKE_REVISIONS[-1], **params})

    def greeting(self, method: str) -> Message:
        if method == "initialize":
            return new_message(method, self.params)
        return self.in_generation(new_message(method), stateless=True)

    def in_generation(
        self, request: Message, *, stateless: bool, log_level: str | None = None
    ) -> Message:
        """`request`, for a server of that generation."""
        if is_stateless(request) == stateless:
            return request
        params = dict(request.get("params") or {})
        given = params.pop("_meta", None)
        given = given if isinstance(given, dict) else {}
        meta = {key: value for key, value in given.items() if key not in _ENVELOPE}
        if stateless:
            values = (
                STATELESS_REVISION,
                self.params.get("capabilities") or {},
                self.params.get("clientInfo"),
                log_level,
            )
            meta |= {k: v for k, v in zip(_ENVELOPE, values, strict=True) if v is not None}
        return {**request, "params": {**params, "_meta": meta} if meta else params}


def refusal_in(method: str, reply: Message) -> str | None:
    """Why this reply to `initialize` or `server/discover` opens no session, if it does not."""
    if "error" in reply:
        return str(reply["error"]["message"][:200])
    revisions = member(reply, "result", "supportedVersions")
    if method == "initialize" or (isinstance(revisions, list) and STATELESS_REVISION in revisions):
        return None
    return f"it does not speak revision {STATELESS_REVISION}"
