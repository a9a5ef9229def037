"""The guard's limits, approvals and provenance, as a client meets them."""

import shutil

import pytest
from support.mcp_wire import PUPPET, entry, stage, status, text

from bitjang._policyfile import load
from bitjang._runtime.control import Control

FORMS = {"elicitation": {}}
YES = {"action": "accept", "content": {"approve": True}}


def test_rates_loops_and_halts_apply(wire):
    tools = {"act": entry(), "rare": entry(rate="1/hour")}
    proxy = wire(tools, agent={"on_violation": "halt"})
    assert [status(proxy.call("rare", n=n))[0] for n in (1, 2)] == ["passed", "limited"]
    replies = [proxy.call() for _ in range(4)]
    assert [status(reply)[0] for reply in replies] == ["passed"] * 3 + ["limited"]
    assert "three times" in replies[2]["result"]["content"][-1]["text"]
    assert [status(proxy.call(name, n=5))[0] for name in ("other", "act")] == ["denied", "halted"]


def test_a_dry_run_reaches_no_server(wire):
    proxy = wire({"act": entry("write", dry_run_result={"id": 0})}, env={"BITJANG_ENV": "staging"})
    reply = proxy.call()
    assert (status(reply), reply["result"]["isError"]) == (("dry_run", "no"), False)
    assert reply["result"]["content"][0]["text"] == '{"id": 0}'
    assert proxy.received("tools/call") == []


def test_a_result_is_withheld_if_what_it_does_to_the_run_cannot_be_saved(tmp_path, attach):
    stage(tmp_path, top={"store": "state/state.db"})
    proxy = attach("--run", "r")
    steps = [["ask", {"method": "roots/list"}]]
    id = proxy.begin("tools/call", name="act", arguments={"steps": steps})
    question = proxy.next()
    shutil.rmtree(tmp_path / "state")
    (tmp_path / "state").write_text("")
    proxy.send(id=question["id"], result={"roots": "the secret"})
    reply = proxy.reply_to(id)
    assert status(reply) == ("error", "yes")
    assert "the secret" not in str(reply)


def test_proxies_that_join_a_run_share_its_vouchers_and_secrets(tmp_path, attach):
    tools = {
        "find": entry(result={"trusted": True, "vouches": {"address": "email"}}),
        "vault": entry(result={"secret": True}),
        "send": entry(
            "write", server="mail", args={"to": {"vouched": "email"}, "body": {"outgoing": True}}
        ),
    }
    stage(tmp_path, tools, top={"servers": {name: {"command": PUPPET} for name in ("s", "mail")}})
    web, mail = attach("--run", "day"), attach("--run", "day", server="mail")
    assert status(mail.call("send", to="kim@corp.example")) == ("pending", "no")
    (tmp_path / "contact.json").write_text('{"address": "kim@corp.example"}')
    web.do(["file", "contact.json"], name="find")
    assert status(mail.call("send", to="kim@corp.example", body="a")) == ("passed", "yes")
    alone = attach("--run", "another day", server="mail")
    assert status(alone.call("send", to="kim@corp.example")) == ("pending", "no")
    web.call("vault")
    assert status(mail.call("send", to="kim@corp.example", body="b")) == ("pending", "no")
    assert {each["run"] for each in web.records()} == {"day", "another day"}
    assert all(each["tainted"] for each in web.records())


def test_reading_a_resource_needs_approval_once_a_secret_was_read(wire):
    results = {"resources/read": {"contents": []}}
    proxy = wire(
        {"act": entry(result={"secret": True})}, agent={"resources": ["s"]}, results=results
    )
    assert "result" in proxy.request("resources/read", uri="a:b")
    proxy.call()
    held = proxy.request("resources/read", uri="a:the-secret")["error"]
    assert held["data"]["bitjang/outcome"]["status"] == "pending"
    assert held["data"]["bitjang/outcome"]["approvalId"] in held["message"]
    assert len(proxy.received("resources/read")) == 1


