"""What each provider needs, and what servers that speak its API really send."""

import json

import pytest
from support import streams
from support.project import read, statuses, write
from support.providers import APIS, KEY, Provider, Raw, Turn, history_of

from bitjang._wire import anthropic, openai, responses, schemas
from bitjang.adapters.messages import answer
from bitjang.agent import (
    AnthropicModel,
    ModelError,
    OpenAIModel,
    OpenAIResponsesModel,
    run_agent,
    stream_agent,
)

every_api = pytest.mark.parametrize("api", APIS)


def streamed(run, model, **options):
    return [*stream_agent(run, model, **options)][-1].result


both_ways = pytest.mark.parametrize("go", [run_agent, streamed])


@pytest.fixture(scope="module")
def server():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(server):
    yield server
    assert not server.rejected


@pytest.fixture
def start(project):
    def look(key: str = "", tags: list = ()) -> str:
        return f"the value of {key}"

    def start(**agent):
        return project.start({look: read("key", "tags")}, prompt="Go.", agent=agent)

    return start


def refusal(message):
    return Raw({"error": {"message": message}}, 400)


def test_anthropics_cache_is_on_unless_it_is_turned_off_or_refused(provider, start):
    provider.load(["A.", "B.", "C.", refusal("cache_control: not permitted"), "D.", "E."])
    client, model = provider.client("anthropic"), provider.model("anthropic")
    run_agent(start(), model)
    run_agent(start(), AnthropicModel(client, "m", cache_control=None))
    run_agent(start(model_options={"cache_control": None}), model)
    assert [run_agent(start(), model).text for _ in range(2)] == ["D.", "E."]
    asked = ["cache_control" in request for request in provider.requests]
    assert asked == [True, False, False, True, False, False]


def test_a_cached_turn_is_billed_as_one(provider, start, project):
    details = {"prompt_tokens_details": {"cached_tokens": 99_000}}
    usage = {"prompt_tokens": 100_000, "completion_tokens": 100, **details}
    choice = {"finish_reason": "stop", "message": {"content": "Hi."}}
    response = {"model": "gpt-4o", "choices": [choice], "usage": usage}
    provider.load([Raw(response)])
    assert round(run_agent(start(), provider.model("openai", "gpt-4o")).usage.cost, 3) == 0.127
    answer(start(), response)
    turns = [(round(t["cost"], 3), t["cache_read_tokens"]) for t in project.records("turn")]
    assert turns == [(0.127, 99_000)] * 2


