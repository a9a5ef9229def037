import json

import pytest
from anthropic import beta_tool
from anthropic.lib.tools import ToolError
from support.project import write
from support.providers import Provider, Raw, Turn, results

from bitjang import PolicyError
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

    guard = adapter(AnthropicGuard, {"pay": write("amount")})

    def start(provider, **params):
        fixed = {"tools": [pay], "messages": [{"role": "user", "content": "Go."}]} | params
        client = provider.client("anthropic")
        return guard.tool_runner(client, model="test-model", max_tokens=99, thread=False, **fixed)

    return start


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


def test_the_sdks_tool_error_is_final(start, project):
    with Provider([("pay", {"amount": 13}, "c1"), "Done."]) as provider:
        start(provider).until_done()
    ((_, text, is_error),) = results(provider.requests[1]["messages"])
    assert is_error and "no funds" in text and project.records()[0]["ran"] == "yes"


def streamed(block, delta, stop):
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
    return Raw("".join(lines).encode())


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
