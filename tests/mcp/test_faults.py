"""Bad messages, and servers that hang or die."""

import json
import subprocess

import pytest
from support.mcp import proxy_command
from support.mcp_wire import (
    PUPPET,
    echoed,
    entry,
    eventually,
    is_running,
    listed,
    records,
    stage,
    status,
    text,
)

from bitjang._upstream.messages import MAX_MESSAGE_BYTES

PING = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'


def test_a_bad_message_from_the_client_gets_a_protocol_error(wire):
    proxy = wire()
    for line, code, id in [
        (b"hello", -32700, None),
        (b"\xff\xfe", -32700, None),
        (PING[:20] + PING, -32700, None),
        (PING + PING, -32700, None),
        (b"[" * 100_000, -32700, None),
        (PING[:-1] + b',"params":{"n":NaN}}', -32700, None),
        (PING[:-1] + b',"params":{"n":1e999}}', -32700, None),
        (b"x" * (MAX_MESSAGE_BYTES + 200_000), -32600, None),
        (b"[" + PING + b"]", -32600, None),
        (b"7", -32600, None),
        (PING.replace(b"1", b"{}"), -32600, None),
        (PING.replace(b"1", b"true"), -32600, None),
        (PING.replace(b"2.0", b"1.0"), -32600, 1),
        (PING.replace(b'"ping"', b"[]"), -32600, 1),
        (PING[:-1] + b',"params":[]}', -32600, 1),
        (PING[:-1] + b',"result":{}}', -32600, 1),
        (PING[:-1] + b',"Method":"tools/call"}', -32600, 1),
        (PING.replace(b"ping", b"tools/call"), -32602, 1),
    ]:
        proxy.write(line + b"\n")
        reply = proxy.next()
        assert (reply["error"]["code"], reply["id"]) == (code, id), line[:80]
    assert proxy.received("ping") == []
    proxy.send(id="nobody asked", result={})
    proxy.send(method="notifications/cancelled", params={"requestId": []})
    for piece in (b"\r\n\xef\xbb\xbf", PING[:9], PING[9:], b"\r\n"):
        proxy.write(piece)
    assert proxy.next() == {"jsonrpc": "2.0", "id": 1, "result": {}}


def test_a_bad_answer_from_the_server_gives_a_protocol_error(wire):
    proxy = wire()
    head = '{"jsonrpc":"2.0","id":$ID'
    for step in [
        ["raw", head],
        ["raw", head + head + ',"result":{}}'],
        ["raw", head + "}"],
        ["raw", head + ',"result":7}'],
        ["raw", head + ',"error":"no"}'],
        ["raw", head + ',"result":' + "[" * 100_000],
        ["raw", '{"id":$ID,"result":{}}'],
        ["result", {"content": "text"}],
        ["result", {"content": [{"type": "text", "text": 7}]}],
        ["flood", MAX_MESSAGE_BYTES + 1],
    ]:
        error = proxy.do(step)["error"]
        assert error["code"] == -32603, step
        assert error["data"]["bitjang/outcome"]["ran"] == "maybe"
    noise = [["raw", "Listening..."], ["raw", '{"level":30}'], ["send", {"id": 9, "result": {}}]]
    twice = [["result", text("first")], ["result", text("second")]]
    assert proxy.do(*noise, *twice)["result"] == text("first")
    assert echoed(proxy.do(["ask", {"method": 7}]))["error"]["code"] == -32600
    half_a_pair = head + r',"result":{"content":[{"type":"text","text":"a\ud83d"}]}}'
    assert proxy.do(["raw", half_a_pair])["result"] == text("a\ufffd")
    assert proxy.others == []
    assert len({each["pid"] for each in proxy.received()}) == 1


def test_a_bad_message_that_is_no_answer_fails_no_call(wire):
    proxy = wire({"act": entry("write")})
    progress = '{"jsonrpc":"2.0","method":"notifications/progress","params":%s}'
    for line in (
        progress % "[]",
        progress % '{"progress":NaN}',
        'Received: {"jsonrpc":"2.0","id":$ID,"method":"tools/call"}',
    ):
        assert proxy.do(["raw", line], ["result", text("done")])["result"] == text("done")
    assert proxy.others == []


