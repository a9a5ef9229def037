"""`check`, `explain` and `replay` know the business rules, and what provenance found."""

import json

import pytest
from click.testing import CliRunner
from support.project import statuses

from bitjang import Guard, ToolError
from bitjang._cli import main

POLICY = """\
labels: [customer]
tools:
  get_order: {effect: read, timeout: 9s, args: {order: any}}
  refund:
    effect: write
    timeout: 9s
    args:
      order: any
      amount: {number: {ask_above: 1000}}
      to: {vouched: email}
      shop: {value: acme}
    requires:
      order: {call: get_order, args: {order: $args.order}, result: {open: true}, within: 1h}
    totals:
      - {sum: amount, max: $order.total, per: [$order.id], within: forever}
      - {sum: amount, max: 100, per: [$customer], within: 1d}
agents:
  main: {tools: [get_order, refund]}
"""
KIM = "kim@corp.example"
LOOKED = {
    "call": "get_order",
    "args": {"order": "A"},
    "result": {"id": "A", "open": True, "total": 80},
}


def get_order(order):
    return {"id": order, "open": True, "total": 80}


def refund(order, amount, shop, to=None):
    if amount == 13:
        raise ToolError("declined")


def cli(project, command, *words, edit=("", ""), policy=POLICY):
    assert edit[0] in policy
    file = project.file("edited.yaml", policy.replace(*edit) if edit[0] else policy)
    result = CliRunner().invoke(main, [command, str(file), *words])
    return result.exit_code, result.output


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ([], "deny"),
        ([LOOKED], "allow"),
        ([LOOKED | {"ago": "2h"}], "deny"),
        ([LOOKED, LOOKED | {"ok": False}], "deny"),
        (
            [LOOKED, {"call": "refund", "args": {"order": "A", "amount": 30, "to": "x@y.example"}}],
            "allow",
        ),
        ([LOOKED, {"call": "refund", "args": {"order": "A", "amount": 31}}], "deny"),
    ],
)
def test_examples_and_explain_state_earlier_calls(project, after, verdict):
    args = {"order": "A", "amount": 50}
    earlier = [word for each in after for word in ("--after", json.dumps(each))]
    _, said = cli(
        project, "explain", "main", "refund", json.dumps(args), "--bind", "customer=c", *earlier
    )
    assert said.startswith(f"{verdict}: ")
    example = {"agent": "main", "call": "refund", "args": args, "bind": {"customer": "c"}}
    examples = json.dumps([example | {"after": after, "expect": verdict}])
    code, said = cli(project, "check", policy=f"{POLICY}examples: {examples}")
    assert code == 0 and "1 of 1 examples pass" in said


def test_an_earlier_call_that_would_be_refused_is_an_error(project):
    earlier = json.dumps({"call": "refund", "args": {"order": "A", "amount": 1}})
    code, said = cli(project, "explain", "main", "get_order", "--after", earlier)
    assert code == 1 and "the earlier call of refund would be refused" in said
    assert cli(project, "explain", "main", "get_order", "--after", '{"tool": 1}')[0] == 2


def test_no_import_never_calls_a_validator_and_says_so(project):
    project.file("shop_rules.py", "import bitjang\ndef ok(call): return bitjang.Refuse('closed')")
    edit = ("args: {order: any}}", "args: {order: any}, validator: 'shop_rules:ok'}")
    assert "closed" in cli(project, "explain", "main", "get_order", edit=edit)[1]
    code, said = cli(project, "explain", "main", "get_order", "--no-import", edit=edit)
    assert code == 1 and said.startswith("cannot judge")


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (("per: [$order.id]", "per: [$args.order]"), "can respell $args.order"),
        (("vouched: email", "vouched: payee"), "any word of the prompt"),
        (("      shop:", "      code: any\n      shop:"), "code admits anything"),
        (
            (
                "agents:",
                "  add: {effect: write, timeout: 1s, function: 'diary:add',"
                " args: {title: any, guest: {vouched: email}}}\nagents:",
            ),
            "can leave out guest",
        ),
    ],
)
def test_only_strictest_fails_on_the_newer_warnings(project, edit, words):
    project.file("diary.py", "def add(title, guest=None): ...")
    assert cli(project, "check", "--strictest")[0] == 0
    (strict, said), (strictest, _) = (
        cli(project, "check", flag, edit=edit) for flag in ("--strict", "--strictest")
    )
    assert (strict, strictest) == (0, 1) and words in said


@pytest.fixture
def trail(project):
    with Guard(project.file("policy.yaml", POLICY), [get_order, refund]) as guard:
        for customer in "cd":
            run = guard.start("main", prompt=f"Refund {KIM}.", bind={"customer": customer})
            first, second = f"{customer}1", f"{customer}2"
            assert run.call("refund", {"order": first, "amount": 1}).status == "denied"
            run.call_batch([("get_order", {"order": each}) for each in (first, second)])
            calls = [(first, 13), (first, 60), (first, 21), (second, 40), (second, 1)]
            outcomes = (run.call("refund", {"order": o, "amount": n, "to": KIM}) for o, n in calls)
            assert statuses(outcomes) == ["error", "ok", "limited", "ok", "limited"]


@pytest.mark.parametrize(
    ("edit", "changed", "unknown"),
    [
        (("timeout: 9s", "timeout: 8s"), [], 0),
        (("max: 100,", "max: 99,"), ["allow -> deny"], 0),
        (("max: 100,", "max: 101,"), [], 1),
        (("max: 100,", "max: 100, ask_above: 59,"), ["allow -> ask"] * 2, 0),
        (("ask_above: 1000", "ask_above: 50"), ["allow -> ask"], 0),
        (("{open: true}", "{open: false}"), [], 6),
        (("    requires:", "    validator: shop_rules:ok\n    requires:"), [], 3),
    ],
)
def test_replay_judges_totals_from_the_trail(project, trail, edit, changed, unknown):
    _, said = cli(project, "replay", "--where", "customer=c", edit=edit)
    found = [line[21:].partition("  ")[0] for line in said.splitlines() if "->" in line]
    assert (found, said.count("cannot judge")) == (changed, unknown), said


def test_replay_judges_a_threshold_beside_a_vouched_argument(project):
    policy = POLICY.replace("ask_above: 1000", "ask_above: 5")
    with Guard(project.file("policy.yaml", policy), [get_order, refund]) as guard:
        run = guard.start("main", prompt=f"Refund {KIM}.", bind={"customer": "c"})
        run.call("get_order", {"order": "A"})
        for to in (KIM, "eve@x.example"):
            assert run.call("refund", {"order": "A", "amount": 9, "to": to}).status == "pending"
    _, said = cli(project, "replay")
    assert "ask -> allow" in said and "1 would be decided otherwise, 0 cannot be judged" in said
    _, said = cli(project, "replay", edit=("tools:\n", "known: {email: ['*@x.example']}\ntools:\n"))
    assert "1 cannot be judged" in said
