import asyncio
import contextvars
import signal
import sys
import threading
import time

import pytest
from support.project import read, write


@pytest.fixture
def gate():
    """Holds a tool until the test is over, so that no test depends on a speed."""
    event = threading.Event()
    yield event
    event.set()


def test_a_hung_thread_releases_its_caller_and_may_have_run(project, driver, gate):
    def hang():
        gate.wait()

    def fine():
        return 1

    run = project.start({hang: write(timeout="100ms"), fine: read()})
    outcome = driver.call(run, "hang", {})
    assert (outcome.status, outcome.ran) == ("timeout", "maybe")
    assert "Do not retry" in outcome.text
    assert driver.call(run, "fine", {}).value == 1


def test_a_hung_thread_does_not_stall_the_event_loop(project, gate):
    def wait():
        return gate.wait()

    async def main():
        call = asyncio.create_task(project.start({wait: read()}).acall("wait", {}))
        await asyncio.sleep(0.05)
        gate.set()
        return await call

    assert asyncio.run(main()).value is True


def test_the_interpreter_exits_with_a_hung_tool(project):
    code = """
        import asyncio, time
        from bitjang import safe_tool
        def hang(): time.sleep(600)
        async def block(): time.sleep(600)
        guard = safe_tool(effect="write", timeout="50ms")
        print(guard(hang)().status)
        from bitjang import Guard
        policy = {"version": 1, "agents": {"a": {"tools": ["hang", "block"]}}}
        run = Guard(policy, [guard(hang), guard(block)]).start("a")
        print(asyncio.run(run.acall("hang", {})).status, run.call("block", {}).status)
    """
    assert project.python(code).split() == ["timeout"] * 3


def test_abandoned_threads_are_bounded_and_spare_other_tools(project, gate):
    def hang(n):
        gate.wait()

    def fine():
        return 1

    run = project.start({hang: read("n", timeout="10ms", retries=0), fine: read()})
    outcomes = [run.call("hang", {"n": n}) for n in range(40)]
    assert [(o.status, o.ran) for o in outcomes] == [("timeout", "maybe")] * 32 + [
        ("error", "no")
    ] * 8
    assert "isolation: process" in outcomes[-1].reason
    assert run.call("fine", {}).status == "ok"
    gate.set()
    for n in range(200):
        if run.call("hang", {"n": -n}).status == "ok":
            break
        time.sleep(0.02)
    else:
        pytest.fail("the tool never recovered")


def test_a_coroutine_is_cancelled_at_the_deadline(project, driver):
    cancelled = threading.Event()

    async def hang():
        try:
            await asyncio.sleep(600)
        finally:
            cancelled.set()

    outcome = driver.call(project.start({hang: write(timeout="200ms")}), "hang", {})
    assert (outcome.status, outcome.ran) == ("timeout", "maybe")
    assert cancelled.wait(10)


def test_a_coroutine_that_swallows_its_cancellation_cannot_hold_the_caller(project, driver, gate):
    async def stubborn():
        while not gate.is_set():
            try:
                await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                continue

    outcome = driver.call(project.start({stubborn: write(timeout="100ms")}), "stubborn", {})
    gate.set()
    assert (outcome.status, outcome.ran) == ("timeout", "maybe")


def test_a_coroutine_that_blocks_the_loop_is_never_on_time(project):
    async def block():
        time.sleep(0.4)
        return "done"

    run = project.start({block: write(timeout="200ms")})
    outcome = asyncio.run(run.acall("block", {}))
    assert (outcome.status, outcome.ran) == ("timeout", "yes")
    assert asyncio.run(run.acall("block", {})).status == "pending"


def test_a_blocking_coroutine_does_not_stall_later_sync_calls(project, gate):
    async def block():
        gate.wait()

    async def fine():
        return 1

    run = project.start({block: write(timeout="200ms"), fine: read()})
    assert run.call("block", {}).status == "timeout"
    assert run.call("fine", {}).value == 1


@pytest.mark.parametrize("error", [TimeoutError, SystemExit, asyncio.CancelledError])
def test_a_tools_own_exception_is_an_error_whatever_it_is(project, driver, error):
    def plain():
        raise error

    async def coroutine():
        raise error

    run = project.start({plain: write(), coroutine: write()})
    assert [driver.call(run, name, {}).status for name in ("plain", "coroutine")] == ["error"] * 2


def test_tools_see_the_callers_context_and_loop(project):
    user = contextvars.ContextVar("user")

    def plain():
        return user.get()

    async def coroutine():
        return user.get(), id(asyncio.get_running_loop())

    run = project.start({plain: read(), coroutine: read()})

    async def main():
        user.set("kim")
        assert (await run.acall("plain", {})).value == run.call("plain", {}).value == "kim"
        assert (await run.acall("coroutine", {})).value == ("kim", id(asyncio.get_running_loop()))
        assert run.call("coroutine", {}).value[0] == "kim"

    asyncio.run(main())


def test_a_cancellation_is_recorded_and_propagates(project, run_id):
    started = asyncio.Event()

    async def pay():
        started.set()
        await asyncio.sleep(600)

    run = project.start({pay: write()}, id=run_id)

    async def main():
        call = asyncio.create_task(run.acall("pay", {}))
        await started.wait()
        while not call.done():
            call.cancel()
            await asyncio.sleep(0)
        assert call.cancelled()

    asyncio.run(main())
    [record] = project.records()
    assert (record["cause"], record["ran"]) == ("cancelled", "maybe")
    assert run.call("pay", {}).status == "pending"


def test_a_cancellation_before_the_tool_starts_says_that_it_did_not_run(project):
    ran = []

    def pay():
        ran.append(1)

    run = project.start({pay: write()}, id="named")

    async def main():
        call = asyncio.create_task(run.acall("pay", {}, call_id="c1"))
        await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
        assert call.cancelled()

    asyncio.run(main())
    assert ran == [] and project.records()[0]["ran"] == "no"
    assert run.call("pay", {}, call_id="c1").status == "ok"


@pytest.mark.parametrize("count", [1, 3])
def test_ctrl_c_is_recorded_and_propagates(project, count):
    code = """
        import sys, time
        from bitjang import Guard
        def hang(n):
            sys.stdout.write("started\\n")
            time.sleep(600)
        run = Guard("policy.yaml", [hang]).start("main")
        try:
            run.call_batch([("hang", {"n": n}, str(n)) for n in range(int(sys.argv[1]))])
        except KeyboardInterrupt:
            sys.exit(130)
    """

    def hang(n):
        sys.exit("only the other process calls this")

    project.guard({hang: read("n", timeout="60s")})
    process = project.spawn(code, count)
    assert [process.stdout.readline() for _ in range(count)] == ["started\n"] * count
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert [(r["cause"], r["ran"]) for r in project.records()] == [("cancelled", "maybe")] * count


def test_a_coroutine_that_never_began_did_not_run(project, gate):
    blocking, ran = threading.Event(), []

    async def block():
        blocking.set()
        gate.wait()

    async def pay():
        ran.append(1)

    run = project.start({block: write(), pay: write(timeout="1s")})
    threading.Thread(target=run.call, args=("block", {})).start()
    blocking.wait()
    outcome = run.call("pay", {})
    assert (outcome.status, outcome.ran) == ("timeout", "no")
    assert run.call("pay", {}).status == "ok" and ran == [1]


def test_a_coroutine_can_make_a_sync_call_of_another(project):
    async def inner():
        return 1

    async def outer():
        return run.call("inner", {}).value

    run = project.start({inner: read(), outer: read()})
    assert run.call("outer", {}).value == 1