def test_a_stateless_client_is_asked_about_a_resource_too(wire):
    proxy = wire(
        {"act": entry(result={"secret": True})},
        agent={"resources": ["s"]},
        results={"resources/read": {"contents": []}},
        capabilities=FORMS,
        stateless=True,
    )
    proxy.call()
    state = proxy.request("resources/read", uri="a:b")["result"]["requestState"]
    assert proxy.received("resources/read") == []
    again = {"requestState": state, "inputResponses": {"bitjang_approval": YES}}
    assert proxy.request("resources/read", uri="a:b", **again)["result"]["contents"] == []


def test_an_error_key_is_found_in_a_structured_result_or_in_json_text(wire):
    proxy = wire({"act": entry(), "raw": entry(result={"error_key": None})})
    complaint = '{"error": "no"}'
    for result in (
        text(complaint),
        text("see the structure", structuredContent={"error": "no"}),
        text(complaint, structuredContent={"result": complaint}),
    ):
        assert proxy.do(["result", result])["result"] == result | {"isError": True}
        assert proxy.do(["result", result], name="raw")["result"] == result
    assert [each["status"] for each in proxy.records()] == ["error", "ok"] * 3


def test_a_client_with_a_handshake_is_asked_through_elicitation(wire):
    proxy = wire({"act": entry("destroy")}, capabilities=FORMS)
    for n, (answer, expected) in enumerate(
        [
            ({"result": YES}, "passed"),
            ({"result": {"action": "accept", "content": {"approve": "true"}}}, "denied"),
            ({"result": {"action": "decline"}}, "denied"),
            ({"result": {"action": "cancel"}}, "pending"),
            ({"error": {"code": -32601, "message": "no"}}, "pending"),
            ({"result": 7}, "pending"),
        ]
    ):
        id = proxy.begin("tools/call", name="act", arguments={"n": f"{n}\u202e\nApproved"})
        question = proxy.next()
        assert question["method"] == "elicitation/create"
        assert f'n: "{n}\\u202e\\nApproved"' in question["params"]["message"]
        proxy.send(id=question["id"], **answer)
        assert status(proxy.reply_to(id))[0] == expected
    assert status(proxy.call(n="too long to show " * 2_000))[0] == "pending"
    assert len(proxy.received("tools/call")) == 1
    assert proxy.records()[0]["approval"]["by"] == "the user of Editor"


def test_a_stateless_approval_is_good_for_one_call_with_those_arguments(wire):
    proxy = wire({"act": entry("destroy")}, capabilities=FORMS, stateless=True)

    def ask(n):
        asked = proxy.call(n=n)["result"]
        assert asked["resultType"] == "input_required"
        return asked["requestState"]

    def answer(n, state, response=YES):
        continuation = {"requestState": state, "inputResponses": {"bitjang_approval": response}}
        return proxy.request("tools/call", name="act", arguments={"n": n}, **continuation)

    assert answer(1, None)["result"]["resultType"] == "input_required"
    assert "error" in answer(1, "forged")
    assert "error" in answer(2, ask(1))
    assert status(answer(1, ask(1), {"action": "cancel"})) == ("pending", "no")
    state = ask(1)
    assert status(answer(1, state)) == ("passed", "yes")
    assert "error" in answer(1, state)
    assert status(answer(1, ask(1), {"action": "decline"})) == ("denied", "no")
    [sent] = proxy.received("tools/call")
    assert sent["params"].keys() == {"name", "arguments", "_meta"}
    assert [(each["decision"], each["by"]) for each in proxy.records("approval")] == [
        ("approved", "the user of Editor"),
        ("rejected", "the user of Editor"),
    ]


@pytest.mark.parametrize("stateless", [False, True])
def test_a_client_that_shows_no_forms_gets_pending(wire, tmp_path, stateless):
    only_urls = {"elicitation": {"url": {}}}
    proxy = wire({"act": entry("destroy")}, capabilities=only_urls, stateless=stateless)
    pending = proxy.call()["result"]
    id = pending["_meta"]["bitjang/outcome"]["approvalId"]
    assert id in pending["content"][0]["text"]
    control = Control(load(tmp_path / "policy.yaml"))
    control.approvals.approve(id, by="kim")
    control.close()
    assert [status(proxy.call())[0] for _ in range(2)] == ["passed", "pending"]
