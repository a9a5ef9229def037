"""JSON-RPC messages as MCP uses them, kept as plain JSON so that unknown fields survive."""

from __future__ import annotations

import json
import math
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Set
from typing import Any

from .._base.printable import printable

Message = dict[str, Any]

MAX_MESSAGE_BYTES = 32_000_000

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

# From revision 2026-07-28 there is no handshake, and each request has these in its `_meta`.
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_KEY = "io.modelcontextprotocol/clientInfo"
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"
LISTEN = "subscriptions/listen"

HANDSHAKES = ("initialize", "server/discover")
# A request with one of these parameters answers a question that the server asked about it.
CONTINUATION_KEYS = ("inputResponses", "requestState")

_MEMBERS = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})
# These find an `id` among a message's first or last members, without parsing the message.
_ID = rb'"id"\s*:\s*(0|-?[1-9]\d{0,19}|"[ !#-\[\]-~]*")\s*'
_LABEL = rb'"(?:jsonrpc|method)"\s*:\s*"[^"\\]*"\s*'
_ID_AT_AN_END = re.compile(
    rb"\A\s*\{\s*(?:%b,\s*)*%b,|,\s*%b(?:,\s*%b)*\}\s*\Z" % (_LABEL, _ID, _ID, _LABEL)
)


class OverlongLine(bytes):
    """The two ends of a line that was too long to keep."""


class MalformedMessage(Exception):
    """A line that is not valid JSON-RPC.

    `id` is the message's id, if one could be read. `names` are the members that it seems to have,
    from which we guess whether it is only a stray line, and whether a request was waiting for it.
    """

    def __init__(self, code: int, why: str, id: Any = None, names: Set[str] = _MEMBERS) -> None:
        super().__init__(why)
        self.code, self.id, self.meant_as_message = code, id, "jsonrpc" in names
        is_request = names & {"method", "result", "error"} == {"method"}
        self.may_be_reply = self.meant_as_message and not is_request


class NoAnswer(Exception):
    """A request will get no usable answer. Unless this is a `NotRun`, it may have been run."""


class BadAnswer(NoAnswer):
    """The other side answered, but broke the protocol."""


class NotRun(NoAnswer):
    """It is certain that the request was not run: it was never sent, or the server refused it."""

    def __init__(self, why: str, *, may_pass: bool = False) -> None:
        super().__init__(why)
        # This is true if the same request might succeed a moment later.
        self.may_pass = may_pass


class HttpRefusal(NotRun):
    """An HTTP server turned the request away. The text is our own, and names the status."""


class SessionExpired(HttpRefusal):
    """An HTTP server refused a request because it no longer knows the session."""


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError("a number is not finite")
    return number


# This is the standard decoder, because orjson would round an integer past 64 bits.
from_json = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def serialise(message: Message) -> bytes:
    return f"{_to_json(message)}\n".encode()


def parse(line: bytes) -> Message:
    """The JSON-RPC message in one line. Raises `MalformedMessage`."""
    if isinstance(line, OverlongLine):
        # Without its id, the sender of a request would wait for ever.
        found = _ID_AT_AN_END.search(line)
        id = json.loads(found[1] or found[2]) if found else None
        why = f"it is over {MAX_MESSAGE_BYTES:,} bytes"
        raise MalformedMessage(INVALID_REQUEST, why, id, _names_in(line) | {"jsonrpc"})
    try:
        message = from_json(line.removeprefix(BOM_UTF8).decode())
    except (ValueError, RecursionError) as error:
        why = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:200]
        raise MalformedMessage(PARSE_ERROR, f"not JSON: {why}", None, _names_in(line)) from None
    if type(message) is not dict:
        why = "a message must be one JSON object; batches are not supported"
        raise MalformedMessage(INVALID_REQUEST, why, None, _names_in(line))
    if fault := _fault(message):
        id = message["id"] if is_id(message.get("id")) else None
        raise MalformedMessage(INVALID_REQUEST, fault, id, message.keys())
    return message


def _names_in(line: bytes) -> set[str]:
    return {name for name in _MEMBERS if f'"{name}"'.encode() in line}


def _fault(message: Message) -> str | None:
    if message.get("jsonrpc") != "2.0":
        return '`jsonrpc` must be "2.0"'
    if has_lookalike(message, _MEMBERS):
        return "a member differs from one of JSON-RPC's only in letter case"
    if ("method" in message) + ("result" in message) + ("error" in message) != 1:
        return "a message has exactly one of `method`, `result` and `error`"
    if "error" in message:
        error = message["error"]
        if type(member(error, "code")) is not int or type(member(error, "message")) is not str:
            return "an error has an integer `code` and a string `message`"
        if message.get("id") is None:
            return None
    if ("id" in message or "result" in message) and not is_id(message.get("id")):
        return "`id` must be a string or an integer"
    if "result" in message and type(message["result"]) is not dict:
        return "`result` must be an object"
    if "method" in message and type(message["method"]) is not str:
        return "`method` must be a string"
    if message.get("params") is not None and type(message["params"]) is not dict:
        return "`params` must be an object"
    return None


def is_id(value: object) -> bool:
    return type(value) is int or type(value) is str


def has_lookalike(members: Message, known: Set[str]) -> bool:
    """Whether a member's name differs from a known one only in letter case.

    Some decoders ignore case, and would read `Method` in place of the `method` that we checked.
    """
    unknown = members.keys() - known
    return bool(unknown) and any(name.casefold() in map(str.lower, known) for name in unknown)


def member(value: Any, *path: str) -> Any:
    """What stands at `path`, or None if anything on the way is not an object."""
    for name in path:
        value = value.get(name) if type(value) is dict else None
    return value


def is_stateless(request: Message) -> bool:
    """Whether the request is in revision 2026-07-28 or later, which has no handshake."""
    meta = (request.get("params") or {}).get("_meta")
    return type(meta) is dict and meta.get(VERSION_KEY) is not None


def new_message(method: str, params: Message | None = None) -> Message:
    """A notification, or a request that is yet to be given its id."""
    return {"jsonrpc": "2.0", "method": method, **({"params": params} if params else {})}


def error_reply(code: int, why: str) -> Message:
    return {"error": {"code": code, "message": why}}


def log(text: str) -> None:
    """Writes one line to standard error. It may quote a server, so controls are spelt out."""
    print(printable(text[:2000]), file=sys.stderr, flush=True)
