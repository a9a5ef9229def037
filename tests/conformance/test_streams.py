"""Both streaming functions behave alike, on each API and with either kind of client."""

import asyncio
import json
import threading

import pytest
from support.project import read, statuses, write
from support.providers import APIS, ERROR_EVENT, NO_END, Turn, history_of, results

from bitjang._runtime.deadline import Job
from bitjang._wire.incoming import Incoming
from bitjang.agent import ModelError, astream_agent, run_agent, stream_agent
from bitjang.testing import ScriptedModel

every_api = pytest.mark.parametrize("api", APIS)


def read_sync(run, model, see, **options):
    events = stream_agent(run, model, **options)
    try:
        any(map(see, events))
    finally:
        events.close()


def read_async(run, model, see, **options):
    async def main():
        events = astream_agent(run, model, **options)
        try:
            async for event in events:
                if see(event):
                    break
        finally:
            await events.aclose()

    asyncio.run(main())


@pytest.fixture(params=[read_sync, read_async], ids=["sync", "async"])
def reader(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["sync client", "async client"])
def async_client(request):
    return request.param


@pytest.fixture
def stream(provider, reader, api, async_client):
    """Gives the events, up to the one for which `until` is true."""

    def stream(run, until=lambda event: False, **options):
        def see(event):
            seen.append(event)
            return until(event)

        seen = []
        reader(run, provider.model(api, asynchronous=async_client), see, **options)
        return seen

    return stream


@pytest.fixture
def saved():
    return []


@pytest.fixture
def start(project, saved):
    def look(key: str) -> str:
        return f"the value of {key}"

    def save(text: str) -> str:
        saved.append(text)
        return "saved"

    def start(prompt="Go.", api=None, **main):
        agents = {"main": {"tools": ["look", "save"], **main}}
        if api is not None:
            label = {"responses": "openai-responses"}.get(api, api)
            agents["main"]["delegates"] = ["helper"]
            limits = {"duration": "1m"}
            agents["helper"] = {"tools": ["look"], "model": f"{label}:small", "limits": limits}
        tools = {look: read("key", result={"trusted": True}), save: write("text")}
        return project.start(tools, prompt=prompt, agents=agents)

    return start


def outline(events):
    """The events in words, with each stretch of text joined."""
    lines = []
    for event in events:
        if event.type == "text" and lines and lines[-1].startswith(f"{event.agent} says"):
            lines[-1] += event.text
        elif event.type == "text":
            lines.append(f"{event.agent} says {event.text}")
        elif event.type == "call":
            lines.append(f"{event.agent} calls {event.call_id} {event.tool} {event.args}")
        elif event.type == "outcome":
            lines.append(f"{event.agent} gets {event.call_id} {event.outcome.status}")
        else:
            lines.append(f"{event.agent} is {event.result.stop}")
    return lines


@every_api
def test_a_task_is_told_as_it_happens_with_its_sub_agents(provider, stream, start, saved, api):
    gate = threading.Event()
    delegation = ("delegate_to_helper", {"task": "Look."}, "c1")
    first = Turn("Let me see.", [delegation], thinking="Hm, so.", gate=gate)
    provider.load(
        {
            "test-model": [first, ("save", {"text": "한글"}, "c3"), "All is done."],
            "small": [("look", {"key": "a"}, "c2"), "It is there."],
        }
    )
    # The server holds the rest of the first turn back until the reader has its first word.
    events = stream(start(api=api), lambda event: gate.set())
    assert events[0].text == "Let "
    assert outline(events) == [
        "main says Let me see.",
        "main calls c1 delegate_to_helper {'task': 'Look.'}",
        "helper calls c2 look {'key': 'a'}",
        "helper gets c2 ok",
        "helper says It is there.",
        "main gets c1 ok",
        "main calls c3 save {'text': '한글'}",
        "main gets c3 ok",
        "main says All is done.",
        "main is done",
    ]
    result = events[-1].result
    assert (result.text, saved, result.usage.input_tokens) == ("All is done.", ["한글"], 500)
    assert "Hm, so." in json.dumps(provider.requests[-1]) and not provider.rejected


