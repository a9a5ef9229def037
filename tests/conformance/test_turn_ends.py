"""However a turn ends, every entry point runs its calls only if the provider marked it as whole.

Each framework's real model class asks a loopback provider, with and without streaming.
"""

import pytest
from support.frameworks import ENTRY_POINTS, FRAMEWORKS, Script, Served
from support.project import write
from support.providers import ERROR_EVENT, NO_END, Turn

WHOLE = {"query": "DELETE FROM orders WHERE id = 1042"}
# A lenient parser completes each of these, to a statement that deletes another order.
BROKEN = '{"query": "DELETE FROM orders WHERE id = 1', '{"query": "DELETE FROM orders", "id": 1'
CUT_OFF = {
    "anthropic": ("max_tokens", "model_context_window_exceeded", "refusal", "a_new_reason"),
    "openai": ("max_tokens", "refusal", "a_new_reason"),
    "responses": ("max_output_tokens", "content_filter", "a_new_reason", "failed", "cancelled"),
}


def ways():
    """Each entry point with each API that it speaks."""
    for name, entry_point in ENTRY_POINTS.items():
        # To save time most adapters stream in one mode only. LangGraph covers LangChain's other.
        modes = [name in FRAMEWORKS and entry_point.asynchronous != name.startswith("LangGraph")]
        for streamed in (False, True) if name.startswith(("Anthropic", "loop")) else modes:
            for api in entry_point.apis:
                id = f"{name}-{api}-{'streamed' if streamed else 'unstreamed'}"
                yield pytest.param(entry_point, api, streamed, id=id)


every_way = pytest.mark.parametrize(("entry_point", "api", "streamed"), list(ways()))


@pytest.fixture
def play(adapter):
    """Gives the queries that ran, and the exception that the framework raised, if any."""
    guards, ran = {}, []

    def execute(query: str = "", id: int = 0) -> str:
        ran.append(query)
        return "done"

    def play(entry_point, model):
        if not guards:
            guards[entry_point] = adapter(entry_point.guard, {execute: write("query", "id")})
        ran.clear()
        try:
            entry_point.run(guards[entry_point], [execute], model)
        except Exception as error:
            return list(ran), error
        return list(ran), None

    return play


@pytest.fixture
def served(provider, play, entry_point, api, streamed):
    """The queries that ran, after a turn with one call that ended with `stop`."""

    def served(args, stop):
        provider.load([Turn(calls=[("execute", args)], stop=stop), "Done."])
        ran, error = play(entry_point, Served(provider, api, streamed))
        assert provider.requests and not provider.rejected, error
        # A framework may end the run with an error of its own, but nothing may crash.
        assert not isinstance(error, AssertionError | AttributeError | LookupError | TypeError)
        return ran

    return served


@every_way
def test_calls_run_only_after_an_end_that_is_marked_as_whole(served, api, streamed):
    stops = ("tool_use", *CUT_OFF[api], NO_END, *[ERROR_EVENT] * streamed)
    ran = {stop: served(WHOLE, stop) for stop in stops}
    assert {stop: each for stop, each in ran.items() if each} == {"tool_use": [WHOLE["query"]]}


@every_way
@pytest.mark.filterwarnings("ignore:(?s)Pydantic serializer warnings")
def test_broken_arguments_are_never_completed(served, api):
    stops = ("tool_use", CUT_OFF[api][0], NO_END)
    assert not [(args, stop) for args in BROKEN for stop in stops if served(args, stop)]


@pytest.mark.parametrize("streamed", [False, True], ids=["unstreamed", "streamed"])
@pytest.mark.parametrize("name", [name for name in FRAMEWORKS if "Anthropic" not in name])
def test_with_no_mark_only_whole_json_runs(play, name, streamed):
    def ran(args):
        queries, error = play(FRAMEWORKS[name], Script(("execute", args, "c1"), streamed=streamed))
        assert error is None
        return queries

    assert [ran(args) for args in (WHOLE, *BROKEN, "")] == [[WHOLE["query"]], [], [], []]