def test_an_oversized_message_fails_only_its_own_request(wire, tmp_path):
    proxy = wire()
    padding = "x" * MAX_MESSAGE_BYTES
    params = {"id": 0, "padding": padding}
    # The Python SDK writes the id first, and the TypeScript SDK last.
    proxy.send(id="first", method="ping", params=params)
    proxy.send(method="ping", params=params, id=7)
    assert [proxy.next()["id"] for _ in range(2)] == ["first", 7]

    waiting = proxy.begin("tools/call", name="act", arguments={"steps": []})
    (tmp_path / "big.json").write_text(json.dumps(padding))
    assert "32,000,000 bytes" in proxy.do(["file", "big.json"])["error"]["message"]
    late = {"id": proxy.received("tools/call")[0]["id"], "result": text("late")}
    assert proxy.others == []
    proxy.begin("tools/call", name="act", arguments={"steps": [["send", late]]})
    assert proxy.reply_to(waiting)["result"] == text("late")


def test_an_unreadable_answer_to_an_approval_leaves_the_call_pending(wire):
    proxy = wire({"act": entry("destroy")}, capabilities={"elicitation": {}})
    id = proxy.begin("tools/call", name="act")
    question = proxy.next()
    proxy.write(b'{"jsonrpc":"2.0","id":"%s","result":{"action":\n' % question["id"].encode())
    assert status(proxy.reply_to(id)) == ("pending", "no")


def test_a_write_may_have_run_if_its_server_is_gone_by_the_second_round(wire, tmp_path):
    program = tmp_path / "python"
    program.symlink_to(PUPPET[0])
    servers = {"s": {"command": [str(program), *PUPPET[1:]]}}
    proxy = wire({"act": entry("write")}, stateless=True, top={"servers": servers})
    steps = [["result", {"resultType": "input_required", "requestState": "half done"}], ["exit", 1]]
    params = {"name": "act", "arguments": {"steps": steps}}
    state = proxy.request("tools/call", **params)["result"]["requestState"]
    eventually(lambda: "lost the server" in proxy.log)
    program.unlink()
    assert status(proxy.request("tools/call", **params, requestState=state)) == ("error", "maybe")


def test_a_write_that_a_killed_proxy_began_is_not_repeated_in_its_run(tmp_path, attach):
    stage(tmp_path, {"act": entry("write")})
    killed = attach("--run", "day")
    killed.begin("tools/call", name="act", arguments={"steps": []})
    eventually(lambda: killed.received("tools/call"))
    killed.process.kill()
    killed.process.wait()
    assert status(attach("--run", "day").call(steps=[])) == ("pending", "no")
    assert len(killed.received("tools/call")) == 1


def test_a_malformed_tool_does_not_take_the_list_with_it(wire):
    broken = [7, {}, listed("a", inputSchema=7), listed("b", inputSchema={"type": 7})]
    proxy = wire(dict.fromkeys(("a", "b", "gone", "act"), entry()), pages=[[*broken, listed()]])
    assert proxy.names() == ["act"]
    assert {status(proxy.call(name)) for name in ("a", "b", "gone")} == {("error", "no")}


def test_interleaved_calls_each_get_their_own_answer(wire):
    proxy = wire()
    waiting = proxy.begin("tools/call", name="act", arguments={"steps": []})
    proxy.send(id=waiting, method="ping")
    assert proxy.next()["error"]["code"] == -32600
    ids = {proxy.begin("tools/call", name="act", arguments={"n": n}): n for n in range(150)}
    replies = [proxy.next() for _ in ids]
    assert {reply["id"]: echoed(reply)["arguments"]["n"] for reply in replies} == ids


@pytest.mark.parametrize("stateless", [False, True])
def test_a_timeout_cancels_and_only_a_stuck_or_dead_server_is_restarted(wire, stateless):
    proxy = wire({"act": entry(timeout="500ms"), "pay": entry("write")}, stateless=stateless)

    def server():
        assert status(proxy.do(["result", text("")], name="pay")) == ("passed", "yes")
        return proxy.received()[-1]["pid"]

    first = server()
    assert status(proxy.do()) == ("timeout", "maybe")
    assert server() == first
    [cancelled] = proxy.received("notifications/cancelled")
    assert cancelled["params"]["requestId"] == proxy.received("tools/call")[1]["id"]

    child = echoed(proxy.do(["child", None], name="pay"))
    assert status(proxy.do(["sleep", 60])) == ("timeout", "maybe")
    second = server()
    assert second != first
    eventually(lambda: not is_running(first) and not is_running(child))

    assert status(proxy.call("pay", steps=[["exit", 1]])) == ("error", "maybe")
    assert status(proxy.call("pay", steps=[["exit", 1]])) == ("pending", "no")
    assert proxy.names() == ["act", "pay"]
    third = proxy.received()[-1]["pid"]
    assert third != second
    greeting = [each["method"] for each in proxy.received() if each["pid"] == third][:2]
    legacy = ["initialize", "notifications/initialized"]
    assert greeting == (["server/discover", "tools/list"] if stateless else legacy)