@every_api
def test_a_stream_that_breaks_runs_nothing_and_can_go_on(provider, stream, start, saved):
    breaks = [{"stop": NO_END}, {"stop": ERROR_EVENT}, {"dropped_at": 0.8}]
    broken = [Turn("I will save.", [("save", {"text": "half"})], **each) for each in breaks]
    provider.load([("save", {"text": "first"}), *broken, "Done."])
    run = start(limits={"tokens": 10_000})
    for words in ("broke off before the end", "Overloaded", "broke off"):
        with pytest.raises(ModelError, match=words):
            stream(run)
    assert outline(stream(run)) == ["main says Done.", "main is done"]
    assert saved == ["first"] and provider.requests[-1] == provider.requests[1]


@every_api
@pytest.mark.parametrize(
    ("leaves_at", "written"), [("text", []), ("call", []), ("outcome", ["once"])]
)
def test_a_reader_who_leaves_causes_no_more_work(
    provider, stream, start, project, saved, leaves_at, written
):
    gate = threading.Event() if leaves_at == "text" else None
    provider.load([Turn("I will save.", [("save", {"text": "once"})], gate=gate), "Done."])
    run = start()
    try:
        stream(run, lambda event: event.type == leaves_at)
    finally:
        gate and gate.set()
    assert (saved, len(provider.requests)) == (written, 1)
    # What was streamed is billed, though the provider may not have said how much.
    [turn] = project.records("turn")
    assert turn["input_tokens"] > 50 and turn["output_tokens"] > 0

    run.add_prompt("Are you there?")
    assert outline(stream(run, keep=True)) == ["main says Done.", "main is done"]
    told = history_of(provider.requests[-1])
    assert (saved, len(results(told))) == (written, len(written))
    assert "Go." in json.dumps(told) and not provider.rejected


@every_api
def test_a_stream_gives_the_history_that_no_stream_gives(provider, reader, start, api):
    def script():
        calls = [("look", {"key": "a"}, "c1"), ("look", '{"key": "cu', "c2"), ("look", {}, "c1")]
        return [Turn("Half \ud83d.", calls), Turn("It was cut", stop="max_tokens")]

    def without_item_ids(history):
        return [{key: each[key] for key in each.keys() - {"id"}} for each in history]

    provider.load(script() + script())
    whole, events = run_agent(start(), provider.model(api)), []
    reader(start(), provider.model(api), events.append)
    streamed = events[-1].result
    assert without_item_ids(streamed.history) == without_item_ids(whole.history)
    assert (streamed.stop, streamed.usage) == ("truncated", whole.usage)
    assert statuses(streamed.outcomes) == ["ok", "invalid", "invalid"]
    assert "".join(each.text for each in events if each.type == "text") == "Half ?.It was cut"


def test_a_write_that_is_running_when_the_reader_leaves_is_not_repeated(project, reader):
    paid, began, may_end = [], threading.Event(), threading.Event()

    def look():
        return "found"

    def pay():
        paid.append(1)
        began.set()
        may_end.wait(20)

    def leave(event):
        return event.type == "outcome" and began.wait(20)

    run = project.start({look: read(result={"trusted": True}), pay: write()}, prompt="Pay.")
    model = ScriptedModel([[("look", {}), ("pay", {})], ("pay", {})])
    if reader is read_sync:
        reader(run, model, leave)
    else:
        asyncio.run(cancel_once_set(began, astream_agent(run, model)))
    may_end.set()
    assert [record["ran"] for record in project.records()] == ["yes", "maybe"]
    assert (run_agent(run, model).stop, paid) == ("pending", [1])


