import sys

import pytest
from support.policies import bitjang, write

from bitjang import Guard
from bitjang._policyfile import load
from bitjang._review.draft import Candidate, draft_policy
from bitjang._review.lint import warnings

TOOLS = '''
from __future__ import annotations

import sqlite3
from os.path import join
from pathlib import Path


def read_file(path: Path, max_files: int = 3, *rest, **more):
    """파일을 읽습니다.

    More words.
    """

async def send_email(to: list[str], body: str, cc: str | None = None): ...
def delete_file(file, db: sqlite3.Connection | None = None): ...
def get_or_create(): ...
def run_shell(command: str): ...
def query(db: sqlite3.Connection): ...
def _helper(): ...
'''


def test_the_draft_lists_the_modules_own_functions_and_passes_check(tmp_path):
    write(tmp_path, TOOLS, "tools.py")
    ran = bitjang(tmp_path, "init", "tools.py")
    assert ran.returncode == 0, ran
    assert ran.stderr == "Left out query: JSON cannot be converted to the type of db.\n"
    policy = load(tmp_path / "policy.yaml")
    assert {
        name: (tool.effect, tool.timeout, {k: a.vouched or a.kind for k, a in tool.args.items()})
        for name, tool in policy.tools.items()
    } == {
        "read_file": ("read", 3, {"path": "path", "max_files": "any"}),
        "send_email": ("write", 10, {"to": "email", "body": "any", "cc": "email"}),
        "delete_file": ("destroy", 10, {"file": "path"}),
        "get_or_create": ("write", 10, {}),
        "run_shell": ("write", 60, {"command": "command"}),
    }
    assert policy.agents["assistant"].tools == tuple(policy.tools)
    text = (tmp_path / "policy.yaml").read_text()
    assert "# 파일을 읽습니다.\n" in text
    assert text.count("under:") == 1
    checked = bitjang(tmp_path, "check", "policy.yaml")
    assert checked.returncode == 0, checked
    assert [each.message.partition(": ")[2][:8] for each in warnings(policy)] == ["`except`"]


@pytest.mark.parametrize("source", ["app.tools", "app/tools.py"])
def test_a_module_is_named_as_the_policy_will_import_it(tmp_path, source):
    (tmp_path / "app").mkdir()
    write(tmp_path, "print('noise')\ndef ping(): ...", "app/tools.py")
    printed = bitjang(tmp_path, "init", source, "-o", "-").stdout
    assert load(write(tmp_path, printed)).tools["ping"].function == "app.tools:ping"


def test_a_decorated_function_keeps_its_own_rules(tmp_path):
    code = """
        from bitjang import safe_tool

        @safe_tool(effect="destroy", timeout="7s", args={"n": {"number": {"max": 5}}})
        def get_seats(n: int): ...
    """
    write(tmp_path, code, "tools.py")
    assert bitjang(tmp_path, "init", "tools").returncode == 0
    entry = load(tmp_path / "policy.yaml").tools["get_seats"]
    assert (entry.effect, entry.timeout, entry.args["n"].rule.max) == ("destroy", 7, 5)


def test_an_existing_file_is_never_overwritten(tmp_path):
    write(tmp_path, "def ping(): ...", "tools.py")
    policy = write(tmp_path, "mine")
    ran = bitjang(tmp_path, "init", "tools")
    assert (ran.returncode, policy.read_text()) == (1, "mine")
    assert "already exists" in ran.stderr


@pytest.mark.parametrize(
    ("code", "source", "said"),
    [
        ("", "absent.py", "does not exist"),
        ("raise KeyError('TOKEN')", "tools.py", "KeyError: 'TOKEN'"),
        ("x = 1", "tools", "no public function"),
    ],
)
def test_a_module_that_gives_no_tools_is_one_message_and_no_file(tmp_path, code, source, said):
    write(tmp_path, code, "tools.py")
    ran = bitjang(tmp_path, "init", source)
    assert ran.returncode != 0
    assert said in ran.stderr
    assert "Traceback" not in ran.stderr
    assert not (tmp_path / "policy.yaml").exists()


def test_what_a_tool_says_of_itself_stays_text_in_the_draft(tmp_path):
    names = ["null", "a: b", "x\nmode: observe", "*a", "<<", "\u202e\U000e0041", "경로", "007"]
    candidate = Candidate(
        "get_page",
        "Hello\u2028mode: observe\x1b[2J\nmode: observe",
        {"properties": {name: {"type": "integer"} for name in names} | {"at": {"format": "uri"}}},
        effect="write",
        keys={"server": "s", "name": "get page #1"},
    )
    text = draft_policy([candidate], sections=["servers: {s: {command: [x]}}"])
    policy = load(write(tmp_path, text))
    entry = policy.tools["get_page"]
    assert (list(entry.args), entry.remote_name) == ([*names, "at"], "get page #1")
    assert (entry.effect, entry.args["at"].vouched, policy.observe) == ("write", "url", False)
    assert text.replace("\n", "").isprintable()


