import os
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support.store import count_up, get, put

from bitjang._base.business import Rate
from bitjang._base.errors import Unavailable
from bitjang._db import Schema, open_database


def test_a_restart_fails_no_call(connect, postgres_server, postgres_url):
    store = connect(postgres_url)
    with store.transaction("a"), store.transaction("b"):
        store.stop("agent")
    store.kill_switches()
    postgres_server.restart()
    with store.transaction("a"), store.transaction("b"):
        assert "agent" in store.kill_switches()


def test_a_crashed_server_is_named_and_durable_commits_survive(
    connect, postgres_server, postgres_url
):
    store = connect(postgres_url)
    with store.transaction("a", durable=True) as transaction:
        transaction.facts["n"] = 1
    with pytest.raises(Unavailable), store.transaction("a") as transaction:
        transaction.facts["n"] = 2
        postgres_server.stop("immediate")
    for use in (store.kill_switches, lambda: get(store, "a", "n")):
        with pytest.raises(Unavailable, match=r"postgresql://127\.0\.0\.1.*Connection refused"):
            use()
    postgres_server.start()
    assert get(store, "a", "n") == 1


def test_a_frozen_server_fails_every_caller(connect, postgres_server, postgres_url):
    store = connect(postgres_url)
    put(store, "a", "n", 1)
    with ThreadPoolExecutor(12) as pool, postgres_server.frozen():
        calls = [pool.submit(get, store, "a", "n") for _ in range(12)]
        errors = [call.exception(timeout=30) for call in calls]
        # Later callers share one attempt to connect.
        for _ in range(2):
            with pytest.raises(Unavailable, match="did not answer"):
                get(store, "a", "n")
        [probe] = [each for each in threading.enumerate() if each.name == "bitjang-reconnect"]
    probe.join()
    assert all(isinstance(error, Unavailable) for error in errors)
    assert any("did not answer" in str(error) for error in errors)
    assert get(store, "a", "n") == 1


def test_only_the_same_run_waits_and_not_for_ever(connect, any_postgres_url):
    store, other = connect(any_postgres_url), connect(any_postgres_url)
    with store.transaction("a") as held:
        held.take_rate(Rate("tool:one", 1, 60, ""))
        with other.transaction("b") as free:
            assert free.take_rate(Rate("tool:two", 1, 60, "")) == 0
        with pytest.raises(Unavailable, match="stayed locked"):
            get(other, "a", "n")
    assert get(other, "a", "n") is None


def test_ctrl_c_in_the_wait_for_a_lock_leaves_no_answer_for_a_later_call(connect, postgres_url):
    store = connect(postgres_url)
    put(store, "b", "n", 2)
    with store.transaction("a"), pytest.raises(KeyboardInterrupt):
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        put(store, "a", "n", 1)
    with store.transaction("a") as one, store.transaction("b") as other:
        assert (one.facts.get("n"), other.facts.get("n")) == (None, 2)


def test_timeouts_and_durability_hold_whatever_the_database_is_set_to(
    postgres_server, any_postgres_url
):
    name = any_postgres_url.rpartition("/")[2]
    for setting in ("synchronous_commit = off", "default_transaction_isolation = serializable"):
        postgres_server.execute(f"ALTER DATABASE {name} SET {setting}")
    wanted = {
        "lock_timeout": "3s",
        "statement_timeout": "3500ms",
        "idle_in_transaction_session_timeout": "15s",
        "transaction_isolation": "read committed",
        "synchronous_commit": "on",
    }
    show = f"SELECT {', '.join(['current_setting(?)'] * len(wanted))}"
    with closing(open_database(any_postgres_url, Schema("empty", ()))) as database:
        # More often than the driver needs to prepare a statement.
        for _ in range(8):
            assert database.query(show, list(wanted)) == [tuple(wanted.values())]
            with database.transaction(durable=True) as transaction:
                assert transaction.query(show, list(wanted)) == [tuple(wanted.values())]


def test_a_migration_may_take_longer_than_any_other_statement(postgres_url):
    slow = Schema("slow", (("SELECT pg_sleep(4.2)", "CREATE TABLE made (n INTEGER)"),))
    with closing(open_database(postgres_url, slow)) as database:
        shown = "SELECT count(*), current_setting('statement_timeout') FROM made"
        assert database.query(shown) == [(0, "3500ms")]


def test_a_role_that_may_not_see_the_servers_activity_works(connect, postgres_server):
    url = postgres_server.create_limited_database(5)
    with closing(open_database(postgres_server.url(url.rpartition("/")[2]), Schema("a", ()))) as db:
        db.query("REVOKE SELECT ON pg_stat_activity FROM PUBLIC")
        db.query("DROP TABLE IF EXISTS bitjang_schema")
    put(connect(url), "a", "n", 1)
    assert get(connect(url), "a", "n") == 1


def test_a_server_that_stays_full_is_named(connect, postgres_server, monkeypatch):
    monkeypatch.setattr("bitjang._db.postgres_pool._WAIT_WHEN_FULL", 0.2)
    with pytest.raises(Unavailable, match="too many connections for role"):
        connect(postgres_server.create_limited_database(0)).kill_switches()


def test_connections_are_bounded(connect, postgres_server, postgres_url):
    store = connect(postgres_url)
    with ThreadPoolExecutor(40) as pool:
        list(pool.map(lambda n: (count_up(store, str(n), 3), store.kill_switches()), range(40)))
    database = postgres_url.rpartition("/")[2]
    [(count,)] = postgres_server.execute(
        f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{database}'"
    )
    assert 1 <= count <= 10


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://bitjang:hunter2@{server}/postgres", "password authentication failed"),
        ("postgresql://bitjang@{server}/postgres?password=hunter2", "authentication failed"),
        ("postgresql://bitjang:x@hunter2@{server}/postgres", "percent-encode"),
        ("postgresql://bitjang:x/hunter2@{server}/postgres", "percent-encode"),
        ("postgresql://bitjang:hunter2%@{server}/postgres", "percent-encode"),
        ("postgresql://bitjang:hunter2@{server}/postgres?nonsense=1", "unknown parameter"),
    ],
)
def test_a_failure_never_shows_the_password(connect, postgres_server, url, cause):
    store = connect(url.format(server=f"127.0.0.1:{postgres_server.port}"))
    with pytest.raises(Unavailable, match=cause) as caught:
        store.kill_switches()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_missing_driver_names_the_extra(connect, postgres_url, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "bitjang._db.postgres", raising=False)
    with pytest.raises(Unavailable, match=r"bitjang\[postgres\]"):
        connect(postgres_url).kill_switches()
