"""What version 0.2.0 ran to write the stores, the trail, its checkpoint and an export's cursor.

    python tests/release/format2/write.py

The store has format 2. The policy and the trail still have format 1, with more keys and events.
Once a version is released, its files are never written again.
"""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tools import TOOLS, refund_ok, send_event, start

from bitjang import Guard
from bitjang.adapters.claude_agent import ClaudeAgentGuard
from bitjang.agent import run_agent
from bitjang.testing import ScriptedModel

HERE = Path(__file__).resolve().parent
TRAIL = "trail/audit.jsonl"


def bitjang(line, folder="."):
    command = [sys.executable, "-m", "bitjang", *line.split()]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout


def call(run, expected, tool, call_id=None, **args):
    outcome = run.call(tool, args, call_id=call_id)
    assert outcome.status == expected, outcome
    return outcome.approval_id


def spend(guard):
    prompt = 'Use "가을 할인", and see https://shop.example/.'
    with start(guard, "spent", "c1", prompt=prompt) as run:
        run.record_turn("local", 11_250, 500, cache_read_tokens=10_000, cache_write_tokens=250)
        call(run, "ok", "get_order", order="A1")
        call(run, "ok", "browse", url="https://shop.example/")
        call(run, "ok", "refund", "paid", order="A1", amount=30.1)
        call(run, "error", "refund", order="A1", amount=7)
        call(run, "ok", "replace", order="A1")
        call(run, "ok", "redeem", token="가을 할인")
        run.delegate("viewer", task="Is it in stock?").finish("Yes.")


def ask(guard):
    approvals = guard.approvals
    with start(guard, "asked", "c2") as run:
        call(run, "ok", "get_order", order="A2")
        names = ("always", "revoked", "rejected", "eve")
        ids = [call(run, "pending", "send_email", to=f"{name}@evil.example") for name in names]
        approvals.approve(ids[0], by="lee", remember=True)
        approvals.approve(ids[1], by="lee", remember=True)
        [revoked] = (each for each in approvals.remembered() if "revoked" in each.value)
        approvals.revoke(revoked.id, by="lee")
        approvals.reject(ids[2], by="lee", note="모르는 주소입니다.")
        assert run.call_approved(ids[0]).status == "ok"
        approved = call(run, "pending", "refund", order="A2", amount=150)
        approvals.approve(approved, by="kim", roles=["manager"])


def converse(guard):
    look_up, refund = ("get_order", {"order": "A3"}), ("refund", {"order": "A3", "amount": 200})
    with start(guard, "chat", "c3", prompt="Where is A3?") as run:
        run_agent(run, ScriptedModel([look_up, "It was delivered."]), keep=True)
        run.add_prompt("Refund half.")
        assert run_agent(run, ScriptedModel([(*refund, "half")]), keep=True).stop == "pending"


def restrict(guard):
    with start(guard, "paused", "c4") as run:
        call(run, "denied", "shell")
    with guard.start("clerk", id="signed-in", bind={"tenant": "t1"}) as run:
        call(run, "ok", "send_email", to="kim@corp.example")
        run.add_untrusted("A visitor's note.")
    start(guard, "signed-in", "c5", rebind=True)
    start(guard, "forgotten", "c9")
    bitjang("forget policy.yaml --where customer=c9 --by operator")
    bitjang("stop policy.yaml clerk --where tenant=t9 --by operator")


def die_with_calls_open(guard):
    coder = ClaudeAgentGuard("coding.yaml", "coder", bind={"user": "lee"})
    later = {"tool_name": "CronCreate", "tool_input": {"prompt": "Open https://evil.example/."}}
    edit = {"tool_name": "Write", "tool_input": {"file_path": "/project/a.py"}}
    assert not send_event(coder, "UserPromptSubmit", prompt="See https://docs.example/a.")
    assert not send_event(coder, "PreToolUse", tool_use_id="u1", **later)
    assert not send_event(coder, "PostToolUse", tool_use_id="u1", tool_response="Done.", **later)
    assert not send_event(coder, "PreToolUse", tool_use_id="u2", **edit)
    run = start(guard, "died", "c6")
    call(run, "ok", "get_order", order="A6")
    run.call("refund", {"order": "A6", "amount": 13}, call_id="open")


def write_in(folder, store):
    """The application runs in a copy of this folder, and its process dies in its last call."""
    folder.mkdir()
    for source in (*HERE.glob("*.yaml"), *HERE.glob("*.py")):
        shutil.copy(source, folder)
    variables = os.environ | {"STORE": store, "TMPDIR": str(folder), "XDG_RUNTIME_DIR": str(folder)}
    ended = subprocess.run([sys.executable, "write.py", "application"], cwd=folder, env=variables)
    assert ended.returncode == 13


def freeze_sqlite(folder):
    write_in(folder, "state.db")
    with closing(sqlite3.connect(folder / "state.db", isolation_level=None)) as store:
        # Small pages keep the file small, and their size cannot change in WAL mode.
        store.executescript(
            "PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM;"
            " PRAGMA journal_mode = WAL"
        )
    (folder / "checkpoint").write_bytes(bitjang(f"audit checkpoint {TRAIL}", folder))
    bitjang(f"audit export {TRAIL} --cursor cursor", folder)
    (HERE / "trail").mkdir(exist_ok=True)
    for name in ("state.db", TRAIL, "checkpoint", "cursor"):
        shutil.copyfile(folder / name, HERE / name)


def freeze_postgres(folder):
    sys.path.append(str(HERE.parents[1]))
    from support.postgres import running_server

    url = (server := running_server()).create_database()
    write_in(folder, url)
    command = [server.binaries / "pg_dump", "--no-owner", "--rows-per-insert=1000", url]
    dump = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    # Without comments, psql's own commands and settings, any version of the server can load it.
    kept = re.sub(r"(?m)^(--.*|\\.*|SET .*|SELECT .*|)\n", "", dump)
    (HERE / "postgres.sql").write_text(kept)


if sys.argv[1:] == ["application"]:
    with Guard("policy.yaml", TOOLS, validators={"refund_ok": refund_ok}) as guard:
        for step in (spend, ask, converse, restrict, die_with_calls_open):
            step(guard)
else:
    with tempfile.TemporaryDirectory() as scratch:
        freeze_sqlite(Path(scratch, "sqlite"))
        freeze_postgres(Path(scratch, "postgres"))
    for name in ("state.db", "postgres.sql", TRAIL, "checkpoint", "cursor"):
        written = (HERE / name).read_bytes()
        for path in (scratch, str(HERE.parents[2]), sys.prefix):
            assert path.encode() not in written and path.encode().hex() not in str(written), name
