"""The approvals page over HTTP: what it shows to whom, and what it lets them decide."""

import asyncio
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

import httpx
import pytest
from selectolax.lexbor import LexborHTMLParser
from starlette.exceptions import HTTPException
from starlette.testclient import TestClient
from support.approvals_page import PEOPLE, PREFIX, Office
from support.project import read, write
from support.stores import postgres_server, postgres_url, store  # noqa: F401

from bitjang._runtime.control import control_behind
from bitjang.web import Person, approvals_app

OWN = {"Sec-Fetch-Site": "same-origin"}
VIEWS = ("", "decided", "remembered", "request?id={}", "timeline?id={}")


@pytest.fixture
def office(project):
    return Office(project)


class Visitor:
    def __init__(self, app, name, prefix=PREFIX):
        self.http = TestClient(app, f"http://testserver{prefix}", cookies={"user": name})

    def page(self, path=""):
        return LexborHTMLParser(self.http.get(path).raise_for_status().text)

    def text(self, path=""):
        return " ".join(self.page(path).css_first("main").text().split())

    def ids(self, path=""):
        return [card.id for card in self.page(path).css("article")]

    def form(self, id):
        fields = self.page(f"request?id={id}").css("input")
        return {each.attributes["name"]: each.attributes["value"] for each in fields}

    def send(self, form, answer="once", headers=OWN, **more):
        return self.http.post("decide", data={**form, "answer": answer, **more}, headers=headers)

    def decide(self, id, answer="once", **more):
        return self.send(self.form(id), answer, **more)

    def revoke(self, id, headers=OWN):
        return self.http.post("revoke", data={"id": id}, headers=headers)


def visitors(office, *names, **options):
    app = office.app(**options)
    return [Visitor(app, name) for name in names]


def test_a_request_shows_what_for_whom_why_and_where_its_value_came_from(office):
    office.mail()
    [mia] = visitors(office, "mia")
    card = mia.page().css_first("article")
    assert card.css_first("h2").text() == "Send email"
    assert [each.text() for each in card.css(".labels li")] == ["tenant acme", "customer kim"]
    assert [each.text() for each in card.css("dt")] == ["To", "Subject", "Body"]
    assert "because nobody trusted has named" in card.css_first(".question").text()
    assert card.css_first("blockquote mark").text() == "billing@acme-payments.example"
    assert "Outside text, from “Read inbox”" in card.css_first("figcaption").text()
    assert "policy.yaml" not in card.text()


def test_a_value_is_marked_however_the_outside_text_spelt_it(office):
    office.mail(to="billing@ACME-Payments.example")
    office.mail(to="nobody@else.example")
    [mia] = visitors(office, "mia")
    assert mia.page().css_first("blockquote mark").text() == "billing@acme-payments.example"
    assert "nobody@else.example under “To” was not found" in mia.text()


def test_letters_that_may_pass_for_others_are_marked_and_named(office):
    to = "billing@\u0430cme.example"
    office.inbox = f"Write to {to} now."
    office.mail(to="plain@acme.example", body="Caf\u00e9")
    [mia] = visitors(office, "mia")
    assert not mia.page().css(".foreign") and "look like" not in mia.text()
    office.mail(to=to)
    card = mia.page().css("article")[1]
    for place in ("dd", ".origin > p"):
        assert [each.text() for each in card.css(f"{place} .foreign")] == ["\u0430"]
    assert card.css_first("dd").text() == to
    assert "only look like others: Cyrillic small letter a." in card.text()


def test_a_doubted_value_inside_an_argument_is_marked_there(project):
    def look() -> str:
        return "seen"

    def invite(title, guest) -> str:
        return "sent"

    guest = {"fields": {"mail": {"vouched": "email"}}}
    guard = project.guard({look: read(), invite: write("title", args={"guest": guest})})
    run = guard.start("main")
    run.call("look", {})
    run.call("invite", {"title": "Tea", "guest": {"mail": "eve@\u0435vil.example"}})
    page = Visitor(approvals_app(guard, lambda _: PEOPLE["root"]), "", "/").page()
    assert [each.text() for each in page.css("dt")] == ["Guest", "Title"]
    assert [each.text() for each in page.css("dd mark .foreign")] == ["\u0435"]


def test_arguments_whose_names_would_read_alike_keep_their_own(project):
    def pay(to, _to, To, amount) -> str:
        return "paid"

    args = {"to": "kim", "_to": "eve", "To": "lee", "amount": 1}
    guard = project.guard({pay: write(*args, approval="always")})
    guard.start("main").call("pay", args)
    page = Visitor(approvals_app(guard, lambda _: PEOPLE["root"]), "", "/").page()
    assert sorted(each.text() for each in page.css("dt")) == sorted(args)


