"""One proxy in front of all of an agent's servers, whichever generation each side speaks."""

import asyncio
import json
import signal
from unittest.mock import AsyncMock, Mock

import pytest
import yaml
from support.mcp import records
from support.mcp_wire import (
    HELLO,
    PUPPET,
    STATELESS,
    echoed,
    entry,
    eventually,
    is_running,
    listed,
    received,
    stage_several,
    status,
    text,
)

from bitjang._mcp import backends, directory

BOTH = pytest.mark.parametrize("stateless", [False, True], ids=["handshake", "stateless"])
TAG = "io.modelcontextprotocol/subscriptionId"
CAN_ANSWER = {"elicitation": {}, "roots": {}}


def notice(method, **params):
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}


def offering(features, stateless, **results):
    """The results of a puppet that has these capabilities."""
    capabilities = {"capabilities": {name: {"listChanged": True} for name in features}}
    if stateless:
        return {"server/discover": STATELESS["server/discover"] | capabilities, **results}
    return {"initialize": HELLO | capabilities, **results}


def hear(proxy, method):
    while not any(each.get("method") == f"notifications/{method}" for each in proxy.others):
        proxy.others.append(proxy.next())
    heard, proxy.others[:] = list(proxy.others), []
    return heard


@pytest.fixture
def pair(tmp_path, attach):
    """The tool `a` on the server `old`, which shakes hands, and `b` on the stateless `new`."""

    def start(stateless, *, a=None, b=None, old=None, new=None, agent=None, **options):
        tools = {"a": (a or entry()) | {"server": "old"}, "b": (b or entry()) | {"server": "new"}}
        results = {"old": old or {}, "new": (new or STATELESS) | {"initialize": None}}
        stage_several(tmp_path, tools, results=results, agent=agent)
        return attach(server=None, stateless=stateless, capabilities=CAN_ANSWER, **options)

    return start


@BOTH
def test_each_side_is_spoken_to_in_its_own_generation(pair, tmp_path, stateless):
    proxy = pair(stateless, old={"initialize": HELLO | {"instructions": "Use a."}})
    hello = (proxy.request("server/discover") if stateless else proxy.hello)["result"]
    assert hello["capabilities"] == {"tools": {"listChanged": True}}
    assert hello["instructions"] == "## old\n\nUse a."
    tools = proxy.request("tools/list")["result"]
    assert [each["name"] for each in tools["tools"]] == ["a", "b"]
    assert (tools.get("cacheScope"), tools.get("ttlMs")) == (
        ("private", 0) if stateless else (None, None)
    )
    old, new = proxy.call("a", n=1), proxy.call("b", n=2)
    assert old["result"].get("resultType") == ("complete" if stateless else None)
    assert echoed(old) == {"name": "a", "arguments": {"n": 1}}
    assert echoed(new)["_meta"] == {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": CAN_ANSWER,
        "io.modelcontextprotocol/clientInfo": {"name": "Editor", "version": "1"},
    }
    [greeting] = received(tmp_path / "old", "initialize")
    assert greeting["params"]["capabilities"] == CAN_ANSWER
    assert len({each["run"] for each in proxy.records()}) == 1


@BOTH
def test_a_secret_read_through_one_server_does_not_leave_through_another(
    attach, tmp_path, stateless
):
    fetch = entry(args={"url": {"url": {"hosts": ["a.example"]}}})
    tools = {
        "a": entry(result={"secret": True}) | {"server": "old"},
        "b": fetch | {"server": "new"},
    }
    stage_several(tmp_path, tools, results={"new": STATELESS})
    proxy = attach(server=None, stateless=stateless)
    assert status(proxy.call("b", url="https://a.example/")) == ("passed", "yes")
    proxy.do(["result", text("hunter2")], name="a")
    assert status(proxy.call("b", url="https://a.example/hunter2")) == ("pending", "no")
    assert len(received(tmp_path / "new", "tools/call")) == 1


