"""The official client, the proxy, and servers that other people wrote."""

import socket
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml
from mcp_types import ElicitResult
from support.mcp import (
    MODES,
    connect,
    node_server,
    proxy,
    records,
    server_command,
    status_of,
    text_of,
)
from support.mcp_wire import entry, eventually, stage
from support.policies import bitjang
from support.project import inside

from bitjang import Guard

GIT = [sys.executable, "-m", "mcp_server_git"]


def drafted(folder, command, edit=lambda policy: None):
    """The policy that `bitjang init` drafts for a server called `s`, after `edit`."""
    ran = bitjang(folder, "init", "--server", "s", "-o", "-", "--", *command)
    assert ran.returncode == 0, ran
    policy = yaml.safe_load(ran.stdout)
    edit(policy)
    (folder / "policy.yaml").write_text(yaml.safe_dump(policy))
    return folder / "policy.yaml"


def test_git_stages_relative_paths_and_stays_in_its_repository(tmp_path):
    def git(*words):
        return subprocess.check_output(["git", "-C", repo, *words], text=True)

    def edit(policy):
        policy["tools"]["git_add"]["args"]["files"] = {"path": {"relative_to": "repo_path"}}
        policy["agents"]["assistant"]["tools"].remove("git_reset")

    repo = tmp_path / "repo"
    (repo / "src").mkdir(parents=True)
    git("init", "-q")
    (repo / "src/a.py").write_text("")
    (repo / "a-symlink").symlink_to("src/a.py")
    policy = drafted(tmp_path, [*GIT, "--repository", "repo"], edit)
    for mode, file in zip(MODES, ("src/a.py", "a-symlink"), strict=True):
        with proxy(policy, "assistant", "s", mode=mode) as client:
            names = {tool.name for tool in client.list_tools().tools}
            assert {"git_add", "git_status"} <= names and "git_reset" not in names
            here = {"repo_path": str(repo)}
            assert status_of(client.call_tool("git_add", here | {"files": [file]}))[0] == "ok"
            assert f"new file:   {file}" in text_of(client.call_tool("git_status", here))
            for name, args in [
                ("git_add", here | {"files": ["../policy.yaml"]}),
                ("git_status", {"repo_path": str(tmp_path)}),
                ("git_reset", here),
            ]:
                assert status_of(client.call_tool(name, args)) == ("denied", "no")
    assert git("diff", "--cached", "--name-only").split() == ["a-symlink", "src/a.py"]


def test_filesystem_results_stay_valid_when_capped_refused_or_rehearsed(tmp_path):
    def edit(policy):
        policy["tools"]["read_text_file"]["max_output"] = "2KB"
        effects = {name: tool["effect"] for name, tool in policy["tools"].items()}
        assert (effects["edit_file"], effects["write_file"]) == ("write", "write")

    work = tmp_path / "work"
    work.mkdir()
    (work / "log").write_text("line\n" * 50_000 + "FAILED x")
    (work / "out").symlink_to(tmp_path)
    policy = drafted(tmp_path, node_server("server-filesystem", work), edit)
    with proxy(policy, "assistant", "s") as client:
        client.call_tool("write_file", {"path": "a.txt", "content": "안녕"})
        assert text_of(client.call_tool("read_text_file", {"path": "a.txt"})) == "안녕"
        capped = client.call_tool("read_text_file", {"path": "log"})
        for words in (capped.content[0].text, capped.structured_content["content"]):
            assert len(words) < 2_000 and words.endswith("FAILED x")
        escape = client.call_tool("move_file", {"source": "a.txt", "destination": "out/a.txt"})
        assert status_of(escape) == ("denied", "no")
    with proxy(policy, "assistant", "s", env={"BITJANG_ENV": "staging"}) as client:
        rehearsed = client.call_tool("write_file", {"path": "b.txt", "content": ""})
        assert not rehearsed.is_error and "Dry run" in rehearsed.structured_content["content"]
    assert sorted(each.name for each in work.iterdir()) == ["a.txt", "log", "out"]


