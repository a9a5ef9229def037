"""No async entry point uses the store from its event loop, where a wait would stop every task."""

import asyncio
import sqlite3

import pytest
from support.frameworks import FRAMEWORKS, Invocation, Served
from support.project import write


def pay(amount: int) -> str:
    return "paid"


@pytest.mark.parametrize("name", [name for name in FRAMEWORKS if name.endswith("-async")])
def test_a_streamed_named_run_reaches_the_store_only_from_threads(
    adapter, project, provider, monkeypatch, name
):
    framework, on_the_loop, connect = FRAMEWORKS[name], [], sqlite3.connect

    def traced(*args, **options):
        connection = connect(*args, **options)
        connection.set_trace_callback(
            lambda _: on_the_loop.append(asyncio._get_running_loop() is not None)
        )
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    guard = adapter(framework.guard, {pay: write("amount")}, id="chat")
    provider.load([("pay", {"amount": 1}), "Done."])

    async def main():
        # An application makes even the calls that need no `await` from its event loop.
        served = Served(provider, framework.apis[0], streamed=True)
        await framework.start(guard, [framework.tool(pay)], served, Invocation("Go.", None, [], {}))

    asyncio.run(main())
    assert [record["status"] for record in project.records()] == ["ok"]
    assert on_the_loop and not any(on_the_loop)