def test_a_client_with_a_handshake_answers_either_generation(pair):
    proxy = pair(False)
    question = {"method": "elicitation/create", "params": {"message": "Sure?"}}
    asking = {"resultType": "input_required", "inputRequests": {"q": question}, "requestState": "s"}
    seen = {}
    for name, server, step in (("a", "old", ["ask", question]), ("b", "new", ["result", asking])):
        id = proxy.begin("tools/call", name=name, arguments={"steps": [step]})
        asked = proxy.next()
        assert asked["params"] == {"message": f"[{server}] Sure?"}
        proxy.send(id=asked["id"], result={"action": "accept"})
        seen[server] = echoed(proxy.reply_to(id))
    assert seen["old"]["result"] == {"action": "accept"}
    assert seen["new"]["inputResponses"] == {"q": {"action": "accept"}}
    assert seen["new"]["requestState"] == "s"


def test_a_clients_progress_goes_to_the_question_that_it_is_about(pair, tmp_path):
    proxy = pair(False)
    params = {"message": "Sure?", "_meta": {"progressToken": 1}}
    step = ["ask", {"method": "elicitation/create", "params": params}]
    id = proxy.begin("tools/call", name="a", arguments={"steps": [step]})
    asked = proxy.next()
    # The first could be meant for any server that numbers its tokens.
    for progress, token in enumerate([1, asked["params"]["_meta"]["progressToken"]]):
        params = {"progressToken": token, "progress": progress}
        proxy.send(method="notifications/progress", params=params)
    proxy.send(id=asked["id"], result={"action": "accept"})
    proxy.reply_to(id)
    [heard] = eventually(lambda: received(tmp_path / "old", "notifications/progress"))
    assert heard["params"] == {"progressToken": 1, "progress": 1}


def test_a_stateless_client_answers_an_older_server_within_one_call(pair):
    proxy = pair(True, a=entry("write"))
    question = {"method": "elicitation/create", "params": {"message": "Sure?"}}
    progress = notice("progress", progressToken="first", progress=1)
    params = {
        "name": "a",
        "arguments": {"steps": [["await", question], ["send", progress], ["env", 0]]},
    }
    asked = proxy.request("tools/call", **params, _meta={"progressToken": "first"})["result"]
    [(key, shown)] = asked["inputRequests"].items()
    assert shown == question | {"params": {"message": "[old] Sure?"}}
    again = {"requestState": asked["requestState"], "inputResponses": {key: {"action": "decline"}}}
    reply = proxy.request("tools/call", **params, **again, _meta={"progressToken": "second"})
    assert (status(reply), reply["result"]["resultType"]) == (("passed", "yes"), "complete")
    assert proxy.others == [notice("progress", progressToken="second", progress=1)]
    assert received(proxy.folder / "old")[-1]["result"] == {"action": "decline"}
    assert [each["status"] for each in proxy.records()] == ["ok"]

    unable = {"io.modelcontextprotocol/clientCapabilities": {}}
    steps = {"steps": [["ask", question]]}
    reply = proxy.request("tools/call", name="a", arguments=steps, _meta=unable)
    assert "cannot be asked" in echoed(reply)["error"]["message"]


@BOTH
def test_progress_and_cancellation_reach_only_their_own_side(pair, tmp_path, stateless):
    proxy = pair(stateless)
    mine, theirs = (notice("progress", progressToken=token, progress=1) for token in "ba")
    waiting = proxy.begin(
        "tools/call", name="a", arguments={"steps": []}, _meta={"progressToken": "a"}
    )
    [sent] = eventually(lambda: received(tmp_path / "old", "tools/call"))
    steps = [["send", theirs], ["send", mine], ["result", text("")]]
    proxy.request("tools/call", name="b", arguments={"steps": steps}, _meta={"progressToken": "b"})
    assert proxy.others == [mine]
    proxy.send(method="notifications/cancelled", params={"requestId": waiting})
    [cancelled] = eventually(lambda: received(tmp_path / "old", "notifications/cancelled"))
    assert cancelled["params"]["requestId"] == sent["id"]
    assert received(tmp_path / "new", "notifications/cancelled") == []