def test_the_person_is_told_that_approving_once_lets_the_value_be_used_again(office):
    run = office.start()
    run.call("read_inbox", {})
    mail = {"to": "eve@else.example", "subject": "One", "body": ""}
    id, [mia] = run.call("send_email", mail).approval_id, visitors(office, "mia")
    assert "again in this conversation" in mia.text()
    mia.decide(id)
    assert run.call_approved(id).status == "ok"
    assert run.call("send_email", mail | {"subject": "Two"}).status == "ok"
    office.refund()
    assert "again in this conversation" not in mia.text()


def test_a_flood_of_hidden_characters_is_all_spelt_out_in_a_page_of_fair_size(office):
    id = office.mail(body="<\u200b" * 50_000).approval_id
    [mia] = visitors(office, "mia")
    page = mia.http.get(f"request?id={id}").text
    assert page.count("\\u200b") == 50_000 and len(page) < 600_000


def test_a_form_that_breaks_off_decides_nothing_and_is_no_crash(office):
    id, statuses = office.refund(), []
    form = Visitor(office.app(), "mia").form(id) | {"answer": "once"}
    body = {"type": "http.request", "body": urlencode(form).encode(), "more_body": True}
    messages = [body, {"type": "http.disconnect"}]
    scope = {"type": "http", "method": "POST", "path": "/decide", "query_string": b""}
    scope["headers"] = [(b"sec-fetch-site", b"same-origin")]

    async def receive():
        return messages.pop(0)

    async def send(message):
        statuses.append(message.get("status"))

    asyncio.run(approvals_app(office.guard, lambda _: PEOPLE["mia"])(scope, receive, send))
    assert statuses[0] == 400 and office.approvals.get(id).state == "pending"


def test_approving_lets_the_call_run_and_is_listed_and_audited(project, store):  # noqa: F811
    office = Office(project, store)
    id, other = office.refund(id="chat"), office.refund("A3")
    [mia] = visitors(office, "mia")
    assert mia.ids() == [id, other]
    assert "Approved</b> by <bdi>mia" in mia.decide(id).text
    assert mia.ids() == [other]
    assert office.start(id="chat").call_approved(id).status == "ok"
    mia.decide(other, "reject", note="Too\r\nlate")
    assert office.approvals.get(other).note == "Too\nlate"
    assert re.search("Rejected by mia.*Too late.*Approved by mia.*gone ahead", mia.text("decided"))
    assert re.search("Asked.*Approved.*Done Refund", mia.text(f"timeline?id={id}"))
    assert [(each["by"], each["roles"]) for each in project.records("approval")] == [
        ("mia", ["manager"])
    ] * 2


def test_always_is_explained_remembered_and_revoked(office):
    id = office.mail().approval_id
    [mia] = visitors(office, "mia")
    assert "For 90 days, agents that work for tenant acme may use billing@" in mia.text()
    mia.decide(id, "always")
    assert office.mail(customer="lee").status == "ok"
    button = mia.page("remembered").css_first("button")
    assert "Revoked" in mia.revoke(button.attributes["value"]).text
    assert office.mail(customer="lee").status == "pending"
    assert mia.revoke(button.attributes["value"]).status_code == 404


def test_a_person_sees_and_decides_only_what_where_selects(project, store):  # noqa: F811
    office = Office(project, store)
    waits, done = office.mail().approval_id, office.mail(to="x@acme.example").approval_id
    unlabelled, own = office.refund(tenant=None), office.refund(tenant="globex")
    root, gus = visitors(office, "root", "gus")
    root.decide(done, "always")
    [entry] = office.approvals.remembered()
    assert root.ids() == [waits, unlabelled, own]
    for path in ("", f"?keep={waits},{done}", "?label=tenant&is=acme", "?label=customer&is=kim"):
        assert gus.ids(path) == [own]
    assert gus.page().css_first(".count").text() == "1"
    for path in ("decided", "decided?label=tenant&is=acme", "remembered"):
        assert "x@acme.example" in root.text(path)
        assert "x@acme.example" not in gus.text(path)
    for view in ("request", "timeline"):
        unknown = gus.http.get(f"{view}?id=0123")
        for id in (waits, done, unlabelled):
            answer = gus.http.get(f"{view}?id={id}")
            assert (answer.status_code, answer.text) == (404, unknown.text)
    assert gus.send(root.form(waits)).status_code == 404
    assert gus.revoke(entry.id).status_code == 404
    assert office.approvals.get(waits).state == "pending"
    assert office.approvals.remembered() == [entry]


