"""What a call costs when the database is across a network, and what a lost answer does to it."""

from contextlib import closing

import pytest
from support.fleet import App
from support.relay import relay_to
from support.store import get, let_time_pass, put, rows_in

from bitjang._audit.verify import verify
from bitjang._base.errors import Unavailable
from bitjang._store import open_store

TOTAL = {"max": 100, "within": "1d"}
# Three each for the admission and the settlement, and one for each record.
OF_A_NAMED_WRITE = 8


@pytest.fixture
def relay(any_postgres_url):
    with relay_to(any_postgres_url) as relay:
        yield relay


@pytest.fixture(autouse=True)
def no_reads_by_the_clock(monkeypatch):
    monkeypatch.setattr("bitjang._runtime.services._KILL_SWITCHES_LAST", 3600)
    monkeypatch.setattr("bitjang._runtime.state._RENEWAL_SECONDS", 3600)


def round_trips(relay, work, *args, **options):
    before = relay.round_trips
    return work(*args, **options), relay.round_trips - before


@pytest.mark.parametrize(
    ("name", "tool", "rules", "wanted"),
    [
        ("run", "note", {}, OF_A_NAMED_WRITE),
        ("run", "note", {"rate": "100/hour", "totals": [TOTAL]}, OF_A_NAMED_WRITE + 2),
        ("run", "look", {}, 6),
        (None, "note", {"rate": "100/hour"}, 4),
        (None, "note", {}, 2),
    ],
)
def test_a_call_takes_so_many_round_trips(tmp_path, relay, name, tool, rules, wanted):
    with App(tmp_path, relay.url, note=rules).guard() as guard:
        run, counts = guard.start("clerk", id=name), []
        for n in map(str, range(8)):
            outcome, count = round_trips(relay, run.call, tool, {"text": n}, call_id=n)
            assert outcome.status == "ok"
            counts.append(count)
    # The first call also sets up the connection and the tables.
    assert set(counts[1:]) == {wanted}


def test_a_sweep_of_many_runs_takes_as_many_round_trips_as_a_sweep_of_one(relay):
    counts = []
    with closing(open_store(relay.url, retention=3600)) as store:
        for runs in 1, 15:
            for n in range(runs):
                put(store, str(n), "n", n)
            let_time_pass(relay.url, 3601)
            counts.append(round_trips(relay, store._sweep)[1])
            assert rows_in(relay.url, "runs") == rows_in(relay.url, "facts") == 0
    assert counts[0] == counts[1]


@pytest.mark.parametrize("name", ["run", None])
def test_whichever_answer_is_lost_a_total_counts_the_writes_that_ran(tmp_path, relay, name):
    app, statuses = App(tmp_path, relay.url, note={"totals": [TOTAL], "idempotent": True}), set()
    with app.guard() as guard:
        run = guard.start("clerk", id=name)
        for lost in range(1, OF_A_NAMED_WRITE + 2):
            assert run.call("note", {"text": f"before {lost}"}).status == "ok"
            relay.loses = relay.round_trips + lost
            outcome = run.call("note", {"text": str(lost)}, call_id=str(lost))
            relay.loses = None
            assert app.notes().count(str(lost)) == (outcome.ran != "no")
            statuses.add((outcome.status.value, outcome.ran))
        assert run.call("note", {"text": "last"}).status == "ok"
    assert statuses >= {("ok", "yes"), ("error", "no")}
    with closing(open_store(relay.url, retention=3600)) as store:
        [(ledger,)] = store._database.query("SELECT DISTINCT ledger FROM bitjang_slots")
        with store.transaction(None) as shared:
            assert shared.total(ledger, 3600) == len(app.notes())
    assert {record["args"]["text"] for record in app.records("intent")} >= set(app.notes())
    assert verify([relay.url]).records >= 2 * len(app.notes())


def test_a_transaction_is_sent_again_only_if_it_cannot_have_committed(relay):
    with closing(open_store(relay.url, retention=3600)) as store:
        put(store, "a", "n", 1)
        relay.loses = relay.round_trips + 1
        store.stop("agent")
        assert get(store, "a", "n") == store.kill_switches()["agent"].generation == 1
        relay.loses = relay.round_trips + 2
        with pytest.raises(Unavailable):
            store.stop("agent")
        assert store.kill_switches()["agent"].generation == 2
