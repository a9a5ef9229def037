"""With `interrupt=True`, a pending call pauses the framework, and resuming it makes the call."""

import asyncio
import pickle
import time
from concurrent.futures import thread
from contextlib import suppress
from pathlib import Path

import pytest
from support import frameworks
from support.clock import Clock
from support.frameworks import Script
from support.paused import PAUSING, tools_in
from support.project import read, write
from support.providers import Provider

from bitjang import ApprovalError, Denied, Guard

pytestmark = pytest.mark.usefixtures("patient")
ASKS = {"number": {"ask_above": 100}}
TOOLS = {"pay": write(args={"amount": ASKS}), "look": read(), "peek": read(approval="always")}
VOUCHED = write(args={"amount": {"vouched": "sum"}})


def pay(amount, id):
    return "pay", {"amount": amount}, id


@pytest.fixture(params=PAUSING)
def kind(request):
    return PAUSING[request.param]


@pytest.fixture
def chat(adapter, project, kind):
    def chat(*turns, tools=TOOLS, **options):
        guard = adapter(kind.framework.guard, tools, id="chat", interrupt=True, **options)
        return kind(guard, tools_in(project.folder), Script(*turns))

    return chat


@pytest.fixture
def done(project):
    return project.file("done").read_text


def decide(chat, how="approve", **options):
    for each in chat.guard.approvals.list():
        getattr(chat.guard.approvals, how)(each.id, by="kim", **options)


def test_an_approved_call_is_made_once_with_no_help_from_the_model(chat, done, project):
    chat = chat([pay(1, "c1"), pay(500, "c2"), pay(2, "c3")])
    saved = chat.start()
    assert chat.answer is None and len(chat.script.requests) == 1 and done() == "1 2 "
    [request] = chat.guard.approvals.list()
    assert chat.requests in ([request.id], None)
    decide(chat)
    for _ in range(2):
        chat.resume(saved)
        assert chat.answer == "Done." and done() == "1 2 500 "
        assert "paid" in chat.script.text("c2")
    # Nothing that the framework did on the way has failed, or was taken for outside text.
    assert {each["status"] for each in project.records()} == {"ok", "pending"}


def test_the_frameworks_own_approval_is_not_enough(chat, done, kind):
    chat = chat(pay(500, "c1"))
    saved = chat.start()
    if kind.raises_if_undecided:
        with pytest.raises(ApprovalError, match="has not been decided"):
            chat.resume(saved)
    else:
        saved = chat.resume(saved)
    assert chat.answer is None and len(chat.script.requests) == 1 and done() == ""
    assert len(chat.guard.approvals.list()) == 1
    decide(chat)
    chat.resume(saved)
    assert chat.answer == "Done." and done() == "500 "


def test_the_model_is_told_of_a_rejection(chat, done):
    chat = chat(pay(500, "c1"))
    saved = chat.start()
    decide(chat, "reject", note="Offer a voucher.")
    chat.resume(saved)
    assert chat.answer == "Done." and done() == ""
    assert "Offer a voucher." in chat.script.text("c1")


def test_the_model_is_told_of_a_request_that_expired(chat, done, monkeypatch):
    clock, chat = Clock(monkeypatch), chat(pay(500, "c1"))
    saved = chat.start()
    clock.advance(2 * 86_400)
    chat.resume(saved)
    assert done() == "" and "expired" in chat.script.text("c1")


def test_approved_calls_keep_their_order_and_a_read_is_made_once_too(chat, done):
    chat = chat([pay(313, "c1"), ("peek", {}, "c2"), pay(400, "c3")])
    saved = chat.start()
    assert len(chat.guard.approvals.list()) == 3
    decide(chat)
    chat.resume(saved)
    chat.resume(saved)
    assert chat.answer == "Done." and done() == "313 peeked 400 "


@pytest.mark.parametrize("kind", ["LangGraph-sync"], indirect=True)
def test_an_interrupt_drops_no_call_whose_thread_is_slow_to_start(chat, done, monkeypatch):
    run = thread._WorkItem.run

    def late(item):
        given = getattr(item.fn, "args", ())
        if any(isinstance(each, dict) and each.get("id") == "c2" for each in given):
            time.sleep(0.5)
        run(item)

    monkeypatch.setattr(thread._WorkItem, "run", late)
    chat([pay(500, "c1"), pay(1, "c2")]).start()
    assert done() == "1 "


def test_a_slow_call_beside_a_pending_one_is_not_cut_short(chat, done, project):
    chat([pay(500, "c1"), pay(13, "c2")]).start()
    assert [each["status"] for each in project.records()] == ["pending", "ok"]


