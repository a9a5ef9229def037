"""The loop, through both official SDKs, against a server as strict as the hosted ones."""

import asyncio
import itertools
import json
import socket

import anthropic
import openai
import pytest
from support.project import read, statuses, write
from support.providers import KEY, KINDS, Provider, Raw, Turn, results, system_of, tools_of

from bitjang import BitjangError
from bitjang.agent import AnthropicModel, ModelError, OpenAIModel, arun_agent, run_agent
from bitjang.testing import ScriptedModel

both = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture
def saved():
    return []


@pytest.fixture
def start(project, saved):
    def look(key: str) -> str:
        """Look something up."""
        return f"the value of {key}"

    def save(text: str) -> str:
        saved.append(text)
        return "saved"

    def broken():
        raise ValueError("no luck")

    def hidden():
        return "never"

    tools = {look: read("key"), save: write("text"), broken: read(), hidden: read()}

    def start(prompt="Go.", **agent):
        agent = {"tools": ["look", "save", "broken"], **agent}
        return project.start(tools, prompt=prompt, agent=agent)

    return start


def goes_on(provider, kind, run, history):
    """Whether the strict server takes this history back, after a trip through JSON."""
    run.add_prompt("And now?")
    result = run_agent(run, provider.model(kind), history=json.loads(json.dumps(history)))
    return result.text == "Yes." and result.history[: len(history)] == history


@both
@pytest.mark.parametrize("async_loop", [False, True])
@pytest.mark.parametrize("async_client", [False, True])
def test_either_function_finishes_a_task_with_either_client(
    start, project, saved, kind, async_loop, async_client
):
    script = [("look", {"key": "a"}, "id1"), ("save", {"text": "한글"}, "id2"), "Done."]
    run = start(instructions="Be brief.")
    with Provider(script) as provider:
        model = provider.model(kind, asynchronous=async_client)
        result = asyncio.run(arun_agent(run, model)) if async_loop else run_agent(run, model)
    assert (result.stop, result.text, result.reason, saved) == ("done", "Done.", "", ["한글"])
    assert (result.usage.turns, result.usage.input_tokens, result.usage.output_tokens) == (
        3,
        300,
        30,
    )
    assert [text for _, text, _ in results(result.history)] == [o.text for o in result.outcomes]
    assert [record["call_id"] for record in project.records()] == ["id1", "id2"]
    assert {record["model"] for record in project.records("turn")} == {f"{kind}:test-model"}
    for request in provider.requests:
        assert system_of(request) == f"Be brief.\n\n{run.system_notice}"
        assert tools_of(request) == ["look", "save", "broken"]


@both
def test_each_call_gets_one_result_and_failures_are_flagged(start, kind):
    calls = [
        ("look", {"key": "a"}, "a"),
        ("hidden", {}, "b"),
        ("broken", {}, "c"),
        ("look", {}, "d"),
    ]
    with Provider([calls, "Done."]) as provider:
        result = run_agent(start(on_violation="continue"), provider.model(kind))
    assert statuses(result.outcomes) == ["ok", "denied", "error", "invalid"]
    flags = [False, True, True, True] if kind == "anthropic" else [None] * 4
    sent = results(provider.requests[-1]["messages"])
    assert [(id, flag) for id, _, flag in sent] == list(zip("abcd", flags, strict=True))


@both
def test_a_violation_ends_the_loop_with_a_history_that_can_go_on(start, saved, kind):
    with Provider([[("save", {"text": "x"}), ("hidden", {})], "Yes."]) as provider:
        result = run_agent(start(), provider.model(kind))
        assert (result.stop, saved, len(provider.requests)) == ("halted", [], 1)
        assert "policy.yaml:" in result.reason and "hidden" in result.reason
        assert goes_on(provider, kind, start(), result.history)


@both
@pytest.mark.parametrize(
    ("reason", "stop"),
    [
        ("max_tokens", "truncated"),
        ("model_context_window_exceeded", "truncated"),
        ("something_new", "truncated"),
        ("refusal", "refused"),
    ],
)
def test_a_turn_that_was_cut_off_runs_nothing(start, project, saved, kind, reason, stop):
    run = start()
    run.add_untrusted("A page.")
    with Provider([Turn("I will", [("save", {"text": "half"})], reason), "Yes."]) as provider:
        result = run_agent(run, provider.model(kind))
        assert (result.stop, result.text, saved) == (stop, "I will", [])
        [record] = project.records()
        assert (record["ran"], record["cause"], record["tainted"]) == ("no", "cut_off", True)
        assert goes_on(provider, kind, run, result.history)
    assert saved == []


