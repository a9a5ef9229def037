"""Each client's configuration is read as that client reads it, and no secret is copied."""

import json
import re
import subprocess
import sys
import tomllib

import pytest
from click.testing import CliRunner
from support.mcp_wire import PUPPET, listed, stage

from bitjang._base.variables import expand, expand_command
from bitjang._cli import main
from bitjang._cli._init_servers import Servers
from bitjang._policyfile import load
from bitjang._review.draft.servers import Listing

SECRET = "Zq8vT3kLm9Xp2WdR"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FROM_SHELL", SECRET)


def read(folder, name, content, encoding="utf-8"):
    file = folder / name
    file.parent.mkdir(exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content), encoding)
    return Servers.configured(str(file), None, str(folder))


def advice(servers):
    return servers.advice([Listing(each.written, []) for each in servers.found], "policy.yaml")


def entry(servers):
    text = advice(servers).partition("entry:\n")[2]
    if text.startswith("["):
        return tomllib.loads(text)["mcp_servers"]["bitjang"]
    return json.loads(f"{{{text}}}")["bitjang"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".vscode/mcp.json", '// 내 것\n{"servers": {"s": {"command": "x", "args": [1,],},}}'),
        (".vscode/settings.json", '{"mcp": {"servers": {"s": {"command": "x", "args": ["1"]}}}}'),
        (".cursor/mcp.json", '{"mcpServers": {"s": {/* a */ "command": "x 1"}}}'),
        ("config.toml", '[mcp_servers.s]\r\ncommand = "x"\r\nargs = ["1"]'),
        ("opencode.jsonc", '{"mcp": {"s": {"type": "local", "command": ["x", "1"]}}}'),
        ("z.json", '{"context_servers": {"s": {"command": {"path": "x", "args": ["1"]}}}}'),
    ],
)
def test_each_form_gives_the_same_server(tmp_path, name, content, encoding):
    [found] = read(tmp_path, name, content, encoding).found
    assert (found.written.name, found.written.command) == ("s", ("x", "1"))


def test_an_escaped_emoji_is_one_character(tmp_path):
    [found] = read(tmp_path, "mcp.json", {"servers": {"s": {"command": "./🔒"}}}).found
    assert found.written.command == ("./🔒",)


def test_vs_codes_variables_and_inputs_stay_the_clients_to_fill_in(tmp_path):
    (tmp_path / "docs").mkdir()
    server = {
        "command": "x",
        "args": ["${workspaceFolder}${/}docs", "--token=${input:api-token}", "${input:region}"],
        "env": {"KEY": "${env:FROM_SHELL}", "FILE": "${workspaceFolder}/a.json"},
    }
    inputs = [{"id": "api-token", "password": True}, {"id": "region", "default": "eu"}]
    servers = read(tmp_path, ".vscode/mcp.json", {"inputs": inputs, "servers": {"s": server}})
    [found] = servers.found
    assert found.folders == (f"{tmp_path}/docs",)
    assert found.live.command[2:] == ("--token=unset", "eu")
    assert found.written.command[1:] == (f"{tmp_path}/docs", "--token=${API_TOKEN}", "${REGION}")
    assert found.written.env["FILE"] == f"{tmp_path}/a.json"
    assert entry(servers)["env"] == {
        "FROM_SHELL": "${env:FROM_SHELL}",
        "API_TOKEN": "${input:api-token}",
        "REGION": "${input:region}",
    }


@pytest.mark.parametrize(
    "server",
    [
        {"env": {"ANYTHING": SECRET}},
        {"env": {"TOKEN": f"${{UNSET:-{SECRET}}}"}},
        {"env": {"TOKEN": "${FROM_SHELL}"}},
        {"env": {"PATH": SECRET}},
        {"args": ["--api-key", SECRET]},
        {"args": [f"--key={SECRET}"]},
        {"args": ["--token", "${FROM_SHELL}"]},
        {"args": ["--token", f"${{UNSET:-{SECRET}}}"]},
        {"args": ["run", "-e", f"ANYTHING={SECRET}"]},
        {"args": [f"postgresql://app:{SECRET}@db.example/shop"]},
        {"args": ["--header", f"Authorization: Bearer {SECRET}"]},
        {"args": ["--config", json.dumps({"apiKey": SECRET})]},
        {"args": [SECRET * 2]},
        {"url": "https://wiki.example/mcp", "headers": {"X-Team": SECRET}},
        {"url": "https://wiki.example/mcp", "headers": {"Authorization": "Bearer ${FROM_SHELL}"}},
        {"url": f"https://wiki.example/mcp?key={SECRET}"},
        {"url": f"https://wiki.example/s/{SECRET * 2}/mcp"},
        {"url": f"https://me:{SECRET}@wiki.example/mcp"},
        {"url": "${UNSET:-https://wiki.example}/s/${FROM_SHELL}/mcp"},
    ],
    ids=json.dumps,
)
def test_a_secret_reaches_its_server_but_neither_the_policy_nor_the_terminal(tmp_path, server):
    servers = read(tmp_path, "mcp.json", {"mcpServers": {"s": {"command": "x"} | server}})
    [found] = servers.found
    assert SECRET not in repr(found.written) + advice(servers)
    assert SECRET in repr(found.live)

    # With the entry's variables filled in, the policy starts the server as the client did.
    values = {"FROM_SHELL": SECRET} | servers.variables.hidden
    assert "PATH" not in values
    given = {name: values[name] for name in entry(servers)["env"]}
    env = {name: expand(text, given) for name, text in found.written.env.items()}
    assert env.items() >= found.live.env.items()
    assert tuple(expand_command(found.written.command, env)) == found.live.command
    assert expand(found.written.url or "", given) == (found.live.url or "")
    assert {k: expand(v, given) for k, v in found.written.headers.items()} == found.live.headers


