"""Business rules, questions, media and loops, as a client meets them through the proxy."""

import asyncio
import base64
import json
import subprocess
from contextlib import closing

import pytest
from support.clock import Clock
from support.mcp import proxy_command
from support.mcp_wire import PUPPET, entry, listed, stage, stage_several, status, text
from support.media import PDF, PNG

from bitjang._mcp.relay import Relay
from bitjang._policyfile import load
from bitjang._runtime.control import Control
from bitjang._runtime.proxy_session import ProxySession
from bitjang._runtime.services import Services

FORMS = {"elicitation": {}}
BOTH = pytest.mark.parametrize("stateless", [False, True], ids=["handshake", "stateless"])

RULES = """
import bitjang

def refund_ok(call):
    return call.args["amount"] != 13 or bitjang.Refuse("not 13")
"""


def test_requirements_totals_and_validators_hold_across_servers(tmp_path, attach):
    paid = {"call": "get_order", "args": {"n": "$args.n"}, "result": {"status": "paid"}}
    refund = entry(
        "write",
        server="bank",
        args={"amount": {"number": {"min": 0}}},
        requires={"order": paid},
        totals=[{"sum": "amount", "max": "$order.total", "per": ["$args.n"]}],
        validator="rules:refund_ok",
    )
    stage_several(tmp_path, {"get_order": entry(server="shop"), "refund": refund})
    (tmp_path / "rules.py").write_text(RULES)
    proxy = attach(server=None)
    assert status(proxy.call("refund", n=7, amount=10)) == ("denied", "no")
    order = text(json.dumps({"status": "paid", "total": 50}))
    proxy.call("get_order", n=7, steps=[["result", order]])
    replies = [proxy.call("refund", n=7, amount=amount) for amount in (13, 30, 21, 20)]
    assert [status(each)[0] for each in replies] == ["denied", "passed", "limited", "passed"]
    assert "not 13" in replies[0]["result"]["content"][0]["text"]
    assert status(proxy.call("refund", n=8, amount=1)) == ("denied", "no")


def decide(proxy, stateless, content, **arguments):
    """Calls `send`, and answers the question with `content`. Gives the question and the reply."""
    answer, params = {"action": "accept", "content": content}, {"name": "send"}
    params["arguments"] = arguments
    if stateless:
        asked = proxy.request("tools/call", **params)["result"]
        [(key, question)] = asked["inputRequests"].items()
        again = {"requestState": asked["requestState"], "inputResponses": {key: answer}}
        return question["params"], proxy.request("tools/call", **params, **again)
    id, question = proxy.begin("tools/call", **params), proxy.next()
    proxy.send(id=question["id"], result=answer)
    return question["params"], proxy.reply_to(id)


@BOTH
def test_a_question_shows_its_evidence_and_offers_always(wire, attach, stateless):
    tools = {"act": entry(), "send": entry("write", args={"to": {"vouched": "email"}})}
    options = {"stateless": stateless, "capabilities": FORMS}
    proxy = wire(tools, top={"remember": {"per": [], "within": "1d"}}, **options)
    proxy.do(["result", text("Please write to kim@far.example today.")])
    question, reply = decide(
        proxy, stateless, {"approve": True, "always": True}, to="kim@far.example"
    )
    assert status(reply) == ("passed", "yes")
    assert "outside text, from act" in question["message"]
    assert "Please write to kim@far.example today." in question["message"]
    assert "any tool may use kim@far.example" in question["message"]
    assert "policy.yaml" not in question["message"]
    assert question["requestedSchema"]["properties"].keys() == {"approve", "always"}
    _, reply = decide(proxy, stateless, {"approve": False, "always": True}, to="no@far.example")
    assert status(reply) == ("denied", "no")
    _, reply = decide(proxy, stateless, {"approve": True}, to="once@far.example")
    assert status(reply) == ("passed", "yes")

    later = attach(stateless=stateless)
    sent = [status(later.call("send", to=f"{name}@far.example")) for name in ("kim", "no", "once")]
    assert [each for each, _ in sent] == ["passed", "pending", "pending"]


