"""`totals` and rates with `per`: sums that hold across calls, runs and processes."""

import os
from decimal import Decimal

import pytest
from support.clock import Clock
from support.forks import together
from support.project import read, statuses, write

from bitjang import Guard, ToolError

DAILY = {"sum": "amount", "max": 100, "per": ["$customer"], "within": "1d"}
FAILURES = {
    "declined": ToolError("declined"),
    "bug": KeyError("receipt"),
    "lost": ConnectionError(),
}


def pay(amount=None, how=None):
    if how == "crash":
        os._exit(1)
    if how in FAILURES:
        raise FAILURES[how]


def guard_with(project, *totals, top=None, entry=None, **options):
    tool = write("amount", "how", totals=list(totals), idempotent=True, **entry or {})
    return project.guard({pay: tool}, top=top, agent={"limits": {"calls": "none"}}, **options)


def start(guard, customer="c1", id=None):
    return guard.start("main", bind={"customer": customer}, id=id)


def paying(run, *amounts):
    return [run.call("pay", {"amount": each, "how": n}).status for n, each in enumerate(amounts)]


def test_a_window_holds_across_runs_and_each_value_has_its_own(project, store, run_id):
    guard = guard_with(project, DAILY, top=store)
    assert paying(start(guard, id=run_id), 60, 41) == ["ok", "limited"]
    later = start(guard)
    assert (paying(later, 41, 40, "0.01", 0), later.halted) == (
        ["limited", "ok", "limited", "ok"],
        False,
    )
    assert paying(start(guard, "c2"), 100) == ["ok"]


def test_without_a_window_it_holds_for_one_tree(project, run_id):
    guard = guard_with(project, {"sum": "amount", "max": "0.3"})
    assert paying(start(guard, id=run_id), 0.1, 0.2, 1e-30) == ["ok", "ok", "limited"]
    assert paying(start(guard), 0.3) == ["ok"]


def test_the_window_slides_and_forever_outlasts_retention(project, monkeypatch):
    clock = Clock(monkeypatch)
    guard = guard_with(project, DAILY, DAILY | {"max": 250, "within": "forever"})
    for hours, amounts, expected in [
        (0, [60], ["ok"]),
        (20, [41, 40], ["limited", "ok"]),
        (5, [61, 60], ["limited", "ok"]),
        (24 * 400, [91, 90], ["limited", "ok"]),
    ]:
        clock.advance(hours * 3_600)
        guard._services.control.store._sweep()
        assert paying(start(guard), *amounts) == expected


@pytest.mark.parametrize("amount", [None, -1, "-0.01", "ten", True, [], [5, -5], "1e999", {"a": 1}])
def test_an_amount_that_is_missing_or_negative_is_denied(project, amount):
    run = start(guard_with(project, DAILY))
    assert (paying(run, amount, [50, 50], 1), run.halted) == (["denied", "ok", "limited"], False)


@pytest.mark.parametrize("customer", [None, ["a", "b"]])
def test_a_per_value_that_is_missing_or_several_refuses(project, customer):
    assert paying(start(guard_with(project, DAILY), customer), 1) == ["denied"]


@pytest.mark.parametrize("total", [DAILY, {"sum": "amount", "max": 100}], ids=["store", "tree"])
@pytest.mark.parametrize(
    ("how", "then"), [("declined", "ok"), ("bug", "limited"), ("lost", "limited")]
)
def test_only_a_tool_error_gives_the_amount_back(project, store, run_id, total, how, then):
    run = start(guard_with(project, total, top=store), id=run_id)
    assert paying(run, 10) == ["ok"]
    assert run.call("pay", {"amount": 90, "how": how}).status == "error"
    assert paying(run, 91, 90) == ["limited", then]


def test_an_amount_is_given_back_from_between_later_ones(project, store):
    def pay(amount):
        if amount == 50:
            assert paying(start(other), 20, 30, 1) == ["ok", "ok", "limited"]
            raise ToolError("declined")

    other = guard_with(project, DAILY, top=store)
    guard = project.guard({pay: write("amount", totals=[DAILY])}, top=store)
    assert "declined" in start(guard).call("pay", {"amount": 50}).text
    assert paying(start(other), 51, 50) == ["limited", "ok"]


def test_a_workers_tool_error_gives_it_back_too(project):
    project.file("bank.py", "import bitjang\ndef pay(amount, how): raise bitjang.ToolError('no')")
    entry = write("amount", "how", totals=[DAILY], function="bank:pay", isolation="process")
    assert paying(start(project.guard({"pay": entry})), 100, 100) == ["error", "error"]


