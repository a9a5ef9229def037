"""Each trail here is written by a real guard, under the policy as it was before the edit."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner
from pydantic import BaseModel
from support.postgres import postgres_url  # noqa: F401

from bitjang import Denied, Guard
from bitjang._cli import main

POLICY = """\
tools:
  read:
    function: not_importable:read
    effect: read
    timeout: 5s
    args: {path: {path: {under: [docs]}}}
  contacts:
    effect: read
    timeout: 5s
    result: {trusted: true}
  mail:
    effect: write
    timeout: 5s
    args:
      to: {email: {domains: [corp.example]}}
      body: any
      tenant: {value: $tenant}
  refund:
    effect: write
    timeout: 5s
    max_calls: 2
    args:
      amount: {number: {ask_above: 100}}
      password: any
      note: {fields: {text: any}}
agents:
  clerk:
    tools: [read, contacts, mail, refund]
    delegates: [helper]
    on_violation: continue
  helper: {tools: [read, contacts], on_violation: continue}
"""
VOUCHED = ("[corp.example]}}", "[corp.example]}, vouched: email}")
KIM = {"to": "kim@corp.example", "body": "hi"}
READ = ("read", {"path": "a.md"})


class Note(BaseModel):
    text: str
    urgent: bool = False


def read(path: str):
    return "text"


def contacts():
    return {"address": "kim@corp.example"}


def mail(to: str, body: str, tenant: str, cc: str = "", bcc: str = "archive"):
    return "sent"


def refund(amount: int, password: str = "", note: Note | None = None):
    return "done"


def edited(*edits):
    text = POLICY
    for old, new in edits:
        assert old in text
        text = text.replace(old, new, 1)
    return text


class Replay:
    def __init__(self):
        self.before = ()

    def guard(self, *edits):
        self.before = edits
        Path("policy.yaml").write_text(edited(*edits))
        return Guard("policy.yaml", [read, contacts, mail, refund])

    def record(self, *calls, edits=(), prompt=""):
        with self.guard(*edits) as guard:
            run = guard.start("clerk", prompt=prompt, bind={"tenant": "t1", "boss": "b@x.example"})
            return [run.call(*call).status for call in calls]

    def __call__(self, *edits, flags=(), undo=False):
        """What it lists. Every edit also changes the hash, so that each call is really judged."""
        text = edited(*(() if undo else self.before), *edits)
        Path("policy.yaml").write_text(f"{text}retention: 9d\n")
        self.result = CliRunner().invoke(main, ["replay", "policy.yaml", *flags])
        assert "would be decided otherwise" in self.result.output, self.result
        return re.findall(r"^\S+ \S+  (.+?)  \w+ (?:calls|delegates to) (\S+)", self.output, re.M)

    @property
    def output(self):
        return self.result.output


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Replay()


def test_an_edit_that_bears_on_no_call_changes_none(replay):
    statuses = replay.record(
        READ,
        ("read", {"path": "/etc/hostname"}),
        ("mail", KIM),
        ("mail", {**KIM, "tenant": "t2"}),
        ("refund", {"amount": 500}),
        ("refund", {"amount": "many"}),
        ("refund", "{not json"),
        *[("refund", {"amount": n, "password": "hunter22"}) for n in (1, 2, 3)],
        ("shell", {}),
        (7, {}),
    )
    assert set(statuses) == {"ok", "denied", "invalid", "pending", "limited"}
    assert (replay(), replay.result.exit_code) == ([], 0)
    assert "8 calls: 0 would be decided otherwise, 0 cannot be judged, 8 the same" in replay.output
    assert "Left out: 4 " in replay.output


@pytest.mark.parametrize(
    ("call", "edit", "change"),
    [
        (READ, ("[docs]", "[docs/public]"), "allow -> deny"),
        (READ, ("[read, contacts, mail", "[contacts, mail"), "allow -> deny"),
        (READ, ("  clerk:", "  renamed:"), "allow -> deny"),
        (("read", {"path": "../b.md"}), ("[docs]", "[docs, .]"), "deny -> allow"),
        (("mail", KIM), ("corp.example", "other.example"), "allow -> deny"),
        (("mail", KIM), ("      body: any\n", ""), "allow -> deny"),
        (("mail", {**KIM, "cc": ""}), ("body: any", "body: any\n      cc: any"), "deny -> allow"),
        (("refund", {"amount": 50}), ("ask_above: 100", "ask_above: 10"), "allow -> ask"),
        (("refund", {"amount": 500}), ("ask_above: 100", "max: 1000"), "ask -> allow"),
        (("refund", {"amount": 5}), ("max_calls: 2", "approval: always"), "allow -> ask"),
    ],
)
def test_a_call_that_would_be_decided_otherwise_is_listed(replay, call, edit, change):
    replay.record(call)
    assert (replay(edit), replay.result.exit_code) == ([(change, call[0])], 1)
    assert "policy.yaml:" in replay.output


def test_what_observe_mode_let_through_is_listed_once_it_is_off(replay):
    observe = ("tools:", "mode: observe\ntools:")
    calls = [READ, ("mail", {**KIM, "to": "x@evil.example"}), ("mail", KIM)]
    assert replay.record(*calls, edits=[observe, VOUCHED]) == ["ok"] * 3
    assert replay() == []
    assert replay(VOUCHED, undo=True) == [("allow -> deny", "mail"), ("allow -> ask", "mail")]


@pytest.mark.parametrize(
    ("call", "edit", "why"),
    [
        (
            ("refund", {"amount": 1, "password": "hunter22"}),
            ("password: any", "password: {text: {max_length: 8}}"),
            "password was masked or cut",
        ),
        (
            ("mail", {**KIM, "body": "x " * 9000}),
            ("body: any", "body: {text: {max_length: 99999}}"),
            "body was masked or cut",
        ),
        (("mail", KIM), ("domains: [corp.example]", "addresses: [$boss]"), "value of $boss"),
        (("mail", KIM), ("value: $tenant", "value: t2"), "sets tenant to another value"),
        (("refund", {"amount": 1, "note": {"text": "a"}}), ("5s", "6s"), "note.urgent is unlisted"),
    ],
)
def test_what_the_trail_does_not_hold_is_not_guessed(replay, call, edit, why):
    assert replay.record(call) == ["ok"]
    assert (replay(edit), replay.result.exit_code) == ([("cannot judge", call[0])], 0)
    assert why in replay.output
    replay(edit, flags=["--strict"])
    assert replay.result.exit_code == 1


def test_a_cut_value_that_no_rule_reads_does_not_hide_a_change(replay):
    replay.record(("mail", {**KIM, "body": "x " * 9000}))
    assert replay(("corp.example", "other.example")) == [("allow -> deny", "mail")]


def test_a_voucher_that_the_prompt_may_have_given_is_not_guessed(replay):
    replay.record(("mail", KIM), READ, ("mail", KIM), prompt="Mail kim@corp.example")
    assert replay(VOUCHED) == [("cannot judge", "mail")]
    assert "needs a voucher" in replay.output
    assert replay(VOUCHED, ("tools:", "known: {email: ['*@corp.example']}\ntools:")) == []


def test_a_call_that_lacked_a_voucher_still_does_unless_the_edit_could_give_one(replay):
    assert replay.record(READ, ("contacts", {}), ("mail", KIM), edits=[VOUCHED])[-1] == "pending"
    assert replay() == []
    assert replay(undo=True) == [("ask -> allow", "mail")]
    vouches = ("{trusted: true}", "{trusted: true, vouches: {address: email}}")
    trusted = ("    args: {path", "    result: {trusted: true}\n    args: {path")
    assert replay(vouches) == replay(trusted) == [("cannot judge", "mail")]


def test_taint_and_secrets_are_carried_into_the_new_verdict(replay):
    replay.record(READ, ("contacts", {}), ("mail", KIM))
    assert replay(("effect: write", "effect: destroy")) == [("allow -> ask", "mail")]
    outgoing = ("body: any", "body: {outgoing: true}")
    assert replay(outgoing) == []
    assert replay(outgoing, ("{trusted: true}", "{secret: true}")) == [("cannot judge", "mail")]


def test_delegations_are_judged_and_a_narrowed_childs_refusal_is_no_change(replay):
    with replay.guard() as guard:
        child = guard.start("clerk").delegate("helper", tools=["contacts"])
        assert child.call(*READ).status == "denied"
        child.finish("done")
        with suppress(Denied):
            guard.start("helper").delegate("clerk")
    assert replay() == []
    assert replay(("    delegates: [helper]\n", "")) == [("allow -> deny", "helper")]
    assert replay(("{tools: [read, contacts]", "{tools: [read]")) == [("allow -> deny", "helper")]
    assert replay(("{tools:", "{delegates: [clerk], tools:")) == [("deny -> allow", "clerk")]


def test_a_call_that_its_default_got_refused_is_not_said_to_pass(replay):
    cc = ("body: any", "body: any\n      bcc: {text: {one_of: [boss]}}")
    assert replay.record(("mail", KIM), edits=[cc]) == ["denied"]
    assert replay() == [("cannot judge", "mail")] and "default of bcc" in replay.output


@pytest.mark.parametrize(
    "edit",
    [
        ("    delegates", "    prompt: untrusted\n    delegates"),
        ("{returns: {type: boolean}, ", "{"),
    ],
)
def test_taint_that_an_edit_passes_between_agents_is_not_overlooked(replay, edit):
    helper = ("{tools: [read, contacts]", "{returns: {type: boolean}, tools: [mail]")
    with replay.guard(helper, VOUCHED) as guard:
        run = guard.start("clerk", bind={"tenant": "t1"})
        assert run.delegate("helper").finish(True).status == "ok"
        assert run.delegate("helper").call("mail", KIM).status == "ok"
    assert (replay(), replay(edit)) == ([], [("cannot judge", "mail")])


def test_a_prompt_that_is_trusted_again_may_vouch(replay):
    public = ("    delegates", "    prompt: untrusted\n    delegates")
    replay.record(READ, ("mail", KIM), edits=[VOUCHED, public], prompt="Mail kim@corp.example")
    assert (replay(), replay(VOUCHED, undo=True)) == ([], [("cannot judge", "mail")])


def test_a_read_through_the_proxy_is_judged_by_its_own_grant(replay):
    replay.record(("contacts", {}))
    trail = Path(".bitjang/audit.jsonl")
    trail.write_text(trail.read_text().replace('"contacts"', '"wiki/resources/read"'))
    server = ("tools:", "servers: {wiki: {command: [wiki]}}\ntools:")
    assert replay(server, ("    delegates", "    resources: [wiki]\n    delegates")) == []
    assert replay(server, ("    delegates", "    prompts: [wiki]\n    delegates")) == [
        ("allow -> deny", "wiki/resources/read")
    ]


def test_it_reads_a_trail_in_postgresql(replay, postgres_url):  # noqa: F811
    replay.record(READ, edits=[("tools:", f"audit: {postgres_url}\ntools:")])
    assert replay(("[docs]", "[other]")) == [("allow -> deny", "read")]


def test_options_choose_the_records_and_nothing_is_written(replay):
    replay.record(READ)
    Path(".bitjang").rename("kept")
    flags = ["--audit", "kept/audit.jsonl"]
    assert len(replay(("[docs]", "[other]"), flags=flags)) == 1
    assert replay(("[docs]", "[other]"), flags=[*flags, "--since", "2999-01-01"]) == []
    assert not Path(".bitjang").exists()
    result = CliRunner().invoke(main, ["replay", "policy.yaml"])
    assert (result.exit_code, "no audit trail" in result.output) == (1, True)


def test_a_damaged_or_hostile_record_is_reported_as_text(replay):
    replay.record(READ)
    with open(".bitjang/audit.jsonl", "a") as trail:
        trail.write('nonsense\n{"v":1,"time":"2026 1","event":"result","run":"\\u001b[2J"}\n')
    replay()
    assert replay.result.exit_code == 1
    assert "not an audit record" in replay.output and "malformed" in replay.output
    assert "\\x1b[2J" in replay.output