async def cancel_once_set(flag, events):
    """As a web server does when its client has gone."""

    async def read_all():
        return [event async for event in events]

    task = asyncio.create_task(read_all())
    await asyncio.to_thread(flag.wait, 20)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_a_scripted_model_streams_a_word_at_a_time(reader, start):
    events = []
    reader(start(), ScriptedModel(["One  two\nthree."]), events.append)
    assert [event.text for event in events[:-1]] == ["One  ", "two\n", "three."]


PAUSED = {
    "in its text": Turn("So far. ", stop="pause_turn"),
    "after a search": Turn(searched="A page.", stop="pause_turn"),
    "before a search": Turn("I will search.", searching=True, stop="pause_turn"),
    "with only a search": Turn(thinking="Hm.", searching=True, stop="pause_turn"),
}


@pytest.mark.parametrize("paused", PAUSED)
@pytest.mark.parametrize("prompt", [None, "Go.", "Never mind."])
def test_a_paused_turn_that_was_broken_off_can_go_on(
    provider, reader, start, saved, prompt, paused
):
    broken = Turn("Then", stop=NO_END)
    provider.load([("save", {"text": "once"}), PAUSED[paused], broken, broken, "Done."])
    run, model, events = start(), provider.model("anthropic"), []
    for _ in range(2):
        with pytest.raises(ModelError, match="broke off"):
            reader(run, model, lambda event: False)
    if prompt is not None:
        run.add_prompt(prompt)
    reader(run, model, events.append, keep=True)
    assert (events[-1].result.text, saved, provider.rejected) == ("Done.", ["once"], [])
    told = provider.requests[-1]["messages"]
    if prompt == "Never mind.":
        assert (told[:3], told[-1]["content"]) == (provider.requests[1]["messages"], prompt)
    else:
        assert told == provider.requests[2]["messages"]


@pytest.mark.parametrize("paused", PAUSED)
def test_trying_again_from_a_paused_history_repeats_no_write(provider, start, saved, paused):
    broken = Turn("Then", stop=NO_END)
    provider.load([PAUSED[paused], broken, ("save", {"text": "once"}), broken, "Done."])
    run, model = start(), provider.model("anthropic")
    with pytest.raises(ModelError) as first:
        list(stream_agent(run, model))
    run.add_prompt("Just save it.")
    with pytest.raises(ModelError):
        list(stream_agent(run, model, history=first.value.history))
    result = run_agent(run, model, history=first.value.history)
    assert (saved, len(results(result.history))) == (["once"], 1)


def test_the_calls_of_a_paused_turn_do_not_run(provider, reader, start, saved):
    provider.load([Turn(None, [("save", {"text": "x"})], "pause_turn"), "Done."])
    events = []
    reader(start(), provider.model("anthropic"), events.append)
    result = events[-1].result
    assert (result.text, statuses(result.outcomes), saved) == ("Done.", ["invalid"], [])


@pytest.mark.parametrize("api", ["anthropic"])
def test_a_stream_is_not_read_on_once_its_reader_has_gone(provider, stream, start, monkeypatch):
    gate, closed, taken = threading.Event(), threading.Event(), []
    end, add = Job._end, Incoming.add
    monkeypatch.setattr(Job, "_end", lambda *args: (end(*args), closed.set())[0])
    monkeypatch.setattr(Incoming, "add", lambda *args: (taken.append(args), add(*args))[1])
    provider.load([Turn("word " * 100, gate=gate)])
    stream(start(), lambda event: True)
    gate.set()
    assert closed.wait(20) and len(taken) < 10


def test_an_exception_that_is_thrown_into_a_stream_cancels_it(start, saved):
    run = start()
    events = stream_agent(run, ScriptedModel([[("save", {"text": each}) for each in "ab"]]))
    assert next(events).type == "call"
    with pytest.raises(ZeroDivisionError):
        events.throw(ZeroDivisionError())
    assert (list(events), saved) == ([], [])
    assert run_agent(run, ScriptedModel(["Done."])).text == "Done."