@pytest.mark.parametrize(
    ("kind", "reason", "stop", "written"),
    [
        ("anthropic", "end_turn", "done", []),
        ("anthropic", "stop_sequence", "done", []),
        ("anthropic", "schema_enforcement_failed", "refused", []),
        ("openai", "stop", "done", ["x"]),
    ],
)
def test_whether_calls_run_follows_the_providers_own_rule(
    start, saved, kind, reason, stop, written
):
    with Provider([Turn(None, [("save", {"text": "x"})], reason), "Done."]) as provider:
        assert run_agent(start(), provider.model(kind)).stop == stop
    assert saved == written


def test_a_paused_turn_is_sent_back_and_counts_as_an_iteration(start):
    with Provider(itertools.repeat(Turn("Hm.", stop="pause_turn"))) as provider:
        result = run_agent(start(limits={"iterations": 3}), provider.model("anthropic"))
    assert (result.stop, len(provider.requests)) == ("limit", 3)
    assert provider.requests[1]["messages"][-1]["role"] == "assistant"


def test_a_refusal_in_its_own_field_is_reported(start):
    choice = {"finish_reason": "stop", "message": {"content": None, "refusal": "I cannot."}}
    with Provider([Raw({"choices": [choice]})]) as provider:
        result = run_agent(start(), provider.model("openai"))
    assert (result.stop, result.text) == ("refused", "I cannot.")


@both
def test_the_model_is_never_asked_past_its_iterations(start, kind):
    script = (("look", {"key": str(number)}) for number in itertools.count())
    with Provider(script) as provider:
        result = run_agent(start(limits={"iterations": 4}), provider.model(kind))
    assert (result.stop, len(provider.requests)) == ("limit", 4)
    assert "limits.iterations" in result.reason


@both
@pytest.mark.parametrize("usage", [(900, 200), None])
def test_a_turn_past_the_token_limit_or_with_no_usage_runs_nothing(start, saved, kind, usage):
    with Provider([Turn(None, [("save", {"text": "x"})], usage=usage)]) as provider:
        result = run_agent(start(limits={"tokens": 1000}), provider.model(kind))
    assert (result.stop, saved, statuses(result.outcomes)) == ("limit", [], ["halted"])


def test_cached_input_counts(start):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 70, "output_tokens": 1}
    body = {"content": [], "stop_reason": "end_turn", "usage": usage}
    with Provider([Raw(body)]) as provider:
        assert run_agent(start(), provider.model("anthropic")).usage.input_tokens == 75


@both
def test_a_model_that_hangs_is_left_at_the_runs_duration(start, kind):
    with Provider([Turn("Late.", delay=100)]) as provider:
        model = provider.model(kind)
        result = run_agent(start(limits={"duration": "300ms"}), model)
    assert (result.stop, result.text) == ("limit", "")
    assert "duration" in result.reason


def test_thinking_goes_back_as_it_came(start):
    run = start()
    script = [
        Turn(None, [("look", {"key": "a"})], thinking="Hm."),
        Turn("Ok.", thinking="So."),
        "Yes.",
    ]
    with Provider(script) as provider:
        result = run_agent(run, provider.model("anthropic"))
        assert goes_on(provider, "anthropic", run, result.history)
    assert json.dumps(provider.requests[-1]["messages"]).count('"signature"') == 2


@both
@pytest.mark.parametrize(
    "turn",
    [
        Turn(""),
        Turn("half \ud83d"),
        Turn(" \n", [("look", {"key": "a"})]),
        ("save", '{"text": "cut'),
        ("save", ["text"]),
        ("save", {"text": float("nan")}),
        ("save", {"text": "\ud83d"}),
        ("functions.save now", {"text": "x"}),
        (None, {}),
        [("look", {"key": "a"}, None), ("look", {"key": "b"}, ""), ("look", {"key": "c"}, "x:0")],
    ],
    ids=ascii,
)
def test_a_malformed_turn_writes_nothing_and_the_conversation_goes_on(start, saved, kind, turn):
    run = start(on_violation="continue")
    with Provider([turn, "Yes.", "Yes."]) as provider:
        result = run_agent(run, provider.model(kind))
        assert (result.stop, saved) == ("done", [])
        assert goes_on(provider, kind, run, result.history)


@both
def test_an_id_repeated_in_one_turn_is_one_write_and_a_result_for_each(start, saved, kind):
    calls = [("save", {"text": text}, "same") for text in "aab"]
    with Provider([calls, "Done."]) as provider:
        result = run_agent(start(), provider.model(kind))
    assert saved == ["a", "b"]
    assert len({id for id, _, _ in results(result.history)}) == 3


@both
def test_an_id_reused_in_a_later_turn_is_no_replay(start, saved, kind):
    call, run = ("save", {"text": "ping"}, "call_0"), start()
    with Provider([call, call, "Done.", call, "Done."]) as provider:
        run_agent(run, provider.model(kind))
        run.add_prompt("Go.")
        run_agent(run, provider.model(kind))
    assert saved == ["ping"] * 3


