"""`bitjang init`, for MCP servers."""

import json
import os
import shlex

import pytest
from click.testing import CliRunner
from support.mcp import connect
from support.mcp_wire import PUPPET, listed, received, stage

from bitjang import Guard
from bitjang._base.policy import Server
from bitjang._cli import main
from bitjang._policyfile import load
from bitjang._review.draft.servers import Listing, draft_servers
from bitjang._upstream.tool_list import pin_of


def test_a_clients_configuration_becomes_a_policy_with_no_secret_in_it(tmp_path, monkeypatch):
    stage(tmp_path, pages=[[listed("files.read")], [listed("act")]])
    (tmp_path / "elsewhere").mkdir()
    stage(tmp_path / "elsewhere", pages=[[listed("files.read"), listed("act"), listed("far")]])
    puppet = {"command": PUPPET[0], "args": PUPPET[1:]}
    servers = {
        "my files": puppet | {"env": {"TOKEN": "dummy-secret"}},
        "other": puppet | {"cwd": "elsewhere"},
        "off": puppet | {"disabled": True},
        "broken": {"command": "./gone"},
        "done": {"command": "/bin/bitjang", "args": ["mcp", "p.yaml", "a", "s"]},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}), encoding="utf-8-sig")
    monkeypatch.chdir(tmp_path)
    ran = CliRunner().invoke(main, ["init", "mcp.json", "-o", "draft.yaml"])
    assert ran.exit_code == 0, ran.output
    assert all(f"Left out {name}:" in ran.stderr for name in ("off", "broken", "done"))
    assert "dummy-secret" not in ran.output + (tmp_path / "draft.yaml").read_text()
    policy = load("draft.yaml")
    assert policy.servers["my_files"].env == {"TOKEN": "${TOKEN}"}
    assert policy.agents["assistant"].on_violation == "continue"
    assert policy.tools["other_files_read"].remote_name == "files.read"
    assert policy.tools["other_act"].pin == pin_of(listed())
    assert policy.tools["far"].server == "other"
    assert received(tmp_path, "tools/call") == []

    entry = json.loads("{" + ran.stdout.partition("entry:\n")[2] + "}")["bitjang"]
    with connect([entry["command"], *entry["args"]], env=entry["env"]) as client:
        assert {tool.name for tool in client.list_tools().tools} == policy.tools.keys()


def test_annotations_only_suggest_and_a_repeated_rule_is_written_once(tmp_path):
    def tool(name, **hints):
        schema = {"type": "object", "properties": {"path": {"type": "string"}}}
        return listed(name, inputSchema=schema, annotations=hints)

    (tmp_path / "work").mkdir()
    tools = [
        tool("tree", readOnlyHint=True),
        tool("edit", readOnlyHint=False, destructiveHint=True),
        tool("delete_all", readOnlyHint=True),
        tool("a.b"),
        tool("a\nb"),
    ]
    server = Server("파일.v2", ("serve", "work"))
    draft = draft_servers([Listing(server, tools)], str(tmp_path))
    assert draft.count("under: [work]") == 1
    (tmp_path / "policy.yaml").write_text(draft)
    drafted = load(tmp_path / "policy.yaml").tools.values()
    assert [each.remote_name for each in drafted] == [each["name"] for each in tools]
    assert [each.effect for each in drafted] == ["read", "write", "destroy", "write", "write"]


@pytest.mark.parametrize(
    ("words", "content", "code", "complaint"),
    [
        (["c.json"], '{"servers": {}, // none\n}', 2, "has no server"),
        (["c.json"], '{"servers":\n {,}}', 2, "is not JSON: line 2"),
        ([], "", 2, "name a module"),
        (["--coding", "c.json"], "", 2, "takes no SOURCE"),
        (["c.json"], "[]", 2, "has no server"),
        (["gone.json"], "", 2, "cannot read"),
        (["--server", "a b", "false"], "", 2, "cannot be a server's name"),
        (["--env", "KEY=value", "false"], "", 2, "only the name"),
        (["--server", "s", "false"], "", 1, "no policy was drafted"),
    ],
)
def test_bad_input_is_named(tmp_path, monkeypatch, words, content, code, complaint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.json").write_text(content)
    ran = CliRunner().invoke(main, ["init", *words])
    assert (ran.exit_code, complaint in ran.stderr) == (code, True), ran.output
    assert not (tmp_path / "policy.yaml").exists()


@pytest.mark.parametrize("place", ["project/.venv", "elsewhere"])
def test_a_draft_starts_a_virtual_environments_server_under_any_path(tmp_path, monkeypatch, place):
    (project := tmp_path / "project").mkdir()
    stage(project).unlink()
    (program := tmp_path / place / "bin/serve").parent.mkdir(parents=True)
    (tmp_path / place / "pyvenv.cfg").touch()
    program.write_text(f"#!/bin/sh\nexec {shlex.join(PUPPET)}\n")
    program.chmod(0o755)
    monkeypatch.chdir(project)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.defpath}")
    assert CliRunner().invoke(main, ["init", "--server", "s", "--", "serve"]).exit_code == 0

    written = str(program) if place == "elsewhere" else "./.venv/bin/serve"
    assert load("policy.yaml").servers["s"].command == (written,)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.defpath)
    with Guard(project / "policy.yaml") as guard, guard.start("assistant") as run:
        assert [each["name"] for each in run.schemas] == ["act"]
