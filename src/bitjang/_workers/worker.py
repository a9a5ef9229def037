"""The worker's side of a call: read it, run the function, send the result."""

from __future__ import annotations

import os
import pickle
import select
import signal
from collections.abc import Callable, Coroutine
from types import CoroutineType, ModuleType
from typing import Any

from .._base.attempt import Attempt
from .._output.jsonable import NotJson, jsonable
from . import wire
from .importing import lookup, original

# What became of a call whose tool raised this.
Judge = Callable[[BaseException], Attempt]

_REHEARSAL = pickle.dumps(("", (), {"text": "", "numbers": [1, 0.5]}, ""))
_runner: Any = None


def serve(
    channel: int, module: ModuleType, idle: float | None, judge: Judge, *, once: bool
) -> None:
    """Answer calls until the application hangs up, or sends none for `idle` seconds."""
    pid = os.getpid()
    waiting = select.poll()
    waiting.register(channel, select.POLLIN)
    while waiting.poll(None if idle is None else idle * 1000):
        qualname, args, kwargs, cwd = pickle.loads(wire.read_call(channel))
        function = original(lookup(vars(module), qualname))
        try:  # noqa: SIM105  (This is every call's path.)
            os.chdir(cwd)
        except OSError:
            pass
        # Said before the tool's code runs, so the tool cannot later claim that it never did.
        wire.write(channel, wire.BEGUN)
        attempt = _attempt(function, args, kwargs, judge)
        if os.getpid() != pid:  # The tool forked, and both halves returned.
            return
        wire.write(channel, wire.encode(attempt))
        while once:  # Until it is killed. Exiting now would take the processor from the caller.
            signal.pause()


def rehearse(judge: Judge) -> None:
    """Touch the memory that a call touches, so that a fresh fork copies it before one arrives."""
    _, args, kwargs, _ = pickle.loads(_REHEARSAL)
    wire.encode(_attempt(dict, args, kwargs, judge))


def _attempt(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    judge: Judge,
) -> Attempt:
    try:
        value = function(*args, **kwargs)
        if isinstance(value, CoroutineType):
            value = _wait_for(value)
    except BaseException as error:
        return judge(error)
    try:
        return Attempt("returned", jsonable(value))
    except NotJson as error:
        return Attempt("permanent", detail=f"the result is not JSON: {error}")


def _wait_for(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """One loop serves every call, since a module's connections belong to it."""
    import asyncio

    global _runner
    _runner = _runner or asyncio.Runner()
    return _runner.run(coroutine)
