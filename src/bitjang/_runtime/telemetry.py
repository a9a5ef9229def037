"""OpenTelemetry: a span and a count for each call. Nothing that fails here reaches the call.

A span has `gen_ai.operation.name`, `gen_ai.agent.name`, and the tool's `name`, `type` and `call.id`
under `gen_ai.tool`. Its `error.type` is any status but `ok` and `dry_run`. A tool that is not in
the policy is named `_OTHER`. Traces can be sampled or lost, so they do not replace the trail.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import orjson

if TYPE_CHECKING:
    from .call_log import CallLog
    from .driver import Request

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURING = ("true", "span_only", "span_and_event")
# None of these can quote an argument or a result, as `reason` and `error` do.
_FIELDS = ("status", "ran", "verdict", "rule", "cause", "tainted", "attempts", "replayed")
_LONGEST_ID = 256


def configured() -> Telemetry | None:
    """None unless the application has set a provider, which it has to import the API to do."""
    tracers = _provider("opentelemetry.trace", "get_tracer_provider")
    meters = _provider("opentelemetry.metrics", "get_meter_provider")
    if tracers is None and meters is None:
        return None
    try:
        return _telemetry(tracers, meters)
    except Exception:
        return None


def _provider(module: str, getter: str) -> Any:
    if module not in sys.modules:
        return None
    try:
        provider = getattr(sys.modules[module], getter)()
    except Exception:
        return None
    # The API's own stand-ins do nothing.
    return None if type(provider).__module__.startswith(module) else provider


class Telemetry:
    """Is shown each call's log, and keeps the call's span there."""

    def __init__(self, tracers: Any, meters: Any) -> None:
        self._tracer = tracers and tracers.get_tracer("bitjang")
        self._calls = meters and meters.get_meter("bitjang").create_counter(
            "bitjang.tool.calls", unit="{call}", description="Guarded tool calls, by status"
        )

    def around(self, log: CallLog, request: Request) -> Request:
        if self._tracer is None:
            return request
        try:
            span = self._span(log)
        except Exception:
            return request
        run, arun, args = request

        def within(*args: Any) -> Any:
            with _current(span):
                return run(*args)

        async def awithin(*args: Any) -> Any:
            with _current(span):
                assert arun is not None
                return await arun(*args)

        return within, arun and awithin, args

    def ended(self, log: CallLog, fields: dict[str, Any]) -> None:
        if self._calls is not None:
            with suppress(Exception):
                self._calls.add(1, {**_names(log), "bitjang.status": fields["status"]})
        if self._tracer is not None:
            with suppress(Exception):
                _end(self._span(log), log, fields)

    def _span(self, log: CallLog) -> Any:
        if log.span is None:
            attributes = {
                **_names(log),
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.type": "function",
                "bitjang.run": log.run.id,
            }
            if log.call.id is not None:
                attributes["gen_ai.tool.call.id"] = log.call.id[:_LONGEST_ID]
            log.span = self._tracer.start_span(
                f"execute_tool {attributes['gen_ai.tool.name']}",
                attributes=attributes,
                start_time=time.time_ns() - int((time.monotonic() - log.started) * 1e9),
            )
        return log.span


_telemetry = lru_cache(maxsize=1)(Telemetry)


def _names(log: CallLog) -> dict[str, str]:
    # A name that the model made up could hold anything, and would make a series of its own.
    tool = "_OTHER" if log.tool is None else log.tool.name
    return {"gen_ai.tool.name": tool, "gen_ai.agent.name": log.run.agent.name}


@contextmanager
def _current(span: Any) -> Iterator[None]:
    from opentelemetry import context, trace

    token = context.attach(trace.set_span_in_context(span))
    try:
        yield
    finally:
        context.detach(token)


def _end(span: Any, log: CallLog, fields: dict[str, Any]) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attributes({f"bitjang.{name}": fields[name] for name in _FIELDS if name in fields})
    if fields["status"] not in ("ok", "dry_run"):
        span.set_attribute("error.type", fields["status"])
        span.set_status(StatusCode.ERROR)
    if os.environ.get(_CAPTURE, "").lower() in _CAPTURING:
        # The audit's copy, in which secrets are masked.
        args = orjson.loads(b"{%b}" % log.subject().members(fields)[:-1])["args"]
        span.set_attribute("gen_ai.tool.call.arguments", orjson.dumps(args).decode())
    span.end()
