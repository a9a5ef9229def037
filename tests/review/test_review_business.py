"""The review, the timeline and the bindings of a policy with business rules and questions."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from selectolax.lexbor import LexborHTMLParser
from support.trails import cli

from bitjang import Guard, PolicyError, ToolError
from bitjang._audit import Subject, chain, open_trail

POLICY = """\
version: 1
audit: audit.jsonl
labels: [tenant]
remember: {per: [$tenant], within: 90d}
tools:
  inbox: {effect: read, timeout: 5s, args: {n: any}}
  get_order: {effect: read, timeout: 5s, args: {order: any}}
  mail: {effect: write, timeout: 5s, args: {to: {vouched: email}}}
  note: {effect: write, timeout: 5s, approval: tainted, args: {n: any}}
  refund:
    effect: write
    timeout: 5s
    rate: {limit: 900/hour, per: [$tenant]}
    args: {order: any, amount: {number: {min: 0}}, db: {provided: shop}}
    requires:
      order: {call: get_order, args: {order: $args.order}, result: {status: delivered}}
    totals:
      - {sum: amount, max: 500, per: [$tenant], within: 1d}
agents:
  viewer: {tools: [inbox, get_order, note]}
  clerk: {extends: viewer, tools: [mail, refund], on_violation: pause, limits: {calls: none}}
