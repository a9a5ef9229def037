"""Labels, and what selects by them; rebinding a run; and one agent extending another."""

import json

import pytest
from click.testing import CliRunner
from support.project import read, statuses, write

from bitjang import BitjangError, Guard
from bitjang._cli import main
from bitjang._cli.forget import command as forget


def look(n=0):
    return {"ok": True, "email": "lee@corp.example"}


def mail(to):
    return "sent"


def pay():
    return "paid"


TOOLS = {
    look: read("n", result={"vouches": {"email": "email"}}),
    mail: write(args={"to": {"vouched": "email"}}),
    pay: write(
        requires={"seen": {"call": "look"}},
        totals=[{"max": 2, "per": ["$tenant"], "within": "forever"}],
    ),
}
TOP = {"labels": ["tenant", "customer"], "remember": {"per": ["$tenant"], "within": "1d"}}


@pytest.fixture
def guard(project, store):
    return project.guard(TOOLS, top=TOP | store)


def start(guard, tenant, id=None, **options):
    run = guard.start("main", id=id, bind={"tenant": tenant, **options.pop("bind", {})}, **options)
    run.call("look", {"n": 1})
    return run


def cli(project, *words, command=main):
    result = CliRunner().invoke(
        command, [str(project.policy) if w == "POLICY" else w for w in words]
    )
    return result.exit_code, result.output


def test_labels_stand_on_every_record_and_request(project, guard):
    run = start(guard, "acme", bind={"customer": 7, "other": "x"})
    run.record_turn("m", 1, 1)
    start(guard, "zenith").call("mail", {"to": "eve@x.example"})
    guard.approvals.reject(run.call("mail", {"to": "eve@x.example"}).approval_id, by="kim")
    run.call("mail", {"to": "mal@x.example"})
    run.call("unlisted", {})
    own = [record for record in project.records(None) if record["run"] == run.id]
    assert {record["event"] for record in own} == {"intent", "result", "turn", "approval", "halt"}
    assert all(record["labels"] == {"tenant": "acme", "customer": "7"} for record in own)
    found = [len(guard.approvals.list(w)) for w in ({}, {"customer": 7}, {"customer": "None"})]
    assert found == [2, 1, 0]
    with pytest.raises(ValueError, match="tenat"):
        guard.approvals.list({"tenat": "acme"})
    _, listed = cli(project, "approvals", "list", "POLICY", "--json", "--where", "tenant=zenith")
    assert [each["labels"] for each in json.loads(listed)] == [{"tenant": "zenith"}]


def test_a_stop_selects_by_label(project, guard):
    runs = [start(guard, tenant, tenant) for tenant in ("acme", "zenith")] + [start(guard, None)]
    assert cli(project, "stop", "POLICY", "main", "--where", "tenat=acme")[0] == 2
    assert cli(project, "stop", "POLICY", "main", "--where", "tenant=acme")[0] == 0
    assert start(guard, "acme").halted
    assert statuses(run.call("look", {}) for run in runs) == ["halted", "ok", "ok"]
    assert "tenant=acme" in cli(project, "resume", "POLICY", "main")[1]
    assert start(guard, "acme").halted
    cli(project, "resume", "POLICY", "main", "--where", "tenant=acme")
    assert (start(guard, "acme").halted, start(guard, "acme", "acme").halted) == (False, True)


def test_forget_removes_a_tenants_runs_requests_and_values_but_not_its_totals(project, guard):
    runs = {}
    for tenant in ("acme", "zenith"):
        run = runs[tenant] = start(guard, tenant, tenant, prompt=f"I am {tenant}-person.")
        assert statuses(run.call("pay", {}) for _ in range(2)) == ["ok", "ok"]
        id = run.call("mail", {"to": "eve@x.example"}).approval_id
        guard.approvals.approve(id, by="kim", remember=True)
        start(guard, tenant).call("mail", {"to": "mal@x.example"})
    assert cli(project, "POLICY", command=forget)[0] == 2
    code, said = cli(project, "POLICY", "--where", "tenant=acme", command=forget)
    assert code == 0 and "1 run, 2 requests and 1 remembered value" in said and "trail" in said
    assert statuses(run.call("look", {}) for run in runs.values()) == ["halted", "ok"]
    with pytest.raises(BitjangError):
        runs["acme"].add_prompt("Hello?")
    kept = [*guard.approvals.list(), *guard.approvals.remembered()]
    assert [each.labels for each in kept] == [{"tenant": "zenith"}] * 2
    assert start(guard, "acme", "acme").call("pay", {}).status == "limited"


def test_rebinding_keeps_what_restricts_and_drops_what_allows(project, guard):
    old = start(guard, "acme", "r", prompt="Write to kim@corp.example.")
    guard.approvals.approve(old.call("mail", {"to": "eve@x.example"}).approval_id, by="kim")
    assert old.call("mail", {"to": "eve@x.example"}).status == "ok"
    unspent = old.call("mail", {"to": "mal@x.example"}).approval_id
    guard.approvals.approve(unspent, by="kim")
    bind = {"tenant": "acme", "customer": 7}
    with pytest.raises(ValueError, match="rebind"):
        guard.start("main", id="r", bind=bind)
    new = guard.start("main", id="r", bind=bind, rebind=True)
    assert len(project.records("rebind")) == 1
    assert (old.call("look", {}).status, new.call("pay", {}).status) == ("halted", "denied")
    with pytest.raises(BitjangError):
        old.add_prompt("Write to mal@x.example.")
    people = ["kim@corp.example", "lee@corp.example", "eve@x.example", "mal@x.example"]
    assert statuses(new.call("mail", {"to": to}) for to in people) == ["ok", *["pending"] * 3]
    assert new.call_approved(unspent).status == "denied"
    new.call("look", {})
    assert statuses([new.call("pay", {}), new.call("mail", {"to": people[1]})]) == ["ok", "ok"]
    for changed in ({"tenant": "acme", "customer": 8}, {"tenant": "acme"}):
        with pytest.raises(ValueError, match="label"):
            guard.start("main", id="r", bind=changed, rebind=True)
    assert not new.halted


def test_a_lookup_in_flight_during_a_rebind_allows_nothing(project):
    def look(n=0):
        guard.start("main", id="r", bind={"tenant": "acme", "user": "new"}, rebind=True)
        return {"email": "lee@corp.example"}

    project.guard(TOOLS, top=TOP)
    guard = project.enter_context(Guard(project.policy, [look, mail, pay]))
    start(guard, "acme", "r")
    new = guard.start("main", id="r", bind={"tenant": "acme", "user": "new"})
    outcomes = new.call("pay", {}), new.call("mail", {"to": "lee@corp.example"})
    assert statuses(outcomes) == ["denied", "pending"]


def test_an_agent_extends_another(project):
    agents = {
        "clerk": {"extends": "viewer", "tools": ["mail"], "limits": {"iterations": 3}},
        "viewer": {"tools": ["look"], "on_violation": "continue", "limits": {"calls": 2}},
        "strict": {"extends": "clerk", "on_violation": "halt"},
    }
    guard = project.guard(TOOLS, agents=agents)
    calls = [("pay", {}), ("mail", {"to": ""}), ("look", {}), ("look", {})]
    runs = {name: guard.start(name) for name in agents}
    outcomes = {name: statuses(run.call(*call) for call in calls) for name, run in runs.items()}
    assert outcomes == {
        "clerk": ["denied", "ok", "ok", "limited"],
        "viewer": ["denied", "denied", "ok", "ok"],
        "strict": ["denied", *["halted"] * 3],
    }
