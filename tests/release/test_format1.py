"""A policy, a trail and a store of format 1, which every later version must open, whole."""

import json
import runpy
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from bitjang import Guard
from bitjang._cli import main

BIND = {"tenant": "t1"}
TIMES = {
    "bitjang_runs": ["touched", "expires"],
    "bitjang_slots": ["taken", "expires"],
    "bitjang_approvals": ["created", "expires"],
}


@pytest.fixture(autouse=True)
def _a_copy_written_just_now(tmp_path, monkeypatch):
    """The store's times are moved up, or all that it holds would have expired."""
    shutil.copytree(Path(__file__).with_name("format1"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("state.db")) as store, store:
        [written] = store.execute("SELECT max(touched) FROM bitjang_runs").fetchone()
        for table, columns in TIMES.items():
            for column in columns:
                store.execute(
                    f"UPDATE {table} SET {column} = {column} + ?", [time.time() - written]
                )


@pytest.fixture
def tools():
    return runpy.run_path("tools.py")


@pytest.fixture
def guard(tools):
    with Guard("policy.yaml", tools["TOOLS"]) as guard:
        yield guard


@pytest.fixture
def run(guard):
    return guard.start("assistant", bind=BIND, id="open")


def bitjang(line, code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout


def test_the_policy_loads_and_decides_as_it_did():
    assert "3 of 3 examples pass" in bitjang("check policy.yaml")


def test_the_trail_verifies_and_goes_on(run):
    verify = "audit verify trail/audit.jsonl --checkpoint @checkpoint"
    assert "20 records intact" in bitjang(verify)
    run.call("read_file", {"path": "b.md"})
    assert "22 records intact" in bitjang(verify)


def test_the_trail_is_shown_reviewed_and_replayed():
    assert 'refund(order="A1", amount=5, card="[masked]"' in bitjang("audit show trail/audit.jsonl")
    review = json.loads(bitjang("review policy.yaml --month 2026-12 --json", code=1))
    assert review["total"]["outcomes"] == {"ok": 5, "pending": 2, "denied": 1, "error": 1}
    assert review["total"]["cost"] == 0.002
    assert [finding["kind"] for finding in review["findings"]] == ["unknown_effect"]
    policy = Path("policy.yaml")
    policy.write_text(policy.read_text().replace("max: 500", "max: 250"))
    assert "ask -> deny  assistant calls refund" in bitjang("replay policy.yaml", code=1)


def test_no_write_is_repeated(run, tools):
    paid = run.call("refund", {"order": "A1", "amount": 5, "card": "4242-4242"}, call_id="paid")
    unknown = run.call("refund", {"order": "A13", "amount": 5})
    assert (paid.status, unknown.status, tools["done"]) == ("ok", "pending", [])
    assert '{"refunded":5}' in paid.text


def test_approvals_stand(guard, run, tools):
    [waiting] = guard.approvals.list()
    guard.approvals.approve(waiting.id, by="operator")
    for order, amount in [("A2", 200), ("A3", 300)] * 2:
        run.call("refund", {"order": order, "amount": amount})
    assert tools["done"] == ["A2", "A3"]


@pytest.mark.parametrize(
    ("name", "verdict"), [("lee", "allow"), ("seller", "allow"), ("eve", "ask")]
)
def test_taint_and_vouchers_stand(run, name, verdict):
    assert run.check("send_email", {"to": f"{name}@shop.example", "body": ""}).verdict == verdict


def test_what_was_used_stays_used(run):
    mails = [run.call("send_email", {"to": "kim@corp.example", "body": n}) for n in "ab"]
    reads = [run.call("read_file", {"path": f"{n}.md"}) for n in range(15)]
    assert [each.status for each in mails] == ["ok", "limited"]
    assert [each.status for each in reads] == ["ok"] * 14 + ["limited"]


def test_halts_and_stops_stand(guard, run):
    assert not run.halted
    assert "outside the allowed" in guard.start("assistant", bind=BIND, id="halted").halt_reason
    assert "bitjang stop" in guard.start("retired").halt_reason