def test_a_cap_is_sent_under_every_name_that_the_server_takes(provider, start):
    unsupported = refusal("'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    unknown = refusal("extra_forbidden: max_completion_tokens")
    provider.load(["A.", "B.", unsupported, "C.", unknown, "D.", unsupported, unknown])
    client = provider.client("openai")
    for name in ("llama3.2", "gpt-5", "alias", "mistral-small"):
        run_agent(start(), OpenAIModel(client, name, max_tokens=100))
    with pytest.raises(ModelError, match="extra_forbidden"):
        run_agent(start(), OpenAIModel(client, "strict", max_tokens=100))
    old, new = {"max_tokens": 100}, {"max_completion_tokens": 100}
    caps = [{k: v for k, v in each.items() if k.startswith("max_")} for each in provider.requests]
    assert caps == [old | new, new, old | new, new, old | new, old, old | new, new]


@pytest.mark.parametrize(
    ("api", "expected"),
    [
        ("anthropic", {"max_tokens": 30_000, "output_config": {"effort": "low"}}),
        ("openai", {"max_tokens": 30_000, "reasoning_effort": "low"}),
        (
            "responses",
            {"max_output_tokens": 30_000, "reasoning": {"effort": "low"}, "store": False},
        ),
    ],
)
def test_an_agents_options_are_put_into_the_words_of_its_api(provider, start, api, expected):
    provider.load(["A.", "B."])
    options, model = {"max_tokens": 30_000, "reasoning_effort": "low"}, provider.model(api)
    assert run_agent(start(model_options=options), model).text == "A."
    assert expected.items() <= provider.requests[0].items()
    run_agent(start(model="other:model", model_options=options), model)
    assert "30000" in (sent := json.dumps(provider.requests[1])) and '"low"' not in sent
    with pytest.raises(ModelError, match="the loop sets `tools`"):
        run_agent(start(model_options={"tools": []}), model)


def test_the_provider_is_never_left_to_keep_the_history(provider):
    for option in ("store", "previous_response_id", "conversation"):
        with pytest.raises(TypeError, match=f"sets `{option}` itself"):
            OpenAIResponsesModel(provider.client("openai"), "m", **{option: "x"})


@every_api
@both_ways
def test_a_turn_that_is_cut_off_while_thinking_is_not_sent_back(provider, start, api, go):
    provider.load([Turn(thinking="Let me th", stop="max_tokens"), "Yes."])
    run = start()
    assert go(run, provider.model(api)).stop == "truncated"
    run.add_prompt("Go on.")
    assert go(run, provider.model(api), keep=True).text == "Yes."
    assert "Let me th" not in json.dumps(provider.requests[-1])


@both_ways
def test_ids_and_fields_go_back_as_they_came(provider, start, go):
    call = ("look", '{ "key":"a" }', "functions.look:0")
    provider.load([Turn("So.", [call], thinking=""), "Done."] * 2)
    go(start(), provider.model("openai", "deepseek-chat"))
    said = history_of(provider.requests[-1])[2]
    [sent] = said["tool_calls"]
    assert (sent["function"]["arguments"], sent["id"], said["reasoning_content"]) == (*call[1:], "")

    provider.load([Turn("So.", [call], thinking="sealed"), "Done."])
    go(start(), provider.model("responses"))
    _, reasoning, message, sent, _ = history_of(provider.requests[-1])
    assert (reasoning["encrypted_content"], message["phase"]) == ("sealed", "commentary")
    assert (sent["arguments"], sent["call_id"]) == call[1:] and sent["id"]


def test_a_call_that_is_not_finished_does_not_run_in_a_response_that_is(start):
    call = {"type": "function_call", "name": "look", "arguments": "{}", "call_id": "c"}
    turn = answer(start(), {"status": "completed", "output": [call | {"status": "incomplete"}]})
    assert (turn.stop, statuses(turn.outcomes)) == ("truncated", ["invalid"])


@every_api
@both_ways
def test_an_error_that_comes_with_http_200_is_told(provider, start, api, go):
    error = {"error": {"message": f"No credit is left for {KEY}.\x1b[2J"}}
    provider.load([Raw(error)])
    with pytest.raises(ModelError, match=r"No credit is left for \[key\]\.\\x1b"):
        go(start(), provider.model(api))
    with pytest.raises(ValueError, match="No credit is left"):
        answer(start(), error)


def test_a_server_that_cannot_stream_still_gives_its_text(provider, start):
    provider.load([Raw({"choices": [{"finish_reason": "stop", "message": {"content": "Hi."}}]})])
    said, done = stream_agent(start(), provider.model("openai"))
    assert said.text == done.result.text == "Hi."


def piece(arguments, name=None, **keys):
    return {"function": {"name": name, "arguments": arguments}, **keys}


A, B = '{"key": "a"}', '{"key": "b"}'
CHUNKINGS = {
    "no index": [piece(A[:4], "look", id="1"), piece(A[4:]), piece(B, "look", id="2")],
    "no index and no id": [piece(A, "look"), piece(B[:4], "look"), piece(B[4:])],
    "one index for all": [piece(A, "look", id="1", index=0), piece(B, "look", id="2", index=0)],
    "interleaved, with the id and the name repeated": [
        piece(part, "look", id=str(index), index=index)
        for index, part in [(0, A[:4]), (1, B[:4]), (0, A[4:]), (1, B[4:])]
    ],
}


@pytest.mark.parametrize("chunking", CHUNKINGS)
def test_calls_are_joined_however_a_server_cuts_them(provider, start, chunking):
    deltas = [{"role": "assistant", "tool_calls": [each]} for each in CHUNKINGS[chunking]]
    choices = [*({"delta": delta} for delta in deltas), {"finish_reason": "tool_calls"}]
    chunks = [
        {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": count}}
        for count, choice in enumerate(choices)
    ]
    provider.load([Raw(streams.encode(chunks), 200, "text/event-stream"), Turn("Ok.", usage=None)])
    result = streamed(start(), provider.model("openai"))
    assert [each.value for each in result.outcomes] == ["the value of a", "the value of b"]
    assert (result.usage.input_tokens, result.usage.output_tokens) == (7, len(deltas))


def test_a_stream_that_goes_on_past_its_stop_reason_needs_another(provider, start, project):
    choices = [
        {"delta": {"tool_calls": [piece(A, "look", id="1")]}, "finish_reason": "tool_calls"},
        {"delta": {"tool_calls": [piece("", "look", id="2")]}},
    ]
    chunks = [{"choices": [choice]} for choice in choices]
    provider.load([Raw(streams.encode(chunks), 200, "text/event-stream")])
    with pytest.raises(ModelError, match="broke off"):
        streamed(start(), provider.model("openai"))
    assert not project.records()


@pytest.mark.parametrize(
    ("api", "response"),
    [
        ("anthropic", {"stop_reason": "end_turn", "content": [{"type": "output_text"}]}),
        ("responses", {"status": "completed", "output": [{"type": ""}]}),
    ],
)
def test_a_turn_that_no_history_could_hold_is_the_models_error(provider, start, api, response):
    provider.load([Raw(response), "Hi."])
    run, model = start(), provider.model(api)
    with pytest.raises(ModelError, match="not in the format") as raised:
        run_agent(run, model)
    assert run_agent(run, model, history=raised.value.history).text == "Hi."


def test_a_choice_at_a_schemas_root_is_offered_as_one_object():
    by_id = {"properties": {"id": {"type": "integer"}, "hidden": {}}, "required": ["id", "hidden"]}
    schema = {
        "properties": {"id": {}, "name": {"type": "string"}},
        "anyOf": [{"$ref": "#/$defs/ById"}, {"required": ["name"]}],
        "$defs": {"ById": by_id},
    }
    flat = schemas.flat(schema)
    assert flat["properties"] == {
        "id": {"anyOf": [{"type": "integer"}]},
        "name": {"type": "string"},
    }
    assert flat["description"] == "Give one of these groups: id; name."
    for format in (anthropic, openai, responses):
        [tool] = format.tools([{"name": "t", "description": "", "input_schema": schema}])
        offered = tool.get("input_schema") or tool.get("function", tool)["parameters"]
        assert offered == flat and "anyOf" not in offered


def test_a_parameter_whose_name_is_refused_is_offered_under_another(provider, project):
    def call(request):
        [name] = request["tools"][0]["input_schema"]["properties"]
        return [("find", {name: "new"}), ("find", {name: "all"})]

    def find(**named):
        return named

    provider.load([call, "Done."])
    tools = {find: write(args={"$filter": {"text": {"one_of": ["new"]}}})}
    run = project.start(tools, prompt="Go.", agent={"on_violation": "continue"})
    found, refused = run_agent(run, provider.model("anthropic")).outcomes
    assert (found.value, refused.status) == ({"$filter": "new"}, "denied")