@BOTH
def test_logs_follow_the_level_that_the_client_set(pair, tmp_path, stateless):
    proxy = pair(stateless)
    logs = [notice("message", level=level, data="x") for level in ("info", "error")]
    arguments = {"steps": [*(["send", each] for each in logs), ["result", text("")]]}
    key = "io.modelcontextprotocol/logLevel"
    if stateless:
        proxy.request("tools/call", name="a", arguments=arguments)
        proxy.request("tools/call", name="a", arguments=arguments, _meta={key: "warning"})
        assert proxy.others == logs[1:]
    else:
        assert proxy.request("logging/setLevel", level="warning")["result"] == {}
        assert echoed(proxy.call("b"))["_meta"][key] == "warning"
        [sent] = eventually(lambda: received(tmp_path / "old", "logging/setLevel"))
        assert sent["params"] == {"level": "warning"}


@BOTH
def test_resources_and_prompts_go_to_the_server_that_has_them(pair, tmp_path, stateless):
    def results(name, is_stateless):
        return offering(
            ("tools", "resources", "prompts"),
            is_stateless,
            **{
                "resources/list": {"resources": [{"uri": f"{name}:1"}, {"uri": "both:1"}]},
                "resources/templates/list": {
                    "resourceTemplates": [{"uriTemplate": f"both:{name}/{{id}}"}]
                },
                "resources/read": {"contents": [{"uri": "x:y", "text": name}]},
                "resources/subscribe": {},
                "prompts/list": {"prompts": [{"name": "greet"}, {"name": name}]},
                "prompts/get": {"messages": [], "description": name},
                "completion/complete": {"completion": {"values": [name]}},
            },
        )

    def read(uri):
        reply = proxy.request("resources/read", uri=uri)
        return (
            reply["error"]["code"] if "error" in reply else reply["result"]["contents"][0]["text"]
        )

    agent = {"resources": ["old", "new"], "prompts": ["old", "new"]}
    proxy = pair(stateless, old=results("old", False), new=results("new", True), agent=agent)
    uris = ["new:1", "old:1", "both:1", "both:new/7", "new:unlisted", "both:unlisted", "else:1"]
    assert list(map(read, uris)) == ["new", "old", "old", "new", "new", -32602, -32602]
    proxy.do(["result", {"content": [{"type": "resource_link", "uri": "else:1"}]}], name="b")
    assert read("else:1") == "new"
    assert len(received(tmp_path / "old", "resources/read")) == 2
    resources = proxy.request("resources/list")["result"]["resources"]
    assert [each["uri"] for each in resources] == ["old:1", "both:1", "new:1"]
    prompts = proxy.request("prompts/list")["result"]["prompts"]
    assert [each["name"] for each in prompts] == ["greet", "old", "new.greet", "new"]
    assert proxy.request("prompts/get", name="new.greet")["result"]["description"] == "new"
    assert received(tmp_path / "new", "prompts/get")[0]["params"]["name"] == "greet"
    completed = proxy.request("completion/complete", ref={"type": "ref/prompt", "name": "greet"})
    assert completed["result"]["completion"] == {"values": ["old"]}
    assert proxy.records()[-2]["tool"] == "new/prompts/get"

    followed = ["new:1", "old:1"]
    if stateless:
        wanted = {"resourceSubscriptions": followed, "promptsListChanged": True}
        id = proxy.begin("subscriptions/listen", notifications=wanted)
        assert hear(proxy, "subscriptions/acknowledged")[0]["params"]["notifications"] == wanted
    else:
        assert [proxy.request("resources/subscribe", uri=u)["result"] for u in followed] == [{}] * 2
    assert received(tmp_path / "old", "resources/subscribe")[0]["params"] == {"uri": "old:1"}
    listens = received(tmp_path / "new", "subscriptions/listen")
    assert listens[-1]["params"]["notifications"]["resourceSubscriptions"] == ["new:1"]
    for name, change in (
        ("a", notice("resources/updated", uri="old:1")),
        ("b", notice("prompts/list_changed", _meta={TAG: listens[-1]["id"]})),
    ):
        proxy.do(["send", change], ["result", text("")], name=name)
        heard = proxy.others.pop()
        assert heard["method"] == change["method"]
        assert heard["params"].get("_meta", {}).get(TAG) == (id if stateless else None)
    if stateless:
        proxy.send(method="notifications/cancelled", params={"requestId": id})
        eventually(lambda: received(tmp_path / "old", "resources/unsubscribe"))