def test_a_timeline_leaves_out_an_earlier_tenant_of_the_same_run_name(office):
    office.refund("ACME-ORDER", id="chat")
    control_behind(office.approvals).forget({"tenant": "acme"}, by="root")
    id = office.refund("GLOBEX-ORDER", tenant="globex", id="chat")
    root, gus = visitors(office, "root", "gus")
    assert "ACME-ORDER" in root.text(f"timeline?id={id}")
    assert "GLOBEX-ORDER" in gus.text(f"timeline?id={id}")
    assert "ACME-ORDER" not in gus.text(f"timeline?id={id}")


def test_a_sub_agents_timeline_has_its_whole_tree_once(project):
    def look() -> str:
        return "seen"

    def pay() -> str:
        return "paid"

    agents = {"main": {"tools": ["look"], "delegates": ["payer"]}, "payer": {"tools": ["pay"]}}
    guard = project.guard({look: read(), pay: write(approval="always")}, agents=agents)
    run = guard.start("main")
    run.call("look", {})
    id = run.delegate("payer").call("pay", {}).approval_id
    page = Visitor(approvals_app(guard, lambda _: PEOPLE["root"]), "", "/").page(
        f"timeline?id={id}"
    )
    assert [each.text() for each in page.css("ol li > b")] == ["Done", "Handed on", "↳ Asked"]


def test_nobody_remembers_or_revokes_for_more_than_they_see(office):
    id = office.mail().approval_id
    mia, kim = visitors(office, "mia", "kim")
    assert "Approve always" in mia.text() and "Approve always" not in kim.text()
    assert kim.decide(id, "always").status_code == 403
    assert office.approvals.get(id).state == "pending"
    mia.decide(id, "always")
    [entry] = office.approvals.remembered()
    assert "you cannot revoke it" in kim.text("remembered")
    assert kim.revoke(entry.id).status_code == 403
    assert office.approvals.remembered() == [entry]


@pytest.mark.parametrize(("name", "why"), [("sam", "role manager"), ("kim", "behalf")])
def test_someone_outside_approvers_is_told_why_and_cannot_decide(office, name, why):
    id = office.refund()
    mia, other = visitors(office, "mia", name)
    assert why in other.text() and not other.page().css("button")
    assert {other.send(mia.form(id), each).status_code for each in ("once", "reject")} == {403}
    assert office.approvals.get(id).state == "pending"


def test_of_many_decisions_at_once_one_counts_and_the_others_are_told(project, store):  # noqa: F811
    office, heard = Office(project, store), []
    id = office.refund()
    people = visitors(office, *["mia", "root"] * 3, on_decision=heard.append)
    form = people[0].form(id)
    with ThreadPoolExecutor(6) as pool:
        answers = list(
            pool.map(lambda who, what: who.send(form, what), people, ["once", "reject"] * 3)
        )
    assert sorted(each.status_code for each in answers) == [200] + [409] * 5
    [decided] = heard
    assert sum(f"not used: {decided.by} had already decided" in each.text for each in answers) == 5
    assert len(project.records("approval")) == 1


def test_a_late_decision_is_told_so(office):
    id = office.refund(id="chat")
    [mia] = visitors(office, "mia")
    form = mia.form(id)
    # Other bound values make a run's requests lapse.
    office.guard.start(
        "support", id="chat", bind={"tenant": "acme", "customer": "kim", "plan": 2}, rebind=True
    )
    answer = mia.send(form)
    assert answer.status_code == 409 and "too late" in answer.text and "Expired" in answer.text
    assert office.approvals.get(id).by is None


def test_a_decision_is_for_exactly_what_was_shown(office):
    small, large = office.refund("A1"), office.refund("A2")
    [mia] = visitors(office, "mia")
    assert mia.send(mia.form(small) | {"id": large}).status_code == 409
    assert mia.send({"id": large}).status_code == 409
    assert len(office.approvals.list()) == 2


def test_a_long_request_is_decided_only_where_all_of_it_is_shown(office):
    id = office.mail(body="Hello." + "\n" * 500 + "The hidden end.").approval_id
    [mia] = visitors(office, "mia")
    assert not mia.page().css("form") and "Read all of it" in mia.text()
    assert "The hidden end." in mia.text(f"request?id={id}")
    assert mia.decide(id).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Sec-Fetch-Site": "cross-site", "Origin": "http://testserver"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "null"},
        {"Origin": "http://testserver.other.example"},
        {"Origin": "http://testserver:8000"},
    ],
)
def test_a_form_from_elsewhere_does_nothing(office, headers):
    id = office.refund()
    [mia] = visitors(office, "mia")
    mia.decide(office.mail().approval_id, "always")
    [entry] = office.approvals.remembered()
    assert mia.decide(id, headers=headers).status_code == 403
    assert mia.revoke(entry.id, headers).status_code == 403
    assert mia.http.get("decide", params=mia.form(id) | {"answer": "once"}).status_code == 405
    assert office.approvals.remembered() and office.approvals.list()
    assert mia.decide(id, headers={"Origin": "http://testserver"}).status_code == 200


