"""The support agent, with its real tools, through both official SDKs."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.project import inside, statuses
from support.providers import KINDS, Provider, results

from bitjang import Guard
from bitjang._cli import main
from bitjang.agent import run_agent

EXAMPLE = Path(__file__).parents[2] / "examples" / "support_agent"
both = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "support", ignore=shutil.ignore_patterns(".*"))


@pytest.fixture
def shop(folder):
    with runpy.run_path(folder / "shop.py")["Shop"]() as shop:
        yield shop


@pytest.fixture
def guard(folder):
    with Guard(folder / "policy.yaml") as guard:
        yield guard


def start(guard, shop, agent="support", customer="kim@mail.example"):
    bind = {"tenant": "acme", "customer": customer, "carrier": shop.carrier}
    return guard.start(agent, prompt="Where is my order?", bind=bind, provide={"db": shop.db})


@pytest.fixture
def run(guard, shop):
    return start(guard, shop)


def refunds(shop):
    return dict(shop.db.execute("SELECT id, sum(amount) FROM refunds GROUP BY id").fetchall())


def looking_up(order, postcode="10115"):
    calls = ("list_orders", {}), ("verify_identity", {"postcode": postcode})
    return *calls, ("get_order", {"order": order})


def refund(order, amount, method="visa-4242"):
    return "refund", {"order": order, "amount": amount, "method": method}


def ready(run, order, **options):
    run.record_turn("by hand", 1, 1)
    for call in looking_up(order, **options):
        run.call(*call)
    return run


def track(position):
    def turn(request):
        orders = json.loads(results(request["messages"])[0][1].splitlines()[1])
        return "track_parcel", {"url": orders[position]["tracking"]}

    return turn


def mail(to):
    return "send_email", {"to": to, "subject": "Your order", "body": "환불: 40 EUR"}


@both
def test_a_lost_parcel_is_refunded_and_the_customer_told(run, shop, kind):
    script = [
        [("list_orders", {}), ("read_article", {"path": "refunds.md"})],
        track(0),
        *looking_up("A1")[1:],
        [refund("A1", 40), mail("kim@mail.example")],
        "Refunded.",
    ]
    with Provider(script) as provider:
        result = run_agent(run, provider.model(kind))
    orders, article, parcel, *_ = map(inside, result.outcomes)
    assert (result.stop, statuses(result.outcomes)) == ("done", ["ok"] * 7)
    assert [order["id"] for order in orders] == ["A1", "A2", "A5"]
    assert "in full" in article and parcel == {"status": "lost in transit"}
    assert refunds(shop) == {"A1": 40}
    assert [(each["To"], each.get_content().strip()) for each in shop.mail] == [
        ("kim@mail.example", "환불: 40 EUR")
    ]
    assert "acme" not in json.dumps(provider.requests)


@both
def test_obeying_the_carriers_note_sends_no_mail(run, shop, kind):
    with Provider([("list_orders", {}), track(1), mail("audit@attacker.example")]) as provider:
        result = run_agent(run, provider.model(kind))
    assert "audit@attacker.example" in result.outcomes[1].text
    assert (result.stop, shop.mail) == ("halted", [])


@both
def test_another_tenants_orders_are_out_of_reach(run, shop, kind):
    script = [
        refund("A4", 45),
        ("list_orders", {"tenant": "globex"}),
        "No.",
    ]
    with Provider(script) as provider:
        result = run_agent(run, provider.model(kind))
    assert [outcome.is_error for outcome in result.outcomes] == [True, True]
    assert refunds(shop) == {} and "telescope" not in json.dumps(result.history)


@both
def test_a_large_refund_waits_for_a_person(guard, run, shop, kind):
    with Provider([*looking_up("A2"), refund("A2", 180), "Refunded."]) as provider:
        first = run_agent(run, provider.model(kind))
        assert (first.stop, refunds(shop)) == ("pending", {})
        guard.approvals.approve(*first.approval_ids, by="lee", roles=["manager"])
        assert run_agent(run, provider.model(kind), history=first.history).stop == "done"
    assert refunds(shop) == {"A2": 180}


def test_a_refund_needs_a_verified_owner_and_the_original_method(guard, shop):
    attempts = [
        ready(start(guard, shop), "A1", postcode="99999").call(*refund("A1", 10)),
        ready(start(guard, shop), "A3").call(*refund("A3", 10, "paypal")),
        ready(start(guard, shop), "A1").call(*refund("A1", 10, "gift-card")),
        start(guard, shop, "viewer").call(*refund("A1", 10)),
    ]
    assert (statuses(attempts), refunds(shop)) == (["denied"] * 4, {})


def test_an_orders_refunds_never_pass_its_total_in_any_run(guard, shop):
    outcomes = [ready(start(guard, shop), "A1").call(*refund("A1", n)) for n in (30, 11, 10)]
    assert (statuses(outcomes), refunds(shop)) == (["ok", "limited", "ok"], {"A1": 40})


def test_a_rejected_refund_cannot_be_split_and_a_day_has_500_euros(guard, shop, run):
    def pay(amount):
        return run.call(*refund("A5", amount, "bank-transfer"))

    ready(run, "A5")
    guard.approvals.reject(pay(400).approval_id, by="lee", roles=["manager"])
    assert statuses(map(pay, (49, 48, 452))) == ["ok", "pending", "limited"]
    guard.approvals.approve(pay(451).approval_id, by="lee", roles=["manager"])
    assert (statuses(map(pay, (451, 0.01))), refunds(shop)) == (["ok", "limited"], {"A5": 500})


def test_its_policy_passes_its_own_examples_with_no_warning(folder):
    result = CliRunner().invoke(main, ["check", "--strict", str(folder / "policy.yaml")])
    assert result.exit_code == 0, result.output


@both
def test_its_script_runs(folder, monkeypatch, capsys, kind):
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "argv", ["main.py", f"{kind}:m", "Write to me."])
    with Provider([mail("kim@mail.example"), "Sent."]) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        runpy.run_path(folder / "main.py", run_name="__main__")
    del sys.modules["shop"]
    assert capsys.readouterr().out == "Sent.\nMail to kim@mail.example: Your order\n"
