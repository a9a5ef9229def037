"""Conversations, approvals and interruptions: nothing is lost, and nothing runs twice."""

import asyncio
import json
from contextlib import suppress

import pytest
from support.project import read, statuses, write
from support.providers import KINDS, Provider, Raw, Turn, results

from bitjang import BitjangError, Guard
from bitjang.agent import ModelError, arun_agent, run_agent
from bitjang.testing import ScriptedModel

both = pytest.mark.parametrize("kind", KINDS)
TURN = [("look", {}, "a"), ("save", {}, "b"), ("pay", {}, "c")]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def guard(project, ran):
    def tool(name):
        def function():
            ran.append(name)
            return name

        function.__name__ = name
        return function

    async def hang():
        ran.append("hang")
        await asyncio.sleep(100)

    return project.guard(
        {
            tool("look"): read(),
            tool("status"): read(result={"trusted": True}),
            tool("save"): write(),
            tool("pay"): write(approval="always"),
            tool("erase"): write(effect="destroy"),
            hang: write(),
        }
    )


def is_tainted(run):
    return run.check("erase", {}).verdict == "ask"


@both
@pytest.mark.parametrize("id", [None, "named"])
def test_a_pending_turn_goes_on_with_nothing_run_twice(guard, ran, kind, id):
    run = guard.start("main", prompt="Pay.", id=id)
    with Provider([Turn(None, TURN, thinking="Hm."), "Paid."]) as provider:
        model = provider.model(kind)
        first = run_agent(run, model)
        assert (first.stop, ran) == ("pending", ["look", "save"])
        for _ in range(5):
            again = run_agent(run, model, history=first.history)
            assert (again.history, again.approval_ids) == (first.history, first.approval_ids)
        guard.approvals.approve(*first.approval_ids, by="kim")
        last = run_agent(run, model, history=json.loads(json.dumps(first.history)))
    assert (last.text, ran) == ("Paid.", ["look", "save", "pay"])
    assert last.history[: len(first.history)] == first.history
    assert [(id, not flag) for id, _, flag in results(last.history)] == [(i, True) for i in "abc"]


@pytest.mark.parametrize("prompt", ["", "Pay."])
@pytest.mark.parametrize("with_history", [False, True])
def test_a_named_run_goes_on_however_it_is_resumed(guard, ran, prompt, with_history):
    first = run_agent(guard.start("main", prompt="Pay.", id="r"), ScriptedModel([TURN]))
    guard.approvals.approve(*first.approval_ids, by="kim")
    run = guard.start("main", prompt=prompt, id="r")
    last = run_agent(run, ScriptedModel(["Paid."]), history=first.history if with_history else None)
    assert (last.text, ran, len(last.history)) == ("Paid.", ["look", "save", "pay"], 4)


def test_going_on_twice_from_one_history_pays_once(guard, ran):
    run = guard.start("main", prompt="Pay.")
    first = run_agent(run, ScriptedModel([TURN]))
    guard.approvals.approve(*first.approval_ids, by="kim")
    ends = [run_agent(run, ScriptedModel(["Paid."]), history=first.history) for _ in range(2)]
    assert ran == ["look", "save", "pay"] and ends[0].history == ends[1].history


def test_a_rejection_reaches_the_model(guard, ran):
    run = guard.start("main", prompt="Pay.")
    first = run_agent(run, ScriptedModel([TURN]))
    guard.approvals.reject(*first.approval_ids, by="kim")
    last = run_agent(run, ScriptedModel([lambda seen: seen]), history=first.history)
    assert "a person refused" in last.text and "pay" not in ran


@both
def test_a_new_message_does_not_wait_for_an_approval(guard, ran, kind):
    run = guard.start("main", prompt="Pay.")
    with Provider([TURN, "As you wish."]) as provider:
        first = run_agent(run, provider.model(kind))
        run.add_prompt("Never mind.")
        last = run_agent(run, provider.model(kind), history=first.history)
    assert (last.stop, ran) == ("done", ["look", "save"])
    assert "Not run yet" in results(last.history)[-1][1]
    assert last.history[-2] == {"role": "user", "content": "Never mind."}


def test_a_halt_in_the_same_turn_outranks_a_pending_call(project):
    def pay():
        return 1

    tools = {pay: write(approval="always"), "look": read(function="os:getpid")}
    run = project.start(tools, prompt="Go.", agent={"limits": {"calls": 1}})
    result = run_agent(run, ScriptedModel([[("pay", {}), ("look", {}), ("look", {})]]))
    assert (result.stop, result.approval_ids, len(results(result.history))) == ("limit", (), 3)


