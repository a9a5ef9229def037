"""The worker's side of a call: read it, run the function, send the result."""

from __future__ import annotations

import os
import pickle
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from types import CoroutineType, ModuleType
from typing import Any

from .._base.attempt import Attempt
from .._output.jsonable import NotJson, jsonable
from . import protocol
from .safe_import import lookup, undecorated
from .waiting import poller

# Turns an exception that a tool raised into the call's result.
OnError = Callable[[BaseException], Attempt]

_DUMMY_CALL = pickle.dumps(("", (), {"text": "", "numbers": [1, 0.5]}, ""))
# The `asyncio.Runner`, made at the first call of an async tool.
_runner: Any = None


def serve(
    channel: int,
    module: ModuleType,
    idle: float | None,
    on_error: OnError,
    *,
    once: bool,
    lingers: bool = False,
) -> None:
    """Answers calls until the application hangs up, or sends none for `idle` seconds.

    `channel` is the descriptor that leads to the application. With `once`, it answers one call,
    and then waits to be killed if it `lingers`.
    """
    pid = os.getpid()
    incoming = poller([channel])
    while incoming.poll(None if idle is None else idle * 1000):
        qualname, args, kwargs, cwd = pickle.loads(protocol.read(channel))
        function = undecorated(lookup(vars(module), qualname))
        with suppress(OSError):
            os.chdir(cwd)
        # This is sent before the tool's code runs, so the tool cannot claim that it never began.
        protocol.write(channel, protocol.BEGUN)
        attempt = _attempt(function, args, kwargs, on_error)
        if os.getpid() != pid:  # The tool forked, and this is its child. Only the worker replies.
            return
        protocol.write(channel, protocol.encode(attempt))
        # A single-use worker now sleeps until it is killed. Exiting would compete for the processor
        # with the caller, who is reading the reply.
        while lingers:
            signal.pause()
        if once:
            return


def rehearse(on_error: OnError) -> None:
    """Makes a dummy call, so that a fresh fork's copy-on-write faults do not slow the real one."""
    _, args, kwargs, _ = pickle.loads(_DUMMY_CALL)
    protocol.encode(_attempt(dict, args, kwargs, on_error))


def _attempt(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    on_error: OnError,
) -> Attempt:
    try:
        value = function(*args, **kwargs)
        if isinstance(value, CoroutineType):
            value = _run_coroutine(value)
    except BaseException as error:
        return on_error(error)
    try:
        return Attempt("returned", jsonable(value))
    except NotJson as error:
        return Attempt("unusable", detail=f"the result is not JSON: {error}")


def _run_coroutine(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Uses one event loop for all calls, since a module's connections are tied to their loop."""
    import asyncio

    global _runner
    _runner = _runner or asyncio.Runner()
    return _runner.run(coroutine)