def test_splitting_a_sum_does_not_avoid_the_question_and_nobody_lifts_a_max(project, store):
    guard = guard_with(project, DAILY | {"ask_above": 50}, top=store)
    run = start(guard)
    assert paying(run, 30, 30, 71) == ["ok", "pending", "limited"]
    [request] = guard.approvals.list()
    total = "the total amount for this customer in the last 24 hours"
    assert f"it brings {total} to 60, which is above 50" in request.question
    guard.approvals.approve(request.id, by="kim")
    other = start(guard)
    guard.approvals.approve(other.call("pay", {"amount": 70}).approval_id, by="kim")
    assert other.call("pay", {"amount": 70}).status == "ok"
    assert run.call_approved(request.id).status == "limited"


def test_checks_dry_runs_and_replays_take_nothing(project):
    assert paying(start(guard_with(project, DAILY, dry_run=True)), 100, 100, 101) == [
        "dry_run",
        "dry_run",
        "limited",
    ]
    run = start(guard_with(project, DAILY))
    assert [run.check("pay", {"amount": n}).verdict for n in (100, 101)] == ["allow", "deny"]
    assert statuses(run.call("pay", {"amount": 50}, call_id="a") for _ in range(3)) == ["ok"] * 3
    assert paying(run, 50, 1) == ["ok", "limited"]


def test_editing_or_reordering_resets_nothing(project):
    count = {"max": 9, "within": "1d"}
    assert paying(start(guard_with(project, DAILY, count)), 90) == ["ok"]
    edited = guard_with(project, count | {"max": 2}, DAILY | {"max": 120, "within": "2d"})
    assert paying(start(edited), 31, 30, 0) == ["limited", "ok", "limited"]


def test_tools_share_a_named_total_and_a_limit_can_come_from_a_record(project):
    def get_order(order):
        return {"id": order.upper(), "total": "40.00"}

    def refund(order: str, amount: Decimal): ...

    def credit(order: str, value: Decimal): ...

    requires = {"order": {"call": "get_order", "args": {"order": "$args.order"}}}
    total = {"name": "paid", "max": "$order.total", "per": ["$order.id"], "within": "forever"}
    tools = {
        get_order: read("order"),
        refund: write("order", "amount", requires=requires, totals=[total | {"sum": "amount"}]),
        credit: write("order", "value", requires=requires, totals=[total | {"sum": "value"}]),
    }
    run = project.start(tools)
    run.call_batch([("get_order", {"order": each}) for each in ("a1", "A1")])
    assert run.call("refund", {"order": "a1", "amount": "39.99"}).status == "ok"
    refused = run.call("credit", {"order": "A1", "value": "0.02"})
    assert refused.status == "limited" and "0.01 is left" in refused.text


def test_totals_hold_in_observe_mode(project):
    assert paying(start(guard_with(project, DAILY, top={"mode": "observe"})), 101) == ["limited"]


@pytest.mark.parametrize("named", [False, True])
def test_eight_processes_never_pass_one_total(project, store, named):
    guard_with(project, DAILY, {"max": 1_000, "within": "1d"}, top=store).close()

    def work(index):
        with Guard(project.policy, [pay]) as guard:
            run = start(guard, id=f"r{index}" if named else None)
            paid = 0
            for n in range(12):
                how = "declined" if n % 3 == 1 else n
                outcome = run.call("pay", {"amount": "3.3", "how": how})
                assert outcome.status != "error" or how == "declined", outcome
                paid += outcome.status == "ok"
            return paid

    paid = sum(together(8, work))
    run = start(project.enter_context(Guard(project.policy, [pay])))
    # What was reserved and then given back may be left over, but nothing more.
    left = 100 - Decimal("3.3") * paid
    assert 22 <= paid <= 30
    assert paying(run, str(left + Decimal("0.01")), str(left)) == ["limited", "ok"]


def test_a_crash_leaves_the_amount_counted(project, store):
    guard = guard_with(project, DAILY, top=store)
    if (child := os.fork()) == 0:
        start(guard).call("pay", {"amount": 70, "how": "crash"})
        os._exit(0)
    assert os.waitpid(child, 0)[1] != 0
    assert paying(start(guard), 31, 30) == ["limited", "ok"]


def test_one_tenant_does_not_use_up_anothers_rate(project, store):
    top = store | {"rates": {"mail": {"limit": "2/hour", "per": ["$customer"]}}}
    for rate in ({"limit": "2/hour", "per": ["$customer"]}, "mail"):
        guard = guard_with(project, entry={"rate": rate}, top=top)
        assert paying(start(guard), 1, 2, 3) == ["ok", "ok", "limited"]
        assert paying(start(guard, "c2"), 1) == ["ok"]
        assert paying(start(guard, None), 1) == ["denied"]
