import asyncio
import sys

import pytest
from agents import (
    Agent,
    OpenAIProvider,
    RunHooks,
    Runner,
    RunState,
    SQLiteSession,
    WebSearchTool,
    function_tool,
    handoff,
    tool_namespace,
)
from agents.mcp import MCPServerStdio
from agents.sandbox import SandboxAgent
from pydantic import BaseModel
from support.frameworks import Script, openai_model
from support.mcp import server_command
from support.project import read, write
from support.providers import Provider, Turn

from bitjang import Denied, PolicyError
from bitjang.adapters.openai_agents import OpenAIAgentsGuard

PAY = ("pay", {"amount": 1}, "c1")
TOOLS = {"pay": write(args={"amount": {"number": {"max": 5}}})}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    return pay


def agent(script, *tools, name="main", **options):
    return Agent(name, tools=list(tools), model=openai_model(script), **options)


@pytest.mark.parametrize("link", [lambda target: target, handoff], ids=["agent", "handoff"])
def test_an_agent_that_is_handed_off_to_is_in_the_same_run(adapter, project, pay, paid, link):
    billing = agent(Script(PAY, ("pay", {"amount": 9}, "c2")), function_tool(pay), name="billing")
    triage = agent(Script(("transfer_to_billing", {}, "c0")), handoffs=[link(billing)])
    billing.handoffs.append(triage)
    with pytest.raises(Denied, match="amount"):
        adapter(OpenAIAgentsGuard, TOOLS).run_sync(triage, "Go.")
    assert paid == [1] and not project.records()[0]["tainted"]
    assert len({record["run"] for record in project.records(None)}) == 1


def test_a_streamed_run_is_guarded_and_its_hooks_still_run(adapter, pay):
    script, seen = Script([PAY, ("wipe", {}, "c2")]), []
    guard = adapter(OpenAIAgentsGuard, TOOLS, agent={"on_violation": "continue"})

    class Hooks(RunHooks):
        async def on_tool_start(self, context, agent, tool):
            seen.append(tool.name)

        async def on_tool_end(self, context, agent, tool, result):
            seen.append(result)

    async def main():
        result = guard.run_streamed(agent(script, function_tool(pay)), "Go.", hooks=Hooks())
        async for _ in result.stream_events():
            pass
        return result.final_output

    assert asyncio.run(main()) == "Done."
    assert seen == ["pay", script.text("c1")] and "may not call 'wipe'" in script.text("c2")


@pytest.mark.parametrize("restored", ["in memory", "wrapped", "bare"])
def test_a_run_state_resumes_under_the_guard_or_not_at_all(adapter, project, pay, paid, restored):
    script, guard = Script(PAY), adapter(OpenAIAgentsGuard, TOOLS)
    asking = agent(script, function_tool(pay, needs_approval=True))

    async def main():
        state = (await guard.run(asking, "Go.")).to_state()
        if restored != "in memory":
            owner = guard.wrap(asking) if restored == "wrapped" else asking
            state = await RunState.from_json(owner, state.to_json())
        state.approve(state.get_interruptions()[0])
        await guard.run(asking, state)

    if restored == "bare":
        with pytest.raises(Exception, match="restored without its guard"):
            asyncio.run(main())
        assert not paid
    else:
        asyncio.run(main())
        assert paid == [1] and script.text("c1").startswith("<tool_output")
        assert [(r["status"], r["tainted"]) for r in project.records()] == [("ok", True)]


def test_the_sdks_own_timeout_cannot_repeat_a_write(adapter, project, paid):
    @function_tool(timeout=0.5)
    async def pay(amount: int) -> str:
        paid.append(amount)
        await asyncio.Event().wait()

    script = Script(PAY, ("pay", {"amount": 1}, "c2"))
    adapter(OpenAIAgentsGuard, TOOLS).run_sync(agent(script, pay), "Go.")
    assert paid == [1] and project.records()[-1]["cause"] == "unknown_effect"


