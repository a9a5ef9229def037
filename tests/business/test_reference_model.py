"""`requires` and `totals`, against a model that keeps every event in a list and rereads it."""

import itertools
from dataclasses import dataclass
from fractions import Fraction

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from support.clock import Clock
from support.project import read, write

from bitjang import ToolError

HOUR = 3_600
CUSTOMERS, ORDERS = ["kim", "lee"], ["A", "B"]
ENDINGS = {"paid": None, "declined": ToolError("no"), "bug": KeyError("receipt")}
REFUND = write(
    "order",
    "amount",
    "n",
    idempotent=True,
    requires={
        "order": {
            "call": "look",
            "args": {"order": "$args.order"},
            "result": {"owner": "$customer", "state": {"not": "void"}},
            "within": "10h",
        },
        "token": {"call": "sign", "once": True},
    },
    totals=[
        {"sum": "amount", "max": "$order.total", "per": ["$order.id"], "within": "forever"},
        {"sum": "amount", "max": 6, "ask_above": 4, "per": ["$customer"], "within": "24h"},
        {"sum": "amount", "max": 9},
    ],
)


@dataclass
class Event:
    at: float
    run: str
    tool: str
    order: str = ""
    customer: str = ""
    # A lookup's result, or the amount that a refund has taken.
    value: object = None


def naive(events, now, run, customer, order, amount):
    own = [each for each in events if each.run == run]
    looks = [each for each in own if (each.tool, each.order) == ("look", order)]
    record = looks[-1].value if looks and now - looks[-1].at <= 10 * HOUR else None
    if record is None or record["owner"] != customer or record["state"] == "void":
        return "denied"
    if [each.tool for each in own if each.tool != "look"][-1:] != ["sign"] or amount < 0:
        return "denied"

    def total(counts):
        return amount + sum(each.value for each in events if each.tool == "refund" and counts(each))

    today = total(lambda each: each.customer == customer and now - each.at < 24 * HOUR)
    if total(lambda each: each.order == order) > record["total"] or today > 6:
        return "limited"
    if total(lambda each: each.run == run) > 9:
        return "limited"
    return "pending" if today > 4 else "ok"


def test_the_product_agrees_with_the_naive_model(project, monkeypatch):
    clock, numbers, seen, next_end = Clock(monkeypatch), itertools.count(), set(), []

    def end(*_):
        if isinstance(ending := next_end.pop(), Exception):
            raise ending
        return ending

    def look(order, n):
        return end()

    def refund(order, amount, n):
        return end()

    def sign(n):
        return "signed"

    tools = {look: read("order", "n", retries=0), sign: read("n"), refund: REFUND}
    agent = {"limits": {"calls": "none"}}
    guards = [project.guard(tools, agent=agent) for _ in range(2)]
    runs = st.tuples(st.sampled_from(CUSTOMERS), st.sampled_from([0, 0, 0, 1]))

    class Shop(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.shop, self.events, self.unnamed = next(numbers), [], {}

        def run(self, customer, number):
            """A customer's first run is named, and moves between the guards."""
            name, bind = f"{self.shop}-{customer}-{number}", {"customer": f"{self.shop}{customer}"}
            if number:
                return name, self.unnamed.setdefault(name, guards[0].start("main", bind=bind))
            return name, guards[next(numbers) % 2].start("main", id=name, bind=bind)

        @rule(hours=st.sampled_from([1.1, 7.3, 13.7]))
        def wait(self, hours):
            clock.advance(hours * HOUR)

        @rule(
            run=runs,
            order=st.sampled_from(ORDERS),
            state=st.sampled_from(["sent", "sent", "sent", "void", "another's", "fails"]),
            total=st.sampled_from([5, 20]),
        )
        def look(self, run, order, state, total):
            name, handle = self.run(*run)
            owner = "nobody" if state == "another's" else run[0]
            record = {"owner": owner, "state": state, "total": total}
            shown = record | {"id": f"{self.shop}{order}", "owner": f"{self.shop}{owner}"}
            next_end.append(ToolError("gone") if state == "fails" else shown)
            handle.call("look", {"order": order, "n": next(numbers)})
            record = None if state == "fails" else record
            self.events.append(Event(clock(), name, "look", order, value=record))

        @rule(
            run=runs,
            order=st.sampled_from(ORDERS),
            amount=st.sampled_from(["0.1", "1.9", "2", "2.1", "3", "4", "-1"]),
            prepared=st.sampled_from([(), ("sign",), ("sign", "look"), ("sign", "look")]),
            ending=st.sampled_from(["paid", "paid", "declined", "bug"]),
        )
        def refund(self, run, order, amount, prepared, ending):
            name, handle = self.run(*run)
            if "sign" in prepared:
                handle.call("sign", {"n": next(numbers)})
                self.events.append(Event(clock(), name, "sign"))
            if "look" in prepared:
                self.look(run, order, "sent", 20)
            expected = naive(self.events, clock(), name, run[0], order, Fraction(amount))
            seen.add(expected)
            next_end[:] = [ENDINGS[ending]]
            outcome = handle.call("refund", {"order": order, "amount": amount, "n": next(numbers)})
            if expected == "pending":
                guards[1].approvals.approve(outcome.approval_id, by="manager")
                outcome, expected = handle.call_approved(outcome.approval_id), "ok"
            assert outcome.status == (
                "error" if expected == "ok" and ending != "paid" else expected
            )
            if expected == "ok" and ending != "declined":
                self.events.append(Event(clock(), name, "refund", order, run[0], Fraction(amount)))

    run_state_machine_as_test(Shop, settings=settings(max_examples=40, stateful_step_count=40))
    assert seen == {"ok", "pending", "limited", "denied"}