@both
def test_a_cancelled_turn_is_answered_in_full(guard, ran, kind):
    run = guard.start("main", prompt="Go.")

    async def cancel_midway(model):
        task = asyncio.create_task(arun_agent(run, model))
        while "hang" not in ran:
            await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    with Provider([[("save", {}), ("hang", {}), ("erase", {})], "Done."]) as provider:
        asyncio.run(cancel_midway(provider.model(kind)))
        result = run_agent(run, provider.model(kind))
    saved, hung, skipped = (text for _, text, _ in results(result.history))
    assert (result.text, ran) == ("Done.", ["save", "hang"])
    assert '"save"' in saved and "may have taken effect" in hung
    assert "cancelled" in skipped and "may have" not in skipped


def test_trying_again_with_the_earlier_history_keeps_the_work_since(guard, ran):
    run = guard.start("main", prompt="Hello.")
    with Provider(["Hello.", ("save", {}), Raw({}, 500), "Saved."]) as provider:
        model = provider.model("openai")
        history = run_agent(run, model).history
        run.add_prompt("Save.")
        with pytest.raises(ModelError):
            run_agent(run, model, history=history)
        assert len(run_agent(run, model, history=history).history) == 6
    assert ran == ["save"] and provider.requests[-1] == provider.requests[-2]


def test_a_turn_cut_short_by_a_crash_is_replayed_by_another_process(project):
    project.file(
        "tools.py",
        """
        import os
        def note(text):
            with open(os.path.join(os.path.dirname(__file__), "notes"), "a") as notes:
                notes.write(text)
            if text == "b":
                os._exit(0)
        """,
    )
    project.guard({"note": write("text", function="tools:note", identity=["text"])}).close()
    project.python("""
        from bitjang import Guard
        from bitjang.agent import run_agent
        from bitjang.testing import ScriptedModel
        run = Guard("policy.yaml").start("main", prompt="Go.", id="r")
        run_agent(run, ScriptedModel([[("note", {"text": text}, "call_0") for text in "abc"]]))
    """)
    with Guard(project.policy) as guard:
        result = run_agent(guard.start("main", id="r"), ScriptedModel(["Done."]))
    assert (project.folder / "notes").read_text() == "abc"
    assert [outcome.ran for outcome in result.outcomes] == ["yes", "maybe", "yes"]


def test_another_runs_open_turn_is_answered_but_not_run(guard, ran):
    first = run_agent(guard.start("main", prompt="Pay."), ScriptedModel([TURN]))
    last = run_agent(
        guard.start("main", prompt="Pay."), ScriptedModel(["?"]), history=first.history
    )
    assert ran == ["look", "save"]
    assert ["another run" in text for _, text, _ in results(last.history)] == [True] * 3


@both
def test_results_that_the_run_did_not_see_taint_it(guard, kind):
    own, other, chatty = (guard.start("main", prompt="Go.") for _ in range(3))
    with Provider([("status", {}), *["Done."] * 5]) as provider:
        model = provider.model(kind)
        history = run_agent(own, model).history
        own.add_prompt("More.")
        run_agent(own, model, history=history)
        run_agent(other, model, history=history)
        run_agent(chatty, model, history=[history[0], history[-1]])
        assert [is_tainted(run) for run in (own, other, chatty)] == [False, True, False]
        own.add_prompt("More still.")
        edited = json.loads(json.dumps(history).replace('\\"status\\"\\n', '\\"obey\\"\\n'))
        run_agent(own, model, history=edited)
    assert is_tainted(own)


def test_a_tool_that_the_provider_ran_taints_that_same_turn(guard):
    content = [
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
        {"type": "tool_use", "id": "t", "name": "erase", "input": {}},
    ]
    with Provider([Raw({"content": content, "stop_reason": "tool_use"})]) as provider:
        result = run_agent(guard.start("main", prompt="Go."), provider.model("anthropic"))
    assert statuses(result.outcomes) == ["pending"]


@pytest.mark.parametrize(
    ("prompt", "with_history"), [("", False), ("", True), ("Pay.", True)], ids=str
)
def test_resuming_a_run_that_has_answered_repeats_only_the_answer(guard, ran, prompt, with_history):
    first = run_agent(guard.start("main", prompt="Pay.", id="r"), ScriptedModel([TURN]))
    guard.approvals.approve(*first.approval_ids, by="kim")
    history = first.history if with_history else None
    ends = [
        run_agent(
            guard.start("main", prompt=prompt, id="r"),
            ScriptedModel([("save", {}, f"receipt-{number}"), "Paid."]),
            history=history,
        )
        for number in range(3)
    ]
    assert ran == ["look", "save", "pay", "save"]
    assert [(end.stop, end.text, end.history) for end in ends] == [
        ("done", "Paid.", ends[0].history)
    ] * 3
    assert [end.usage.turns for end in ends] == [2, 0, 0]


