"""One guarded function, with no policy file."""

from __future__ import annotations

import functools
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, Protocol, overload

from .._base.binding import Call, Steps
from .._base.outcome import Outcome, Refusal, Status
from .._base.policy import Tool
from .._db import is_postgres
from .._policyfile import load
from .deadline import is_async
from .driver import adrive, drive
from .services import Services
from .session import Session

P = ParamSpec("P")
_AGENT = "safe_tool"


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, Any]], /
    ) -> Callable[P, Coroutine[Any, Any, Outcome]]: ...

    @overload
    def __call__(self, function: Callable[P, Any], /) -> Callable[P, Outcome]: ...


def safe_tool(*, audit: str | os.PathLike[str] | None = None, **entry: Any) -> _Decorator:
    """Guards a function by `entry`, which has the keys of a tool in a policy.

    Each call is a run of its own and returns an `Outcome`. The store is kept beside `audit`. Given
    to a `Guard`, the function brings its entry along. Raises `PolicyError`.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        guarded = _Guarded(function, entry, audit)

        def call(*args: Any, **kwargs: Any) -> Outcome:
            return drive(guarded.call(args, kwargs))

        async def acall(*args: Any, **kwargs: Any) -> Outcome:
            return await adrive(guarded.call(args, kwargs))

        wrapper = functools.wraps(function)(acall if is_async(function) else call)
        vars(wrapper).update(
            __bitjang_function__=function, __bitjang_entry__=entry, __bitjang_wrapper__=wrapper
        )
        return wrapper

    return decorate


class _Guarded:
    def __init__(self, function: Callable[..., Any], entry: dict[str, Any], audit: Any) -> None:
        self._function, self._name = function, function.__name__
        self._lock = threading.Lock()
        self._services: Services | None = None
        self._policy: dict[str, Any] = {
            "version": 1,
            "tools": {self._name: entry},
            "agents": {_AGENT: {"tools": [self._name]}},
        }
        if audit is not None:
            at = os.fspath(audit)
            store = at if is_postgres(at) else os.path.join(os.path.dirname(at), "state.db")
            self._policy |= {"audit": at, "store": store}
        importable = function.__module__ != "__main__" and "<" not in function.__qualname__
        if entry.get("isolation", "thread") != "thread" and importable:
            # Its name is not bound yet, and a worker that imports it needs no guard of its own.
            load(self._policy)
        else:
            self._started()
        self._positional = [
            name
            for name, each in inspect.signature(function).parameters.items()
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        ]

    def _started(self) -> Services:
        with self._lock:
            self._services = self._services or Services(self._policy, [self._function])
            return self._services

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Steps[Outcome]:
        sent = dict(kwargs)
        for index, value in enumerate(args):
            name = self._positional[index] if index < len(self._positional) else None
            # One too many, or one given twice, is refused as any unlisted argument is.
            sent[name if name and name not in sent else f"argument {index + 1}"] = value
        # A call is repeated in another run, and must find there the approval that it asked for.
        scope = f"{self._function.__module__}:{self._name}"
        services = self._services or self._started()
        refusal = _uncounted_total(services.snapshot.policy.tools[self._name])
        session = yield from Session.start(services, _AGENT, approval_scope=scope)
        return (yield from session.call(Call(self._name, sent, refusal=refusal)))


def _uncounted_total(tool: Tool) -> Refusal | None:
    """This is not refused at decoration, since the same entry is good in a `Guard`."""
    if all(total.within is not None for total in tool.totals):
        return None
    message = "its total cannot be kept, since each call is a run of its own"
    return Refusal(Status.ERROR, "total", message, tool.where, "give the total a `within`")