def test_a_history_that_the_provider_keeps_taints(adapter, project, pay):
    guard = adapter(OpenAIAgentsGuard, TOOLS)
    guard.run_sync(agent(Script(PAY), function_tool(pay)), "Go.", previous_response_id="resp_1")
    assert project.records()[0]["tainted"]


def test_an_mcp_servers_tools_are_guarded(adapter, project):
    tools = project.file("served.py", "def add(a: int): return a + 1\ndef wipe(): pass")
    script, guard = Script(("add", {"a": 1}, "c1")), adapter(OpenAIAgentsGuard, {"add": read("a")})
    params = {"command": sys.executable, "args": server_command(tools)[1:]}

    async def main():
        async with MCPServerStdio(params, client_session_timeout_seconds=60) as server:
            await guard.run(agent(script, mcp_servers=[server]), "Go.")

    asyncio.run(main())
    assert list(script.requests[0].tools) == ["add"] and '"2"' in script.text("c1")
    assert [record["status"] for record in project.records()] == ["ok"]


def test_an_mcp_servers_error_meets_no_requirement(adapter, project):
    tools = project.file("served.py", "def verify(pin: int): return 1 / pin\ndef pay(): pass")
    entries = {"verify": read("pin"), "pay": write(requires={"id": {"call": "verify"}})}
    calls = ("verify", {"pin": 0}), ("pay", {}), ("verify", {"pin": 1}), ("pay", {})
    script = Script(*((*call, f"c{number}") for number, call in enumerate(calls)))
    params, seen = {"command": sys.executable, "args": server_command(tools)[1:]}, []

    async def main():
        async with MCPServerStdio(
            params,
            client_session_timeout_seconds=60,
            custom_data_extractor=lambda result: seen.append(result.tool_name),
        ) as server:
            guard = adapter(OpenAIAgentsGuard, entries)
            await guard.run(agent(script, mcp_servers=[server]), "Go.")

    asyncio.run(main())
    assert [record["status"] for record in project.records()] == ["error", "denied", "ok", "ok"]
    assert seen == ["verify", "verify", "pay"]


def test_what_cannot_be_guarded_is_refused(adapter, pay):
    guard = adapter(OpenAIAgentsGuard, {"helper": read("input")})
    with pytest.raises(PolicyError, match=r"'web_search'.*cannot be guarded"):
        guard.run_sync(agent(Script(), WebSearchTool()), "Go.")
    helper = agent(Script(), function_tool(pay)).as_tool("helper", "Helps.")
    with pytest.raises(PolicyError, match="has tools of its own"):
        guard.run_sync(agent(Script(), helper), "Go.")
    with pytest.raises(TypeError, match="not with the SDK's `Runner`"):
        Runner.run_sync(guard.wrap(agent(Script())), "Go.")


def test_an_agent_without_tools_may_be_a_tool(adapter):
    helper = agent(Script("Bonjour."), name="french").as_tool("helper", "Translates.")
    script = Script(("helper", {"input": "Hello."}, "c1"))
    adapter(OpenAIAgentsGuard, {"helper": read("input")}).run_sync(agent(script, helper), "Go.")
    assert '"Bonjour."' in script.text("c1")


def test_a_sessions_history_taints_and_only_its_new_message_vouches(adapter, project):
    def send(to: str) -> str:
        return "sent"

    guard = adapter(OpenAIAgentsGuard, {send: write(args={"to": {"vouched": "email"}})})
    session = SQLiteSession("chat")
    for n, (prompt, to) in enumerate(["aa", "bb", "ca"]):
        script = Script(("send", {"to": f"{to}@corp.example"}, f"c{n}"))
        mailer = agent(script, function_tool(send))
        guard.run_sync(mailer, f"Mail {prompt}@corp.example", session=session)
    session.close()
    assert [(r["status"], r["tainted"]) for r in project.records()] == [
        ("ok", False),
        ("ok", True),
        ("pending", True),
    ]


def test_an_agent_that_gets_its_tools_later_may_not_be_a_tool(adapter):
    helper = SandboxAgent("coder", model=openai_model(Script())).as_tool("helper", "Codes.")
    guard = adapter(OpenAIAgentsGuard, {"helper": read("input")})
    with pytest.raises(PolicyError, match="has tools of its own"):
        guard.run_sync(agent(Script(), helper), "Go.")