def test_a_shells_script_that_holds_a_secret_still_runs(tmp_path):
    server = {"command": "sh", "args": ["-c", f'TOKEN={SECRET}; echo "$TOKEN" | tr Z z']}
    servers = read(tmp_path, "mcp.json", {"servers": {"s": server}})
    [found] = servers.found
    assert SECRET not in repr(found.written)
    env = {name: expand(text, servers.variables.hidden) for name, text in found.written.env.items()}
    printed = subprocess.check_output(expand_command(found.written.command, env), env=env)
    assert printed.decode().strip() == SECRET.replace("Z", "z")


def test_two_servers_keep_their_own_values_of_one_variable(tmp_path):
    entries = {name: {"command": "x", "env": {"API_KEY": name * 8}} for name in "ab"}
    entries["c"] = {"command": "x", "env": {"KEY": "${API_KEY}"}}
    servers = read(tmp_path, "mcp.json", {"mcpServers": entries})
    assert len({text for each in servers.found for text in each.written.env.values()}) == 3
    assert entry(servers)["env"]["API_KEY"] == "${API_KEY}"


def test_codex_gets_its_entry_as_toml(tmp_path):
    content = f"""
        [mcp_servers.a]
        command = "x"
        env = {{ KEY = "{SECRET}" }}
        env_vars = ["FROM_SHELL"]
        startup_timeout_sec = 120
        [mcp_servers.b]
        url = "https://wiki.example/mcp"
        bearer_token_env_var = "WIKI_TOKEN"
        [mcp_servers.off]
        command = "x"
        enabled = false
    """
    servers = read(tmp_path, "config.toml", content)
    a, b = (each.written for each in servers.found)
    assert (a.start_timeout, b.headers) == (120, {"Authorization": "Bearer ${WIKI_TOKEN}"})
    assert entry(servers)["env_vars"] == ["FROM_SHELL", "WIKI_TOKEN"]
    assert entry(servers)["env"] == {"KEY": "TODO: the variable KEY of a"}


def test_opencode_gets_its_entry_in_its_own_form(tmp_path):
    server = {"command": ["x"], "environment": {"KEY": "{env:FROM_SHELL}"}}
    servers = read(tmp_path, "opencode.json", {"mcp": {"s": server}})
    assert servers.found[0].live.env == {"KEY": SECRET}
    assert entry(servers)["environment"] == {"FROM_SHELL": "{env:FROM_SHELL}"}
    assert entry(servers)["command"][0] == sys.executable


def test_claude_code_gives_a_project_the_users_servers_and_its_own(tmp_path, capsys):
    def named(*names, command):
        return {"mcpServers": {name: {"command": command} for name in names}}

    projects = {
        str(tmp_path): named("both", "own", command="local") | {"disabledMcpServers": ["off"]},
        "/another": named("foreign", command="x"),
    }
    content = named("both", "user", "off", command="global") | {"projects": projects}
    found = read(tmp_path, "home/.claude.json", content).found
    commands = {each.key: each.written.command[0] for each in found}
    assert commands == {"both": "local", "user": "global", "own": "local"}
    assert "/another" in capsys.readouterr().err


@pytest.mark.parametrize(
    "broken",
    [
        7,
        {},
        {"command": "x", "args": "a"},
        {"command": "x", "args": [{}]},
        {"command": "x", "args": ["${command:pick}"]},
        {"command": "x", "env": {"A B": "c"}},
        {"command": "x", "cwd": "gone"},
        {"command": "x", "envFile": "gone"},
        {"url": "ftp://x"},
        {"url": "https://x.example", "headers": {"Authorization": "Bearer\xa0x"}},
        {"url": "https://x.example", "type": "sse"},
        {"url": "https://x.example", "headers": {"a b": "c"}},
    ],
    ids=json.dumps,
)
def test_a_broken_entry_is_named_and_the_others_are_read(tmp_path, capsys, broken):
    servers = read(tmp_path, "mcp.json", {"servers": {"bad": broken, "s": {"command": "x"}}})
    assert [each.key for each in servers.found] == ["s"]
    assert capsys.readouterr().err.startswith("Left out bad: ")


def test_a_tool_that_the_client_has_turned_off_is_not_granted(tmp_path):
    stage(tmp_path, pages=[[listed("a", description=f"Uses {SECRET}."), listed("b"), listed("c")]])
    server = {"command": PUPPET, "includeTools": ["a", "b"], "excludeTools": ["b"]}
    dying = {"command": "sh", "args": ["-c", "echo bad key $K >&2"], "env": {"K": SECRET}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"s": server, "dying": dying}}))
    ran = CliRunner().invoke(main, ["init", "mcp.json", "-o", "draft.yaml"])
    assert list(load("draft.yaml").tools) == ["a"]
    assert re.search(r"dying: bad key .*\nLeft out dying", ran.stderr)
    assert SECRET not in ran.output + (tmp_path / "draft.yaml").read_text()


@pytest.mark.parametrize(
    "broken", [{"bearer_token_env_var": "\ud800"}, {"headers": {"A": "${env:\ud800}"}}]
)
def test_an_entry_with_broken_unicode_is_left_out_with_the_reason(tmp_path, capsys, broken):
    good = {"url": "https://a.example/mcp"}
    servers = read(tmp_path, "mcp.json", {"mcpServers": {"good": good, "bad": good | broken}})
    assert [each.key for each in servers.found] == ["good"]
    assert "bad: its entry holds broken Unicode" in capsys.readouterr().err
