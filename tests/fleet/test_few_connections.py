"""Managed PostgreSQL allows few connections, or puts a pooler in front of them."""

import multiprocessing
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from support.fleet import App
from support.forks import together
from support.postgres import running_pooler

from bitjang._audit.verify import verify


@pytest.fixture(params=[5, 2, 1, "pgbouncer"])
def url(request, postgres_server):
    if request.param == "pgbouncer":
        return running_pooler().in_front_of(postgres_server.create_database())
    return postgres_server.create_limited_database(request.param)


def write_notes(guard, name, count=3):
    with guard.start("clerk", id=name) as run:
        outcomes = [run.call("note", {"text": f"{name}-{n}"}) for n in range(count)]
    return [outcome.reason or outcome.status.value for outcome in outcomes]


def test_many_threads_of_several_guards_share_what_there_is(tmp_path, url):
    app = App(tmp_path, url, note={"rate": "1000/hour"})
    with ExitStack() as stack, ThreadPoolExecutor(16) as pool:
        guards = [stack.enter_context(app.guard()) for _ in range(3)]
        seen = pool.map(lambda n: write_notes(guards[n % 3], f"run-{n}"), range(16))
        assert Counter(status for each in seen for status in each) == {"ok": 48}
    assert len(app.notes()) == 48
    assert verify([url]).records == 96


def test_processes_that_sit_idle_do_not_keep_the_others_out(tmp_path, postgres_server):
    app = App(tmp_path, postgres_server.create_limited_database(3))
    all_done = multiprocessing.get_context("fork").Barrier(6, timeout=60)

    def work(index):
        with app.guard() as guard, ThreadPoolExecutor(2) as pool:
            seen = list(pool.map(lambda n: write_notes(guard, f"run-{index}-{n}"), range(2)))
            all_done.wait()
        return seen

    assert together(6, work) == [[["ok"] * 3] * 2] * 6
    assert verify([app.audit]).records == 72


def test_a_process_that_never_rests_does_not_keep_another_out(tmp_path, postgres_server):
    app = App(tmp_path, postgres_server.create_limited_database(1), limits={"calls": "none"})
    context = multiprocessing.get_context("fork")
    busy, done = context.Event(), context.Event()

    def work(index):
        with app.guard() as guard:
            if index:
                busy.wait(60)
                try:
                    return set(write_notes(guard, "late"))
                finally:
                    done.set()
            seen = []
            while not done.is_set():
                seen += write_notes(guard, f"busy-{len(seen)}")
                busy.set()
            return set(seen)

    assert together(2, work) == [{"ok"}, {"ok"}]


@pytest.mark.parametrize("connections", [5, 2])
def test_approvals_decided_together_leave_a_connection_for_their_records(
    tmp_path, postgres_server, connections
):
    url = postgres_server.create_limited_database(connections)
    app = App(tmp_path, url, note={"approval": "always"})
    with app.guard() as guard, guard.start("clerk") as run, ThreadPoolExecutor(12) as pool:
        ids = [run.call("note", {"text": str(n)}).approval_id for n in range(12)]
        list(pool.map(lambda id: guard.approvals.approve(id, by="kim"), ids))
    assert sorted(record["id"] for record in app.records("approval")) == sorted(ids)
