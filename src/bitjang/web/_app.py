"""The page's routes. They are all in one folder and link relatively, so any prefix works."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from inspect import isawaitable
from typing import Any, Protocol

from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from .._base.approval import Approval
from .._base.attempt import failed
from .._base.errors import Unavailable
from .._runtime.control import Approvals, Control
from .._runtime.deadline import is_async
from .._runtime.driver import off_the_loop
from . import _views
from ._access import Access, Refused
from ._browser import headers_for, own_form
from ._person import Person

Identify = Callable[[Request], Person | Awaitable[Person | None] | None]
OnDecision = Callable[[Approval], Any]
_Handler = Callable[[Access, Request], Awaitable[Response]]

_HEADERS = headers_for(_views.STYLE, _views.SCRIPT)
_log = logging.getLogger("bitjang")


class HasApprovals(Protocol):
    @property
    def approvals(self) -> Approvals: ...


def application(control: Control, identify: Identify, on_decision: OnDecision | None) -> Starlette:
    def route(path: str, handler: _Handler, method: str = "GET") -> Route:
        async def endpoint(request: Request) -> Response:
            response = await respond(handler, request)
            response.headers.update(_HEADERS)
            return response

        return Route(path, endpoint, methods=[method])

    async def respond(handler: _Handler, request: Request) -> Response:
        person = await _call(identify, request)
        if person is None:
            return HTMLResponse(_views.message("Sign in as someone who may decide requests."), 403)
        if not isinstance(person, Person):
            raise TypeError(f"`identify` gives a Person or None, not {type(person).__name__}")
        access = Access(control, person)
        try:
            try:
                return await handler(access, request)
            except Refused as refused:
                status, words, about = refused.status, refused.message, refused.request
            return HTMLResponse(
                await off_the_loop(lambda: _views.one(access, about, words)), status
            )
        except Unavailable as error:
            # The cause names hosts and paths, which are for the operator.
            _log.error("the approvals page cannot answer: %s", error)
            words = "The records cannot be reached just now. Try again in a moment."
            return HTMLResponse(_views.message(words), 503)

    async def decide(access: Access, request: Request) -> Response:
        form = await own_form(request)
        id, answer, shown, note = (form.get(name, "") for name in ("id", "answer", "shown", "note"))
        # A browser sends a line break as two characters, but counts it as one.
        lines = note.replace("\r\n", "\n")
        decided = await off_the_loop(lambda: access.decide(id, answer, shown, lines))
        task = BackgroundTask(tell, decided)
        return RedirectResponse(_views.link("request", id=decided.id), 303, background=task)

    async def tell(request: Approval) -> None:
        """The decision stands whatever the application makes of it."""
        if on_decision is None:
            return
        try:
            await _call(on_decision, request)
        except Exception as error:
            _log.exception("on_decision failed")
            head, detail = {"run": request.run, "agent": request.agent}, failed(error).detail
            fields = {"id": request.id, "channel": "on_decision", "error": detail[:1_000]}
            with suppress(Unavailable):
                await off_the_loop(
                    lambda: control.record(head, "announcement_failed", fields, request.labels)
                )

    return Starlette(
        routes=[
            route("/", _showing(_views.waiting)),
            route("/decided", _showing(_views.decided)),
            route("/remembered", _showing(_views.remembered)),
            route("/request", _showing(_views.request)),
            route("/timeline", _showing(_views.timeline)),
            route("/decide", decide, "POST"),
            route("/revoke", _revoke, "POST"),
        ]
    )


def _showing(view: Callable[[Access, _views.Query], str]) -> _Handler:
    async def handler(access: Access, request: Request) -> Response:
        return HTMLResponse(await off_the_loop(lambda: view(access, request.query_params)))

    return handler


async def _revoke(access: Access, request: Request) -> Response:
    form = await own_form(request)
    await off_the_loop(lambda: access.revoke(form.get("id", "")))
    return RedirectResponse(_views.link("remembered", revoked=1), 303)


async def _call(function: Callable[[Any], Any], argument: Any) -> Any:
    """A sync function of the application's may block, so it gets a thread."""
    if is_async(function):
        return await function(argument)
    result = await run_in_threadpool(function, argument)
    return await result if isawaitable(result) else result
