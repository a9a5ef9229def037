"""How the proxy describes itself to its client, and suits a reply to the client's generation."""

from __future__ import annotations

from collections.abc import Sequence

from .._upstream.handshake import HANDSHAKE_REVISIONS, STATELESS_REVISION, own_description
from .._upstream.messages import (
    CAPABILITIES_KEY,
    INVALID_PARAMS,
    LISTEN,
    METHOD_NOT_FOUND,
    VERSION_KEY,
    Message,
    error_reply,
    is_stateless,
    member,
)
from .backend import Backend
from .capabilities import narrow_server
from .directory import LISTS
from .listing import well_typed_settings

_SERVER_KEY = "io.modelcontextprotocol/serverInfo"
_UNSUPPORTED_REVISION = -32022
_OLD_RESOURCE_NOT_FOUND = -32002
_ONLY_WITH_A_HANDSHAKE = (
    "ping",
    "logging/setLevel",
    "resources/subscribe",
    "resources/unsubscribe",
)
_CACHEABLE = ("server/discover", "tools/list", "resources/read", *LISTS)
# A client is told of its capabilities once, so a server that has yet to answer may have them all.
_ASSUMED: Message = {
    "logging": {},
    "completions": {},
    "prompts": {},
    "resources": {"subscribe": True},
}


def refusal_of(request: Message) -> Message | None:
    """The error for a request that is whole in neither generation."""
    method = request["method"]
    if not (is_stateless(request) or method in ("server/discover", LISTEN)):
        return None
    if method == "initialize" and "protocolVersion" in request["params"]:
        return None
    meta = member(request, "params", "_meta")
    revision = member(meta, VERSION_KEY)
    if type(revision) is not str or type(member(meta, CAPABILITIES_KEY)) is not dict:
        return error_reply(INVALID_PARAMS, f"`_meta` needs {VERSION_KEY} and {CAPABILITIES_KEY}")
    if revision != STATELESS_REVISION:
        reply = error_reply(_UNSUPPORTED_REVISION, "Unsupported protocol version")
        reply["error"]["data"] = {"supported": [STATELESS_REVISION], "requested": revision[:100]}
        return reply
    if method in ("initialize", *_ONLY_WITH_A_HANDSHAKE):
        return error_reply(METHOD_NOT_FOUND, f"Method not found: {revision} has no {method}")
    return None


def description(request: Message, backends: Sequence[Backend], only: Backend | None) -> Message:
    """The result of `initialize` or `server/discover`. With `only`, it is that server's own."""
    stateless = request["method"] != "initialize"
    hello = (only and only.connection.hello) or {}
    info = hello.get("serverInfo") or member(hello, "_meta", _SERVER_KEY) or own_description()
    if only is not None and only.connection.stateless == stateless:
        result = dict(hello)
    elif stateless:
        result = {"_meta": {_SERVER_KEY: info}}
    else:
        wanted = member(request, "params", "protocolVersion")
        revision = wanted if wanted in HANDSHAKE_REVISIONS else HANDSHAKE_REVISIONS[-1]
        result = {"protocolVersion": revision, "serverInfo": info}
    if stateless:
        result["supportedVersions"] = [STATELESS_REVISION]
    instructions = [
        f"## {backend.name}\n\n{text}" if backend.is_one_of_several else text
        for backend in backends
        if isinstance(text := member(backend.connection.hello, "instructions"), str) and text
    ]
    if instructions:
        result["instructions"] = "\n\n".join(instructions)
    return {**result, "capabilities": _capabilities(backends)}


def _capabilities(backends: Sequence[Backend]) -> Message:
    merged: Message = {"tools": {}}
    for backend in backends:
        hello = backend.connection.hello
        own = _ASSUMED if hello is None else hello.get("capabilities")
        given = own.items() if type(own) is dict else ()
        own = {name: well_typed_settings(name, each) for name, each in given if type(each) is dict}
        narrow_server(own, backend.connection.features - {"tools"})
        for name, settings in own.items():
            earlier = merged.get(name, {})
            merged[name] = settings | {k: v for k, v in earlier.items() if v is not False}
    # A list changes whenever a server comes or goes, or the policy is read again.
    for name in merged.keys() & {"tools", "resources", "prompts"}:
        merged[name]["listChanged"] = True
    return merged


def suited(request: Message, reply: Message) -> Message:
    """`reply`, with what the client's generation requires of it. It is changed in place."""
    method, result = request["method"], reply.get("result")
    if not is_stateless(request) or method == "initialize":
        if result is not None and "cacheScope" in result:
            result["cacheScope"] = "private"
    elif result is None:
        if method == "resources/read" and reply["error"]["code"] == _OLD_RESOURCE_NOT_FOUND:
            reply["error"]["code"] = INVALID_PARAMS
    elif result.setdefault("resultType", "complete") == "complete" and method in _CACHEABLE:
        # What the proxy shows depends on the agent, so no shared cache may keep it.
        result["cacheScope"] = "private"
        result.setdefault("ttlMs", 0)
    return reply
