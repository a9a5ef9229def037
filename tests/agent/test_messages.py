"""`bitjang.adapters.messages`, in a loop written by hand."""

import asyncio
import itertools

import pytest
from support.project import statuses, write
from support.providers import KINDS, Provider, Turn, results

from bitjang.adapters.messages import aanswer, answer, anthropic_tools, openai_tools

both = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture
def saved():
    return []


@pytest.fixture
def guard(project, saved):
    def save(number: int):
        saved.append(number)

    rule = {"number": {"number": {"max": 100, "ask_above": 10}}}
    return project.guard(
        {save: write(args=rule)}, agent={"limits": {"iterations": 3, "tokens": 999}}
    )


def ask(provider, kind, run, messages):
    client = provider.client(kind)
    if kind == "openai":
        return client.chat.completions.create(model="m", tools=openai_tools(run), messages=messages)
    tools = anthropic_tools(run)
    return client.messages.create(model="m", max_tokens=99, tools=tools, messages=messages)


def loop(kind, run, script, answer=answer):
    messages = [{"role": "user", "content": "Go."}]
    with Provider(script) as provider:
        while True:
            turn = answer(run, ask(provider, kind, run, messages))
            messages += turn.messages
            if turn.stop:
                return turn, messages


@both
@pytest.mark.parametrize("answer", [answer, lambda *args: asyncio.run(aanswer(*args))])
def test_a_hand_written_loop_finishes_a_task(guard, project, saved, kind, answer):
    call = ("save", {"number": "1"}, "a")
    turn, messages = loop(kind, guard.start("main"), [[call, call, ("save", [])], "Done."], answer)
    assert (turn.stop, turn.text, saved) == ("done", "Done.", [1])
    assert len(results(messages)) == 3
    assert [each["input_tokens"] for each in project.records("turn")] == [100, 100]


@both
@pytest.mark.parametrize(
    ("script", "stop", "written"),
    [
        ([("save", {"number": 101})], "halted", []),
        ([("save", {"number": 11})], "pending", []),
        ([Turn(None, [("save", {"number": 1})], "max_tokens")], "truncated", []),
        ([("save", {"number": number}) for number in range(3)], "limit", [0, 1, 2]),
    ],
)
def test_it_says_when_to_stop(guard, saved, kind, script, stop, written):
    turn, messages = loop(kind, guard.start("main"), script)
    assert (turn.stop, saved, len(results(messages))) == (stop, written, len(script))


def test_an_id_reused_by_a_later_response_is_no_replay(guard, saved):
    loop("openai", guard.start("main"), itertools.repeat(("save", {"number": 1}, "call_0")))
    assert saved == [1, 1, 1]


@both
def test_answering_a_response_again_runs_only_what_was_pending(guard, saved, kind):
    run = guard.start("main")
    with Provider([[("save", {"number": 1}), ("save", {"number": 50})]]) as provider:
        response = ask(provider, kind, run, [{"role": "user", "content": "Go."}])
    guard.approvals.approve(answer(run, response).outcomes[1].approval_id, by="kim")
    turn = answer(run, response.model_dump())
    assert (turn.stop, statuses(turn.outcomes), saved) == (None, ["ok", "ok"], [1, 50])


def test_what_is_no_response_is_refused(guard):
    with pytest.raises(TypeError, match="a whole Message"):
        answer(guard.start("main"), iter([]))
    with pytest.raises(ValueError, match="not in the format"):
        answer(guard.start("main"), {"choices": []})