def test_a_slow_dead_or_broken_server_takes_only_its_own_tools_away(tmp_path, attach):
    names = ["good", "slow", "mute", "dead", "absent", "unset", "garbled", "rude"]
    policy = stage_several(
        tmp_path,
        {name: entry(server=name) for name in names},
        results={"rude": {"initialize": None}},
        servers={
            "slow": {
                "command": [
                    "sh",
                    "-c",
                    'until [ -e go ]; do sleep 0.1; done; exec "$@"',
                    "sh",
                    *PUPPET,
                    "slow",
                ]
            },
            "mute": {"command": ["sleep", "600"], "start_timeout": "1s"},
            "dead": {"command": ["false"]},
            "absent": {"command": ["./absent"]},
            "unset": {"command": PUPPET, "env": ["BITJANG_UNSET"]},
        },
    )
    (tmp_path / "garbled/tools.json").write_text("[7]")
    proxy = attach(server=None)
    result = proxy.request("tools/list")["result"]
    assert [each["name"] for each in result["tools"]] == ["good"]
    assert result["_meta"] == {"bitjang/unavailable": names[1:]}
    assert status(proxy.call("good")) == ("passed", "yes")
    for name in names[2:]:
        reply = proxy.call(name)
        assert status(reply) == ("error", "no")
        assert "unavailable" in reply["result"]["content"][0]["text"]
        assert f"the tools of {name} are unavailable" in proxy.log
    for words in ("slow is slow", "start_timeout of 1 s", "does not set BITJANG_UNSET"):
        assert words in proxy.log
    assert proxy.others == []
    (policy.parent / "go").touch()
    hear(proxy, "tools/list_changed")
    assert proxy.names() == ["good", "slow"]


def test_a_server_that_cannot_be_started_again_is_announced_as_gone(tmp_path, attach):
    program = tmp_path / "python"
    program.symlink_to(PUPPET[0])
    servers = {"x": {"command": [str(program), *PUPPET[1:], "x"]}}
    stage_several(tmp_path, {"a": entry(server="x"), "b": entry(server="y")}, servers=servers)
    proxy = attach(server=None)
    assert proxy.names() == ["a", "b"]
    program.unlink()
    assert status(proxy.do(["exit", 1], name="a")) == ("error", "maybe")
    assert status(proxy.call("a")) == ("error", "no")
    hear(proxy, "tools/list_changed")
    assert proxy.names() == ["b"]
    program.symlink_to(PUPPET[0])
    assert status(proxy.call("a")) == ("passed", "yes")
    hear(proxy, "tools/list_changed")
    assert proxy.names() == ["a", "b"]


@pytest.mark.parametrize("fault", ["exit", "ignore"])
def test_an_older_server_that_chokes_on_discovery_is_greeted_in_its_own_way(
    tmp_path, attach, fault
):
    servers = {"x": {"command": [*PUPPET, "x"], "start_timeout": "6s"}}
    results = {"x": {"server/discover": fault}}
    stage_several(tmp_path, {"a": entry(server="x")}, servers=servers, results=results)
    assert attach(server=None, stateless=True).names() == ["a"]


