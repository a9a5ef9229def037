"""`guard.reload()` is atomic and audited, and leaves nothing behind."""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.project import read

from bitjang import PolicyError
from bitjang._runtime.guard import services_of

AGENT = {"on_violation": "continue", "limits": {"calls": "none"}}


def look(n=0):
    return n


def edit(project, old, new):
    project.policy.write_text(project.policy.read_text().replace(old, new))


def test_an_open_run_goes_by_the_new_policy(project, run_id):
    guard = project.guard({look: read(args={"n": {"number": {"max": 5}}})}, agent=AGENT)
    run = guard.start("main", id=run_id)
    edit(project, "max: 5", "max: 6")
    assert run.call("look", {"n": 6}).status == "denied"
    asyncio.run(guard.areload())
    assert run.call("look", {"n": 6}).status == "ok"
    before, after = (record["policy"] for record in project.records())
    [record] = project.records("reload")
    assert (record["previous"], record["policy"]) == (before, after) and before != after


def test_a_watched_policy_follows_each_edit_that_loads(project, caplog):
    guard = project.guard({look: read(args={"n": {"number": {"max": 5}}})}, agent=AGENT)
    run = guard.start("main")

    async def reloads(count):
        while len(project.records("reload")) < count:
            await asyncio.sleep(0.01)
        # The record is written before the swap, and the lock is held over both.
        with services_of(guard)._reloading:
            pass
        return (await run.acall("look", {"n": 6})).status

    async def main():
        edit(project, "max: 5", "mxa: 6")  # Before the watch begins.
        watcher = asyncio.create_task(guard.awatch(every=0.01))
        assert await reloads(1) == "denied"
        edit(project, "mxa", "max")
        assert await reloads(2) == "ok"
        watcher.cancel()

    asyncio.run(main())
    assert [each["verdict"] for each in project.records("reload")] == ["deny", "allow"]
    assert "The old policy stays" in caplog.text


@pytest.mark.parametrize("new", ["versoin: 1", "store: other.db", "audit: other.jsonl"])
def test_a_policy_that_does_not_load_or_moves_the_state_changes_nothing(project, new):
    guard = project.guard({look: read()})
    edit(project, "version: 1", new)
    with pytest.raises(PolicyError):
        guard.reload()
    assert guard.start("main").call("look", {}).status == "ok"
    assert [record["verdict"] for record in project.records("reload")] == ["deny"]


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="it counts in /proc")
def test_calls_in_flight_finish_and_a_thousand_reloads_leak_nothing(project):
    project.file(
        "slow.py", "import os, time\ndef work(n):\n    time.sleep(n)\n    return os.getpid()"
    )
    entry = read("n", function="slow:work", isolation="process")
    guard = project.guard({"work": entry, look: read("n")}, agent=AGENT)
    run, idle = guard.start("main"), guard.start("main")
    workers = [idle.call("work", {"n": 0}).value]
    with ThreadPoolExecutor() as pool:
        quick = pool.submit(lambda: [run.call("look", {"n": n}).status for n in range(500)])
        for number in range(1_000):
            if number % 250 == 0:
                in_flight = pool.submit(run.call, "work", {"n": 0.2 + number / 1e5})
                while not any(
                    r["args"] == {"n": 0.2 + number / 1e5} for r in project.records("intent")
                ):
                    time.sleep(0.01)
            guard.reload()
            if number % 250 == 0:
                workers.append(in_flight.result().unwrap())
            if number == 10:
                descriptors = len(os.listdir("/proc/self/fd"))
    assert set(quick.result()) == {"ok"}
    deadline = time.monotonic() + 30
    while any(os.path.exists(f"/proc/{pid}") for pid in workers) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(os.path.exists(f"/proc/{pid}") for pid in workers)
    assert len(os.listdir("/proc/self/fd")) <= descriptors + 10
