"""`requires`: a call is allowed by what an earlier call returned."""

import asyncio
import json
import time

import pytest
from support.clock import Clock
from support.entries import every_entry
from support.project import read, statuses, write

from bitjang import ToolError
from bitjang._core import requirements

ORDER = {"customer": 7, "status": "delivered", "total": "40.00", "payments": [{"method": "visa"}]}
OWN_ORDER = {
    "call": "get_order",
    "args": {"order": "$args.order"},
    "result": {"customer": "$customer", "status": ["delivered", "returned"]},
}


class Shop:
    def __init__(self, project, requirement=OWN_ORDER, id=None, top=None, **options):
        self.answer, self.failure, self.paid = ORDER, None, []
        tools = {
            self.get_order: read("order", retries=0),
            self.refund: write("order", "method", requires={"order": requirement}, idempotent=True),
        }
        self.guard = project.guard(tools, top=top, **options)
        self.run = self.guard.start("main", bind={"customer": "7", "cap": 40}, id=id)

    def get_order(self, order):
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer

    def refund(self, order, method=None):
        if self.failure:
            raise self.failure
        self.paid.append(order)

    def look(self, answer=ORDER, order="A1"):
        self.answer = answer
        self.run.add_prompt("Next.")  # So that looking again is no loop.
        return self.run.call("get_order", {"order": order})

    def pay(self, order="A1", **more):
        return self.run.call("refund", {"order": order, **more})


@every_entry
def test_the_model_is_told_what_to_look_up_and_recovers_in_one_step(project, entry, run_id, store):
    shop = Shop(project, id=run_id, top=store)
    refused = entry(shop.run, "refund", {"order": "A1"})
    assert (refused.status, refused.ran, shop.run.halted) == ("denied", "no", False)
    assert 'Call get_order with order="A1" first' in refused.text
    assert "policy.yaml:" in refused.reason and "`order`" in refused.reason
    assert project.records()[-1]["requirement"] == "order"
    shop.look()
    assert statuses([entry(shop.run, "refund", {"order": n}) for n in ("A1", "A2")]) == [
        "ok",
        "denied",
    ]


def test_the_tools_description_says_what_comes_first(project):
    [_, refund] = Shop(project).run.schemas
    assert "First call get_order with order set to this call's order" in refund["description"]


@pytest.mark.parametrize(
    "later", [ORDER | {"status": "lost"}, {"error": "gone"}, ConnectionError(), ToolError("no")]
)
def test_the_latest_call_decides(project, later):
    shop = Shop(project)
    shop.look()
    shop.look(later)
    assert shop.pay().status == "denied"
    shop.look()
    assert shop.pay().status == "ok"


def test_a_result_that_is_json_text_is_read_and_only_named_fields_are_stored(project):
    shop = Shop(project, id="r")
    shop.look(json.dumps(ORDER | {"address": "12 Hidden Lane"}))
    assert shop.pay().status == "ok"
    shop.guard.close()
    assert b"Hidden Lane" not in project.store.read_bytes()


A, B = {"id": "a", "ok": True}, {"id": "b", "ok": False}


@pytest.mark.parametrize(
    ("conditions", "result", "allowed"),
    [
        ({"n": 7}, {"n": "7"}, True),
        ({"n": 7}, {"n": "007"}, False),
        ({"n": 450}, {"n": "450.00"}, True),
        ({"n": True}, {"n": 1}, False),
        ({"n": 1}, {"n": True}, False),
        ({"n": "true"}, {"n": True}, False),
        ({"n": None}, {"n": None}, True),
        ({"n": None}, {}, False),
        ({"n": "$$x"}, {"n": "$x"}, True),
        ({"n": {"at_least": "0.3"}}, {"n": 0.3}, True),
        ({"n": {"at_most": 0.3}}, {"n": 0.1 + 0.2}, False),
        ({"n": {"at_least": 1, "at_most": "$cap"}}, {"n": "40.00"}, True),
        ({"n": {"at_most": "$cap"}}, {"n": "40.01"}, False),
        ({"n": {"at_most": 5}}, {"n": "five"}, False),
        ({"n": {"at_most": 5}}, {"n": False}, False),
        ({"n": {"at_most": "$unbound"}}, {"n": 1}, False),
        ({"n": {"not": "lost"}}, {"n": "found"}, True),
        ({"n": {"not": ["lost", "void"]}}, {"n": "void"}, False),
        ({"n": {"not": "lost"}}, {}, False),
        ({"n": {"not": "lost"}}, {"n": []}, False),
        ({"n": {"not": "lost"}}, "text", False),
        ({"items.id": "a", "items.ok": True}, {"items": [B, A]}, True),
        ({"items.id": "b", "items.ok": True}, {"items": [B, A]}, False),
        ({"items.id": "a", "items.ok": {"not": False}}, {"items": [B, A]}, False),
        ({"items.ok": {"not": False}}, {"items": [A, {}]}, False),
        ({"items.*.id": "b", "items.*.ok": False}, {"items": {"x": A, "y": B}}, True),
        ({"id": "b"}, [A, B], True),
        ({".": "verified"}, "verified", True),
    ],
)
def test_conditions(project, conditions, result, allowed):
    shop = Shop(project, {"call": "get_order", "result": conditions})
    shop.look(result)
    assert shop.pay().status == ("ok" if allowed else "denied")


