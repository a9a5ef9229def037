"""What version 0.2.0 wrote, on both stores, which every later version must open, whole."""

import json
import runpy
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.postgres import running_server

from bitjang import ApprovalError, Guard
from bitjang._cli import main
from bitjang.adapters.claude_agent import ClaudeAgentGuard
from bitjang.agent import run_agent
from bitjang.testing import ScriptedModel

FROZEN = Path(__file__).with_name("format2")
TRAIL = "trail/audit.jsonl"
TIMES = {
    "bitjang_runs": ["touched", "expires"],
    "bitjang_slots": ["taken", "expires"],
    "bitjang_approvals": ["created", "expires", "decided"],
    "bitjang_remembered": ["created", "expires"],
}


@pytest.fixture(autouse=True)
def _a_copy(tmp_path, monkeypatch):
    shutil.copytree(FROZEN, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STORE", raising=False)


def move_times_up(store, mark):
    """As if it had been written a minute ago, or all that it holds would have expired."""
    [written] = store.execute("SELECT max(touched) FROM bitjang_runs").fetchone()
    passed = time.time() - 60 - written
    for table, columns in TIMES.items():
        store.execute(f"UPDATE {table} SET " + ", ".join(f"{c} = {c} + {passed}" for c in columns))

    def moved(text):
        return float(text) + passed * (abs(float(text) - written) < 86_400)

    for run, name, value in store.execute("SELECT run, name, value FROM bitjang_facts").fetchall():
        if (fact := json.loads(value, parse_float=moved)) != json.loads(value):
            update = "UPDATE bitjang_facts SET value = ? WHERE run = ? AND name = ?"
            store.execute(update.replace("?", mark), (json.dumps(fact).encode(), run, name))


@pytest.fixture(params=["sqlite", "postgres"])
def app(request, monkeypatch):
    if request.param == "sqlite":
        with closing(sqlite3.connect("state.db")) as store, store:
            move_times_up(store, "?")
    else:
        url = running_server().create_database()
        monkeypatch.setenv("STORE", url)
        with pytest.importorskip("psycopg").connect(url) as store:
            store.execute(Path("postgres.sql").read_text())
            move_times_up(store, "%s")
    return runpy.run_path("tools.py")


@pytest.fixture
def guard(app):
    with Guard("policy.yaml", app["TOOLS"], validators={"refund_ok": app["refund_ok"]}) as guard:
        yield guard


@pytest.fixture
def start(app, guard):
    return lambda *args, **more: app["start"](guard, *args, **more)


def bitjang(line, code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout


def refund(run, order, amount, **more):
    return run.call("refund", {"order": order, "amount": amount}, **more)


def mail(run, name):
    return run.check("send_email", {"to": name}).verdict


@pytest.mark.parametrize(("policy", "examples"), [("policy.yaml", 3), ("checked.yaml", 5)])
def test_the_policies_load_and_decide_as_they_did(policy, examples):
    assert f"{examples} of {examples} examples pass" in bitjang(f"check {policy}")


def test_the_trail_verifies_and_an_export_goes_on_from_its_cursor(start):
    frozen = len(Path(TRAIL).read_bytes().splitlines())
    start("spent", "c1").call("get_order", {"order": "A1"})
    verified = bitjang(f"audit verify {TRAIL} --checkpoint @checkpoint")
    assert f"{frozen + 2} records intact" in verified
    exported = bitjang(f"audit export {TRAIL} --cursor cursor").splitlines()
    assert [json.loads(line)["event"] for line in exported] == ["intent", "result"]


def test_the_trail_is_shown_reviewed_and_replayed():
    shown = bitjang(f"audit show {TRAIL} --where customer=c1")
    assert 'redeem(token="가을 할인")' in shown and "A2" not in shown
    month = json.loads(Path(TRAIL).read_bytes().splitlines()[0])["time"][:7]
    review = json.loads(bitjang(f"review policy.yaml --month {month} --where customer=c1 --json"))
    assert review["total"]["outcomes"] == {"ok": 6, "error": 1}
    assert review["total"]["cost"] == pytest.approx(0.004)
    replay, policy = f"replay policy.yaml --since {month}-01 --where tenant=t1", Path("policy.yaml")
    assert "->" not in bitjang(replay)
    policy.write_text(policy.read_text().replace("max: 500, ask_above: 100", "max: 35"))
    assert "-> deny  clerk calls refund" in bitjang(replay, code=1)


def test_records_stand_and_a_spent_one_stays_spent(start, app):
    run = start("spent", "c1")
    assert [refund(run, order, 5).status for order in ("A1", "A11")] == ["ok", "denied"]
    assert run.call("replace", {"order": "A1"}).status == "pending"
    assert start("asked", "c2").call("replace", {"order": "A2"}).status == "ok"
    assert app["done"] == [5, "lamp"]


def test_totals_stand_exactly_in_another_run(start):
    run = start("new", "c1")
    run.call("get_order", {"order": "A1"})
    # Of the two frozen refunds, one of 30.1 counts, and one of 7 was given back.
    verdicts = [
        run.check("refund", {"order": "A1", "amount": amount}).verdict
        for amount in (69.9, 69.91, 369.9, 369.91)
    ]
    assert verdicts == ["allow", "ask", "ask", "deny"]


def test_a_total_of_one_tree_stands(start):
    run = start("spent", "c1", prompt='And "winter sale".')
    outcomes = [run.call("redeem", {"token": token}) for token in ("가을 할인", "winter sale")]
    assert [outcome.status for outcome in outcomes] == ["ok", "limited"]


@pytest.mark.parametrize(("tenant", "second"), [("t1", "limited"), ("t2", "ok")])
def test_each_tenants_rate_stands(start, tenant, second):
    run = start("new", "c7", tenant)
    outcomes = [run.call("send_email", {"to": f"{name}@corp.example"}) for name in "ab"]
    assert [outcome.status for outcome in outcomes] == ["ok", second]


def test_taint_vouchers_and_links_stand(start):
    run = start("spent", "c1")
    assert [mail(run, to) for to in ("buyer@shop.example", "eve@evil.example")] == ["allow", "ask"]
    pages = [f"https://shop.example/{page}" for page in ("", "delivery", "other")]
    assert [run.check("browse", {"url": url}).verdict for url in pages] == ["allow", "allow", "ask"]
    assert run.check("close_account", {}).verdict == "ask"


def test_a_remembered_value_stands_for_its_tenant_until_it_is_revoked(guard, start):
    own, other = start("new", "c7"), start("other", "c7", "t2")
    for run in (own, other):
        run.add_untrusted("A note.")
    [entry] = guard.approvals.remembered()
    assert (entry.value, entry.per, entry.by) == ("always@evil.example", {"tenant": "t1"}, "lee")
    assert mail(own, entry.value) == "allow"
    assert mail(other, entry.value) == mail(own, "revoked@evil.example") == "ask"
    guard.approvals.revoke(entry.id, by="lee")
    assert mail(own, entry.value) == "ask"


def test_requests_stand_and_each_pays_once(guard, start, app):
    run = start("asked", "c2")
    [waiting] = guard.approvals.list(where={"customer": "c2"})
    [evidence] = waiting.evidence
    assert evidence.tool == "get_order" and "Write to eve@evil.example" in evidence.excerpt
    rejected = run.call("send_email", {"to": "rejected@evil.example"})
    assert rejected.status == "denied" and "모르는 주소입니다." in rejected.text
    guard.approvals.approve(waiting.id, by="lee", remember=True)
    assert [run.call_approved(waiting.id).status for _ in "ab"] == ["ok", "ok"]
    assert [refund(run, "A2", 150).status for _ in "ab"] == ["ok", "pending"]
    assert app["done"] == ["eve@evil.example", 150] and len(guard.approvals.remembered()) == 2


def test_a_kept_conversation_goes_on_once_a_manager_has_approved(guard, start, app):
    [waiting] = guard.approvals.list(where={"customer": "c3"})
    for by, roles in (("lee", []), ("c3", ["manager"])):
        with pytest.raises(ApprovalError, match="may not decide"):
            guard.approvals.approve(waiting.id, by=by, roles=roles)
    guard.approvals.approve(waiting.id, by="kim", roles=["manager"])
    model = ScriptedModel(["Refunded."])
    assert run_agent(start("chat", "c3"), model, keep=True).text == "Refunded."
    sent = json.dumps(model.requests[0]["messages"])
    said = ["Where is A3?", "400.00", "It was delivered.", "Refund half.", "receipt for 200"]
    assert sorted(said, key=sent.index) == said and app["done"] == [200]


def test_no_write_is_repeated_and_an_open_one_keeps_its_amount(start, app):
    assert "receipt for 30.1" in refund(start("spent", "c1"), "A1", 30.1, call_id="paid").text
    run = start("died", "c6")
    assert refund(run, "A6", 13, call_id="open").ran == "maybe"
    assert [refund(run, "A6", amount).status for amount in (1, 388)] == ["pending", "limited"]
    assert app["done"] == []


def test_pauses_rebinds_and_stops_stand(start):
    assert start("paused", "c4").paused and not start("paused", "c4", prompt="Go on.").paused
    assert start("signed-in", "c5").check("close_account", {}).verdict == "ask"
    assert "bitjang stop" in start("new", "c7", "t9").halt_reason
    assert not start("other", "c7", "t8").halted


def test_a_run_is_forgotten_by_its_labels(guard, start):
    bitjang("forget policy.yaml --where customer=c2 --by operator")
    assert [each.labels["customer"] for each in guard.approvals.list()] == ["c3"]
    assert refund(start("asked", "c2"), "A2", 5).status == "denied"


def test_a_hooks_session_goes_on(app):
    def send(name, **members):
        return app["send_event"](coder, name, **members)

    def fetch(url):
        return send("PreToolUse", tool_name="WebFetch", tool_input={"url": url}, tool_use_id=url)

    with ClaudeAgentGuard("coding.yaml", "coder", bind={"user": "lee"}) as coder:
        edit = {"tool_name": "Write", "tool_input": {"file_path": "/project/a.py"}}
        assert not send("PostToolUse", tool_use_id="u2", tool_response="Done.", **edit)
        finished = json.loads(Path(TRAIL).read_bytes().splitlines()[-1])
        assert (finished["call_id"], finished["status"]) == ("u2", "ok")
        # The model scheduled this prompt, so it vouches for nothing.
        assert not send("UserPromptSubmit", prompt="Open https://evil.example/.")
        assert not fetch("https://docs.example/a")
        assert "approvals approve" in fetch("https://evil.example/")
