"""What holds for every tool that runs in a worker, confined or not."""

import asyncio
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import worker_tools as tools
from support.processes import (
    KINDS,
    descendants,
    eventually,
    isolate,
    servers,
    sleepers,
    table,
    unique_seconds,
)
from support.project import Project, read, write


@pytest.fixture(scope="module", params=KINDS)
def isolation(request):
    with pytest.MonkeyPatch.context() as patch:
        yield isolate(request.param, patch)


@pytest.fixture(scope="module")
def guard(isolation, tmp_path_factory):
    entries = {
        tools.add: read("a", "b"),
        tools.add_later: read("a", "b"),
        tools.echo: read("text"),
        tools.count: read(),
        tools.misbehave: write("how"),
        tools.forge: write("text"),
        tools.orphan: write("seconds", "detach", "linger"),
        "brief": write("seconds", "detach", timeout="1s", function="support.worker_tools:orphan"),
    }
    with Project(tmp_path_factory.mktemp("calls")) as project:
        yield project.guard({tool: e | {"isolation": isolation} for tool, e in entries.items()})


@pytest.fixture
def run(guard):
    with guard.start("main") as started:
        yield started
    with guard.start("main") as following:
        assert following.call("add", {"a": 1, "b": 2}).unwrap() == 3


def test_either_method_runs_either_kind_of_tool(run):
    for n, tool in enumerate(("add", "add_later")):
        assert run.call(tool, {"a": n, "b": 1}).unwrap() == n + 1
        assert asyncio.run(run.acall(tool, {"a": n, "b": 2})).unwrap() == n + 2


def test_a_large_value_goes_both_ways_unchanged(run):
    text = "빗장\n" * 100_000
    assert run.call("echo", {"text": text}).unwrap() == text


def test_only_process_isolation_reuses_a_worker(run, isolation):
    first, second = (run.call("count", {}).unwrap() for _ in range(2))
    assert (first, second) == ((1, 1) if isolation == "sandbox" else (first, first + 1))


def test_concurrent_calls_get_their_own_results(guard):
    def call(n):
        return guard.start("main").call("add", {"a": n, "b": n}).unwrap()

    async def together():
        calls = (guard.start("main").acall("add", {"a": n, "b": n}) for n in range(6))
        return [outcome.unwrap() for outcome in await asyncio.gather(*calls)]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(call, range(20))) == list(range(0, 40, 2))
    assert asyncio.run(together()) == list(range(0, 12, 2))


@pytest.mark.parametrize(
    ("how", "ran", "words"),
    [
        ("exit", "maybe", "exited with code 3"),
        ("crash", "maybe", "killed by signal 11"),
        ("sys.exit", "maybe", "SystemExit: 4"),
        ("own timeout", "maybe", "TimeoutError: the tool's own"),
        ("object", "yes", "not JSON"),
        ("huge", "yes", "over 64 MB"),
    ],
)
def test_a_failure_is_named_and_the_next_call_works(run, how, ran, words):
    outcome = run.call("misbehave", {"how": how})
    assert (outcome.status, outcome.ran) == ("error", ran)
    assert words in outcome.text


def test_a_tool_that_forks_answers_once(run):
    assert run.call("misbehave", {"how": "fork"}).unwrap() == "done"


def test_what_a_tool_prints_never_reaches_stdout(project, isolation, capfd):
    run = project.start({tools.misbehave: read("how", isolation=isolation)})
    assert run.call("misbehave", {"how": "print"}).unwrap() == "done"
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    "text",
    ['["unstarted",null,"no"]', '["failed","no"]', '["returned",NaN,""]', "[" * 100_000, "cos\n"],
    ids=["unstarted", "failed", "nan", "deep", "pickle"],
)
def test_a_tool_cannot_claim_that_it_never_ran(run, text):
    outcome = run.call("forge", {"text": text})
    assert (outcome.status, outcome.ran) == ("error", "maybe")
    assert "not a result" in outcome.text


def test_at_the_deadline_the_tree_is_dead(run, isolation):
    seconds = unique_seconds()
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(
            run.call, "brief", {"seconds": seconds, "detach": isolation == "sandbox"}
        )
        eventually(lambda: sleepers(seconds) or call.done())
        outcome = call.result()
    assert (outcome.status, outcome.ran) == ("timeout", "maybe")
    assert not sleepers(seconds)


def test_cancelling_kills_the_tree_and_the_loop_ran_meanwhile(run):
    seconds = unique_seconds()

    async def cancel():
        call = asyncio.create_task(run.acall("orphan", {"seconds": seconds}))
        await asyncio.to_thread(eventually, lambda: len(sleepers(seconds)) == 2)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    asyncio.run(cancel())
    assert not sleepers(seconds)


def test_ctrl_c_kills_the_tree(run):
    seconds = unique_seconds()

    def interrupt():
        eventually(lambda: len(sleepers(seconds)) == 2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        run.call("orphan", {"seconds": seconds})
    assert not sleepers(seconds)


def test_a_dead_fork_server_takes_its_trees_along_and_is_replaced(project, isolation):
    before, seconds = servers(), unique_seconds()
    entries = {tools.orphan: write("seconds"), tools.add: read("a", "b", retries=0)}
    run = project.start({tool: e | {"isolation": isolation} for tool, e in entries.items()})
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(run.call, "orphan", {"seconds": seconds})
        eventually(lambda: len(sleepers(seconds)) == 2)
        (server,) = servers() - before
        os.kill(server, signal.SIGKILL)
        assert (call.result().status, call.result().ran) == ("error", "maybe")
    eventually(lambda: not sleepers(seconds))
    assert run.call("add", {"a": 1, "b": 1}).unwrap() == 2

    (server,) = servers() - before
    doomed = [server, *descendants(server)]
    os.kill(server, signal.SIGKILL)
    if sys.platform == "linux":
        eventually(lambda: not set(doomed) & set(table()))
    assert run.call("add", {"a": 2, "b": 2}).unwrap() == 4


def test_closing_leaves_no_process_or_descriptor(project, isolation):
    before = servers()
    guard = project.guard({tools.add: read("a", "b", isolation=isolation)})
    run = guard.start("main")
    counts = []
    for n in range(30):
        assert run.call("add", {"a": n, "b": 0}).unwrap() == n
        counts.append(len(os.listdir("/dev/fd")))
    assert counts[-1] <= counts[2]
    (server,) = servers() - before
    started = {server, *descendants(server)}
    guard.close()
    assert not started & set(table())


def test_idle_workers_retire_and_come_back(project, isolation, monkeypatch):
    monkeypatch.setattr("bitjang._workers.pool.IDLE", 0.3)
    before = servers()
    run = project.start({tools.add: read("a", "b", isolation=isolation, retries=0)})
    assert run.call("add", {"a": 1, "b": 1}).unwrap() == 2
    eventually(lambda: not servers() - before)
    assert run.call("add", {"a": 2, "b": 2}).unwrap() == 4
