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

# What became of a call whose tool raised this.
OnError = Callable[[BaseException], Attempt]

_REHEARSAL = pickle.dumps(("", (), {"text": "", "numbers": [1, 0.5]}, ""))
_runner: Any = None


def serve(
    channel: int, module: ModuleType, idle: float | None, on_error: OnError, *, once: bool
) -> None:
    """Answer calls until the application hangs up, or sends none for `idle` seconds."""
    pid = os.getpid()
    calls = poller([channel])
    while calls.poll(None if idle is None else idle * 1000):
        qualname, args, kwargs, cwd = pickle.loads(protocol.read(channel))
        function = undecorated(lookup(vars(module), qualname))
        with suppress(OSError):
            os.chdir(cwd)
        # Said before the tool's code runs, so the tool cannot later claim that it never did.
        protocol.write(channel, protocol.BEGUN)
        attempt = _attempt(function, args, kwargs, on_error)
        if os.getpid() != pid:  # The tool forked, and both halves returned.
            return
        protocol.write(channel, protocol.encode(attempt))
        while once:  # Until it is killed. Exiting now would take the processor from the caller.
            signal.pause()


def rehearse(on_error: OnError) -> None:
    """Touch the memory that a call touches, so that a fresh fork copies it before one arrives."""
    _, args, kwargs, _ = pickle.loads(_REHEARSAL)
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
        return Attempt("permanent", detail=f"the result is not JSON: {error}")


def _run_coroutine(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """One loop serves every call, since a module's connections belong to it."""
    import asyncio

    global _runner
    _runner = _runner or asyncio.Runner()
    return _runner.run(coroutine)
