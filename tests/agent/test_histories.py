"""A conversation is kept, holds media, outlives a pause, and is always taken back."""

import json
from contextlib import closing, suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.media import PDF, PNG, WAV, png
from support.project import read, statuses, write
from support.providers import APIS, ERROR_EVENT, NO_END, Provider, Turn, results

from bitjang import Media
from bitjang._base.media import to_base64
from bitjang.adapters.messages import answer
from bitjang.agent import ModelError, run_agent, stream_agent
from bitjang.agent._loop import NothingToAnswer
from bitjang.testing import ScriptedModel

every_api = pytest.mark.parametrize("api", APIS)
MEDIA = [Media(PNG, "image/png"), Media(PDF, "application/pdf"), Media(WAV, "audio/wav")]
IMAGE, REPORT, SOUND = map(to_base64, MEDIA)


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def saved():
    return []


@pytest.fixture
def guard_with(project, saved):
    def look(key: str = ""):
        return "found"

    def photo():
        return MEDIA

    def scan():
        return MEDIA

    def save(text: str):
        saved.append(text)

    def wipe():
        return "wiped"

    shown = {"media": ["image/*", "audio/*", "application/pdf"], "trusted": True}
    tools = {
        look: read("key", result={"trusted": True}),
        photo: read(result=shown),
        scan: read(result=shown, approval="always"),
        save: write("text", result={"trusted": True}),
        wipe: write(effect="destroy", result={"trusted": True}),
    }
    return lambda **agent: project.guard(tools, agent=agent)


def say(guard, prompt, model, id="chat", **options):
    with guard.start("main", prompt=prompt, id=id) as run:
        return run_agent(run, model, **{"keep": True} | options)


def approve_all(guard):
    for request in guard.approvals.list():
        guard.approvals.approve(request.id, by="kim")


def test_with_keep_each_prompt_continues_the_stored_conversation(guard_with):
    model = ScriptedModel([("look", {}), "One.", "Two.", ("wipe", {}), "Three.", "Anew."])
    first = say(guard_with(), "Yes.", model)
    first.history[0]["content"] = "Edited by the caller."
    assert say(guard_with(), "Yes.", model).text == "Two."
    third = say(guard_with(), "Wipe it.", model)
    prompts = [each["content"] for each in third.history if isinstance(each["content"], str)]
    assert (prompts, statuses(third.outcomes)) == (["Yes.", "Yes.", "Wipe it."], ["ok"])
    assert len(say(guard_with(), "Hello.", model, keep=False).history) == 2


def test_a_long_kept_conversation_stays_whole_and_can_be_replaced(guard_with):
    guard, history = guard_with(limits={"calls": "none"}), []
    for number in range(30):
        model = ScriptedModel([("look", {"key": str(number)}), f"Answer {number}."])
        before, history = history, say(guard, f"Prompt {number}.", model).history
        assert history[:-4] == before
    anew = say(guard, "Hello.", ScriptedModel(["Anew."]), keep=False).history
    assert say(guard, "Again.", ScriptedModel(["Yes."])).history[:-2] == anew


@pytest.mark.parametrize(
    ("key", "turns", "stop"),
    [
        ("on_limit", [("look", {"key": str(number)}) for number in range(3)], "limit"),
        ("on_violation", [("unlisted", {})], "halted"),
    ],
)
def test_under_pause_one_bad_turn_does_not_end_the_conversation(
    guard_with, saved, key, turns, stop
):
    guard = guard_with(limits={"iterations": 3}, **{key: "pause"})
    model = ScriptedModel([*turns, ("save", {"text": "x"}), "Saved."])
    assert say(guard, "Go.", model).stop == stop
    assert say(guard, "", model).stop == stop
    result = say(guard, "Just save it.", model)
    assert (result.stop, saved, len(results(result.history))) == ("done", ["x"], len(turns) + 1)


@every_api
def test_media_is_sent_stored_and_as_trusted_as_its_result(provider, guard_with, api):
    guard, model = guard_with(), provider.model(api)
    provider.load([[("photo", {}), ("look", {})], "Grey.", *[("wipe", {}), "Done."] * 2])
    history = say(guard, "Look.", model).history
    assert statuses(say(guard, "Wipe it.", model).outcomes) == ["ok"]
    sent = json.dumps(provider.requests[-1])
    assert (sent.count(IMAGE), sent.count(REPORT), sent.count(SOUND)) == (1, 1, 0)
    assert "audio/wav of 44 bytes is not shown" in sent
    assert not any(IMAGE in text for _, text, _ in results(history))
    # Given back by the caller, it is judged again.
    assert statuses(say(guard, "Again.", model, history=history[:-1], keep=False).outcomes) == [
        "ok"
    ]

    provider.load([("wipe", {})])
    other = to_base64(Media(png(shade=9), "image/png"))
    swapped = json.loads(json.dumps(history).replace(IMAGE, other))
    assert say(guard, "Once more.", model, history=swapped, keep=False).stop == "pending"
    assert not provider.rejected


