"""Every adapter prices a turn as genai-prices reads the provider's response."""

import pytest
from genai_prices import extract_usage
from support import frameworks
from support.frameworks import FRAMEWORKS, Served

CACHED = {"cached_tokens": 99_000, "cache_write_tokens": 0}
HOUR = {"ephemeral_1h_input_tokens": 40_000, "ephemeral_5m_input_tokens": 10_000}
# For each API: the mock's method that makes a response, how to read one, the model and the usage.
APIS = {
    "anthropic": ("_message", "anthropic", "default", "claude-haiku-4-5", {
        "input_tokens": 1_000, "output_tokens": 100, "cache_read_input_tokens": 49_000,
        "cache_creation_input_tokens": 50_000, "cache_creation": HOUR,
    }),
    "openai": ("_completion", "openai", "chat", "gpt-4o", {
        "prompt_tokens": 100_000, "completion_tokens": 100, "total_tokens": 100_100,
        "prompt_tokens_details": CACHED,
    }),
    "responses": ("_response", "openai", "responses", "gpt-4o", {
        "input_tokens": 100_000, "output_tokens": 100, "total_tokens": 100_100,
        "input_tokens_details": CACHED, "output_tokens_details": {"reasoning_tokens": 0},
    }),
}  # fmt: skip


@pytest.mark.parametrize(
    ("name", "api"), [(name, api) for name, each in FRAMEWORKS.items() for api in each.apis]
)
def test_cached_tokens_have_their_own_prices(adapter, project, provider, monkeypatch, name, api):
    method, maker, flavour, model, usage = APIS[api]
    framework, build = FRAMEWORKS[name], getattr(provider, method)
    monkeypatch.setattr(frameworks, "MODEL", model)
    monkeypatch.setattr(provider, method, lambda *args: build(*args) | {"usage": dict(usage)})
    provider.load(["Done."])
    served = Served(provider, api, streamed=framework.asynchronous)
    framework.run(adapter(framework.guard, {}), [], served)
    read = extract_usage({"model": model, "usage": usage}, provider_id=maker, api_flavor=flavour)
    [turn] = project.records("turn")
    assert turn["cost"] == pytest.approx(float(read.calc_price().total_price))
    assert turn["input_tokens"] == 100_000 and turn["cache_read_tokens"] >= 49_000
