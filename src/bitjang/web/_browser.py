"""Keeps other sites out: no framing, no loading from elsewhere, and no forms of theirs."""

from __future__ import annotations

from base64 import b64encode
from hashlib import sha256
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect, Request

from ._access import Refused

_LARGEST_FORM = 32_000


def headers_for(style: str, script: str) -> dict[str, str]:
    style, script = (b64encode(sha256(each.encode()).digest()).decode() for each in (style, script))
    return {
        "Content-Security-Policy": (
            f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; "
            "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
        ),
        "X-Frame-Options": "DENY",
        "X-Content-Type-Options": "nosniff",
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cross-Origin-Resource-Policy": "same-origin",
        # With `no-referrer`, the page's own forms would say `Origin: null`.
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-store",
    }


async def own_form(request: Request) -> dict[str, str]:
    """The fields of a form that the browser says was sent from this origin."""
    if not _is_same_origin(request):
        raise Refused(403, "Nothing was done, since the form did not come from this page.")
    body = b""
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > _LARGEST_FORM:
                raise Refused(413, "Nothing was done, since the form is too long.")
    except ClientDisconnect:
        raise Refused(400, "Nothing was done, since the form did not arrive whole.") from None
    return dict(parse_qsl(body.decode(errors="replace")))


def _is_same_origin(request: Request) -> bool:
    """No page can set these headers. Unlike a token, they need no secret that workers share."""
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    # Browsers send the first only over HTTPS and to loopback.
    origin, host = request.headers.get("origin"), request.headers.get("host")
    return origin in (f"https://{host}", f"{request.scope['scheme']}://{host}")
