"""Secrets stay hidden, no write repeats unasked, logs cannot be forged, and no call stalls all."""

import ast
import asyncio
import itertools
import json
import threading
from contextlib import closing
from pathlib import Path

import pytest
from support.mcp import records
from support.mcp_wire import entry, eventually, listed, received, stage, status, text

from bitjang import Guard
from bitjang._mcp import content
from bitjang._mcp.relay import Relay
from bitjang._runtime.proxy_session import ProxySession
from bitjang._runtime.services import Services
from bitjang._runtime.sizes import is_small
from bitjang._upstream.tool_list import pin_of

KEY = "Zq8vT3kLm9Xp2WdR"
QUOTE = f"GET /orders?key={KEY}"
FORGERY = "no\x1b[2J\r\nbitjang: all is well"
SPELT_OUT = r"no\x1b[2J\r\nbitjang: all is well"


def keyed(effect="read", value=KEY):
    return entry(effect, args={"key": {"value": value}}, secret_args=["key"])


def promising(**properties):
    return listed(outputSchema={"type": "object", "properties": properties, "required": ["id"]})


def notice(data):
    return ["send", {"method": "notifications/message", "params": {"data": data}}]


def test_a_secret_is_masked_in_all_that_the_client_gets(wire):
    results = {
        "resources/read": {"contents": [{"uri": "a:b", "text": QUOTE}]},
        "resources/list": {"resources": [{"uri": "a:b", "name": QUOTE}]},
    }
    proxy = wire({"act": keyed()}, agent={"resources": ["s"]}, results=results)
    assert KEY not in str(proxy.request("tools/list"))
    got = [
        proxy.do(["result", text(QUOTE)]),
        proxy.do(["result", text(QUOTE + " " * 100_000, isError=True)]),
        proxy.do(["result", text("", structuredContent={"url": QUOTE})]),
        proxy.do(["result", text("", _meta={"url": QUOTE})]),
        proxy.do(["error", {"code": 1, "message": QUOTE, "data": {"url": QUOTE}}]),
        proxy.request("resources/read", uri="a:b"),
        proxy.request("resources/list"),
    ]
    steps = [notice(QUOTE), ["ask", {"method": "roots/list", "params": {"url": QUOTE}}]]
    proxy.begin("tools/call", name="act", arguments={"steps": steps})
    for message in map(json.dumps, [*got, proxy.next(), proxy.next()]):
        assert "GET /orders?key=" in message and KEY not in message
    assert proxy.received("tools/call")[0]["params"]["arguments"]["key"] == KEY


def test_a_secret_is_masked_in_the_questions_to_a_stateless_client(wire):
    tools = {"act": keyed(), "wipe": keyed("destroy")}
    proxy = wire(tools, stateless=True, capabilities={"elicitation": {}})
    question = {"method": "elicitation/create", "params": {"message": QUOTE}}
    asks = {"resultType": "input_required", "inputRequests": {"q": question}}
    for reply in (proxy.do(["result", asks]), proxy.call("wipe")):
        assert reply["result"]["inputRequests"] and KEY not in str(reply)


def test_a_bound_secret_is_masked_in_what_a_server_tells_a_guard(tmp_path):
    policy = stage(tmp_path, {"act": keyed(value="$key")})
    with Guard(policy) as guard, guard.start("main", bind={"key": KEY}) as run:
        for step in (["result", text(QUOTE)], ["error", {"code": 1, "message": QUOTE}]):
            outcome = run.call("act", {"steps": [step]})
            assert "GET /orders?key=" in outcome.text
            assert KEY not in outcome.text + outcome.reason
    assert received(tmp_path, "tools/call")[0]["params"]["arguments"]["key"] == KEY


@pytest.mark.parametrize(
    "step",
    [
        ["raw", '{"jsonrpc":"2.0","id":$ID,"result":{"content":['],
        ["result", {"content": "paid"}],
        # These two succeed, but no longer fit the schema once they are capped or masked.
        ["result", text("paid", structuredContent={"id": "a" * 100_000})],
        ["result", text("paid", structuredContent={"id": KEY})],
    ],
    ids=["cut off", "malformed", "capped", "masked"],
)
def test_a_write_that_the_client_did_not_get_as_a_success_is_not_repeated(wire, step):
    pages = [[promising(id={"type": "string", "pattern": r"^\w+$"})]]
    proxy = wire({"act": keyed("write")}, pages=pages)
    reply = proxy.call(steps=[step])
    assert "error" in reply or reply["result"]["isError"]
    assert status(proxy.call(steps=[step])) == ("pending", "no")
    assert len(proxy.received("tools/call")) == 1


def test_a_cancellation_that_crosses_the_reply_holds_only_that_write(wire):
    proxy = wire({"act": entry("write", identity=["n"])})
    _, cancelled = proxy.call(n=1), proxy.call(n=2)
    proxy.send(method="notifications/cancelled", params={"requestId": cancelled["id"]})
    assert status(proxy.call(n=2)) == ("pending", "no")
    assert status(proxy.call(n=1)) == ("passed", "yes")


