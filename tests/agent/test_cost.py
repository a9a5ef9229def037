"""A turn costs what genai-prices reads from its response."""

import pytest
from genai_prices import extract_usage
from support.project import read

from bitjang._policyfile.prices import cost_of
from bitjang._runtime.guard import services_of

CHAT = {
    "prompt_tokens": 100_000,
    "completion_tokens": 100,
    "prompt_tokens_details": {"cached_tokens": 99_000},
}
RESPONSES = {
    "input_tokens": 100_000,
    "output_tokens": 100,
    "input_tokens_details": {"cached_tokens": 99_000},
}
FOR_AN_HOUR = {
    "input_tokens": 10,
    "output_tokens": 100,
    "cache_creation_input_tokens": 50_000,
    "cache_read_input_tokens": 9_000,
    "cache_creation": {"ephemeral_1h_input_tokens": 50_000, "ephemeral_5m_input_tokens": 0},
    "server_tool_use": {"web_search_requests": 2},
}
HAIKU = "claude-haiku-4-5"


def look():
    return "found"


@pytest.fixture
def policy(project):
    prices = {"openai:own": {"input": "2 USD", "output": "10 USD", "cache_read": "1 USD"}}
    guard = project.guard({look: read()}, top={"prices": prices})
    return services_of(guard).policy


@pytest.mark.parametrize(
    ("label", "provider", "flavour", "usage"),
    [
        ("openai:gpt-4o", "openai", "chat", CHAT),
        ("openai-responses:gpt-4o", "openai", "responses", RESPONSES),
        (f"anthropic:{HAIKU}", "anthropic", "default", FOR_AN_HOUR),
        ("openai:gemini-2.5-pro", "google", "chat", CHAT),
    ],
)
def test_the_cost_is_that_of_the_whole_response(policy, label, provider, flavour, usage):
    body = {"model": label.partition(":")[2], "usage": usage}
    expected = extract_usage(body, provider_id=provider, api_flavor=flavour).calc_price()
    for model in (label, body["model"]):
        cost = cost_of(policy, model, 0, 0, response=body)
        assert cost == pytest.approx(float(expected.total_price))


def test_an_sdks_object_is_read_too(policy):
    from openai.types.chat import ChatCompletion

    response = ChatCompletion.construct(usage=CHAT)
    assert cost_of(policy, "gpt-4o", 100_000, 100, response=response) == pytest.approx(0.12725)


def test_tokens_that_the_top_level_counts_leave_out_are_billed(policy):
    compaction = {"type": "compaction", "input_tokens": 9_000, "output_tokens": 900}
    last = {"input_tokens": 1_000, "output_tokens": 100}
    usage = last | {"iterations": [compaction, last | {"type": "message"}]}
    compacted = cost_of(policy, HAIKU, 1_000, 100, response={"usage": usage})
    assert compacted == pytest.approx(cost_of(policy, HAIKU, 10_000, 1_000))
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 1_010}
    thought = cost_of(policy, "gemini-2.5-pro", 10, 5, response={"usage": usage})
    assert thought == pytest.approx(cost_of(policy, "gemini-2.5-pro", 10, 1_000))


def test_the_policys_own_price_takes_the_cached_tokens_from_the_response(policy):
    cost = cost_of(policy, "openai-responses:own", 100_000, 100, response={"usage": RESPONSES})
    assert cost == pytest.approx(0.102)


@pytest.mark.parametrize(
    "response",
    [
        object(),
        {"usage": None},
        {"usage": {"prompt_tokens": "many", "prompt_tokens_details": 3}},
        {"usage": {"input_tokens": -1, "output_tokens": 1.5, "iterations": [None]}},
    ],
    ids=["no response", "no usage", "wrong types", "wrong numbers"],
)
def test_a_response_that_cannot_be_read_leaves_the_counts(policy, response):
    plain = cost_of(policy, "gpt-4o", 1_000, 100)
    assert cost_of(policy, "gpt-4o", 1_000, 100, response=response) == plain