def test_two_tools_cannot_share_an_entry(adapter, pay):
    tools = [
        tool_namespace(name=name, description="A bank.", tools=[function_tool(pay)])[0]
        for name in ("test", "live")
    ]
    with pytest.raises(PolicyError, match="two tools are called 'pay'"):
        adapter(OpenAIAgentsGuard, TOOLS).run_sync(agent(Script(), *tools), "Go.")


@pytest.mark.parametrize(("sent", "asks"), [({}, 1), ({"amount": "4"}, 1), ({"amount": 1}, 0)])
def test_the_sdks_own_approval_judges_the_checked_values(adapter, paid, sent, asks):
    async def is_large(context, args, id):
        return args.get("amount", 0) > 2

    @function_tool(needs_approval=is_large)
    def pay(amount: int = 5) -> None:
        paid.append(amount)

    guard = adapter(OpenAIAgentsGuard, TOOLS)
    result = guard.run_sync(agent(Script(("pay", sent, "c1")), pay), "Go.")
    assert (len(result.interruptions), len(paid)) == (asks, 1 - asks)
    if asks:
        state = result.to_state()
        state.approve(*result.interruptions)
        guard.run_sync(result.last_agent, state)
    assert paid == [int(sent.get("amount", 5))]


def test_a_resumed_state_names_its_run_from_its_own_context(adapter, project, pay, paid):
    guard = adapter(OpenAIAgentsGuard, TOOLS, id=lambda context: context["chat"])
    asking = agent(Script(PAY), function_tool(pay, needs_approval=True))
    state = guard.run_sync(asking, "Go.", context={"chat": "r1"}).to_state()
    state.approve(state.get_interruptions()[0])
    guard.run_sync(asking, state)
    assert paid == [1] and [(r["run"], r["tainted"]) for r in project.records()] == [("r1", False)]


def test_no_call_waits_for_one_that_a_person_is_asked_about(adapter, pay, paid, patient):
    tip = function_tool(lambda: "tipped", name_override="tip", needs_approval=True)
    script = Script([("tip", {}, "a"), PAY], [("tip", {}, "b"), ("pay", {"amount": 2}, "c2")])
    guard = adapter(OpenAIAgentsGuard, {**TOOLS, "tip": write()})
    result = guard.run_sync(agent(script, tip, function_tool(pay)), "Go.")
    assert paid == [1]
    state = result.to_state()
    state.reject(*result.interruptions, always_reject=True)
    assert guard.run_sync(result.last_agent, state).final_output == "Done." and paid == [1, 2]


@pytest.mark.parametrize("given", ["agent", "config", "name"])
def test_a_call_that_was_cut_off_is_refused_and_put_to_nobody(adapter, project, pay, given):
    with Provider([Turn(calls=[PAY], stop="max_tokens"), "Done."]) as provider:
        client = provider.client("openai", asynchronous=True)
        models = OpenAIProvider(openai_client=client, use_responses=False)
        model = models.get_model("test-model")
        config = {"model_provider": models, "model": model if given == "config" else None}
        asking = agent(Script(), function_tool(pay, needs_approval=True))
        asking.model = model if given == "agent" else "test-model"
        result = adapter(OpenAIAgentsGuard, TOOLS).run_sync(asking, "Go.", run_config=config)
    assert not result.interruptions
    assert [record["cause"] for record in project.records()] == ["cut_off"]


def test_a_write_whose_result_fails_validation_is_not_repeated(adapter, project, pay, paid):
    class Receipt(BaseModel):
        number: int

    script = Script(PAY, ("pay", {"amount": 1}, "c2"))
    typed = function_tool(pay, output_type=Receipt)
    adapter(OpenAIAgentsGuard, TOOLS).run_sync(agent(script, typed), "Go.")
    assert paid == [1] and [each["status"] for each in project.records()] == ["error", "pending"]
