"""The approvals page, as an ASGI app to mount in your own application."""

from __future__ import annotations

try:
    from starlette.types import ASGIApp
except ImportError as error:
    raise ImportError("the approvals page needs an extra: pip install 'bitjang[web]'") from error

from .._runtime.control import Approvals, control_behind
from .._runtime.toolbox import takes
from ._app import HasApprovals, Identify, OnDecision, application
from ._person import Person

__all__ = ["Person", "approvals_app"]


def approvals_app(
    guard: HasApprovals, identify: Identify, on_decision: OnDecision | None = None
) -> ASGIApp:
    """`guard` is a `Guard` or an adapter. Both functions may be sync or async.

    `identify(request)` gets each Starlette request, and gives the `Person` who is signed in, or
    `None` for a 403. `on_decision(approval)` hears of each decision that is made on this page.

    To send someone to your sign-in, raise Starlette's `HTTPException` with a 303 and a `Location`.
    `on_decision` is called once the person has their answer. If it fails, that is audited and the
    decision stands. The guard may be in another process than the agents, on the same store and
    trail. `PAGE/#REQUEST_ID` opens one request.

    The page is in English, loads nothing from elsewhere, and cannot be framed. It updates every 3
    seconds, and works without JavaScript apart from that and the `#` links.
    """
    approvals = getattr(guard, "approvals", None)
    if not isinstance(approvals, Approvals):
        raise TypeError("`guard` takes a Guard or an adapter")
    if not takes(identify, "request"):
        raise TypeError("`identify` is called as identify(request)")
    if on_decision is not None and not takes(on_decision, "approval"):
        raise TypeError("`on_decision` is called as on_decision(approval)")
    return application(control_behind(approvals), identify, on_decision)
