from collections import Counter

import pytest
from support.fleet import App
from support.forks import together

from bitjang._audit.verify import verify


def race(app, calls, *, id=None, text=None, call_id=None):
    """The outcomes of 8 processes, each with a guard of its own."""

    def work(index):
        with app.guard() as guard, guard.start("clerk", id=id) as run:
            texts = [text or f"{index}-{n}" for n in range(calls)]
            outcomes = [run.call("note", {"text": each}, call_id=call_id) for each in texts]
        return [(outcome.status.value, outcome.approval_id) for outcome in outcomes]

    return [outcome for outcomes in together(8, work) for outcome in outcomes]


def statuses(outcomes):
    return Counter(status for status, _ in outcomes)


def test_processes_never_exceed_a_shared_rate(tmp_path, location):
    app = App(tmp_path, location, note={"rate": "30/hour"})
    assert statuses(race(app, 10)) == {"ok": 30, "limited": 50}
    assert len(app.notes()) == len(app.records("intent")) == 30
    assert len(app.records("result")) == 80
    assert verify([app.audit], None, None).records == 110


@pytest.mark.parametrize("budget", [{"limits": {"calls": 30}}, {"note": {"max_calls": 30}}])
def test_processes_never_exceed_a_named_runs_budget(tmp_path, location, budget):
    app = App(tmp_path, location, **budget)
    counts = statuses(race(app, 10, id="shared"))
    assert (counts["ok"], counts["limited"] + counts["halted"]) == (30, 50)
    assert len(app.notes()) == 30


def test_one_approval_executes_once_when_processes_race_for_it(tmp_path, location):
    app = App(tmp_path, location, note={"approval": "always"})
    [(status, id)] = set(race(app, 1, id="shared", text="pay"))
    assert (status, app.notes()) == ("pending", [])
    assert app.cli("approvals approve", id).exit_code == 0

    outcomes = race(app, 1, id="shared", text="pay")
    assert statuses(outcomes) == {"ok": 1, "pending": 7}
    assert id not in {asked for status, asked in outcomes if status == "pending"}
    assert app.notes() == ["pay"]
    assert [record["approval"]["id"] for record in app.records("intent")] == [id]


def test_one_call_id_writes_once_when_processes_race_with_it(tmp_path, location):
    app = App(tmp_path, location)
    race(app, 1, id="shared", text="pay", call_id="call-1")
    assert statuses(race(app, 1, id="shared", text="pay", call_id="call-1")) == {"ok": 8}
    assert app.notes() == ["pay"]


def test_a_guard_made_before_a_fork_serves_every_child(tmp_path, location):
    app = App(tmp_path, location, note={"rate": "20/hour"})
    with app.guard() as guard:

        def work(index):
            with guard.start("clerk") as run:
                return [run.call("note", {"text": f"{index}-{n}"}).status for n in range(5)]

        assert work("parent") == ["ok"] * 5
        assert Counter(s for each in together(8, work) for s in each) == {"ok": 15, "limited": 25}
        assert work("again") == ["limited"] * 5
    assert len(app.notes()) == 20
