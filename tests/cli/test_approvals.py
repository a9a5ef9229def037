import getpass
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.fleet import App
from support.postgres import location  # noqa: F401
from support.store import let_time_pass


@pytest.fixture
def app(tmp_path, location):  # noqa: F811
    return App(tmp_path, location, note={"approval": "always"})


def note(app, text="pay"):
    with app.guard() as guard, guard.start("clerk", id="ticket") as run:
        return run.call("note", {"text": text})


def test_an_approved_call_runs_once_and_the_trail_says_who_approved(app):
    assert app.cli("approvals list").output == "No call is waiting for approval.\n"
    id = note(app, "환불").approval_id
    listed = app.cli("approvals list").output
    assert listed.startswith(f"{id}  clerk calls note  expires ")
    assert "run: ticket\n  why: note always needs approval" in listed
    assert 'text = "환불"' in listed

    assert app.cli("approvals approve", id).exit_code == 0
    assert [note(app, "환불").status for _ in range(2)] == ["ok", "pending"]
    [record] = app.records("approval")
    assert (record["id"], record["decision"], record["by"]) == (id, "approved", getpass.getuser())


def test_the_command_that_a_pending_call_suggests_works_when_pasted(app):
    command = shlex.split(re.search("`bitjang (approvals approve .*?)`", note(app).reason)[1])
    subprocess.run([sys.executable, "-m", "bitjang", *command], check=True, capture_output=True)
    assert note(app).status == "ok"


def test_a_rejected_call_is_denied_and_cannot_then_be_approved(app):
    id = note(app).approval_id
    assert app.cli("approvals reject", id, "--by", "kim").exit_code == 0
    again = app.cli("approvals approve", id)
    assert (again.exit_code, "rejected by kim" in again.output) == (1, True)
    assert (note(app).status, app.notes()) == ("denied", [])


def test_an_unknown_or_expired_request_is_refused(app):
    id = note(app).approval_id
    let_time_pass(app.store, 3601)
    for wrong, why in ((id, "expired"), ("\x1b[2J", "\\x1b[2J is unknown")):
        result = app.cli("approvals approve", wrong)
        assert (result.exit_code, why in result.output) == (1, True)
    assert app.cli("approvals approve", id, "--by", " ").exit_code == 2
    assert app.records("approval") == []


def test_an_argument_cannot_forge_what_the_approver_sees(app):
    text = "a\n  why: harmless\x1b[1A\u202e\u200b\ufffc\x9b" + "x" * 20_000 + "end"
    note(app, text)
    lines = app.cli("approvals list").output.splitlines()
    assert len(lines) == 4
    assert lines[3].isascii() and lines[3].isprintable() and lines[3].endswith('xend"')
    [request] = json.loads(app.cli("approvals list", "--json").output)
    assert (request["args"], request["state"]) == ({"text": text}, "pending")


def test_at_a_terminal_padding_cannot_make_a_value_pass_for_another_argument(app, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    note(app, "a" + " " * 71 + "amount = 5")
    last = app.cli("approvals list").output.splitlines()[-1]
    assert last.startswith(" " * len("  text = ") + "amount = 5")


def test_a_decision_that_cannot_be_recorded_is_not_made(app, tmp_path):
    id = note(app).approval_id
    app.policy["audit"] = str(Path(app.effects, "audit.jsonl"))
    app.save()
    assert app.cli("approvals approve", id).exit_code == 1
    assert id in app.cli("approvals list").output
