"""A call on an event loop leaves its waits and its large work to other threads."""

import asyncio
import sys
import threading

import pytest
from support.project import read, write

from bitjang.agent import arun_agent
from bitjang.testing import ScriptedModel

HOLDERS = {
    "trail": "import fcntl; held = open('.bitjang/audit.jsonl'); fcntl.flock(held, fcntl.LOCK_EX)",
    "store": "import sqlite3; held = sqlite3.connect('.bitjang/state.db'); "
    "held.execute('BEGIN EXCLUSIVE')",
}


async def by_acall(run, tool, args):
    return await run.acall(tool, args)


async def by_batch(run, tool, args):
    return (await run.acall_batch([(tool, args, "a")]))[0]


async def by_loop(run, tool, args):
    return (await arun_agent(run, ScriptedModel([(tool, args), "Done."]))).outcomes[0]


every_async_entry = pytest.mark.parametrize("entry", [by_acall, by_batch, by_loop])


async def echo(text):
    return "ok"


@every_async_entry
@pytest.mark.parametrize(
    ("part", "name", "tool", "status"),
    [
        ("trail", None, read("text"), "ok"),
        ("trail", None, write("text"), "ok"),
        ("trail", None, read(args={"text": {"text": {"one_of": ["warm"]}}}), "denied"),
        ("store", "r", read("text"), "ok"),
        ("store", None, read("text", rate="9/hour"), "ok"),
    ],
    ids=["a read's record", "a write's record", "a halt's record", "a named run", "a rate"],
)
def test_the_loop_runs_on_while_another_process_holds_a_lock(
    project, entry, part, name, tool, status
):
    """Only the loop can end the holder, so a call that waits on the loop waits in vain."""
    guard = project.guard({echo: tool})
    assert guard.start("main", id=name and "warm").call("echo", {"text": "warm"}).status == "ok"
    run = guard.start("main", prompt="Go.", id=name)
    holder = project.spawn(f"{HOLDERS[part]}; print('held'); import signal; signal.pause()")
    assert holder.stdout.readline() == "held\n"

    async def main():
        call = asyncio.create_task(entry(run, "echo", {"text": "hi"}))
        await asyncio.wait([call], timeout=0.1)
        assert not call.done()
        holder.kill()
        return await call

    outcome = asyncio.run(main())
    assert outcome.status == status and "lock" not in outcome.reason.replace(
        str(project.folder), ""
    )
    assert [record["status"] for record in project.records()] == ["ok", status]


def largest_text_handled_by_the_loop(work):
    """The result, and the longest text whose methods Bitjang called in the loop's thread."""
    largest = 0

    def watch(frame, event, arg):
        nonlocal largest
        if event == "c_call" and frame.f_globals.get("__name__", "").startswith("bitjang"):
            subject = getattr(arg, "__self__", None)
            if isinstance(subject, str | bytes):
                largest = max(largest, len(subject))

    async def main():
        sys.setprofile(watch)
        try:
            return await work
        finally:
            sys.setprofile(None)

    return asyncio.run(main()), largest


@every_async_entry
def test_a_large_text_is_not_rendered_on_the_loop(project, entry):
    async def dump():
        return "A line of a long log.\n" * 2_300_000

    run = project.start({dump: read()}, prompt="Go.")
    outcome, largest = largest_text_handled_by_the_loop(entry(run, "dump", {}))
    assert outcome.status == "ok" and largest < 1_000_000


@every_async_entry
def test_a_large_structure_is_not_rendered_on_the_loop(project, entry):
    class Row:
        def model_dump(self, **options):
            renderers.add(threading.current_thread())
            return {"text": "x" * 50_000}

    async def dump():
        return [Row() for _ in range(1_000)]

    renderers = set()
    run = project.start({dump: read()}, prompt="Go.")
    assert asyncio.run(entry(run, "dump", {})).status == "ok"
    assert renderers and threading.main_thread() not in renderers


@every_async_entry
def test_a_large_argument_is_not_checked_or_masked_on_the_loop(project, entry):
    run = project.start({echo: read("text")}, prompt="Go.")
    args = {"text": "A line of a long log.\n" * 400_000}
    outcome, largest = largest_text_handled_by_the_loop(entry(run, "echo", args))
    assert outcome.status == "ok" and largest < 1_000_000
