import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.forks import together
from support.store import count_up, get, let_time_pass, put, rows_in

AWKWARD = [
    "nul\0",
    "\ud800",
    "\ud83d" + "\ude00",
    "한글 😀",
    "'; DROP TABLE x; --",
    "%s ?",
    "#",
    "",
]


def test_opening_touches_nothing_and_imports_no_driver(tmp_path):
    script = """
import sys
from bitjang._store import open_store
for where in "new/state.db", "postgresql://127.0.0.1/none":
    open_store(where, retention=1).close()
assert not {"sqlite3", "psycopg"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert not list(tmp_path.iterdir())


def test_any_text_survives_as_a_run_a_name_or_a_value(store, connect, location):
    texts = [*AWKWARD, "".join(map(chr, range(0x4E00, 0x7000)))]
    for text in texts:
        put(store, text, text, {text: [text, 2**70, 0.1, None, True]})
    other = connect(location)
    for text in texts:
        assert get(other, text, text) == {text: [text, 2**70, 0.1, None, True]}


def test_runs_do_not_share_facts(store):
    put(store, "a", "n", 1)
    assert (get(store, "a", "n"), get(store, "a", "m"), get(store, "b", "n")) == (1, None, None)


def test_a_transaction_reads_its_own_writes_and_gives_out_copies(store):
    with store.transaction("a") as transaction:
        transaction.facts["list"] = [1]
        transaction.facts.get("list").append(2)
        assert transaction.facts.get("list") == [1]


def test_one_transaction_may_write_many_facts(store, location):
    with store.transaction("a") as transaction:
        for n in range(2000):
            transaction.facts[str(n)] = n
    assert (rows_in(location, "facts"), get(store, "a", "1999")) == (2000, 1999)


@pytest.mark.parametrize("error", [ValueError, OSError, KeyboardInterrupt])
def test_any_exception_rolls_back_and_passes_through(store, error):
    put(store, "a", "n", 1)
    with pytest.raises(error), store.transaction("a", durable=True) as transaction:
        transaction.facts["n"] = 2
        raise error
    assert get(store, "a", "n") == 1


def test_no_update_is_lost_between_threads(store):
    with ThreadPoolExecutor(24) as pool:
        list(pool.map(lambda _: count_up(store, "a", 10), range(24)))
    assert get(store, "a", "n") == 240


def test_a_store_in_use_carries_on_across_forks_and_loses_no_update(store):
    count_up(store, "a", 1)
    store.kill_switches()
    with ThreadPoolExecutor(1) as pool:
        parent = pool.submit(count_up, store, "a", 100)
        together(8, lambda _: (count_up(store, "a", 25), store.close()))
        parent.result()
    assert get(store, "a", "n") == 301


def test_an_untouched_run_reads_as_empty_before_any_sweep(store, location):
    put(store, "a", "old", 1)
    let_time_pass(location, 3601)
    assert rows_in(location, "facts") == 1
    put(store, "a", "new", 2)
    assert (get(store, "a", "old"), get(store, "a", "new")) == (None, 2)


def test_facts_that_are_read_ahead_are_those_of_the_run_while_it_lasts(store, location):
    put(store, "a", "n", 1)
    put(store, "b", "m", 2)
    for wanted in [1, None], [None, None]:
        with store.transaction("a", ahead=["n", "m"]) as transaction:
            assert transaction.facts.get_many(["n", "m"]) == wanted
        let_time_pass(location, 3601)


@pytest.mark.parametrize("swept", [True, False])
def test_requests_end_with_their_run(store, connect, location, swept):
    ids = {}
    for run in "old", "live":
        let_time_pass(location, 2000)
        with store.transaction(run) as transaction:
            transaction.facts["n"] = 1
            asked = {"run": run, "agent": "a", "tool": "t", "args": {}, "reason": ""}
            ids[run] = transaction.request_approval(run, lasts=9999, **asked).id
    let_time_pass(location, 2000)
    get(connect(location), "live", "n") if swept else get(store, "old", "n")
    assert [store.approval(id).state for id in ids.values()] == ["expired", "pending"]


def test_using_a_run_keeps_it(store, location):
    put(store, "a", "n", 1)
    for _ in range(3):
        let_time_pass(location, 3000)
        assert get(store, "a", "n") == 1


def test_a_shorter_retention_applies_at_once_but_sweeps_nobody_elses_runs(store, connect, location):
    put(store, "a", "n", 1)
    put(store, "b", "n", 1)
    let_time_pass(location, 100)
    assert get(connect(location, retention=10), "a", "n") is None
    assert get(store, "b", "n") == 1


def test_a_sweep_deletes_a_bounded_number_of_old_runs(store, connect, location):
    for n in range(30):
        put(store, f"old-{n}", "n", n)
    let_time_pass(location, 3601)
    put(store, "live", "n", 1)
    get(connect(location), "live", "n")
    assert rows_in(location, "runs") == 11
    get(connect(location), "live", "n")
    assert (rows_in(location, "runs"), rows_in(location, "facts")) == (1, 1)
