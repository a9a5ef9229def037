import ast
import asyncio
import json
from pathlib import Path

import pytest
from anthropic import beta_tool
from anthropic.lib.tools import ToolError
from support.project import read, write
from support.providers import Provider, Raw, Turn, results

from bitjang import Denied, PolicyError, adapters
from bitjang.adapters.anthropic import AnthropicGuard

PAY = ("pay", {"amount": 1}, "c1")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def start(adapter, paid):
    @beta_tool
    def pay(amount: int) -> str:
        paid.append(amount)
        if amount == 13:
            raise ToolError("no funds")
        return "paid"

    tools = {"pay": write("amount"), "tip": write(args={"amount": {"number": {"max": 5}}})}
    guard = adapter(AnthropicGuard, tools, agent={"on_violation": "continue"})

    def start(provider, guard=guard, asynchronous=False, **params):
        fixed = {"tools": [pay], "messages": [{"role": "user", "content": "Go."}]} | params
        client = provider.client("anthropic", asynchronous=asynchronous)
        return guard.tool_runner(client, model="test-model", max_tokens=99, thread=False, **fixed)

    return start


@pytest.fixture
def tip(paid):
    @beta_tool
    def tip(amount: int) -> str:
        paid.append(amount)
        return "tipped"

    return tip


def test_asking_for_a_turns_results_runs_its_calls_once(start, project, paid):
    with Provider([PAY, "Done."]) as provider:
        runner, answers = start(provider), []
        for message in runner:
            if answer := runner.generate_tool_call_response():
                assert answer == runner.generate_tool_call_response()
                runner.append_messages(message, answer)
                answers.append(answer)
    assert paid == [1] and len(project.records()) == 1
    assert results(provider.requests[1]["messages"]) == results(answers)


def test_calls_from_a_turn_that_was_cut_off_do_not_run(start, project, paid):
    with Provider([Turn(calls=[PAY], stop="max_tokens")]) as provider:
        assert start(provider).until_done().stop_reason == "max_tokens"
    assert not paid and project.records()[0]["cause"] == "cut_off"


def test_leaving_the_loop_runs_nothing_more(start, paid):
    with Provider([PAY]) as provider:
        runner = start(provider)
        next(runner)
        runner.close()
        assert not list(runner)
    assert not paid


def test_leaving_an_async_loop_runs_nothing_more(start, paid):
    async def leave(runner):
        await anext(runner)
        await runner.close()
        return [message async for message in runner]

    with Provider([PAY]) as provider:
        assert not asyncio.run(leave(start(provider, asynchronous=True)))
    assert not paid


def test_the_sdks_tool_error_is_final(start, project):
    with Provider([("pay", {"amount": 13}, "c1"), "Done."]) as provider:
        start(provider).until_done()
    ((_, text, is_error),) = results(provider.requests[1]["messages"])
    assert is_error and "no funds" in text and project.records()[0]["ran"] == "yes"


def streamed(block, delta, stop, length=None):
    """With a `length`, the stream just ends after that many events."""
    usage = {"input_tokens": 100, "output_tokens": 10}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "test-model"}
    events = {
        "message_start": {"message": {**message, "content": [], "usage": usage}},
        "content_block_start": {"index": 0, "content_block": block},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": stop}, "usage": usage},
        "message_stop": {},
    }
    lines = (f"event: {k}\ndata: {json.dumps({'type': k, **v})}\n\n" for k, v in events.items())
    return Raw("".join(list(lines)[:length]).encode())