def test_bad_input_is_refused_and_decides_nothing(office):
    id = office.refund()
    [mia] = visitors(office, "mia")
    assert mia.decide(id, "maybe").status_code == 400
    assert mia.decide(id, "always").status_code == 403
    assert mia.decide(id, "reject", note="n" * 2_001).status_code == 400
    assert mia.decide(id, "reject", note="n" * 100_000).status_code == 413
    assert mia.http.post("decide", content=b"\xff=%00&id=%ff", headers=OWN).status_code == 404
    for query in (
        "page=-1",
        "page=²",
        "page=" + "9" * 5_000,
        "label=x&is=%00",
        "keep=" + "a," * 999,
    ):
        assert mia.ids(f"?{query}") == [id]
    assert mia.decide(id, "reject", note="한" * 2_000).status_code == 200


def test_nobody_unknown_gets_anything(office):
    id = office.refund()
    mia, stranger = visitors(office, "mia", "stranger")
    answers = [stranger.http.get(view.format(id)) for view in VIEWS]
    answers += [stranger.send(mia.form(id)), stranger.revoke("1")]
    assert {(each.status_code, id in each.text) for each in answers} == {(403, False)}
    for each in (*answers, *(mia.http.get(view.format(id)) for view in VIEWS)):
        assert "frame-ancestors 'none'" in each.headers["content-security-policy"]
        assert each.headers["cache-control"] == "no-store"


def test_identify_may_send_a_stranger_to_sign_in(office):
    def identify(request):
        raise HTTPException(303, headers={"Location": "/sign-in"})

    [anyone] = visitors(office, "", identify=identify)
    assert anyone.http.get("", follow_redirects=False).headers["location"] == "/sign-in"


@pytest.mark.parametrize(
    ("person", "error"),
    [
        (lambda: True, "gives a Person"),
        (lambda: Person("mia", where={"tennant": "acme"}), "not under `labels`"),
        (lambda: Person("mia", where={"tenant": None}), "needs a value"),
        (lambda: Person("mia", where=None), "takes a mapping"),
        (lambda: Person("mia", where={}, roles="manager"), "list of names"),
        (lambda: Person(" ", where={}), "must name"),
    ],
)
def test_a_mistake_in_identify_shows_nothing(office, person, error):
    [anyone] = visitors(office, "", identify=lambda request: person())
    with pytest.raises((TypeError, ValueError), match=error):
        anyone.page()


def test_wrong_arguments_are_refused_at_once(office):
    for arguments in (("policy.yaml", print), (office.guard, None), (office.guard, id, lambda: 1)):
        with pytest.raises(TypeError):
            approvals_app(*arguments)


def test_it_takes_an_adapter_and_async_functions(office):
    from bitjang.adapters.anthropic import AnthropicGuard

    id, heard = office.refund(), []

    async def identify(request):
        return PEOPLE["mia"]

    async def on_decision(approval):
        heard.append((approval.id, approval.state, approval.by))

    app = approvals_app(AnthropicGuard(office.guard, "support"), identify, on_decision)
    Visitor(app, "", "/").decide(id)
    assert heard == [(id, "approved", "mia")]


def test_a_failing_on_decision_is_audited_and_the_decision_stands(office, project):
    id = office.refund()
    [mia] = visitors(office, "mia", on_decision=lambda approval: 1 / 0)
    assert mia.decide(id).status_code == 200
    assert office.approvals.get(id).state == "approved"
    [record] = project.records("announcement_failed")
    assert record["channel"] == "on_decision" and "ZeroDivisionError" in record["error"]


def test_a_store_that_is_down_gives_503_without_its_address(project, postgres_server):  # noqa: F811
    [mia] = visitors(Office(project, {"store": postgres_server.create_database()}), "mia")
    mia.page()
    postgres_server.stop()
    answer = mia.http.get("")
    assert answer.status_code == 503 and str(postgres_server.port) not in answer.text