def test_everything_behaves_the_same_with_the_proxy_as_without(tmp_path):
    calls = {
        "echo": {"message": "안녕 <b>"},
        "get-sum": {"a": 1, "b": 2.5},
        "get-tiny-image": {},
        "get-annotated-message": {"messageType": "error", "includeImage": True},
        "get-resource-links": {"count": 3},
        "get-structured-content": {"location": "Chicago"},
        "trigger-long-running-operation": {"duration": 0.3, "steps": 3},
        "trigger-elicitation-request": {},
    }

    def tour(client):
        nonlocal seen

        async def progress(*report):
            seen.append(report)

        tools = [tool for tool in client.list_tools().tools if tool.name in calls]
        assert len(tools) == len(calls)
        resources = client.list_resources()
        reference = {"type": "ref/prompt", "name": "completable-prompt"}
        seen += [
            client.client.instructions,
            [tool.model_copy(update={"input_schema": {}}) for tool in tools],
            resources,
            client.read_resource(resources.resources[0].uri),
            client.list_resource_templates(),
            client.list_prompts(),
            client.get_prompt("args-prompt", {"city": "Seoul"}),
            client.complete(reference, {"name": "department", "value": "E"}),
        ]
        for name, args in calls.items():
            seen.append(client.call_tool(name, args, progress_callback=progress))
            assert not seen[-1].is_error

    async def elicit(context, params):
        seen.append(params)
        return ElicitResult(action="accept", content={"name": "Kim"})

    def edit(policy):
        # The server offers this one only to a client that can answer it.
        asks = {"server": "s", "effect": "read", "timeout": "20s", "args": {}}
        policy["tools"]["trigger-elicitation-request"] = asks
        policy["agents"]["assistant"] |= {"tools": [*calls], "resources": ["s"], "prompts": ["s"]}

    command = node_server("server-everything")
    policy = drafted(tmp_path, command, edit)
    direct = seen = []
    with connect(command, elicitation_callback=elicit) as client:
        tour(client)
    seen = []
    with proxy(policy, "assistant", "s", elicitation_callback=elicit) as client:
        tour(client)
    assert seen == direct
    assert (3, 3, None) in direct


@pytest.mark.parametrize("mode", MODES)
def test_servers_of_both_generations_share_one_proxy(tmp_path, mode):
    async def elicit(context, params):
        asked.append(params.message.split()[0])
        return ElicitResult(action="accept", content={"name": "Kim"})

    async def progress(*report):
        reports.append(report)

    servers = {
        "node": {"command": node_server("server-everything")},
        "python": {"command": server_command("tools.py")},
    }
    numbers = {"duration": "any", "steps": "any"}
    tools = {
        "ask": entry(server="node", name="trigger-elicitation-request") | {"args": {}},
        "work": entry(server="node", name="trigger-long-running-operation") | {"args": numbers},
        "hello": entry(server="python", name="hello") | {"args": {}},
    }
    agent = {"resources": [*servers], "prompts": [*servers]}
    policy = stage(tmp_path, tools, agent=agent, top={"servers": servers})
    (tmp_path / "tools.py").write_text("def hello() -> str:\n    return 'hello'")
    asked, reports = [], []
    with proxy(policy, "main", mode=mode, elicitation_callback=elicit) as client:
        expected = "2025-11-25" if mode == "legacy" else "2026-07-28"
        assert client.client.protocol_version == expected
        eventually(lambda: {tool.name for tool in client.list_tools().tools} == {*tools})
        assert client.call_tool("hello").structured_content == {"result": "hello"}
        assert "Kim" in text_of(client.call_tool("ask")) and asked == ["[node]"]
        client.call_tool("work", {"duration": 0.2, "steps": 2}, progress_callback=progress)
        assert (1, 2, None) in reports
        assert client.read_resource(client.list_resources().resources[0].uri).contents
        assert "Seoul" in str(client.get_prompt("args-prompt", {"city": "Seoul"}))
    assert len({each["run"] for each in records(tmp_path)}) == 1


TOOLS = """
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context
from pydantic import Field

# From revision 2026-07-28, the server refuses a call that lacks this header.
Routed = Annotated[int, Field(json_schema_extra={"x-mcp-header": "N"})]

async def whoami(n: Routed, ctx: Context) -> str:
    await ctx.report_progress(1, 2)
    return ctx.request_context.request.headers["authorization"]

async def wait() -> str:
    try:
        await anyio.sleep(60)
    finally:
        with open(__file__ + ".cancelled", "a") as log:
            log.write("x")
"""