def test_a_streamed_run_is_guarded(start, project, paid):
    use = {"type": "tool_use", "id": "c1", "name": "pay", "input": {}}
    script = [
        streamed(use, {"type": "input_json_delta", "partial_json": '{"amount": 1}'}, "tool_use"),
        streamed({"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}, "end_turn"),
    ]
    with Provider(script) as provider:
        texts = ["".join(stream.text_stream) for stream in start(provider, stream=True)]
    assert texts == ["", "Done."] and paid == [1]
    assert [record["input_tokens"] for record in project.records("turn")] == [100, 100]


@pytest.mark.parametrize(
    "params",
    [
        {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
        {"mcp_servers": [{"type": "url", "name": "x", "url": "http://127.0.0.1:9"}]},
    ],
)
def test_tools_that_the_provider_runs_are_refused(start, params):
    with Provider() as provider, pytest.raises(PolicyError, match="cannot be guarded"):
        start(provider, **params)


@pytest.fixture
def lenient(monkeypatch):
    """The loopback server does not know the system messages that change a run's tools."""
    monkeypatch.setattr("support.providers.check_anthropic", lambda body: None)


@pytest.mark.parametrize("eagerly", [False, True])
def test_a_tool_that_is_added_later_is_guarded(start, project, lenient, tip, paid, eagerly):
    def call(amount):
        use = {"type": "tool_use", "id": f"c{amount}", "name": "tip", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"amount": amount})}
        return streamed(use, delta, "tool_use")

    done = streamed({"type": "text", "text": ""}, {"type": "text_delta", "text": "."}, "end_turn")
    with Provider([call(500), call(2), done]) as provider:
        runner = start(provider, stream=True, run_tools_eagerly=eagerly)
        runner.add_tools(tip)
        runner.until_done()
    assert paid == [2] and [record["status"] for record in project.records()] == ["denied", "ok"]


@pytest.mark.parametrize("how", ["remove_tools", "set_messages_params"])
def test_a_tool_that_was_withdrawn_does_not_run(start, lenient, paid, how):
    with Provider([PAY, ("pay", {"amount": 2}, "c2"), "Done."]) as provider:
        runner = start(provider)
        next(runner)
        runner.generate_tool_call_response()
        if how == "remove_tools":
            runner.remove_tools("pay")
        else:
            runner.set_messages_params(lambda params: {**params, "tools": []})
        runner.until_done()
    assert paid == [1]


def test_new_params_keep_the_notice_and_bring_in_no_tool(start, tip):
    search = {"type": "web_search_20250305", "name": "web_search"}
    with Provider(["Done."]) as provider:
        runner = start(provider)
        for change in ({"tools": [tip]}, {"tools": [search]}, {"mcp_servers": [{"name": "x"}]}):
            with pytest.raises(PolicyError, match="cannot be guarded"):
                runner.set_messages_params(lambda params, change=change: params | change)
        with pytest.raises(PolicyError, match="cannot be guarded"):
            runner.add_tools(search)
        runner.set_messages_params(lambda params: params | {"system": "Be kind."})
        runner.set_messages_params(lambda params: params | {"max_tokens": 5})
        runner.until_done()
    kind, notice = provider.requests[0]["system"]
    assert kind["text"] == "Be kind." and "<tool_output>" in notice["text"]


def message(stop, *content, **fields):
    head = {"id": "m", "type": "message", "role": "assistant", "model": "test-model"}
    usage = {"input_tokens": 1, "output_tokens": 1}
    return Raw({**head, "content": content, "stop_reason": stop, "usage": usage, **fields})


def test_a_call_by_a_model_that_then_declined_does_not_run(start, project, lenient, paid):
    uses = [
        {"type": "tool_use", "id": f"c{n}", "name": "pay", "input": {"amount": n}} for n in (1, 2)
    ]
    hop = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
    hop["trigger"] = {"type": "refusal"}
    turn = message("tool_use", uses[0], hop, uses[1], incomplete_content=[])
    with Provider([turn, "Done."]) as provider:
        start(provider).until_done()
    assert paid == [2] and [record["ran"] for record in project.records()] == ["no", "yes"]
    assert [id for id, _, _ in results(provider.requests[1]["messages"])] == ["c2"]


def test_a_halted_run_does_not_go_on_after_a_compaction(start, adapter):
    guard = adapter(AnthropicGuard, {"pay": write("amount")}, agent={"limits": {"tokens": 1}})
    summary = message("compaction", {"type": "compaction", "content": "So far."})
    with Provider([summary]) as provider, pytest.raises(Denied, match="tokens"):
        start(provider, guard).until_done()


def test_a_result_vouches_though_the_sdk_wants_it_as_text(start, adapter, project):
    @beta_tool
    def find() -> str:
        return json.dumps({"address": "kim@corp.example"})

    @beta_tool
    def send(to: str) -> str:
        return "sent"

    entries = {
        "find": read(result={"vouches": {"address": "email"}}),
        "send": write(args={"to": {"vouched": "email"}}),
    }
    with Provider([("find", {}), ("send", {"to": "kim@corp.example"}), "Done."]) as provider:
        start(provider, adapter(AnthropicGuard, entries), tools=[find, send]).until_done()
    assert [(r["status"], r["tainted"]) for r in project.records()][1] == ("ok", True)


def test_max_iterations_may_equal_the_agents_limit(start, adapter, project, paid):
    guard = adapter(AnthropicGuard, {"pay": write("amount")}, agent={"limits": {"iterations": 2}})
    with Provider([PAY, ("pay", {"amount": 2}, "c2")]) as provider:
        assert start(provider, guard, max_iterations=2).until_done().stop_reason == "tool_use"
    assert paid == [1, 2] and not project.records("halt")


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    ("stop", "length"),
    [
        ("max_tokens", None),
        ("model_context_window_exceeded", None),
        ("end_turn", None),
        ("a_reason_of_the_future", None),
        (None, None),
        ("tool_use", 3),
        ("tool_use", 4),
    ],
)
def test_a_streamed_call_runs_only_after_the_stop_reason_tool_use(
    start, project, paid, stop, length, asynchronous
):
    use = {"type": "tool_use", "id": "c1", "name": "pay", "input": {}}
    # The SDK completes this to arguments that the tool would take.
    cut = {"type": "input_json_delta", "partial_json": '{"amount": 1, "no'}
    with Provider([streamed(use, cut, stop, length)]) as provider:
        runner = start(provider, asynchronous=asynchronous, stream=True, run_tools_eagerly=True)
        last = asyncio.run(runner.until_done()) if asynchronous else runner.until_done()
    assert last.content[0].input == {"amount": 1}
    assert not paid and [record["cause"] for record in project.records()] == ["cut_off"]