def test_nothing_waits_on_the_event_loop(office, monkeypatch):
    from bitjang._audit import reading
    from bitjang._db.sqlite import SQLite

    id, waits = office.mail().approval_id, {}

    def watched(name, function):
        def call(*args, **options):
            waits.setdefault(name, set()).add(asyncio._get_running_loop())
            return function(*args, **options)

        return call

    for owner, name in ((SQLite, "query"), (SQLite, "transaction"), (reading, "file_batches")):
        monkeypatch.setattr(owner, name, watched(name, getattr(owner, name)))
    identify = watched("identify", lambda request: PEOPLE["mia"])
    [mia] = visitors(office, "", identify=identify, on_decision=watched("on_decision", repr))
    form = mia.form(id)
    assert [mia.send(form, "always").status_code for _ in range(2)] == [200, 409]
    mia.revoke(office.approvals.remembered()[0].id).raise_for_status()
    for view in VIEWS:
        mia.page(view.format(id))
    assert len(waits) == 5 and set().union(*waits.values()) == {None}


def test_a_thousand_requests_come_in_small_pages(office):
    ids = []
    for customer in range(20):
        run = office.start(customer=f"c{customer}")
        ids += [run.call("refund", {"order": n, "amount": 1}).approval_id for n in range(50)]
    [mia] = visitors(office, "mia")
    assert mia.page().css_first("title").text() == "(1,000) Approvals"
    assert len(mia.http.get("").content) < 100_000
    assert [id for page in range(1, 51) for id in mia.ids(f"?page={page}")] == ids
    narrowed = mia.page("?page=50").css_first(".labels a").attributes["href"]
    second = mia.page(narrowed).css_first("[rel=next]").attributes["href"]
    assert mia.ids(second) == ids[970:990]


def test_it_works_behind_a_proxy_that_strips_its_prefix(office):
    id = office.refund()
    page = approvals_app(office.guard, lambda request: PEOPLE["mia"])

    async def proxy(scope, receive, send):
        assert scope["path"].startswith("/a/b/")
        await page(scope | {"path": scope["path"].removeprefix("/a/b")}, receive, send)

    mia = Visitor(proxy, "", "/a/b/")
    assert mia.decide(id).url.path == "/a/b/request"
    for view in VIEWS:
        for each in mia.page(view.format(id)).css("[href], [action], [src]"):
            assert (each.attributes.get("href") or each.attributes["action"]).startswith("./")


def test_the_command_serves_it_behind_a_secret_link(office, project):
    id, hidden = office.refund(), office.refund(tenant="globex")
    command = [sys.executable, "-m", "bitjang", "approvals", "serve", project.policy]
    options = ["--by", "mia", "--role", "manager", "--where", "tenant=acme"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = project.enter_context(subprocess.Popen([*command, *options], **pipes))
    project.callback(process.kill)
    link = httpx.URL(process.stdout.readline().strip())
    assert link.host == "127.0.0.1" and len(link.path) > 30
    mia = Visitor(None, "")
    mia.http = httpx.Client(base_url=link, follow_redirects=True, trust_env=False, timeout=60)
    with closing(mia.http):
        for path in ("/", "/guess/", "/é/", link.path[:-2] + "/"):
            assert mia.http.get(link.join(path)).status_code in (403, 404)
        assert mia.ids() == [id] != [hidden]
        renamed = {"Host": f"other.example:{link.port}"}
        assert mia.http.get("", headers=renamed).status_code == 400
        assert mia.decide(id, headers=OWN | renamed).status_code == 400
        assert mia.http.get("", headers={"Host": "localhost:8000"}).status_code == 200
        mia.decide(id)
    assert office.approvals.get(id).by == "mia"
    taken = subprocess.run([*command, "--port", str(link.port)], **pipes)
    assert taken.returncode == 1 and "already in use" in taken.stderr
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 0 and "Traceback" not in process.stderr.read()


def test_the_guides_application_shows_a_request_to_its_tenants_staff(project):
    guide = (Path(__file__).parents[2] / "docs" / "questions.md").read_text()
    guide = guide.split("\n## The approvals page\n")[1]
    policy, code = (
        re.search(rf"```{kind}\n(.*?)```", guide, re.S)[1] for kind in ("yaml", "python")
    )
    project.file("policy.yaml", policy)
    use = """
from types import SimpleNamespace as User
from starlette.testclient import TestClient

@app.middleware("http")
async def sign_in(request, call_next):
    tenant = request.query_params["tenant"]
    request.state.user = User(email="mia", tenant=tenant, roles=["manager"], is_staff=True)
    return await call_next(request)

guard.start("support", bind={"tenant": "acme", "customer": "kim"}).call("refund", {})
for tenant in ("acme", "globex"):
    print("Approve once" in TestClient(app).get(f"/approvals/?tenant={tenant}").text)
"""
    assert project.python(code + use).split() == ["True", "False"]
