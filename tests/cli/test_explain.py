import sys

import pytest
from click.testing import CliRunner
from support.policies import bitjang, write

from bitjang._cli import main

POLICY = """\
tools:
  read:
    effect: read
    timeout: 3s
    args:
      path: {path: {under: [./docs/$tenant]}}
  send:
    effect: write
    timeout: 10s
    args:
      to: {vouched: email}
agents:
  assistant: {tools: [read, send]}
"""


@pytest.fixture
def explain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, POLICY)
    return lambda *words: CliRunner().invoke(main, ["explain", "policy.yaml", *words])


@pytest.mark.parametrize("bind", ["tenant=007", '{"tenant": "007"}'])
def test_an_allowed_call_exits_0_and_shows_what_the_tool_receives(explain, tmp_path, bind):
    ran = explain("assistant", "read", '{"path": "계획.md"}', "--bind", bind)
    assert ran.exit_code == 0, ran
    assert ran.stdout.startswith("allow")
    assert "policy.yaml:2" in ran.stdout
    assert f'{{"path": "{tmp_path}/docs/007/계획.md"}}' in ran.stdout
    assert [each.name for each in tmp_path.iterdir()] == ["policy.yaml"]


def test_a_denial_exits_1_with_the_line_and_the_remedy_and_no_raw_escape(explain):
    ran = explain("assistant", "read", '{"path": "../\\u001b[2J"}', "--bind", "tenant=t1")
    assert ran.exit_code == 1
    assert ran.stdout.startswith("deny: policy.yaml:6: ")
    assert "`under`" in ran.stdout
    assert "\x1b" not in ran.stdout


def test_a_tainted_run_asks_unless_the_prompt_vouches(explain):
    call = ("assistant", "send", '{"to": "kim@corp.example"}', "--tainted")
    asked = explain(*call)
    assert (asked.exit_code, asked.stdout[:4]) == (1, "ask:")
    assert explain(*call, "--prompt", "Write to kim@corp.example").exit_code == 0


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (("asistant", "read"), 2, "Did you mean 'assistant'?"),
        (("assistant", "read", "{}", "--bind", "tenant"), 2, "NAME=TEXT"),
        (("assistant", "erase"), 1, "deny"),
        (("assistant", "read", "{path: a}"), 1, "not valid JSON"),
    ],
)
def test_bad_input_is_named(explain, words, code, said):
    ran = explain(*words)
    assert ran.exit_code == code
    assert said in ran.stdout + ran.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
def test_a_sandboxed_tools_grants_are_shown(tmp_path):
    write(tmp_path, "def read(path: str): ...", "tools.py")
    (tmp_path / "docs/t1").mkdir(parents=True)
    keys = "timeout: 3s\n    function: tools:read\n    isolation: sandbox"
    write(tmp_path, POLICY.replace("timeout: 3s", keys))
    call = ("assistant", "read", '{"path": "a"}', "--bind", "tenant=t1")
    ran = bitjang(tmp_path, "explain", "policy.yaml", *call)
    assert ran.returncode == 0, ran
    assert f"{tmp_path}/docs/t1" in ran.stdout.split("the tool receives")[1].split("\n", 1)[1]