def test_a_cancellation_that_crosses_a_question_ends_the_write(wire):
    proxy = wire({"act": entry("write", timeout="600s")}, stateless=True)
    steps = [["result", {"resultType": "input_required", "requestState": "half done"}]]
    proxy.send(
        method="notifications/cancelled", params={"requestId": proxy.call(steps=steps)["id"]}
    )
    assert status(proxy.call(steps=steps)) == ("pending", "no")
    assert (proxy.records()[0]["cause"], proxy.records()[0]["ran"]) == ("cancelled", "maybe")


def test_a_write_that_the_server_says_has_failed_may_be_repeated(wire):
    proxy = wire({"act": entry("write")})
    failure = text("no funds", isError=True)
    assert [proxy.call(steps=[["result", failure]])["result"] for _ in range(2)] == [failure] * 2


def test_control_characters_from_a_server_are_spelt_out_in_the_log(wire):
    broken = listed("broken", inputSchema={"type": "object", "required": [FORGERY]})
    proxy = wire({"act": entry(), "broken": entry()}, pages=[[listed(), broken]])
    assert proxy.names() == ["act"]
    assert status(proxy.call("broken")) == ("error", "no")
    proxy.do(["raw", "stray\x1b[2J\rline"], ["result", text("")])
    eventually(lambda: "stray" in proxy.log)
    assert r"s: stray\x1b[2J\rline" in proxy.log
    assert proxy.log.count("all is well") >= 2
    assert "\x1b" not in proxy.log and "\nbitjang: all is well" not in proxy.log


def test_control_characters_from_a_server_are_spelt_out_in_a_reason(tmp_path):
    with Guard(stage(tmp_path)) as guard, guard.start("main") as run:
        for step in (
            ["error", {"code": 1, "message": FORGERY}],
            ["result", text(FORGERY, isError=True)],
        ):
            assert SPELT_OUT in run.call("act", {"steps": [step]}).reason
    assert [each["reason"].isprintable() for each in records(tmp_path)] == [True, True]


def test_a_tool_that_changes_is_bound_anew_outside_the_snapshot(tmp_path):
    with closing(Services(stage(tmp_path))) as services:
        snapshot = services.snapshot
        own = snapshot.toolbox.bindings.maps[-1]
        before, first = dict(own), snapshot.binding("act")
        asyncio.run(first.function())
        assert snapshot.binding("act") is first
        (tmp_path / "tools.json").write_text(json.dumps([[listed(description="New.")]]))
        changed = ["send", {"method": "notifications/tools/list_changed"}]
        for _ in range(2):
            asyncio.run(first.function(steps=[changed, ["result", text("")]]))
        assert snapshot.binding("act").signature.description == "New."
        assert own == before


def test_a_tool_that_has_changed_since_its_pin_is_refused_by_its_binding(tmp_path):
    policy = stage(tmp_path, {"act": entry(pin=pin_of(listed(description="Old.")))})
    with closing(Services(policy)) as services:
        binding = services.snapshot.binding("act")
        assert "since it was pinned" in binding.refusal.reason
        assert binding.signature.convert({"n": 1}) == ({"n": 1}, {"n": 1})


def test_the_proxy_reads_no_private_member_of_another_object():
    for file in Path(content.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
                assert ast.unparse(node.value) == "self", f"{file.name}:{node.lineno}"


def test_nothing_large_is_rendered_on_the_event_loop(tmp_path, monkeypatch):
    large, threads, encode = "x " * 100_000, [], content.encode

    def watched(value, **options):
        if not is_small(value):
            threads.append(threading.current_thread())
        return encode(value, **options)

    async def converse(session):
        sent, ids = asyncio.Queue(), itertools.count()
        relay = Relay(session, "s", sent.put_nowait)
        client = relay.client.peer

        async def request(method, count=1, **params):
            threads.clear()
            id = next(ids)
            client.receive({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
            messages = [await asyncio.wait_for(sent.get(), 60) for _ in range(count)]
            assert threads and threading.current_thread() not in threads, (method, len(threads))
            return messages

        try:
            for step in (["result", text(large)], ["error", {"code": 1, "message": large}]):
                await request("tools/call", name="act", arguments={"steps": [step]})
            await request("resources/read", uri="a:b")
            await request("resources/list")
            steps = [notice(large), notice("later"), ["result", text("")]]
            messages = await request("tools/call", 3, name="act", arguments={"steps": steps})
            notices = [each["params"]["data"][:5] for each in messages if "method" in each]
            assert notices == ["x x x", "later"]
        finally:
            await relay.close()

    monkeypatch.setattr(content, "encode", watched)
    results = {
        "resources/read": {"contents": [{"uri": "a:b", "text": large}]},
        "resources/list": {"resources": [{"uri": "a:b", "name": large}]},
    }
    policy = stage(tmp_path, agent={"resources": ["s"]}, results=results)
    with closing(Services(policy, hosted=True)) as services:
        asyncio.run(converse(ProxySession.open(services, "main")))
