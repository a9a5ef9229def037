"""A record or an approval counts only for what it really showed."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from business.test_together import edit
from support.clock import Clock
from support.project import read, statuses, write

from bitjang import ToolError
from bitjang._base.values import digest
from bitjang._core import requirements

OPEN = {"call": "look", "result": {"status": "open"}}


def pay(amount=0, order=None):
    return "paid"


def approved(guard, outcome):
    return guard.approvals.approve(outcome.approval_id, by="kim").id


def test_an_approval_above_a_total_holds_only_up_to_the_sum_that_it_showed(project, store):
    total = {"sum": "amount", "ask_above": 100, "within": "1d"}
    guard = project.guard({pay: write("amount", totals=[total])}, top=store)
    first, second = guard.start("main"), guard.start("main")
    ids = [approved(guard, run.call("pay", {"amount": 110})) for run in (first, second)]
    assert first.call_approved(ids[0]).status == "ok"
    again = second.call_approved(ids[1])
    assert "to 220" in guard.approvals.get(again.approval_id).question
    assert second.call_approved(approved(guard, again)).status == "ok"


def test_an_approval_above_a_total_still_holds_if_the_sum_has_fallen(project, monkeypatch):
    clock, total = Clock(monkeypatch), {"sum": "amount", "ask_above": 100, "within": "10m"}
    guard = project.guard({pay: write("amount", totals=[total])})
    run = guard.start("main")
    run.call("pay", {"amount": 50})
    id = approved(guard, run.call("pay", {"amount": 110}))
    clock.advance(700)
    assert run.call_approved(id).status == "ok"


def test_an_approval_above_one_window_does_not_answer_for_another(project):
    daily = {"sum": "amount", "ask_above": 100, "within": "1d"}
    guard = project.guard({pay: write("amount", totals=[daily])})
    run = guard.start("main")
    id = approved(guard, run.call("pay", {"amount": 110}))
    weekly = daily | {"within": "7d"}
    edit(project, lambda policy: policy["tools"]["pay"]["totals"].append(weekly))
    guard.reload()
    assert run.call_approved(id).status == "pending"


@pytest.mark.parametrize("second_tool", ["look", "look_again"])
@pytest.mark.parametrize(
    ("slow", "quick", "then"),
    [("open", "shut", "denied"), ("shut", "open", "denied"), ("open", "open", "ok")],
)
def test_overlapping_reads_count_only_if_they_agree(project, second_tool, slow, quick, then):
    has_read, may_end = threading.Event(), threading.Event()

    def look(status, waits=False):
        if waits:
            has_read.set()
            may_end.wait(20)
        return {"status": status}

    def look_again(status):
        return look(status)

    requires = {"order": OPEN | {"call": ["look", "look_again"]}}
    tools = {look: read("status", "waits"), look_again: read("status")}
    run = project.start(tools | {pay: write("amount", requires=requires)})
    with ThreadPoolExecutor() as pool:
        pool.submit(run.call, "look", {"status": slow, "waits": True})
        assert has_read.wait(20)
        run.call(second_tool, {"status": quick})
        may_end.set()
    assert run.call("pay", {"amount": 1}).status == then
    run.call(second_tool, {"status": "open"})
    assert run.call("pay", {"amount": 2}).status == "ok"


def test_no_text_passes_for_the_stand_in_of_another(project):
    def look(order):
        return {"status": "shut" if order == "A1" else "open"}

    requires = {"order": OPEN | {"args": {"order": "$args.order"}}}
    run = project.start({look: read("order"), pay: write("order", requires=requires)})
    for order in ("A1", f"\0secret {digest('', 'A1')}", "B2"):
        assert run.call("look", {"order": order}).status == "ok"
    orders = "A1", f"\0secret {digest('', 'B2')}", "B2"
    assert statuses(run.call("pay", {"order": each}) for each in orders) == ["denied"] * 2 + ["ok"]


def test_no_result_passes_for_the_stand_in_of_another(project):
    def look():
        return {"status": f"\0secret {digest('', 'open')}"}

    run = project.start({look: read(), pay: write(requires={"order": OPEN})})
    run.call("look", {})
    assert run.call("pay", {}).status == "denied"


@pytest.mark.parametrize(
    ("before", "after"), [("home.state", "*.state"), ("work.state.x", "work.state")]
)
def test_a_record_does_not_answer_for_fields_that_it_did_not_keep(project, before, after):
    def look():
        return {"home": {"state": "fine"}, "work": {"state": "frozen"}}

    def requires(field):
        return {"account": {"call": "look", "result": {field: {"not": "frozen"}}}}

    guard = project.guard({look: read(), pay: write(requires=requires(before))})
    run = guard.start("main")
    run.call("look", {})
    edit(project, lambda policy: policy["tools"]["pay"].update(requires=requires(after)))
    guard.reload()
    assert run.call("pay", {}).status == "denied"


def test_a_record_that_found_no_room_still_outdates_an_older_one(project, monkeypatch):
    def look():
        return {"status": "open"}

    def shut():
        return {"status": "shut"}

    monkeypatch.setattr(requirements, "MAX_RECORDS", 1)
    requires = {"order": OPEN | {"call": ["look", "shut"]}}
    run = project.start({look: read(), shut: write(), pay: write(requires=requires)})
    assert statuses(run.call(tool, {}) for tool in ("look", "shut")) == ["ok", "ok"]
    assert "most records" in run.call("pay", {}).text


@pytest.fixture
def orders(project):
    def look(order):
        return {
            "status": "shut" if order == "A" else "open",
            "owner": "lee" if order == "A" else "kim",
        }

    asks = {"args": {"order": "$args.order"}, "otherwise": "ask", "once": True}
    requires = {"order": OPEN | asks | {"result": {"status": "open", "owner": "kim"}}}
    guard = project.guard({look: read("order"), pay: write("order", requires=requires)})
    run = guard.start("main")
    run.call_batch([("look", {"order": each}) for each in "AB"])
    return guard, run


def test_a_person_is_shown_all_that_they_would_waive(orders):
    guard, run = orders
    question = guard.approvals.get(run.call("pay", {"order": ["A", "B", "C"]}).approval_id).question
    assert all(each in question for each in ("status must", "owner must", '"C"')), question
    many = guard.approvals.get(run.call("pay", {"order": list(range(500))}).approval_id).question
    assert "490 more" in many and len(many) < 2_000


def test_waiving_one_item_still_spends_the_record_of_another(orders):
    guard, run = orders
    id = approved(guard, run.call("pay", {"order": ["B", "C"]}))
    assert run.call_approved(id).status == "ok"
    assert run.call("pay", {"order": "B"}).status == "pending"


def test_an_approval_does_not_outlast_its_run(project, monkeypatch):
    clock, top = Clock(monkeypatch), {"retention": "1h", "approval_expires": "1d"}
    guard = project.guard({pay: write("amount", approval="always")}, top=top)
    asked = guard.start("main", id="chat", bind={"tenant": "acme"}).call("pay", {"amount": 5})
    id = approved(guard, asked)
    clock.advance(7_200)
    other = guard.start("main", id="chat", bind={"tenant": "zenith"})
    assert other.call_approved(id).status == "denied"
    assert other.call("pay", {"amount": 5}).status == "pending"


def test_waiving_one_long_value_does_not_waive_another_that_begins_alike(project):
    first, second = ("x" * 300 + each for each in "AB")
    state = {first: "shut", second: "open"}

    def look(order):
        return {"status": state[order]}

    requires = {"order": OPEN | {"args": {"order": "$args.order"}, "otherwise": "ask"}}
    guard = project.guard({look: read("order"), pay: write("order", requires=requires)})
    run = guard.start("main")
    run.call_batch([("look", {"order": each}) for each in state])
    id = approved(guard, run.call("pay", {"order": [first, second]}))
    state[second] = "shut"
    run.call("look", {"order": second})
    assert run.call_approved(id).status == "pending"


class Held:
    """Keeps one call inside its tool for as long as a `with` block lasts."""

    def __init__(self):
        self._began, self._may_end = threading.Event(), threading.Event()

    def wait(self, waits):
        if waits:
            self._began.set()
            self._may_end.wait(20)

    @contextmanager
    def during(self, run, tool, **args):
        with ThreadPoolExecutor() as pool:
            pool.submit(run.call, tool, args | {"waits": True})
            try:
                assert self._began.wait(20)
                yield
            finally:
                self._may_end.set()


@pytest.fixture
def once(project, run_id):
    held, declines = Held(), []

    def look(order, waits=False):
        held.wait(waits)
        return {"status": "open"}

    def look_again(order):
        return {"status": "open"}

    def pay(order, n=0, waits=False):
        held.wait(waits)
        if waits and declines:
            raise ToolError("declined")

    order = OPEN | {"call": ["look", "look_again"], "args": {"order": "$args.order"}, "once": True}
    tools = {look: read("order", "waits"), look_again: read("order")}
    run = project.start(
        tools | {pay: write("order", "n", "waits", requires={"order": order})}, id=run_id
    )
    run.call("look", {"order": "A"})
    return run, held, declines


@pytest.mark.parametrize("tool", ["look", "look_again"])
def test_a_read_during_the_call_that_it_would_permit_again_does_not_count(once, tool):
    run, held, _ = once
    with held.during(run, "pay", order="A"):
        run.call_batch([(tool, {"order": each}) for each in "AB"])
        assert statuses(run.call("pay", {"order": each}) for each in "AB") == ["denied", "ok"]
    assert run.call("pay", {"order": "A", "n": 1}).status == "denied"
    run.call(tool, {"order": "A"})
    assert run.call("pay", {"order": "A", "n": 2}).status == "ok"


def test_a_read_that_outlasts_the_call_that_it_would_permit_again_does_not_count(once):
    run, held, _ = once
    with held.during(run, "look", order="A"):
        assert run.call("pay", {"order": "A"}).status == "ok"
    assert run.call("pay", {"order": "A", "n": 1}).status == "denied"


def test_a_read_during_a_call_that_did_nothing_counts(once):
    run, held, declines = once
    declines.append(True)
    with held.during(run, "pay", order="A"):
        run.call("look", {"order": "A"})
    assert run.call("pay", {"order": "A"}).status == "ok"


def test_a_call_that_never_ends_spoils_reads_only_until_its_deadline(project, monkeypatch):
    clock, held = Clock(monkeypatch), Held()

    def look(n):
        return {"status": "open"}

    def pay(waits=False):
        held.wait(waits)

    entry = write("waits", idempotent=True, retries=0, requires={"order": OPEN | {"once": True}})
    run = project.start({look: read("n"), pay: entry})
    run.call("look", {"n": 1})
    with held.during(run, "pay"):
        run.call("look", {"n": 2})
        clock.advance(21)
        assert run.call("pay", {}).status == "denied"
        run.call("look", {"n": 3})
        assert run.call("pay", {}).status == "ok"


def test_a_read_from_before_a_rebind_does_not_displace_a_later_one(project):
    held = Held()

    def look():
        return {"status": "open"}

    def look_again(waits=False):
        held.wait(waits)
        return {"status": "shut"}

    requires = {"order": OPEN | {"call": ["look", "look_again"]}}
    guard = project.guard({look: read(), look_again: read("waits"), pay: write(requires=requires)})
    with held.during(guard.start("main", id="r"), "look_again"):
        run = guard.start("main", id="r", bind={"user": "kim"}, rebind=True)
        assert statuses(run.call(tool, {}) for tool in ("look", "look_again")) == ["ok", "ok"]
    assert run.call("pay", {}).status == "denied"