def payment(amount):
    return {"type": "tool_use", "id": f"c{amount}", "name": "pay", "input": {"amount": amount}}


@pytest.mark.parametrize(("token", "expected"), [("t", [1, 2]), (None, [2])])
def test_a_paused_turns_calls_run_only_if_that_turn_is_resumed(
    start, lenient, paid, token, expected
):
    details = token and {"type": "pause_turn", "resumption": {"type": "available", "token": token}}
    paused = message("pause_turn", payment(1), stop_details=details)
    with Provider([paused, message("tool_use", payment(2), id="m2"), "Done."]) as provider:
        runner = start(provider)
        next(runner), next(runner)
        assert not paid
        runner.until_done()
    answered = [id for id, _, _ in results(provider.requests[2]["messages"])]
    assert paid == expected and answered == [f"c{amount}" for amount in expected]


@pytest.mark.parametrize("limit", [2, 3])
def test_a_summary_counts_for_the_agents_limit_but_not_for_max_iterations(
    start, adapter, lenient, paid, limit
):
    agent = {"limits": {"iterations": limit}}
    guard = adapter(AnthropicGuard, {"pay": write("amount")}, agent=agent)
    summary = message("compaction", {"type": "compaction", "content": "So far."})
    with Provider([PAY, summary, ("pay", {"amount": 2}, "c2")]) as provider:
        runner = start(provider, guard, max_iterations=2)
        next(runner)
        runner.compact_before_next_turn()
        if limit == 3:
            assert runner.until_done().stop_reason == "tool_use"
        else:
            with pytest.raises(Denied, match="iterations"):
                runner.until_done()
    assert len(provider.requests) == limit


def private_names(node):
    """The private names that this piece of syntax takes from something other than `self`."""
    match node:
        case ast.Attribute(value, name) if ast.unparse(value) != "self":
            names = [name]
        case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(name), *_]):
            names = [name]
        case ast.ImportFrom(module, imported, 0):
            names = [*module.split("."), *(each.name for each in imported)]
        case ast.Import(imported):
            names = [part for each in imported for part in each.name.split(".")]
        case _:
            names = []
    return [name for name in names if name.startswith("_") and not name.endswith("__")]


def test_only_the_sdks_public_names_are_used():
    files = list(Path(adapters.__file__).parent.glob("*anthropic*.py"))
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    found = {name for node in nodes for name in private_names(node)}
    # `_replace` is a named tuple's public method.
    assert files and found <= {"_replace"}