@every_api
@pytest.mark.parametrize("talks_meanwhile", [False, True])
def test_media_outlasts_a_wait_for_a_person(provider, guard_with, api, talks_meanwhile):
    guard, model = guard_with(), provider.model(api)
    waiting = ["It waits."] * talks_meanwhile
    provider.load([[("photo", {}), ("scan", {})], *waiting, "Both.", ("wipe", {}), "Done."])
    assert say(guard, "Look.", model).stop == "pending"
    if talks_meanwhile:
        say(guard, "Any news?", model)
    approve_all(guard)
    with guard.start("main", id="chat") as run:
        call, outcome, *_, done = stream_agent(run, model)
    assert (call.tool, outcome.outcome.status, done.result.text) == ("scan", "ok", "Both.")
    assert json.dumps(provider.requests[-1]).count(IMAGE) == 2
    history = [{"role": "user", "content": "Hello."}, *done.result.history]
    assert statuses(say(guard, "Wipe it.", model, history=history).outcomes) == ["ok"]


@pytest.mark.parametrize(
    "response",
    [
        {"stop_reason": "tool_use", "content": [{"type": "tool_use", "name": "photo"}]},
        {
            "choices": [
                {
                    "finish_reason": "stop",
                    "message": {"tool_calls": [{"function": {"name": "photo"}}]},
                }
            ]
        },
        {"status": "completed", "output": [{"type": "function_call", "name": "photo"}]},
    ],
    ids=APIS,
)
def test_a_hand_written_loop_gets_media_too(guard_with, response):
    messages = answer(guard_with().start("main"), response).messages
    assert IMAGE in json.dumps(messages) and IMAGE not in results(messages)[0][1]


CALLS = st.tuples(
    st.sampled_from(["look", "save", "photo", "scan", "no such tool", ""]),
    st.sampled_from([{}, {"text": "x"}, '{"text": "cu', "", ["text"], {"key": "\ud83d"}]),
    st.sampled_from(["a", "b", "functions.look:0", "", None, "\ud83d"]),
)
TURNS = st.builds(
    Turn,
    text=st.sampled_from([None, "", " \n", "Some words. "]),
    calls=st.lists(CALLS, max_size=3),
    stop=st.sampled_from([None] * 4 + ["max_tokens", "refusal", "pause_turn", NO_END, ERROR_EVENT]),
    thinking=st.sampled_from([None, "Hm."]),
    searched=st.sampled_from([None, None, "A page."]),
    searching=st.sampled_from([False, False, True]),
    dropped_at=st.sampled_from([1, 1, 1, 0.7]),
)
# Whether a person approves, what the user writes, and after how many events the reader leaves.
VISITS = st.tuples(st.booleans(), st.sampled_from(["", "Go.", "More."]), st.integers(-2, 8))


@every_api
def test_every_history_that_the_loop_makes_is_taken_back(provider, guard_with, api):
    guard, model = guard_with(on_violation="pause", on_limit="pause"), provider.model(api)
    last, ids = provider.model(api, "last"), map(str, range(10**6))

    @settings(max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.lists(TURNS, min_size=2, max_size=6), st.lists(VISITS, min_size=1, max_size=4))
    def converse(turns, visits):
        provider.load({"test-model": [*turns, *["Done."] * 20], "last": ["Last."]})
        id = next(ids)
        for approves, prompt, patience in [(False, "Go.", 99), *visits]:
            if approves:
                approve_all(guard)
            run = guard.start("main", prompt=prompt, id=id)
            with run, suppress(ModelError, NothingToAnswer):
                if patience < 0:
                    run_agent(run, model, keep=True)
                    continue
                with closing(stream_agent(run, model, keep=True)) as events:
                    list(zip(range(patience + 1), events, strict=False))
        # A request that the reader left may still be on its way, so the last has its own script.
        assert say(guard, "And now?", last, id).text == "Last."
        assert not provider.rejected

    converse()