@BOTH
def test_a_hangup_reloads_the_policy_and_ends_only_the_servers_that_changed(
    tmp_path, attach, stateless
):
    def rewrite(edit):
        data, count = yaml.safe_load(policy.read_text()), proxy.log.count("reloaded")
        edit(data)
        policy.write_text(yaml.safe_dump(data, sort_keys=False))
        proxy.process.send_signal(signal.SIGHUP)
        eventually(lambda: proxy.log.count("reloaded") > count)

    def pid(server):
        return received(tmp_path / server)[-1]["pid"]

    def narrow(data):
        data["agents"]["main"]["tools"] = ["kept", "changed", "added"]
        data["servers"]["changed"]["env"] = {"NEW": "1"}
        data["tools"]["kept"]["args"]["n"] = {"number": {"max": 1}}

    names = ["kept", "changed", "removed", "added"]
    tools = {name: entry(server=name) for name in names}
    policy = stage_several(tmp_path, tools, agent={"tools": names[:3]})
    proxy = attach(server=None, stateless=stateless)
    if stateless:
        proxy.begin("subscriptions/listen", notifications={"toolsListChanged": True})
        hear(proxy, "subscriptions/acknowledged")
    assert proxy.names() == names[:3]
    before = {name: pid(name) for name in names[:3]}
    steps = [["until", "finish"], ["result", text("whole")]]
    in_flight = proxy.begin("tools/call", name="removed", arguments={"steps": steps})
    eventually(lambda: received(tmp_path / "removed", "tools/call"))

    rewrite(narrow)
    hear(proxy, "tools/list_changed")
    assert proxy.names() == ["kept", "changed", "added"]
    assert [status(proxy.call(name, n=2))[0] for name in names] == ["denied", "passed"] * 2
    (tmp_path / "removed/finish").touch()
    assert proxy.reply_to(in_flight)["result"]["content"] == text("whole")["content"]
    eventually(lambda: not is_running(before["removed"]) and not is_running(before["changed"]))
    assert pid("kept") == before["kept"]

    rewrite(lambda data: data["agents"]["main"].update(on_violation="pause", tools=["removed"]))
    rewrite(lambda data: data.update(nonsense=1))
    assert "nothing could end a pause" in proxy.log
    assert proxy.names() == ["kept", "changed", "added"]
    assert [each["verdict"] for each in records(tmp_path, "reload")] == ["allow", "deny", "deny"]
    proxy.process.terminate()
    proxy.process.wait(30)
    assert not any(is_running(pid(name)) for name in names)


def test_no_entry_that_a_client_would_reject_is_listed(pair, tmp_path):
    proxy = pair(False)
    spoilt = listed("a", title=7, annotations={"readOnlyHint": "yes"}, outputSchema={"$ref": "#/x"})
    (tmp_path / "old/tools.json").write_text(json.dumps([[spoilt]]))
    (tmp_path / "new/tools.json").write_text(
        json.dumps([[listed("b", outputSchema={"type": "array"})]])
    )
    for shown in proxy.request("tools/list")["result"]["tools"]:
        assert shown.keys() == {"name", "description", "inputSchema"}
    reply = proxy.do(["result", {"content": [], "structuredContent": [1]}], name="b")
    assert reply["result"] == text("[1]")


def nested(depth):
    return {"a": nested(depth - 1)} if depth else {}