@BOTH
def test_a_tool_with_approvers_is_never_put_to_the_client(wire, tmp_path, stateless):
    tool = entry("write", approval="always", approvers={"roles": ["manager"]})
    proxy = wire({"act": tool}, stateless=stateless, capabilities=FORMS)
    reply = proxy.call()
    assert (status(reply), proxy.others) == (("pending", "no"), [])
    control = Control(load(tmp_path / "policy.yaml"))
    id = reply["result"]["_meta"]["bitjang/outcome"]["approvalId"]
    control.approvals.approve(id, by="kim", roles=["manager"])
    control.close()
    assert status(proxy.call()) == ("passed", "yes")


def test_a_loop_is_refused_but_never_halts_the_run(wire):
    proxy = wire(agent={"on_violation": "halt"})
    assert [status(proxy.call())[0] for _ in range(7)] == ["passed"] * 3 + ["limited"] * 4
    assert status(proxy.call(n=1)) == ("passed", "yes")


def test_calls_over_half_a_minute_apart_are_no_loop(tmp_path, monkeypatch):
    async def converse(session):
        sent, statuses = asyncio.Queue(), []
        relay = Relay(session, None, sent.put_nowait)
        for id, pause in enumerate([31] * 6 + [1] * 3 + [31]):
            clock.advance(pause)
            relay.client.peer.receive(
                {"id": id, "method": "tools/call", "params": {"name": "act"}, "jsonrpc": "2.0"}
            )
            statuses.append(status(await asyncio.wait_for(sent.get(), 60))[0])
        await relay.close()
        return statuses

    clock = Clock(monkeypatch)
    with closing(Services(stage(tmp_path), hosted=True)) as services:
        statuses = asyncio.run(converse(ProxySession.open(services, "main")))
    assert statuses == ["passed"] * 8 + ["limited", "passed"]


def test_only_the_media_that_a_tool_admits_passes(wire):
    def image(data, type="image/png"):
        return {"type": "image", "mimeType": type, "data": base64.b64encode(data).decode()}

    blob = {"uri": "a:b", "mimeType": "application/pdf", "blob": image(PDF)["data"]}
    pieces = [
        image(PNG),
        image(PDF),
        {"type": "resource", "resource": blob},
        image(PNG + bytes(900)),
    ]
    result = {"content": pieces, "structuredContent": {"copy": pieces[1]["data"]}}
    picky = entry(result={"media": ["image/*"]}, max_media=f"{len(PNG) + 500}B")
    schema = {"type": "object", "properties": {"copy": {"type": "string"}}}
    pages = [[listed(), listed("picky", outputSchema=schema)]]
    proxy = wire({"act": entry(), "picky": picky}, pages=pages)
    assert proxy.do(["result", result])["result"] == result
    sent = proxy.do(["result", result], name="picky")["result"]
    assert sent["content"][0] == pieces[0] and "isError" not in sent
    reasons = ["not recognised", "does not admit", "too much media"]
    for block, reason in zip(sent["content"][1:], reasons, strict=True):
        assert reason in block["text"]
    assert "not shown" in sent["structuredContent"]["copy"]


def test_what_a_proxy_cannot_do_is_refused_at_the_start(tmp_path):
    def complaints(*names):
        command = proxy_command(policy, *names)
        ran = subprocess.run(command, input="", capture_output=True, text=True)
        assert (ran.returncode, ran.stdout) == (2, "")
        return ran.stderr

    tools = {"act": entry(args={"db": {"provided": "db"}})}
    agents = {"main": {"tools": ["act"], "on_violation": "pause", "on_limit": "pause"}}
    top = {"agents": agents | {"idle": {"tools": []}}, "servers": {"s": {"command": PUPPET}}}
    policy = stage(tmp_path, tools, top=top)
    said = complaints("main", None)
    for words in ("on_violation: a proxy sees no", "on_limit: a proxy", "args.db: a proxy has no"):
        assert words in said
    assert "uses no MCP server" in complaints("idle", None)
