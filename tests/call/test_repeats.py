"""A write is held whenever its caller was not told that it worked, and equal calls are one call."""

import asyncio
import signal
import threading
import time
from decimal import Decimal

import pytest
from pydantic import BaseModel
from support.entries import every_entry
from support.outages import Fault, Outages
from support.project import read, statuses, write

from bitjang.agent import run_agent
from bitjang.testing import ScriptedModel

ORDER = {"order": 1}


@pytest.fixture
def paid():
    return []


@every_entry
@pytest.mark.parametrize("result", [object(), {"receipt": object()}], ids=["whole", "part"])
def test_a_write_whose_result_is_not_json_is_held(project, paid, entry, run_id, result):
    def pay(order):
        paid.append(order)
        return result

    guard = project.guard({pay: write("order")})
    run = guard.start("main", id=run_id)
    first, again = (entry(run, "pay", ORDER, id) for id in "ab")
    assert (first.status, first.ran, again.status, paid) == ("error", "yes", "pending", [1])
    guard.approvals.approve(again.approval_id, by="kim")
    entry(run, "pay", ORDER, "b")
    assert paid == [1, 1]


def test_a_workers_write_whose_result_is_not_json_is_held(project):
    project.file("payments.py", "def pay(order): return object()")
    run = project.start({"pay": write("order", function="payments:pay", isolation="process")})
    assert statuses(run.call("pay", ORDER) for _ in range(2)) == ["error", "pending"]


def test_the_loop_holds_a_write_whose_result_is_not_json(project, paid, run_id):
    def pay(order):
        paid.append(order)
        return object()

    run = project.start({pay: write("order")}, prompt="Pay.", id=run_id)
    result = run_agent(run, ScriptedModel([("pay", ORDER), ("pay", ORDER), "Paid."]))
    assert (statuses(result.outcomes), paid) == (["error", "pending"], [1])


def test_replaying_an_error_does_not_end_the_hold(project, paid, run_id):
    def pay(order):
        paid.append(order)
        return object()

    run = project.start({pay: write("order")}, id=run_id)
    outcomes = [run.call("pay", ORDER, call_id=id) for id in "aab"]
    assert (statuses(outcomes), paid) == (["error", "error", "pending"], [1])


@every_entry
@pytest.mark.parametrize("saved", [False, True], ids=["not saved", "saved with no reply"])
def test_a_result_that_an_outage_withheld_is_held_until_it_is_replayed(project, paid, entry, saved):
    def pay(order):
        paid.append(order)
        outages.tool_started()
        return "receipt"

    outages = project.enter_context(Outages(project))
    run = project.start({pay: write("order")}, id="r")
    with outages.during(Fault("store", "tool", saved)):
        withheld = entry(run, "pay", ORDER, "a")
    assert (withheld.status, withheld.ran) == ("error", "yes") and "receipt" not in withheld.text
    assert (entry(run, "pay", ORDER, "b").status, paid) == ("pending", [1])
    replayed = entry(run, "pay", ORDER, "a")
    assert (replayed.status, paid) == ("ok", [1]) and "receipt" in replayed.text
    assert (entry(run, "pay", ORDER, "c").status, paid) == ("ok", [1, 1])


def assert_held_until_replayed(run, paid):
    assert (run.call("pay", ORDER, call_id="b").status, paid) == ("pending", [1])
    assert (run.call("pay", ORDER, call_id="a").status, paid) == ("ok", [1])
    assert (run.call("pay", ORDER, call_id="c").status, paid) == ("ok", [1, 1])


def test_a_write_in_a_batch_that_was_then_cancelled_is_held(project, paid, run_id):
    async def cancel():
        batch.cancel()
        await asyncio.Event().wait()

    async def main():
        nonlocal batch
        batch = asyncio.create_task(run.acall_batch([("pay", ORDER, "a"), ("cancel", {}, "z")]))
        with pytest.raises(asyncio.CancelledError):
            await batch

    def pay(order):
        paid.append(order)

    batch, run = None, project.start({pay: write("order"), cancel: read()}, id=run_id)
    asyncio.run(main())
    assert_held_until_replayed(run, paid)


def test_a_write_in_a_batch_that_was_then_interrupted_is_held(project, paid, run_id):
    def pay(order):
        paid.append(order)

    def interrupt():
        time.sleep(0.1)  # CPython can sleep through a signal that comes just as it begins to wait.
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        interrupted.wait(20)

    interrupted = threading.Event()
    run = project.start({pay: write("order"), interrupt: read()}, id=run_id)
    with pytest.raises(KeyboardInterrupt):
        run.call_batch([("pay", ORDER, "a"), ("interrupt", {}, "z")])
    interrupted.set()
    assert_held_until_replayed(run, paid)