"""
HOSTILE = "<img src=x>\x1b[2J\u202e"


def inbox(n):
    return f"message {n}"


def get_order(order):
    return {"status": "delivered"}


def mail(to):
    return "sent"


def note(n):
    return n


def refund(order, amount, db):
    if order == "broken":
        raise ToolError("the bank said no")


@pytest.fixture(autouse=True)
def policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("policy.yaml").write_text(POLICY)


def edit(old, new):
    text = Path("policy.yaml").read_text()
    assert old in text
    Path("policy.yaml").write_text(text.replace(old, new))


def guard(**options):
    return Guard("policy.yaml", [inbox, get_order, mail, note, refund], **options)


def start(guarded, tenant="acme", agent="clerk", **options):
    return guarded.start(agent, bind={"tenant": tenant}, provide={"shop": 1}, **options)


def ask(guarded, to, decide="approve", tenant="acme", **options):
    with start(guarded, tenant) as run:
        run.call("inbox", {"n": 0})
        id = run.call("mail", {"to": to}).approval_id
        assert run.call("mail", {"to": to}).approval_id == id
        if decide:
            getattr(guarded.approvals, decide)(id, by="lee", **options)
            run.call_approved(id)


def review(*options):
    return json.loads(cli("review", "policy.yaml", "--json", *options).stdout)


def edits(kind, *options):
    findings = review(*options)["findings"]
    return {(f["agent"], f["tool"]): f["edit"] for f in findings if f["kind"] == kind}


def shown():
    return cli("audit", "show", "audit.jsonl").stdout


def everywhere(*texts):
    terminal = cli("review", "policy.yaml", "--html", "page.html").stdout
    page = LexborHTMLParser(Path("page.html").read_text())
    assert not page.css("img")
    for output in (terminal, page.body.text(), shown()):
        assert not {"\x1b", "\u202e"} & set(output)
    for text in texts:
        assert text in terminal
        assert text in page.body.text()


def test_refusals_by_requirement_and_totals_near_their_limit():
    with guard() as guarded, start(guarded) as run:
        assert run.call("refund", {"order": HOSTILE, "amount": 1}).status == "denied"
        for order, amount in [("A", 100), ("broken", 399), ("B", 350), ("C", 51)]:
            run.call("get_order", {"order": order})
            run.call("refund", {"order": order, "amount": amount})
    report = review()
    [requirement], [total] = report["requirements"], report["totals"]
    assert (requirement["requirement"], requirement["refused"]) == ("order", 1)
    assert [total[name] for name in ("calls", "near", "refused", "share")] == [2, 1, 1, 0.9]
    assert report["findings"] == []
    everywhere("refund: order", "450 of 500")
    for text in ("refused by the requirement order", "refused by a total", "was given back"):
        assert text in shown()
    assert "the total would be 501 of at most 500 (policy.yaml:18)" in shown()


def test_questions_are_counted_once_with_their_waits(monkeypatch):
    now = [int((datetime.now(UTC) - timedelta(1)).timestamp() * 1e9)]
    monkeypatch.setattr(chain, "time_ns", lambda: now[0])
    with guard() as guarded:
        with start(guarded, id="busy") as run:
            run.call("inbox", {"n": 0})
            for n, (decide, minutes) in enumerate([("approve", 2), ("reject", 10)]):
                id = run.call("note", {"n": n}).approval_id
                now[0] += minutes * 60 * 10**9
                getattr(guarded.approvals, decide)(id, by="lee")
                run.call("note", {"n": n})
        ask(guarded, "a@b.example", None)
        with start(guarded) as run:
            assert run.call_approved("unknown").status == "denied"
    with guard(approver=lambda *_: False) as guarded, start(guarded) as run:
        run.call("inbox", {"n": 0})
        run.call("note", {"n": 0})
    questions = review()["questions"]
    counts = "asked", "approved", "rejected", "unanswered", "runs", "runs_asked", "per_run"
    assert [questions[name] for name in counts] == [4, 1, 2, 1, 4, 3, 1.0]
    assert questions["wait_s"] == {"p50": 120, "p95": 600, "max": 600}
    assert (questions["by_run"][0]["run"], questions["by_run"][0]["asked"]) == ("busy", 2)
    everywhere("4 questions in 3 of 4 runs", "at most 2 min, and the longest 10 min")


def entries(*options):
    return {each["entry"]: each["spared"] for each in review(*options)["questions"]["known"]}


def test_the_suggested_entry_spares_the_questions_that_it_counts():
    with guard() as guarded:
        for name in "abca":
            ask(guarded, f"{name}@partner.example")
    assert entries() == {"*@partner.example": 4, "a@partner.example": 2}
    everywhere("under known.email would have spared 4")
    edit("labels:", 'known: {email: ["*@partner.example"]}\nlabels:')
    assert entries() == {}
    with guard() as guarded, start(guarded) as run:
        run.call("inbox", {"n": 0})
        assert run.call("mail", {"to": "b@partner.example"}).status == "ok"


def test_no_entry_covers_a_rejected_or_revoked_value_or_a_public_domain():
    with guard() as guarded:
        for domain in ("gmail.com", "yahoo.co.jp", "partner.example"):
            for name in "abc":
                ask(guarded, f"{name}@{domain}")
        for to in ("a@gmail.com", "a@partner.example", "x@y.example"):
            ask(guarded, to)
        ask(guarded, "a@partner.example", "reject", tenant="other", note=HOSTILE)
        ask(guarded, "x@y.example", remember=True)
        guarded.approvals.revoke(guarded.approvals.remembered()[0].id, by="kim")
    assert entries() == entries("--where", "tenant=acme") == {"a@gmail.com": 2}
    everywhere("1 value remembered, 1 revoked.", 'email "x@y.example" for tenant=acme')
    for text in ("with the note: <img", 'always: remembers email "x@', "no longer remembers email"):
        assert text in shown()


def test_an_entry_is_not_credited_with_a_question_that_it_would_not_lift():
    edit("mail: {effect: write", "mail: {effect: destroy")
    with guard(approver=lambda *_: True) as guarded:
        for _ in range(20):
            with start(guarded) as run:
                run.call("inbox", {"n": 0})
                assert run.call("mail", {"to": "a@partner.example"}).status == "ok"
    assert (entries(), edits("always_approved")) == ({}, {})


def test_the_advice_to_ask_less_names_the_key_that_asked():
    edit("max: 500", "max: 500, ask_above: 0")
    with guard(approver=lambda *_: True) as guarded, start(guarded) as run:
        for n in range(20):
            run.call("get_order", {"order": n})
            run.call("refund", {"order": n, "amount": 1})
            run.call("note", {"n": n})
    advice = edits("always_approved")
    assert "Raise `ask_above` in tools.refund.totals" in advice[None, "refund"]
    assert "Remove `approval: tainted`" in advice[None, "note"]
    assert edits("always_approved", "--where", "tenant=acme") == {}
    assert "approved by approver " in shown()


def test_observed_calls_name_the_requirement():
    edit("labels:", "mode: observe\nlabels:")
    with guard() as guarded, start(guarded) as run:
        run.call("refund", {"order": "A", "amount": 1})
    assert "tools.refund.requires" in edits("observed")["clerk", "refund"]


def test_unused_grants_respect_requirements_and_extends():
    def use(agent, tool):
        with guard() as guarded, start(guarded, agent=agent) as run:
            for n in range(50):
                run.call(tool, {"n": n} if tool == "inbox" else {"order": n})

    use("clerk", "inbox")
    advice = edits("unused_grant")
    assert set(advice) == {("clerk", "note"), ("clerk", "mail"), ("clerk", "refund")}
    assert advice["clerk", "mail"] == "Remove mail from agents.clerk.tools."
    assert "viewer may need it" in advice["clerk", "note"]
    use("viewer", "inbox")
    advice = edits("unused_grant")
    assert advice["clerk", "note"].startswith("Remove note from agents.viewer.tools, which clerk")
    assert "and list it for clerk" in advice["viewer", "get_order"]
    assert edits("unused_grant", "--where", "tenant=acme") == {}


def test_a_call_that_a_coding_client_never_reported_is_no_approval_and_no_failure():
    trail = open_trail("audit.jsonl")
    head = {"policy": "p", "run": "r", "agent": "clerk", "tool": "note", "effect": "write"}
    asked = {"verdict": "ask", "approval": {"id": None, "by": "the client"}, "duration_ms": 9}
    asked |= {"codes": ["when_tainted", "tainted"]}
    given = {"status": "ok", "ran": "yes", "cause": "provenance"}
    unreported = {"status": "error", "ran": "maybe", "cause": "unreported"}
    for call, end in enumerate([given] * 20 + [unreported]):
        trail.write(Subject({**head, "call": call}, {"n": call}), "result", asked | end)
    trail.close()
    report = review()
    assert report["findings"] == []
    assert (report["total"]["failure_rate"], report["total"]["approvals"]["given"]) == (0, 20)
    assert report["questions"]["unanswered"] == 1
    everywhere("never reported on 1 call")


def test_pauses_reloads_and_failed_announcements():
    def broken(approval):
        raise RuntimeError("the chat is down")

    with guard(on_pending=broken) as guarded:
        ask(guarded, "a@b.example", None)
        with start(guarded, id="chat") as run:
            run.call("wipe", {})
        guarded.start("clerk", id="chat", bind={"tenant": "acme", "u": 1}, rebind=True)
        edit("900/hour", "901/hour")
        guarded.reload()
        edit("version: 1", "version: 1\nwrong: 1")
        with pytest.raises(PolicyError):
            guarded.reload()
        edit("\nwrong: 1", "")
    report = review()
    assert (report["total"]["pauses"], report["reloads"]) == (1, {"done": 1, "failed": 1})
    everywhere("failed to announce 1 request", "the chat is down", "The last reload failed")
    for text in (
        "until the user's next prompt",
        "resumed with other bound values: tenant, u",
        "replaces",
        "failed, so the edit is not in force",
        "on_pending could not announce the request",
    ):
        assert text in shown()


def test_forgetting_is_shown_with_what_it_selected():

    with guard() as guarded:
        ask(guarded, "a@b.example")
    assert cli("forget", "policy.yaml", "--where", "tenant=acme").exit_code == 0
    assert "forget    the runs with tenant=acme, by " in shown()


def test_where_selects_one_tenant_and_refuses_an_undeclared_label():
    with guard() as guarded:
        for tenant, calls in (("acme", 2), ("other", 3), (None, 4)):
            with start(guarded, tenant) as run:
                for n in range(calls):
                    run.call("inbox", {"n": n})
    report = review("--where", "tenant=acme")
    assert (report["total"]["calls"], report["records"], review()["total"]["calls"]) == (2, 4, 9)
    assert "UTC, tenant=acme" in cli("review", "policy.yaml", "--where", "tenant=acme").stdout
    result = cli("review", "policy.yaml", "--where", "tenat=acme")
    assert (result.exit_code, "is not under `labels`" in result.stderr) == (2, True)


def test_a_trail_of_the_first_release_is_read_whole():
    shutil.copytree(Path(__file__).parents[1] / "release" / "format1", "old")
    trail = "old/trail/audit.jsonl"
    options = "--json", "--since", "2020-01-01", "--audit", trail
    report = json.loads(cli("review", "old/policy.yaml", *options).stdout)
    records = [json.loads(line) for line in cli("audit", "export", trail).stdout.splitlines()]
    requests = {each["approval"]["id"] for each in records if each.get("status") == "pending"}
    assert report["records"] == len(records)
    assert report["questions"]["asked"] == len(requests) > 0
    assert not [note for note in report["notes"] if "could not be read" in note]


def test_the_bindings_show_the_business_rules():
    more = "validator: 'rules:ok'\n    approvers: {roles: [manager], except: $user}\n    rate:"
    edit("rate:", f"approval: always\n    {more}")
    text = cli("check", "policy.yaml", "--bindings", "--no-import").stdout
    for part in ("`db` (provided, as `shop`)", "`900/hour` for each `$tenant`", "once tainted"):
        assert part in text
    assert text.partition("## Before `refund` runs\n\n")[2].splitlines() == [
        "- The requirement `order` needs a call of `get_order` with `order` = `$args.order`, "
        'where `status` is `"delivered"`.',
        "- The sum of `amount` for each `$tenant` within 1d is at most `500`.",
        "- The validator `rules:ok` must agree.",
        "- A request is decided by someone with the role `manager`, but not by `$user`.",
    ]