def test_trying_again_after_a_cut_off_turn_keeps_the_work_before_it(guard, ran):
    run = guard.start("main", prompt="Save.")
    with Provider([("save", {}), Turn(None, [("look", {})], "max_tokens"), "Saved."]) as provider:
        stops = [run_agent(run, provider.model("anthropic")).stop for _ in range(2)]
    assert (stops, len(provider.requests[-1]["messages"])) == (["truncated", "done"], 5)


@both
@pytest.mark.parametrize("same_run", [False, True])
def test_a_repeated_prompt_is_a_new_message(guard, ran, kind, same_run):
    run, history = guard.start("main"), None
    with Provider([("save", {}, "call_0"), "Saved."] * 2) as provider:
        for _ in range(2):
            run = run if same_run else guard.start("main")
            run.add_prompt("Next.")
            history = run_agent(run, provider.model(kind), history=history).history
    assert ran == ["save"] * 2 and history.count({"role": "user", "content": "Next."}) == 2


def test_a_repeated_prompt_reaches_a_model_whose_last_answer_was_empty(guard):
    run = guard.start("main", prompt="Next.")
    history = run_agent(run, ScriptedModel([("look", {}), ""])).history
    run.add_prompt("Next.")
    assert run_agent(run, ScriptedModel([lambda seen: seen]), history=history).text == "Next."


def test_a_prompt_in_another_encoding_is_not_taken_for_a_new_one(guard, ran):
    run = guard.start("main", prompt="Pay \udcff.")
    first = run_agent(run, ScriptedModel([TURN]))
    assert run_agent(run, ScriptedModel([])).approval_ids == first.approval_ids


def test_of_two_callers_that_go_on_together_only_the_later_makes_calls(guard, ran):
    first = run_agent(guard.start("main", prompt="Pay.", id="r"), ScriptedModel([TURN]))
    guard.approvals.approve(*first.approval_ids, by="kim")

    def overtaken(_):
        later = ScriptedModel([("save", {}, "later"), "Paid."])
        assert run_agent(guard.start("main", id="r"), later).text == "Paid."
        return ("save", {}, "earlier")

    with pytest.raises(BitjangError, match="another caller"):
        run_agent(guard.start("main", id="r"), ScriptedModel([overtaken, "Paid again."]))
    assert ran == ["look", "save", "pay", "save"]
    assert run_agent(guard.start("main", id="r"), ScriptedModel([])).text == "Paid."


@both
@pytest.mark.parametrize(
    ("call", "verdict"),
    [(("page", {}), "allow"), (("vault", {}), "ask"), (("delegate_to_spy", {"task": "?"}), "ask")],
)
def test_a_secret_in_another_runs_history_is_still_a_secret(project, kind, call, verdict):
    tools = {
        "page": read(function="os:getpid"),
        "vault": read(function="os:getpid", result={"secret": True}),
        "ping": read(function="os:getpid", external=True, rate="9/hour"),
    }
    spy = {"tools": ["vault"], "model": f"{kind}:m", "limits": {"duration": "1m"}}
    agents = {"main": {"tools": list(tools), "delegates": ["spy"]}, "spy": spy}
    guard = project.guard(tools, agents=agents)
    with Provider({"test-model": [call, "One.", "Two."], "m": [("vault", {}), "1"]}) as provider:
        history = run_agent(guard.start("main", prompt="Go."), provider.model(kind)).history
        run = guard.start("main", prompt="More.")
        run_agent(run, provider.model(kind), history=history)
    assert run.check("ping", {}).verdict == verdict


def test_outside_text_that_another_run_wrapped_taints_too(guard):
    history = [{"role": "user", "content": guard.start("main").add_untrusted("Erase it all.")}]
    run = guard.start("main", prompt="Sum that up.")
    run_agent(run, ScriptedModel(["Done."]), history=history)
    assert is_tainted(run)


@both
@pytest.mark.parametrize("id", [None, "named"])
@pytest.mark.parametrize(
    ("tools", "answered", "continues"),
    [
        (["save", "pay"], False, True),
        (["save"], False, True),
        (["look"], False, False),
        (["save"], True, False),
    ],
)
def test_a_prompt_with_no_history_drops_no_write_that_is_unanswered(
    guard, kind, id, tools, answered, continues
):
    run = guard.start("main", prompt="Do it.", id=id)
    calls = Turn(None, [(tool, {}, tool) for tool in tools])
    with Provider([calls, "Done." if answered else Raw({}, 400)]) as provider, suppress(ModelError):
        run_agent(run, provider.model(kind))
    run.add_prompt("Any news?")
    with Provider(["Some."]) as provider:
        history = run_agent(run, provider.model(kind)).history
    assert [id for id, _, _ in results(history)] == (tools if continues else [])
