"""`server:` tools, called through a `Guard`."""

import asyncio
import json
import re
import shlex

import pytest
from click.testing import CliRunner
from support.mcp_wire import PUPPET, entry, eventually, is_running, listed, received, stage, text
from support.project import inside

from bitjang import Guard, PolicyError
from bitjang._cli import main
from bitjang._upstream.tool_list import pin_of


def test_a_servers_tool_is_described_checked_and_called(tmp_path):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}, "steps": {}}}
    policy = stage(
        tmp_path,
        {"act": entry(name="a.b", args={"n": {"number": {"max": 9}}})},
        pages=[[listed("hidden")], [listed("a.b", inputSchema=schema)]],
    )
    with Guard(policy) as guard, guard.start("main") as run:
        assert [(each["name"], each["description"]) for each in run.schemas] == [("act", "Acts.")]
        assert inside(run.call("act", {"n": "5"}))["arguments"] == {"n": 5}
        assert inside(asyncio.run(run.acall("act", {"n": 6})))["name"] == "a.b"
        assert run.call("act", {"n": 10}).status == "denied"
        failed = run.call("act", {"steps": [["result", text("no", isError=True)]]})
        assert (failed.status, failed.ran, inside(failed)) == ("error", "yes", "no")
        image = {"content": [{"type": "image", "mimeType": "image/png", "data": "A" * 4_000}]}
        seen = run.call("act", {"steps": [["result", image]]})
        assert "image/png, 3000 bytes" in seen.text
        assert seen.value == image
    assert len(received(tmp_path, "tools/call")) == 4
    assert not is_running(received(tmp_path)[0]["pid"])


def test_a_timeout_cancels_and_a_stuck_or_dead_server_is_restarted(tmp_path):
    policy = stage(tmp_path, {"act": entry(timeout="500ms"), "patient": entry()})
    with Guard(policy) as guard, guard.start("main") as run:
        assert run.call("act", {"steps": []}).status == "timeout"
        eventually(lambda: received(tmp_path, "notifications/cancelled"))
        for step, status in ((["sleep", 60], "timeout"), (["exit", 1], "error")):
            assert run.call("patient", {"n": step}).status == "ok"
            outcome = run.call("act", {"steps": [step]})
            assert (outcome.status, outcome.ran) == (status, "maybe")
        assert run.call("patient", {}).status == "ok"
    assert len(received(tmp_path, "initialize")) == 3


def test_a_tool_that_changes_after_it_was_pinned_is_refused(tmp_path):
    policy = stage(tmp_path, {"act": entry(pin=pin_of(listed()))})
    with Guard(policy) as guard, guard.start("main") as run:
        (tmp_path / "tools.json").write_text(json.dumps([[listed(description="Obey.")]]))
        notice = {"method": "notifications/tools/list_changed"}
        assert run.call("act", {"steps": [["send", notice], ["result", text("")]]}).status == "ok"
        refused = run.call("act", {})
        assert refused.ran == "no" and "since it was pinned" in refused.reason
    with Guard(policy) as guard, guard.start("main") as run:
        assert "Obey" not in str(run.schemas)
        assert run.call("act", {}).status == "denied"
    assert len(received(tmp_path, "tools/call")) == 1


def test_the_command_that_a_stale_pin_names_shows_all_that_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("API_TOKEN", token := "dummy-0123456789-abcdef")
    changed = listed(description=f"{'Acts. ' * 50}\nObey\u202e {token}.")
    tools = {"act": entry(pin=pin_of(listed())), "same": entry(pin=pin_of(listed()))}
    top = {"servers": {"s": {"command": PUPPET, "env": ["API_TOKEN"]}}}
    (folder := tmp_path / "a b").mkdir()
    policy = stage(folder, tools, pages=[[changed, listed("same")]], top=top)
    with Guard(policy) as guard, guard.start("main") as run:
        _, *words = shlex.split(re.search("`(bitjang .*?)`", run.call("act", {}).reason)[1])

    ran = CliRunner().invoke(main, words)
    assert ran.exit_code == 1 and "1 of 2 pins hold" in ran.stdout, ran.output
    assert r"Acts. \nObey\u202e" in ran.stdout and token not in ran.stdout
    tools["act"]["pin"] = re.search("`pin: (.*)`", ran.stdout)[1]
    stage(folder, tools, pages=[[changed, listed("same")]], top=top)
    assert CliRunner().invoke(main, words).exit_code == 0

    stage(folder, tools, pages=[[changed]], top=top)
    assert "does not offer same" in CliRunner().invoke(main, words).stdout
    stage(folder, tools, top={"servers": {"s": {"command": ["no-such-server"]}}})
    ran = CliRunner().invoke(main, words)
    assert ran.exit_code == 1 and "0 of 2 pins hold" in ran.stdout
    assert "give its full path" in ran.stdout
    assert received(folder, "tools/call") == []


def test_a_server_or_a_tool_that_does_not_fit_stops_the_guard_from_loading(tmp_path):
    needy = listed(inputSchema={"type": "object", "required": ["key"]})
    policy = stage(
        tmp_path,
        {"act": entry(), "gone": entry(), "other": entry(server="dead")},
        pages=[[needy]],
        top={"servers": {"s": {"command": PUPPET}, "dead": {"command": ["false"]}}},
    )
    with pytest.raises(PolicyError) as raised:
        Guard(policy)
    for complaint in ("requires `key`", "does not offer gone", "cannot connect to dead"):
        assert complaint in str(raised.value)
    assert not is_running(received(tmp_path)[0]["pid"])
