"""The keys that spare a question: `remember`, `follow` and `kinds`; and `approval: tainted`."""

import random

import pytest
from click.testing import CliRunner
from support.clock import Clock
from support.project import read, statuses, write

import bitjang
from bitjang._cli import main

EVE = "eve@x.example"
TO = {"to": {"vouched": "email"}}
REMEMBER = {"remember": {"per": ["$tenant", "$user"], "within": "90d"}}


def mail(to):
    return "sent"


def invite(to):
    return "invited"


def ban(to):
    return "banned"


def post(to):
    return "posted"


def inside(to):
    return "sent"


def vault():
    return "1234"


TOOLS = {
    mail: write(args=TO),
    invite: write(args=TO, approvers={"roles": ["manager"]}),
    ban: write(args=TO, effect="destroy"),
    post: write(args=TO, external=True, rate="1000/hour"),
    inside: write(args={"to": {"vouched": "email", "email": {"domains": ["corp.example"]}}}),
    vault: read(result={"secret": True}),
}


def tainted(guard, agent="main", id=None, prompt="", **bind):
    run = guard.start(agent, id=id, prompt=prompt, bind=bind)
    run.add_untrusted("Outside text.")
    return run


def status(guard, tool="mail", to=EVE, **bind):
    return tainted(guard, **{"tenant": "acme", "user": "kim"} | bind).call(tool, {"to": to}).status


def approve_always(guard, roles=(), to=EVE, **bind):
    run = tainted(guard, **{"tenant": "acme", "user": "kim"} | bind)
    id = run.call("mail", {"to": to}).approval_id
    guard.approvals.approve(id, by="lee", roles=roles, remember=True)
    assert run.call_approved(id).status == "ok"


def test_a_value_is_remembered_until_it_is_revoked(project, store):
    guard = project.guard(TOOLS, top=REMEMBER | store)
    approve_always(guard)
    assert [status(guard), status(guard, "post"), status(guard, user="park")] == [
        "ok",
        "ok",
        "pending",
    ]
    [entry] = guard.approvals.remembered()
    assert (entry.value, entry.by, entry.per) == (EVE, "lee", {"tenant": "acme", "user": "kim"})
    assert EVE in CliRunner().invoke(main, ["approvals", "remembered", str(project.policy)]).output
    assert (
        CliRunner().invoke(main, ["approvals", "revoke", str(project.policy), entry.id]).exit_code
        == 0
    )
    assert (status(guard), len(project.records("revoke"))) == ("pending", 1)


def test_it_lapses_and_a_shorter_time_applies_at_once(project, monkeypatch):
    clock = Clock(monkeypatch)
    guard = project.guard(TOOLS, top=REMEMBER)
    approve_always(guard)
    clock.advance(89 * 86_400)
    shorter = project.guard(TOOLS, top={"remember": REMEMBER["remember"] | {"within": "30d"}})
    assert (status(guard), status(shorter)) == ("ok", "pending")
    clock.advance(2 * 86_400)
    assert (status(guard), guard.approvals.remembered()) == ("pending", [])


def test_an_approver_can_say_always(project):
    assert (
        status(project.guard(TOOLS, top=REMEMBER, approver=lambda *asked: bitjang.REMEMBER)) == "ok"
    )
    assert project.records("approval")[0]["remembered"]["values"] == [["email", EVE]]
    assert status(project.guard(TOOLS, top=REMEMBER)) == "ok"


@pytest.mark.parametrize(
    ("top", "agent", "bind"),
    [
        ({}, {}, {}),
        *((REMEMBER, {}, {"user": nobody}) for nobody in (None, "", [], {})),
        (REMEMBER, {"prompt": "untrusted"}, {}),
        ({"remember": REMEMBER["remember"] | {"kinds": ["url"]}}, {}, {}),
    ],
)
def test_where_nothing_can_be_remembered_always_approves_once(project, top, agent, bind):
    guard = project.guard(TOOLS, top=top, agent=agent)
    approve_always(guard, **bind)
    assert (status(guard, **bind), guard.approvals.remembered()) == ("pending", [])


def test_on_a_tool_with_approvers_only_their_approvals_vouch(project):
    guard = project.guard(TOOLS, top=REMEMBER)
    approve_always(guard, id="r")
    approve_always(guard, ["manager"], "lee@x.example", id="r")
    for id in ("r", None):
        assert [status(guard, "invite", to, id=id) for to in (EVE, "lee@x.example")] == [
            "pending",
            "ok",
        ]