def test_a_refusal_cites_the_condition_that_failed(project):
    shop = Shop(project)
    shop.look(ORDER | {"customer": 8})
    refused = shop.pay()
    line = project.policy.read_text().splitlines().index("          customer: $customer") + 1
    assert f"policy.yaml:{line}:" in refused.reason
    assert "customer must be this run's customer" in refused.text


def test_each_item_of_a_list_needs_a_match(project):
    shop = Shop(project, OWN_ORDER | {"result": {"payments.method": "$args.method"}})
    shop.look(ORDER | {"payments": [{"method": "visa"}, {"method": "gift"}]})
    tries = [["visa", "gift"], ["visa", "cash"], [], None]
    assert statuses(shop.pay(method=each) for each in tries) == ["ok", *["denied"] * 3]
    assert shop.pay(["A1", "A2"], method="visa").status == "denied"
    shop.look(order="A2")
    assert shop.pay(["A1", "A2"], method="visa").status == "ok"
    assert "combinations" in shop.pay(list(range(1_001)), method="visa").text


def test_a_record_grows_old(project, monkeypatch, run_id):
    clock = Clock(monkeypatch)
    shop = Shop(project, OWN_ORDER | {"within": "2h"}, run_id)
    shop.look()
    clock.advance(7_100)
    assert shop.pay().status == "ok"
    clock.advance(200)
    assert "older than 2h" in shop.pay().text


def test_once_is_given_back_only_if_the_tool_did_nothing(project, run_id):
    shop = Shop(project, OWN_ORDER | {"once": True}, run_id)
    shop.look()
    shop.failure = ToolError("the card has expired")
    assert shop.pay().status == "error"
    shop.failure = None
    assert statuses([shop.pay(), shop.pay()]) == ["ok", "denied"]
    shop.look()
    shop.failure = KeyError("receipt")
    assert statuses([shop.pay(), shop.pay()]) == ["error", "denied"]


def test_a_batchs_earlier_results_count_and_a_childs_do(project):
    agents = {
        "main": {"tools": ["refund"], "delegates": ["clerk"]},
        "clerk": {"tools": ["get_order", "refund"]},
    }
    shop = Shop(project, agents=agents)
    child = shop.run.delegate("clerk")
    batch = [(tool, {"order": "A1"}) for tool in ("refund", "get_order", "refund")]
    assert statuses(child.call_batch(batch)) == ["denied", "ok", "ok"]
    assert shop.pay().status == "ok"


@pytest.mark.parametrize("on_a_loop", [False, True])
def test_a_read_waits_for_the_read_of_its_batch_that_it_requires(project, on_a_loop):
    def first():
        time.sleep(0.1)

    def second(): ...

    run = project.start({first: read(), second: read(requires={"a": {"call": "first"}})})
    batch = [("first", {}), ("second", {})]
    outcomes = asyncio.run(run.acall_batch(batch)) if on_a_loop else run.call_batch(batch)
    assert statuses(outcomes) == ["ok", "ok"]


def test_otherwise_ask_asks_only_while_it_is_unmet(project):
    shop = Shop(project, OWN_ORDER | {"otherwise": "ask"})
    shop.guard.approvals.approve(shop.pay().approval_id, by="kim")
    assert statuses([shop.pay(), shop.pay()]) == ["ok", "pending"]
    shop.look()
    assert shop.pay().status == "ok"


def test_it_is_judged_again_after_the_wait_and_the_approval_is_not_spent(project):
    def get_order(order):
        return dict(state)

    def refund(order):
        return "paid"

    state = dict(ORDER)
    entry = write("order", requires={"order": OWN_ORDER}, approval="always")
    guard = project.guard({get_order: read("order"), refund: entry})
    run = guard.start("main", bind={"customer": 7})
    assert (run.call("refund", {"order": 1}).status, guard.approvals.list()) == ("denied", [])
    run.call("get_order", {"order": 1})
    id = run.call("refund", {"order": 1}).approval_id
    guard.approvals.approve(id, by="kim")
    for status, expected in (("lost", "denied"), ("returned", "ok")):
        state["status"] = status
        run.call("get_order", {"order": 1})
        assert run.call_approved(id).status == expected


def test_a_dry_runs_result_serves_only_dry_runs(project):
    def reserve():
        return {"held": False}

    def book():
        return "booked"

    first = {"held": {"call": "reserve", "result": {"held": True}}}
    tools = {reserve: write(dry_run_result={"held": True}), book: write(requires=first)}
    dry = project.start(tools, id="r", dry_run=True)
    assert statuses(dry.call(t, {}) for t in ("book", "reserve", "book")) == [
        "denied",
        *["dry_run"] * 2,
    ]
    assert project.start(tools, id="r").call("book", {}).status == "denied"


def test_observe_mode_only_records(project):
    assert Shop(project, top={"mode": "observe"}).pay().status == "ok"
    assert project.records()[-1]["codes"] == ["requirement"]


def test_past_the_limits_on_records_the_call_is_refused(project, monkeypatch):
    monkeypatch.setattr(requirements, "MAX_RECORDS", 2)
    shop = Shop(project)
    shop.look(ORDER | {"status": ["delivered"] * 10_000})
    assert "64,000 characters" in shop.pay().text
    shop.look(order="A2")
    shop.look(order="A3")
    assert "most records" in shop.pay("A3").text
    assert shop.pay("A2").status == "ok"