def test_an_entry_that_cannot_be_sent_spoils_no_other_servers_list(pair, tmp_path):
    good, other = {"uri": "old://good", "name": "good"}, {"uri": "new://x", "name": "x"}
    spoilt = [
        {"uri": "old://deep", "name": "deep", "_meta": nested(300)},
        {"uri": "old://nameless"},
        good | {"mimeType": 7, "size": "large", "annotations": {"priority": "high"}},
    ]
    proxy = pair(
        False,
        old=offering(["tools", "resources"], False, **{"resources/list": {"resources": spoilt}}),
        new=offering(["tools", "resources"], True, **{"resources/list": {"resources": [other]}}),
        agent={"resources": ["old", "new"]},
    )
    for fields in ({"_meta": nested(300)}, {"title": "x" * 17_000_000}):
        (tmp_path / "old/tools.json").write_text(json.dumps([[listed("a", **fields)]]))
        assert proxy.names() == ["b"]
    assert "a is hidden: its entry is too large or too deeply nested" in proxy.log
    named = {"uri": "old://nameless", "name": "old://nameless"}
    assert proxy.request("resources/list")["result"] == {"resources": [named, good, other]}


def test_one_servers_capabilities_do_not_spoil_the_handshake(pair):
    spoilt = {
        "resources": {"subscribe": "yes"},
        "experimental": {"flag": True, "kept": {"n": 1}},
        "logging": nested(300),
    }
    hello = {"initialize": HELLO | {"capabilities": spoilt}}
    proxy = pair(False, old=hello, agent={"resources": ["old"]})
    assert proxy.hello["result"]["capabilities"] == {
        "tools": {"listChanged": True},
        "resources": {"listChanged": True},
        "experimental": {"kept": {"n": 1}},
        "logging": {},
    }


def test_a_servers_words_are_sanitised_where_they_say_why_there_is_no_answer(tmp_path, attach):
    refusal = json.dumps({"code": 1, "message": "no\x1b[2J\u202e\U000e0041"})
    script = (
        "import json, sys\nfor line in sys.stdin: print(json.dumps("
        f"{{'jsonrpc': '2.0', 'id': json.loads(line)['id'], 'error': json.loads({refusal!r})}}"
        "), flush=True)"
    )
    (tmp_path / "refuse.py").write_text(script)
    servers = {"x": {"command": [PUPPET[0], "refuse.py"]}}
    tools = {"a": entry(server="x"), "b": entry(server="y")}
    stage_several(tmp_path, tools, servers=servers, agent={"resources": ["x"]})
    message = attach(server=None).request("resources/list")["error"]["message"]
    assert message.endswith("it refused the handshake: no")


def test_the_wait_for_slow_servers_counts_from_the_first_answer(monkeypatch):
    async def lateness():
        servers = [Mock(late=False) for _ in range(3)]
        tasks = [asyncio.create_task(asyncio.sleep(seconds)) for seconds in (0, 0.4, 0.8)]
        await backends.wait_for_most(dict(zip(servers, tasks, strict=True)))
        return [server.late for server in servers]

    monkeypatch.setattr(backends, "PATIENCE", 0.6)
    assert asyncio.run(lateness()) == [False, False, True]


def test_a_list_that_is_always_slow_is_announced_once_and_then_shown(monkeypatch):
    async def read_pages(connection, *_):
        await asyncio.sleep(connection.seconds)
        return {connection.uri: {"uri": connection.uri, "name": "n"}}

    async def listings():
        servers = [Mock(late=False, missed=False, spawn=asyncio.create_task) for _ in range(2)]
        for server, uri, seconds in zip(servers, ("quick", "slow"), (0, 0.2), strict=True):
            server.connection = Mock(ready=AsyncMock(), uri=uri, seconds=seconds)
        lists, seen = directory.Directory(Mock(granted=lambda _: servers)), []
        for _ in range(3):
            reply = await lists.answer({"method": "resources/list"})
            seen.append([each["uri"] for each in reply["result"]["resources"]])
            await asyncio.sleep(0.3)
            servers[1].late = False  # It lists its tools at once.
        return seen, servers[1].missed, servers[1].announce_lists.call_count

    monkeypatch.setattr(backends, "PATIENCE", 0.01)
    monkeypatch.setattr(directory, "read_pages", read_pages)
    assert asyncio.run(listings()) == ([["quick"], *[["quick", "slow"]] * 2], False, 1)