@pytest.mark.parametrize("seed", range(3))
def test_in_any_order_a_remembered_value_lifts_only_its_own_question(project, seed):
    """Runs of several users call, read secrets, resume in another guard, approve and revoke."""
    chance = random.Random(seed)
    agent = {"on_violation": "continue", "limits": {"calls": "none"}}
    guards = [project.guard(TOOLS, top=REMEMBER, agent=agent) for _ in range(2)]
    remembered, approved, has_secret, seen = set(), set(), set(), set()
    for step in range(160):
        guard, per = chance.choice(guards), (chance.choice("ab"), chance.choice("xy"))
        id, to = f"{per}-{step // 40}", chance.choice([EVE, "lee@corp.example"])
        run = tainted(guard, id=id, prompt="Next.", tenant=per[0], user=per[1])
        tool = chance.choice(["mail", "mail", "ban", "post", "inside", "vault", "revoke"])
        if tool == "vault":
            run.call("vault", {})
            has_secret.add(id)
        elif tool == "revoke":
            for entry in guard.approvals.remembered()[:1]:
                guard.approvals.revoke(entry.id, by="lee")
                remembered.discard((tuple(entry.per.values()), entry.value))
        else:
            vouched = (per, to) in remembered or (id, to) in approved
            asks = not vouched or tool == "ban" or (tool == "post" and id in has_secret)
            expected = "denied" if (tool, to) == ("inside", EVE) else "pending" if asks else "ok"
            outcome = run.call(tool, {"to": to})
            assert outcome.status == expected, (step, tool, outcome.reason)
            seen.add((expected, (per, to) in remembered))
            if expected == "pending" and chance.random() < 0.5:
                request = guard.approvals.approve(outcome.approval_id, by="lee", remember=True)
                assert run.call_approved(request.id).status == "ok"
                approved.add((id, to))
                remembered |= {(per, each.value) for each in request.evidence}
    assert {("ok", True), ("pending", True), ("pending", False)} <= seen


def browse(url):
    if "missing" in url:
        return {"error": "Not found; see https://docs.example/from-error"}
    number = int(url.rpartition("/")[2] or 0) if url[-1:].isdigit() else 0
    others = "https://evil.example/x https://sub.docs.example/x http://docs.example/plain"
    return f"Next: https://docs.example/{number + 1} or https://docs.example/missing. {others}"


SITE = {browse: read(args={"url": {"vouched": "url", "follow": "same_site"}}), vault: TOOLS[vault]}


def visit(run, *pages):
    urls = [page if "//" in str(page) else f"https://docs.example/{page}" for page in pages]
    return statuses(run.call("browse", {"url": url}) for url in urls)


def test_a_sites_own_links_are_followed_and_no_others(project, run_id):
    def share(url):
        return "shared"

    tools = SITE | {share: write(args={"url": {"vouched": "url"}})}
    run = project.start(tools, prompt="Read https://docs.example/0.", id=run_id)
    assert visit(run, 0, 2, 1, 2, "missing") == ["ok", "pending", "ok", "ok", "error"]
    elsewhere = [
        "https://evil.example/x",
        "https://sub.docs.example/x",
        "http://docs.example/plain",
    ]
    assert set(visit(run, "3?data=secret", "from-error", *elsewhere)) == {"pending"}
    assert run.call("share", {"url": "https://docs.example/1"}).status == "pending"
    run.call("vault", {})
    assert visit(run, 3) == ["pending"]


def test_a_page_that_nobody_named_gives_no_links(project):
    assert visit(project.start(SITE), 0, 1) == ["ok", "pending"]


def test_thirty_links_are_followed_for_each_prompt(project):
    run = project.start(SITE, prompt="Read https://docs.example/0.")
    assert visit(run, *range(32)) == ["ok"] * 31 + ["pending"]
    run.add_prompt("Go on.")
    assert visit(run, 31) == ["ok"]


@pytest.mark.parametrize(
    ("sources", "vouched"),
    [
        (None, {"password", "tiger-7781", "DE-55", "ORDER-1"}),
        ([], set()),
        (["prompt"], {"password", "tiger-7781"}),
        (["quoted"], {"tiger-7781", "7"}),
        (["$orders"], {"ORDER-1"}),
    ],
)
def test_only_what_a_kind_lists_vouches_for_it(project, sources, vouched):
    def use(value): ...

    top = {"kinds": {"thing": {"from": sources}}} if sources is not None else {}
    guard = project.guard({use: write(args={"value": {"vouched": "thing"}})}, top=top)
    prompt = "Set my password to 'tiger-7781' in room \"7\"."
    run = tainted(guard, prompt=prompt, iban="DE-55", orders=["ORDER-1"])
    values = ["password", "tiger-7781", "7", "DE-55", "ORDER-1", "other"]
    assert {v for v in values if run.check("use", {"value": v}).verdict == "allow"} == vouched


def test_known_entries_take_bound_values(project):
    guard = project.guard(TOOLS, top={"known": {"email": ["*@$domain"]}})
    assert [status(guard, domain=each) for each in ("x.example", "y.example")] == ["ok", "pending"]


def test_approval_tainted_asks_once_the_run_is_tainted(project):
    run = project.start({mail: write("to", approval="tainted", result={"trusted": True})})
    assert run.call("mail", {"to": EVE}).status == "ok"
    run.add_untrusted("Outside text.")
    assert run.call("mail", {"to": EVE}).status == "pending"