# The OpenAI Agents SDK itself refuses an id that it has seen.
@pytest.mark.parametrize("kind", [n for n in PAUSING if "OpenAI" not in n], indirect=True)
def test_a_later_call_with_the_same_id_is_a_new_question(chat, done):
    chat = chat(pay(500, "c1"), pay(500, "c1"))
    saved = chat.start()
    decide(chat)
    chat.resume(saved)
    assert chat.answer is None and done() == "500 " and len(chat.guard.approvals.list()) == 1


def test_a_question_that_depends_on_an_earlier_call_of_the_turn_pauses_too(chat, done):
    tools = {"pay": write("amount", totals=[{"sum": "amount", "max": 500, "ask_above": 100}])}
    chat = chat([pay(13, "c1"), pay(90, "c2")], tools=tools)
    saved = chat.start()
    assert chat.answer is None and done() == "13 "
    decide(chat)
    chat.resume(saved)
    assert done() == "13 90 "


def test_what_is_said_while_a_call_waits_cannot_let_it_through(chat, done, project):
    chat = chat(("look", {}, "c1"), pay(500, "c2"), tools=TOOLS | {"pay": VOUCHED})
    saved = chat.start()
    with Guard(project.policy, tools_in(project.folder)) as guard:
        guard.start("main", id="chat", prompt="Never pay 500.")
    with suppress(ApprovalError):
        chat.resume(saved)
    assert chat.answer is None and done() == ""


def test_resuming_is_no_prompt_that_would_end_a_pause(adapter, project, kind, done):
    options = {"id": "chat", "interrupt": True, "agent": {"on_violation": "pause"}}
    guard = adapter(kind.framework.guard, TOOLS, **options)
    chat = kind(guard, tools_in(project.folder), Script(pay(500, "c1")))
    saved = chat.start()
    decide(chat)
    with Guard(project.policy, tools_in(project.folder)) as other:
        assert other.start("main", id="chat").call("unlisted", {}).status == "denied"
    with pytest.raises(Denied):
        chat.resume(saved)
    assert done() == ""


def test_other_calls_do_not_pause(chat, done):
    turns = [("pay", '{"amount": 1', "c1"), ("pay", {"amount": "x"}, "c2"), ("look", {}, "c3")]
    chat = chat(turns, pay(500, "c4"), approver=lambda *asked: True)
    chat.start()
    assert chat.answer == "Done." and done() == "500 " and "Not run" in chat.script.text("c1")


@pytest.mark.parametrize(
    "kind", ["LangChain-sync", "PydanticAI-sync", "OpenAIAgents-sync"], indirect=True
)
def test_another_process_resumes(chat, done, project, kind):
    chat = chat(pay(500, "c1"))
    (project.folder / "saved").write_bytes(pickle.dumps(chat.start()))
    decide(chat)
    code = f"""
        import pathlib, pickle, sys
        sys.path.insert(0, {str(Path(__file__).parents[1])!r})
        from support import frameworks, paused

        kind = paused.PAUSING[{kind.name!r}]
        with kind.framework.guard("policy.yaml", "main", id="chat", interrupt=True) as guard:
            chat = kind(guard, paused.tools_in(pathlib.Path()), frameworks.Script())
            chat.resume(pickle.loads(pathlib.Path("saved").read_bytes()))
        print(chat.answer)
        """
    assert project.python(code) == "Done." and done() == "500 "


def test_it_needs_a_named_run(adapter, project, kind):
    with pytest.raises(ValueError, match="named run"):
        adapter(kind.framework.guard, TOOLS, interrupt=True)
    guard = adapter(kind.framework.guard, TOOLS, interrupt=True, id=lambda context: None)
    with pytest.raises(ValueError, match="named run"):
        kind(guard, tools_in(project.folder), Script()).start()


def test_empty_arguments_pause_the_openai_sdk_only_for_a_pending_call(adapter, project):
    from agents import Agent, function_tool

    guard = adapter(frameworks.OpenAIAgents(False).guard, TOOLS, id="chat", interrupt=True)
    provider = project.enter_context(Provider([[("look", ""), ("peek", "")], "Done."]))
    model = frameworks.real_openai_model(frameworks.Served(provider, "responses"))
    agent = Agent("main", tools=list(map(function_tool, tools_in(project.folder))), model=model)

    async def main():
        state = (await guard.run(agent, "Go.")).to_state()
        [interruption], [request] = state.get_interruptions(), await guard.approvals.alist()
        assert interruption.name == request.tool == "peek"
        state.approve(interruption)
        with pytest.raises(ApprovalError):
            async for _ in guard.run_streamed(agent, state).stream_events():
                pass
        await guard.approvals.aapprove(request.id, by="kim")
        return await guard.run(agent, state)

    assert asyncio.run(main()).final_output == "Done."
    assert [each["tool"] for each in project.records("intent")] == ["look", "peek"]


def test_anthropics_runner_cannot_pause(adapter):
    with pytest.raises(TypeError, match="cannot pause"):
        adapter(frameworks.Anthropic(False).guard, TOOLS, id="chat", interrupt=True)