@pytest.mark.parametrize("part", ["store", "trail"])
def test_an_acall_that_is_cancelled_after_its_write_worked_is_held(project, paid, part):
    async def pay(order):
        paid.append(order)
        if len(paid) == 1:
            loop = asyncio.get_running_loop()
            outages.before_next_save(part, lambda: cancel_from_a_thread(loop))

    def cancel_from_a_thread(loop):
        loop.call_soon_threadsafe(lambda: (call.cancel(), cancelled.set()))
        if threading.current_thread() is not threading.main_thread():
            cancelled.wait(20)

    async def main():
        nonlocal call
        call = asyncio.create_task(run.acall("pay", ORDER, call_id="a"))
        return (await asyncio.gather(call, return_exceptions=True))[0]

    outages, cancelled = project.enter_context(Outages(project)), threading.Event()
    call, run = None, project.start({pay: write("order")}, id="r")
    outcome = asyncio.run(main())
    if isinstance(outcome, asyncio.CancelledError):
        assert_held_until_replayed(run, paid)
    else:  # A record that needs no wait is written before the cancellation can arrive.
        assert (part, outcome.status, paid) == ("trail", "ok", [1])


class Line(BaseModel):
    amount: Decimal


SPELLINGS = [400, "400.00", 400.0, "4e2", "4000E-1", "+400"]


@every_entry
def test_equal_amounts_share_one_request_and_pay_once(project, paid, entry, run_id):
    def refund(amount: Decimal):
        paid.append(amount)

    guard = project.guard({refund: write("amount", approval="always", poll="1h")})
    run = guard.start("main", id=run_id)
    [id] = {entry(run, "refund", {"amount": each}).approval_id for each in SPELLINGS}
    guard.approvals.approve(id, by="kim")
    outcomes = [entry(run, "refund", {"amount": each}) for each in ("400.00", 400)]
    assert (statuses(outcomes), paid) == (["ok", "pending"], [400])


@pytest.mark.parametrize(
    ("annotation", "values", "requests"),
    [
        (list[Decimal], [[400], ["400.00"]], 1),
        (dict[str, Decimal], [{"a": 1, "b": 2}, {"b": "2.0", "a": "1.00"}], 1),
        (Line, [{"amount": 400}, {"amount": "400.00"}], 1),
        (Decimal | None, [400, "400.00"], 1),
        (Decimal, [0, "0.00", "-0"], 1),
        (float, [400, 400.0, "400.00"], 1),
        (int | float, [400, 400.0], 1),
        (Decimal, ["400", "400.01", "4000", "40"], 4),
        (Decimal, ["1." + "0" * 40 + "1", "1." + "0" * 40 + "2"], 2),
        (str, ["400", "400.00"], 2),
    ],
)
def test_values_are_one_call_only_if_they_are_equal(project, annotation, values, requests):
    def refund(amount: annotation):
        pass

    guard = project.guard({refund: write("amount", approval="always")})
    run = guard.start("main")
    assert {run.call("refund", {"amount": each}).status for each in values} == {"pending"}
    assert len(guard.approvals.list()) == requests


def test_a_respelt_amount_is_still_rejected(project, paid):
    def refund(amount: Decimal):
        paid.append(amount)

    guard = project.guard({refund: write("amount", approval="always")})
    run = guard.start("main")
    guard.approvals.reject(run.call("refund", {"amount": 400}).approval_id, by="kim")
    assert run.call("refund", {"amount": "400.00"}).status == "denied"


def test_a_respelt_amount_replays_its_call_id(project, paid, run_id):
    def refund(amount: Decimal):
        paid.append(amount)

    run = project.start({refund: write("amount")}, id=run_id)
    outcomes = [run.call("refund", {"amount": each}, call_id="a") for each in (400, "400.00")]
    assert (statuses(outcomes), paid) == (["ok", "ok"], [400])


def test_a_respelt_amount_is_the_same_identity(project, paid, run_id):
    def refund(amount: Decimal):
        paid.append(amount)
        raise ConnectionError

    run = project.start({refund: write("amount", identity=["amount"])}, id=run_id)
    outcomes = [run.call("refund", {"amount": each}) for each in (400, "400.00")]
    assert (statuses(outcomes), paid) == (["error", "pending"], [400])


def test_the_loop_asks_once_for_an_amount_that_is_spelt_two_ways(project, paid):
    def refund(amount: Decimal):
        paid.append(amount)

    guard = project.guard({refund: write("amount", approval="always")})
    run = guard.start("main", prompt="Refund.")
    turn = [("refund", {"amount": each}) for each in (400, "400.00")]
    [id] = run_agent(run, ScriptedModel([turn])).approval_ids
    guard.approvals.approve(id, by="kim")
    run_agent(run, ScriptedModel(["Done."]))
    assert paid == [400]
