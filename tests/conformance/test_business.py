"""Business rules, provided objects, pauses and reloads hold alike at every entry point."""

from contextlib import suppress
from typing import Annotated, Any

import pytest
from support.frameworks import ENTRY_POINTS, FRAMEWORKS, Script
from support.project import read, write

from bitjang import Ask, Denied, Refuse


class Ledger:
    """Neither JSON nor anything that pydantic knows."""

    def __init__(self):
        self.paid = []


def order(id: str):
    return {"id": id, "status": "open" if id == "B" else "delivered", "total": 100}


def refund(id: str, amount: int, ledger: Any):
    ledger.paid.append((id, amount))
    return "refunded"


def judge(call):
    assert isinstance(call.provided["books"], Ledger) and call.records["order"]
    return {13: Refuse("It is unlucky."), 7: Ask("Is it luck?")}.get(call.args["amount"], True)


REQUIRED = {"call": "order", "args": {"id": "$args.id"}, "result": {"status": "delivered"}}
REFUND = write(
    "id",
    args={"amount": {"number": {"min": 0}}, "ledger": {"provided": "books"}},
    requires={"order": REQUIRED},
    totals=[{"sum": "amount", "max": "$order.total"}],
    validator="judge",
)
TOOLS = {order: read("id"), refund: REFUND}


def pay(id, amount, call_id, **more):
    return "refund", {"id": id, "amount": amount, **more}, call_id


def statuses(project):
    return {record["call_id"]: record["status"] for record in project.records()}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_requirements_totals_a_validator_and_a_provided_object(adapter, project, name):
    entry_point, ledger, heard = ENTRY_POINTS[name], Ledger(), []
    options = {"provide": {"books": ledger}, "validators": {"judge": judge}}
    guard = adapter(entry_point.guard, TOOLS, on_pending=heard.append, **options)
    script = Script(
        pay("A", 1, "early"),
        [("order", {"id": "A"}, "a"), ("order", {"id": "B"}, "b"), pay("A", 60, "first")],
        [pay("B", 1, "unmet"), pay("A", 41, "past"), pay("A", 13, "refused")],
        [pay("A", 30, "second"), pay("A", 7, "asked")],
    )
    entry_point.run(guard, [order, refund], script)
    guard.close()
    assert statuses(project) == {
        **dict.fromkeys(["a", "b", "first", "second"], "ok"),
        **dict.fromkeys(["early", "unmet", "refused"], "denied"),
        "past": "limited",
        "asked": "pending",
    }
    assert ledger.paid == [("A", 60), ("A", 30)] and "unlucky" in script.text("refused")
    assert [each.args for each in heard] == [{"id": "A", "amount": 7}]
    assert "ledger" not in str(script.requests[0].tools) + project.audit.read_text()


@pytest.mark.parametrize("name", [name for name in ENTRY_POINTS if name.endswith("-sync")])
def test_a_model_cannot_give_a_provided_argument(adapter, project, name):
    entry_point, tools = ENTRY_POINTS[name], {refund: write("id", "amount")}
    tools[refund]["args"]["ledger"] = {"provided": "books"}
    guard = adapter(entry_point.guard, tools, agent={"on_violation": "continue"})
    entry_point.run(guard, [refund], Script([pay("A", 1, "sent", ledger=1), pay("A", 2, "none")]))
    assert [each["ran"] for each in project.records()] == ["no", "no"]
    assert statuses(project)["none"] == "error"


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_a_paused_run_goes_on_at_the_next_prompt(adapter, project, name):
    entry_point, tools = ENTRY_POINTS[name], {order: read(args={"id": {"text": {"one_of": ["A"]}}})}
    guard = adapter(entry_point.guard, tools, agent={"on_violation": "pause"}, id="chat")
    with suppress(Denied):
        turn = [("order", {"id": "Z"}, "bad"), ("order", {"id": "A"}, "beside")]
        entry_point.run(guard, [order], Script(turn))
    assert entry_point.run(guard, [order], Script(("order", {"id": "A"}, "later")), "Try A.")
    assert statuses(project) == {"bad": "denied", "beside": "halted", "later": "ok"}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_a_reload_while_the_model_thinks_holds_for_its_call(adapter, project, name):
    entry_point, tools = ENTRY_POINTS[name], {order: read(args={"id": {"text": {"one_of": ["A"]}}})}
    guard = adapter(entry_point.guard, tools, agent={"on_violation": "continue"})

    def after_a_reload(request):
        project.policy.write_text(project.policy.read_text().replace("- A", "- B"))
        guard.reload()
        return [("order", {"id": "A"}, "old"), ("order", {"id": "B"}, "new")]

    entry_point.run(guard, [order], Script(("order", {"id": "A"}, "before"), after_a_reload))
    assert statuses(project) == {"before": "ok", "old": "denied", "new": "ok"}


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_provide_and_rebind_may_be_functions_of_the_context(adapter, project, name):
    framework, ledgers = FRAMEWORKS[name], []

    def provide(given):
        ledgers.append(Ledger())
        return {"books": ledgers[-1]}

    guard = adapter(
        framework.guard,
        {refund: write("amount", args={"id": {"value": "$id"}, "ledger": {"provided": "books"}})},
        id="chat",
        bind=lambda given: {"id": framework.context(given)["id"]},
        rebind=lambda given: framework.context(given)["id"] != "C",
        provide=provide,
    )
    for id in "AB":
        framework.run(guard, [refund], Script(("refund", {"amount": 1}, id)), context={"id": id})
    assert [each.paid for each in ledgers] == [[("A", 1)], [("B", 1)]]
    with pytest.raises(ValueError, match="bind"):
        framework.run(guard, [refund], Script(), context={"id": "C"})


@pytest.mark.parametrize("name", ["LangChain-sync", "LangGraph-async"])
def test_a_langchain_tool_may_give_a_provided_argument_its_real_type(adapter, name):
    from langchain_core.tools import InjectedToolArg

    def typed(one: Ledger, other: Annotated[Ledger, InjectedToolArg]):
        one.paid.append(other)

    framework, ledger = FRAMEWORKS[name], Ledger()
    tools = {typed: write(args={each: {"provided": "books"} for each in ("one", "other")})}
    guard = adapter(framework.guard, tools, provide={"books": ledger})
    framework.run(guard, [typed], Script(("typed", {}, "c1")))
    assert ledger.paid == [ledger]


@pytest.mark.parametrize("name", ["LangChain-sync", "PydanticAI-async", "call_batch-sync"])
def test_a_reload_in_the_middle_of_a_turn_loses_none_of_its_calls(adapter, project, name):
    def change():
        guard.reload()

    def apart():
        raise AssertionError("only the worker's function may run")

    module = f"apart_{name.partition('-')[0].lower()}"
    project.file(f"{module}.py", "def apart():\n    return 'from a worker'\n")
    tools = {change: write(), apart: read(function=f"{module}:apart", isolation="process")}
    entry_point, script = ENTRY_POINTS[name], Script([("change", {}, "a"), ("apart", {}, "b")])
    guard = adapter(entry_point.guard, tools)
    entry_point.run(guard, [change, apart] if name in FRAMEWORKS else [change], script)
    assert statuses(project) == {"a": "ok", "b": "ok"} and "from a worker" in script.text("b")