def test_a_call_that_is_cancelled_while_the_server_is_busy_is_recorded(wire):
    proxy = wire()
    changed = ["send", {"method": "notifications/tools/list_changed"}]
    proxy.do(changed, ["result", text("")], ["sleep", 60])
    id = proxy.begin("tools/call", name="act")
    proxy.send(method="notifications/cancelled", params={"requestId": id})
    [record] = eventually(lambda: proxy.records()[1:])
    assert (record["cause"], record["ran"]) == ("cancelled", "no")


def test_a_flood_that_the_client_does_not_read_loses_only_notifications(tmp_path):
    notice = {"method": "notifications/message", "params": {"level": "info", "data": "x" * 15_000}}
    steps = [["repeat", [3_000, notice]], ["result", text("done")]]
    messages = [
        {"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}},
        {"id": 2, "method": "tools/call", "params": {"name": "act", "arguments": {"steps": steps}}},
    ]
    command = proxy_command(stage(tmp_path, {"act": entry(timeout="60s")}), "main", "s")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as proxy:
        for message in messages:
            proxy.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        proxy.stdin.flush()
        eventually(lambda: (tmp_path / ".bitjang/audit.jsonl").exists() and records(tmp_path))
        output = proxy.communicate(timeout=60)[0]
    assert MAX_MESSAGE_BYTES < len(output) < MAX_MESSAGE_BYTES * 1.1
    assert json.loads(output.splitlines()[-1])["result"] == text("done")


def test_a_server_gets_only_the_variables_that_it_is_given_and_ends_with_the_proxy(wire):
    server = {"command": PUPPET, "env": {"TOKEN": "Bearer ${MINE}"}}
    proxy = wire(top={"servers": {"s": server}}, env={"MINE": "dummy", "OTHER": "dummy"})
    variables = echoed(proxy.do(["env", None]))
    assert variables["TOKEN"] == "Bearer dummy"
    assert "PATH" in variables and not {"MINE", "OTHER"} & variables.keys()
    proxy.begin("tools/call", name="act", arguments={"steps": [["sleep", 60]]})
    eventually(lambda: len(proxy.received("tools/call")) == 2)
    proxy.process.terminate()
    assert proxy.process.wait(30) == 0
    assert not is_running(proxy.received()[0]["pid"])
    assert proxy.records()[-1]["cause"] == "cancelled"


def test_requests_from_a_file_are_all_answered_in_order(tmp_path):
    policy = stage(tmp_path)
    messages = [
        {"id": 1, "method": "initialize", "params": {}},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "act"}},
    ]
    (tmp_path / "in").write_text("\n".join(json.dumps({"jsonrpc": "2.0", **m}) for m in messages))
    with (tmp_path / "in").open() as stdin, (tmp_path / "out").open("w") as stdout:
        subprocess.run(proxy_command(policy, "main", "s"), stdin=stdin, stdout=stdout, check=True)
    replies = list(map(json.loads, (tmp_path / "out").read_text().splitlines()))
    assert [reply["id"] for reply in replies if "result" in reply] == [1, 2]
    sent = map(json.loads, (tmp_path / "received.jsonl").read_text().splitlines())
    assert [each["method"] for each in sent][:2] == ["initialize", "notifications/initialized"]


@pytest.mark.parametrize(
    ("names", "keys", "complaints"),
    [
        (("nobody", "x"), {}, ["no agent called 'nobody'", "no server called 'x'"]),
        (
            ("main", "s"),
            {
                "agent": {"limits": {"tokens": 9, "cost": "1 USD"}},
                "top": {"servers": {"s": {"command": PUPPET, "env": ["BITJANG_UNSET"]}}},
            },
            ["limits.tokens: a proxy sees no", "limits.cost: a proxy", "set BITJANG_UNSET"],
        ),
        (("main", "s"), {"top": {"servers": {"s": {"command": ["./gone"]}}}}, ["'./gone'"]),
    ],
)
def test_what_cannot_work_is_refused_at_start_up(tmp_path, names, keys, complaints):
    command = proxy_command(stage(tmp_path, **keys), *names)
    ran = subprocess.run(command, input="", capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (2, "")
    for complaint in [*complaints, "policy.yaml:"]:
        assert complaint in ran.stderr
