"""Serves the page to one person on loopback, for `bitjang approvals serve`."""

from __future__ import annotations

import secrets
import socket
from collections.abc import Callable

import uvicorn
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.routing import Mount, Router

from .._runtime.control import Control
from ._app import application
from ._person import Person


def serve(
    control: Control, person: Person, listener: socket.socket, ready: Callable[[str], None]
) -> None:
    """The secret stays in the path: a cookie would go to every other port of this computer too."""
    secret = secrets.token_urlsafe(24)

    async def identify(request: Request) -> Person | None:
        given = request.path_params["secret"].encode(errors="replace")
        return person if secrets.compare_digest(given, secret.encode()) else None

    host, port = listener.getsockname()
    page = Router([Mount("/{secret}", application(control, identify, None))])
    # A site that points its own name at loopback would otherwise count as the same origin.
    app = TrustedHostMiddleware(page, [host, "localhost"])
    config = uvicorn.Config(
        app, log_level="warning", lifespan="off", proxy_headers=False, ws="none"
    )
    ready(f"http://{host}:{port}/{secret}/")
    uvicorn.Server(config).run([listener])