def test_methods_are_found_and_called_through_their_instance(tmp_path):
    code = """
        from pydantic import BaseModel

        class Order(BaseModel):
            def total(self): ...

        class Base:
            def get_name(self): return "shop"

        class Shop(Base):
            def _private(self): ...
            @staticmethod
            def get_hours(): return "9-5"
            @property
            def size(self): ...

        class Mailer:
            def __init__(self, host): ...
            def send_email(self, to: str, body: str): return to

        shop = Shop()
    """
    write(tmp_path, code, "shop_tools.py")
    assert bitjang(tmp_path, "init", "shop_tools.py").returncode == 0
    tools = load(tmp_path / "policy.yaml").tools
    assert tools.keys() == {"get_name", "get_hours", "send_email"}
    assert (tools["send_email"].function, list(tools["send_email"].args)) == (None, ["to", "body"])
    given = {"send_email": lambda to, body: to}
    with Guard(tmp_path / "policy.yaml", given) as guard, guard.start("assistant") as run:
        assert [run.call(name, {}).value for name in ("get_name", "get_hours")] == ["shop", "9-5"]


FRAMEWORKS = '''
from typing import Annotated

import agents
import pydantic_ai
from anthropic import beta_tool
from langchain_core.tools import InjectedToolArg, tool

@tool("mail_langchain")
def one(to: str, body: str, db: Annotated[object, InjectedToolArg] = None):
    """Send an e-mail."""

agent = pydantic_ai.Agent()

@agent.tool
def mail_pydantic(context: pydantic_ai.RunContext[None], to: str, body: str) -> str: ...

@agents.function_tool
def mail_openai(context: agents.RunContextWrapper, to: str, body: str = "") -> str: ...

@beta_tool
def mail_anthropic(to: str, body: str) -> str:
    """Send an e-mail."""
'''


def test_the_frameworks_tools_are_drafted_as_their_models_see_them(tmp_path):
    write(tmp_path, FRAMEWORKS, "tools.py")
    ran = bitjang(tmp_path, "init", "tools.py")
    assert (ran.returncode, ran.stderr) == (0, ""), ran
    assert {
        name: [(key, each.vouched, each.outgoing) for key, each in tool.args.items()]
        for name, tool in load(tmp_path / "policy.yaml").tools.items()
    } == {
        f"mail_{name}": [("to", "email", False), ("body", None, True)]
        for name in ("langchain", "pydantic", "openai", "anthropic")
    }


@pytest.mark.parametrize(
    "imports",
    [
        "from fastmcp import Context, FastMCP as Server",
        "from mcp.server.mcpserver import Context, MCPServer as Server",
    ],
)
def test_a_module_that_is_an_mcp_server_is_drafted_as_one(tmp_path, imports):
    code = f"""
        {imports}
        app = Server("shop")

        @app.tool(name="get_price")
        def price(item: str, context: Context) -> int: return len(item)
    """
    write(tmp_path, code, "shop.py")
    ran = bitjang(tmp_path, "init", "shop.py")
    assert (ran.returncode, ran.stderr) == (0, ""), ran
    [tool] = load(tmp_path / "policy.yaml").tools.values()
    assert (tool.name, tool.server, list(tool.args)) == ("get_price", "app", ["item"])
    assert '"bitjang": {' in ran.stdout


def test_coding_drafts_the_agent_coder(tmp_path):
    ran = bitjang(tmp_path, "init", "--coding")
    assert ran.returncode == 0, ran
    assert "shell" in load(tmp_path / "policy.yaml").agents["coder"].tools


@pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
def test_coding_says_when_the_shell_reaches_no_host(tmp_path):
    assert "sandbox.hosts" in bitjang(tmp_path, "init", "--coding").stdout
    write(tmp_path, '{"resolved": "https://packages.example/a.tgz"}', "package-lock.json")
    ran = bitjang(tmp_path, "init", "--coding", "-o", "locked.yaml")
    assert ran.returncode == 0 and "sandbox.hosts" not in ran.stdout


def test_coding_for_the_user_names_the_workspace(tmp_path):
    assert "coder --user" in bitjang(tmp_path, "init", "--coding", "--user").stdout
    assert "under: [$workspace]" in (tmp_path / "policy.yaml").read_text()
    assert "only with --coding" in bitjang(tmp_path, "init", "--user", "tools.py").stderr


@pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
def test_a_shell_tool_looks_around_in_a_sandbox_and_asks_for_the_rest(tmp_path):
    code = """
        import subprocess

        def run_shell(command: str):
            return subprocess.run(command, shell=True, capture_output=True, text=True).stdout
    """
    write(tmp_path, code, "shell_tools.py")
    (tmp_path / "workspace").mkdir()
    write(tmp_path, "inside", "workspace/a")
    outside = write(tmp_path, "outside", "b")
    assert bitjang(tmp_path, "init", "shell_tools.py").returncode == 0
    with Guard(tmp_path / "policy.yaml") as guard, guard.start("assistant") as run:
        line = f"cat {tmp_path}/workspace/a {outside}"
        assert run.call("run_shell", {"command": line}).value == "inside"
        assert run.call("run_shell", {"command": "rm a"}).status == "pending"
