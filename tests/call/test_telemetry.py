import asyncio
import json
from contextlib import suppress
from types import SimpleNamespace

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.project import read, statuses, write


@pytest.fixture
def otel(monkeypatch):
    """The real SDK. The API lets a process set its providers only once, so they are patched in."""
    exporter, reader = InMemorySpanExporter(), InMemoryMetricReader()
    tracers = TracerProvider(shutdown_on_exit=False)
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    meters = MeterProvider(metric_readers=[reader], shutdown_on_exit=False)
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracers)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: meters)
    monkeypatch.delenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", raising=False)
    return SimpleNamespace(
        spans=exporter.get_finished_spans,
        reader=reader,
        provider=tracers,
        tracer=tracers.get_tracer("application"),
    )


def echo(text: str, password: str = ""):
    if text.startswith("fail"):
        raise ValueError(text)
    return text


ECHO = {echo: read("password", args={"text": {"text": {"pattern": "[a-z-]+"}}})}
CONTINUE = {"on_violation": "continue"}


def test_a_call_is_a_span_under_the_genai_conventions(project, otel, driver):
    run = project.start(ECHO)
    driver.call(run, "echo", {"text": "hi"}, call_id="c1")
    (span,) = otel.spans()
    assert span.name == "execute_tool echo" and span.status.is_ok
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "echo",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "c1",
        "gen_ai.agent.name": "main",
        "bitjang.run": run.id,
        "bitjang.status": "ok",
        "bitjang.ran": "yes",
        "bitjang.verdict": "allow",
        "bitjang.rule": project.records()[0]["rule"],
        "bitjang.tainted": False,
    }


def test_refused_calls_have_spans_and_counts_that_quote_nothing(project, otel):
    run = project.start(ECHO, agent=CONTINUE)
    sent = ["private", "private-too", "fail-private", "private!", ["private"]]
    outcomes = [run.call("echo", {"text": text}) for text in sent] + [run.call("private", {})]
    assert statuses(outcomes) == ["ok", "ok", "error", "denied", "invalid", "denied"]
    errors = [span.attributes.get("error.type") for span in otel.spans()]
    assert errors == [None, None, "error", "denied", "invalid", "denied"]
    assert not any("private" in span.to_json() for span in otel.spans())
    (counter,) = otel.reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    counts = {
        (point.attributes["gen_ai.tool.name"], point.attributes["bitjang.status"]): point.value
        for point in counter.data.data_points
    }
    assert counter.name == "bitjang.tool.calls"
    assert counts == {
        ("echo", "ok"): 2,
        ("echo", "error"): 1,
        ("echo", "denied"): 1,
        ("echo", "invalid"): 1,
        ("_OTHER", "denied"): 1,
    }


def test_a_tools_own_spans_nest_under_its_call_in_a_batch(project, otel, driver):
    def blocking(n: int):
        otel.tracer.start_span(str(n)).end()

    async def awaiting(n: int):
        await asyncio.sleep(0.01)
        blocking(n)

    run = project.start({blocking: read("n"), awaiting: read("n")})
    calls = [(name, {"n": n}, str(n)) for n, name in enumerate(["awaiting", "blocking"] * 2)]
    driver.batch(run, calls)
    by_id = {span.context.span_id: span for span in otel.spans()}
    own = [span for span in otel.spans() if span.name.isdigit()]
    parents = {span.name: by_id[span.parent.span_id] for span in own}
    assert {name: span.attributes["gen_ai.tool.call.id"] for name, span in parents.items()} == {
        id: id for _, _, id in calls
    }
    assert all(span.parent is None for span in parents.values())


def test_a_call_is_a_child_of_the_applications_span(project, otel):
    run = project.start(ECHO)
    with otel.tracer.start_as_current_span("request") as request:
        run.call("echo", {"text": "hi"})
        assert trace.get_current_span() is request
    assert otel.spans()[0].parent.span_id == request.get_span_context().span_id


def test_a_cancelled_call_ends_its_span(project, otel):
    async def main():
        started = asyncio.Event()

        async def hang():
            started.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(project.start({hang: write()}).acall("hang", {}))
        await started.wait()
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(main())
    (span,) = otel.spans()
    assert (span.attributes["bitjang.cause"], span.attributes["bitjang.ran"]) == (
        "cancelled",
        "maybe",
    )


def test_arguments_are_captured_on_request_with_secrets_masked(project, otel, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    project.start(ECHO).call("echo", {"text": "hi", "password": "hunter2-hunter2"})
    captured = json.loads(otel.spans()[0].attributes["gen_ai.tool.call.arguments"])
    assert captured == project.records()[0]["args"]
    assert captured["text"] == "hi" and "hunter2" not in captured["password"]


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_failing_processor_does_not_affect_the_call(project, otel, driver, hook):
    failures = []

    def fail(*args, **kwargs):
        failures.append(hook)
        raise RuntimeError("the collector is down")

    otel.provider.add_span_processor(type("Broken", (SpanProcessor,), {hook: fail})())
    assert driver.call(project.start(ECHO), "echo", {"text": "hi"}).unwrap() == "hi"
    assert failures and [record["status"] for record in project.records()] == ["ok"]


def test_nothing_is_imported_until_the_application_sets_a_provider(project):
    code = """
        import sys
        from bitjang import safe_tool

        @safe_tool(effect="read", timeout="20s", args={})
        def ping():
            return "pong"

        print(ping().status, any(name.startswith("opentelemetry") for name in sys.modules))

        from opentelemetry import metrics, trace
        from bitjang._runtime import telemetry

        print(telemetry.configured())

        from opentelemetry.sdk.trace import TracerProvider, export

        class Names(export.SpanExporter):
            def export(self, spans):
                print(*(span.name for span in spans))

        provider = TracerProvider()
        provider.add_span_processor(export.SimpleSpanProcessor(Names()))
        trace.set_tracer_provider(provider)
        ping()
    """
    assert project.python(code).splitlines() == ["ok False", "None", "execute_tool ping"]