def test_a_server_over_http_gets_its_headers_and_cancellations_and_may_restart(
    tmp_path, monkeypatch
):
    def listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    def start():
        servers.append(subprocess.Popen(server_command(tmp_path / "tools.py", str(port))))
        eventually(listening)

    async def progress(*report):
        reports.append(report)

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "tools.py").write_text(TOOLS)
    server = {"url": f"http://127.0.0.1:{port}/mcp", "headers": {"Authorization": "Bearer ${KEY}"}}
    tools = {"whoami": entry(retries=2), "wait": entry(timeout="1s")}
    tools["whoami"]["args"], tools["wait"]["args"] = {"n": "any"}, {}
    policy = stage(tmp_path, tools, top={"servers": {"s": server}})
    servers, reports, cancelled = [], [], tmp_path / "tools.py.cancelled"
    try:
        start()
        for count, mode in enumerate(MODES, 1):
            with proxy(policy, "main", "s", mode=mode, env={"KEY": "dummy"}) as client:
                result = client.call_tool("whoami", {"n": 1}, progress_callback=progress)
                assert (text_of(result), len(reports)) == ("Bearer dummy", count)
                assert status_of(client.call_tool("wait")) == ("timeout", "maybe")
                eventually(lambda n=count: cancelled.exists() and len(cancelled.read_text()) == n)
                if mode == "legacy":  # Its session is lost.
                    servers[-1].kill()
                    servers[-1].wait()
                    start()
                    assert text_of(client.call_tool("whoami", {"n": 2})) == "Bearer dummy"
        monkeypatch.setenv("KEY", "dummy")
        with Guard(policy) as guard, guard.start("main") as run:
            assert inside(run.call("whoami", {"n": 1})) == "Bearer dummy"
            servers[-1].kill()
            servers[-1].wait()
            assert run.call("whoami", {"n": 2}).status == "error"
    finally:
        for each in servers:
            each.kill()
            each.wait()


@pytest.mark.parametrize("mode", MODES)
def test_the_official_client_puts_an_approval_to_its_user(tmp_path, mode):
    (tmp_path / "tools.py").write_text("def erase(n: int) -> int:\n    return n")
    tools = {"erase": entry("destroy") | {"args": {"n": "any"}}}
    server = {"command": server_command("tools.py")}
    policy = stage(tmp_path, tools, top={"servers": {"s": server}})
    with proxy(policy, "main", "s", mode=mode, approver=lambda asked: "n: 1" in asked) as client:
        assert client.client.protocol_version == (
            "2025-11-25" if mode == "legacy" else "2026-07-28"
        )
        assert client.call_tool("erase", {"n": 1}).structured_content == {"result": 1}
        assert status_of(client.call_tool("erase", {"n": 2})) == ("denied", "no")
    assert len(records(tmp_path, "intent")) == 1


ASKING = """
from mcp.server.mcpserver import Context
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult

async def greet(ctx: Context) -> str | InputRequiredResult:
    if not ctx.input_responses:
        form = {"type": "object", "properties": {"name": {"type": "string"}}}
        params = ElicitRequestFormParams(message="Who?", requested_schema=form)
        return InputRequiredResult(input_requests={"who": ElicitRequest(params=params)})
    await ctx.notify_tools_changed()
    return ctx.input_responses["who"].content["name"]
"""


def test_a_stateless_server_asks_its_questions_and_announces_changes(tmp_path):
    async def elicit(context, params):
        return ElicitResult(action="accept", content={"name": "Kim"})

    async def greet_and_listen(client):
        async with client.listen(tools_list_changed=True) as changes:
            return await client.call_tool("greet"), await anext(aiter(changes))

    (tmp_path / "tools.py").write_text(ASKING)
    server = {"command": server_command("tools.py")}
    policy = stage(
        tmp_path, {"greet": entry("write") | {"args": {}}}, top={"servers": {"s": server}}
    )
    with proxy(policy, "main", "s", elicitation_callback=elicit) as client:
        result, change = client.portal.call(greet_and_listen, client.client)
    assert (text_of(result), type(change).__name__) == ("Kim", "ToolsListChanged")
    assert [each["status"] for each in records(tmp_path)] == ["ok"]
