"""Judges each HTTP response from a server before the SDK reads it.

For a bad response the SDK makes up a JSON-RPC error, which no longer shows whether the server may
have run the request. A later write is held only if it may have.
"""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

import httpx2

from .messages import (
    HANDSHAKES,
    INVALID_REQUEST,
    MAX_MESSAGE_BYTES,
    PARSE_ERROR,
    HttpRefusal,
    MalformedMessage,
    Message,
    NoAnswer,
    SessionExpired,
    parse,
)

_JSON, _EVENTS = "application/json", "text/event-stream"
# With these a server turns a request away for its address, credentials, form or rate, which it
# judges before it acts. Any other failure, such as 409, 422 or a 5xx, can come afterwards.
_REFUSALS = {400, 401, 403, 404, 405, 406, 407, 408, 411, 413, 414, 415, 421, 425, 429, 431}
_REFUSALS_THAT_MAY_PASS = (408, 425, 429)
# MCP also sends JSON-RPC errors with these statuses, even some that a running tool raises.
_MAY_CARRY_AN_ERROR = (400, 404)
_REDIRECTS_THAT_THE_SDK_FOLLOWS = (307, 308)


class UnusableResponse(httpx2.RequestError):
    """The SDK takes this for a network error, so it fails only the request that met it."""

    def __init__(self, failure: NoAnswer) -> None:
        super().__init__(str(failure))
        self.failure = failure


async def check_response(name: str, response: httpx2.Response) -> None:
    """A response hook for the HTTP client of the server `name`. Raises `UnusableResponse`."""
    server, status = f"the server {name}", response.status_code
    kind = response.headers.get("content-type", "").lower()
    if not kind.startswith(_EVENTS):
        response.stream = _BoundedBody(server, response)
    sent = json.loads(response.request.read()) if response.request.method == "POST" else {}
    if not {"id", "method"} <= sent.keys() or status in _REDIRECTS_THAT_THE_SDK_FOLLOWS:
        return
    if response.is_success and status != 202 and kind.startswith((_JSON, _EVENTS)):
        return
    if sent["method"] in HANDSHAKES and (response.is_redirect or status in _MAY_CARRY_AN_ERROR):
        return  # A client needs the error itself, to choose a revision or to correct the URL.
    if status not in _REFUSALS:
        raise UnusableResponse(NoAnswer(f"{server} gave no usable answer, but HTTP {status}"))
    in_session = "mcp-session-id" in response.request.headers
    may_be_an_answer = status == 400 or (status == 404 and not in_session)
    if may_be_an_answer and kind.startswith(_JSON) and await _answers(sent, response):
        return
    why = f"{server} refused the request with HTTP {status} {HTTPStatus(status).phrase}"
    if in_session and status in (400, 404):
        # The specification has 404 for a session that has expired, but many servers send 400.
        raise UnusableResponse(SessionExpired(why, may_pass=True))
    if status in (401, 403):
        why += "; check its `headers`"
    raise UnusableResponse(HttpRefusal(why, may_pass=status in _REFUSALS_THAT_MAY_PASS))


async def _answers(request: Message, response: httpx2.Response) -> bool:
    """Whether the body is an error which shows that the server understood this very request."""
    try:
        reply = parse(await response.aread())
    except MalformedMessage:
        return False
    if "error" not in reply or reply.get("id") != request["id"]:
        return False
    return reply["error"]["code"] not in (PARSE_ERROR, INVALID_REQUEST)


class _BoundedBody(httpx2.AsyncByteStream):
    """The SDK limits the size of a streamed event, but not that of a plain body."""

    def __init__(self, server: str, response: httpx2.Response) -> None:
        self._server = server
        self._stream: Any = response.stream
        self._encoding = response.headers.get("content-encoding", "identity").lower()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._encoding != "identity":
            why = f"{self._server} compressed its reply, so its size cannot be bounded"
            raise UnusableResponse(NoAnswer(why))
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES:
                why = f"{self._server} sent a reply of over {MAX_MESSAGE_BYTES:,} bytes"
                raise UnusableResponse(NoAnswer(why))
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