@both
def test_an_agent_without_tools_is_sent_none(start, kind):
    with Provider(["Hello."]) as provider:
        assert run_agent(start(tools=[]), provider.model(kind)).text == "Hello."
    assert "tools" not in provider.requests[0]


@both
@pytest.mark.parametrize(
    ("failure", "words"),
    [
        (Raw({"error": {"message": f"busy,\n{KEY} \x1b[2J"}}, 529), "HTTP 529: busy, [key]"),
        (Raw(b"<html>\n" + b"x" * 5000, 502), "HTTP 502"),
        (Raw(b"<html>a login page</html>"), "not in the format"),
        (Raw({"choices": [], "content": None}), "not in the format"),
    ],
)
def test_a_providers_error_is_one_line_and_nothing_is_lost(start, saved, kind, failure, words):
    run = start()
    with Provider([("save", {"text": "x"}), failure, "Done."]) as provider:
        with pytest.raises(ModelError) as raised:
            run_agent(run, provider.model(kind))
        result = run_agent(run, provider.model(kind), history=raised.value.history)
    message = str(raised.value)
    assert isinstance(raised.value, BitjangError) and raised.value.__context__ is None
    assert words in message and KEY not in message and message.isprintable() and len(message) < 500
    assert (result.text, saved) == ("Done.", ["x"])
    assert provider.requests[2] == provider.requests[1]


@both
@pytest.mark.parametrize("key", ["sk-a-wrong-key", "sk-a-wrong-key\n"])
def test_a_bad_key_is_never_shown(start, kind, key):
    with Provider() as provider, pytest.raises(ModelError) as raised:
        run_agent(start(), provider.model(kind, api_key=key))
    assert "wrong-key" not in str(raised.value)
    assert key.endswith("\n") or f"{kind.upper()}_API_KEY" in str(raised.value)


def test_a_missing_key_names_its_variable(start, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    with Provider() as provider, pytest.raises(ModelError, match="set ANTHROPIC_API_KEY"):
        run_agent(start(), provider.model("anthropic", api_key=None))


def test_a_server_that_is_down_is_named(start):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        client = openai.OpenAI(base_url=f"http://{address}", api_key=KEY, max_retries=0, timeout=3)
        with pytest.raises(ModelError, match=f"no response from {address}"):
            run_agent(start(), OpenAIModel(client, "m"))


def test_options_reach_the_provider(start):
    with Provider(["A.", "B."]) as provider:
        thinking = {"type": "adaptive"}
        run_agent(start(), AnthropicModel(provider.client("anthropic"), "m", 99, thinking=thinking))
        run_agent(start(), OpenAIModel(provider.client("openai"), "m", max_tokens=7, temperature=0))
    first, second = provider.requests
    assert (first["max_tokens"], first["thinking"]) == (99, thinking)
    assert (second["max_completion_tokens"], second["temperature"]) == (7, 0)


def test_wrong_use_is_named(start):
    with Provider([("look", {"key": "a"}), "Done."]) as provider:
        client = anthropic.Anthropic(base_url=provider.url, api_key=KEY)
        run = start()
        history = run_agent(run, provider.model("openai")).history
        with pytest.raises(TypeError, match="`openai` package"):
            OpenAIModel(client, "m")
        with pytest.raises(TypeError, match="sets `stream` itself"):
            AnthropicModel(client, "m", stream=True)
        with pytest.raises(TypeError, match="a model is"):
            run_agent(start(), client)
        with pytest.raises(ValueError, match="in openai's format"):
            run_agent(start(), provider.model("anthropic"), history=history)
        with pytest.raises(ValueError, match="no new prompt"):
            run_agent(run, provider.model("openai"), history=history)
    with pytest.raises(ValueError, match="no new prompt"):
        run_agent(start(prompt=""), ScriptedModel([]))
    for bad in (
        "text",
        [1],
        [{}],
        {"role": "user"},
        [{"role": "user", "content": [1]}],
        [{"role": "assistant", "type": 1.5}],
        [{"role": "user", "content": [{"type": "tool_result"}], "tool_calls": ["a"]}],
        [object()],
    ):
        with pytest.raises(ValueError, match="a list of messages"):
            run_agent(start(), ScriptedModel([]), history=bad)


def test_a_script_that_runs_out_or_is_misspelt_says_so(start):
    with pytest.raises(ModelError, match="the script has no turn 2"):
        run_agent(start(), ScriptedModel([("look", {"key": "a"})]))
    with pytest.raises(ModelError, match=r"a call is \(tool, args\)"):
        run_agent(start(), ScriptedModel([["look", {}]]))
