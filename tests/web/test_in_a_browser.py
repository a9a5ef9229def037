"""The approvals page in Chromium."""

import pytest
from starlette.responses import HTMLResponse
from support.approvals_page import PEOPLE, PREFIX, Office
from support.browser import chromium, new_page, served  # noqa: F401

expect = pytest.importorskip("playwright.sync_api").expect

HOSTILE = '</dd></textarea><script>document.title="ran"</script><img src=x>"\' {{7*7}}\u202e\u200b'
SPELT = HOSTILE[:-2] + r"\u202e\u200b"


@pytest.fixture
def office(project):
    office = Office(project)
    office.person = PEOPLE["mia"]
    office.url = project.enter_context(served(office.app(lambda _: office.person))) + PREFIX
    return office


@pytest.fixture
def page(new_page):  # noqa: F811
    return new_page(viewport={"width": 360, "height": 740})


def card(page, id):
    return page.locator(f'article[id="{id}"]')


def test_hostile_text_stays_text_in_every_view_and_nothing_else_loads(office, page):
    office.inbox = f"{HOSTILE} billing@acme-payments.example"
    id = office.mail(body=HOSTILE + "W" * 900, customer=HOSTILE).approval_id
    rejected = office.refund({HOSTILE: [HOSTILE]}, customer=HOSTILE)
    office.approvals.reject(rejected, by=HOSTILE + "!", roles=["manager"], note=HOSTILE)
    office.approvals.approve(office.mail("a@b.example").approval_id, by=HOSTILE, remember=True)
    loaded, complaints = [], []
    page.on("request", lambda request: loaded.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    for view in ("", "decided", "remembered", f"request?id={rejected}", f"timeline?id={id}"):
        page.goto(office.url + view)
        text = page.locator("main").inner_text()
        assert SPELT in text and "\u202e" not in text and "\u200b" not in text
        assert page.locator("script").count() == 1 and page.locator("img").count() == 0
        assert page.title() == "(1) Approvals"
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert all(url.startswith(office.url) for url in loaded)
    assert [each for each in complaints if "404" not in each] == []


def test_another_site_can_neither_frame_it_nor_submit_a_decision(office, page, project):
    id = office.refund()
    page.goto(office.url)
    shown = page.locator("[name=shown]").first.input_value()
    fields = {"id": id, "shown": shown, "answer": "once"}
    inputs = "".join(f'<input name="{name}" value="{value}">' for name, value in fields.items())
    other = f"""<iframe src="{office.url}"></iframe>
        <form method="post" action="{office.url}decide">{inputs}<button>Go</button></form>"""
    page.goto(project.enter_context(served(HTMLResponse(other))))
    assert page.frames[1].url.startswith("chrome-error:")
    page.get_by_text("Go").click()
    expect(page.get_by_role("alert")).to_contain_text("did not come from this page")
    assert office.approvals.get(id).state == "pending"


def test_it_updates_by_itself_and_moves_nothing_that_is_being_read(office, page):
    page.goto(office.url)
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    first, second = office.refund("A1"), office.refund("A2")
    card(page, second).get_by_text("Reject…").click()
    page.keyboard.press("Tab")
    page.keyboard.type("Half a no")
    top = "card => card.offsetTop"
    before = card(page, second).evaluate(top)
    office.approvals.approve(first, by="root", roles=["manager"])
    third = office.refund("A3")
    expect(card(page, first)).to_contain_text("Approved by root")
    expect(card(page, third)).to_be_visible()
    expect(page.get_by_text("Nothing is waiting")).to_be_hidden()
    assert card(page, second).evaluate(top) == before
    page.keyboard.type("te")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(card(page, second)).to_contain_text("Rejected by mia")
    expect(card(page, second)).to_be_focused()
    assert office.approvals.get(second).note == "Half a note"
    office.person = None
    expect(page.get_by_role("status")).to_contain_text("not up to date")


def test_a_decision_that_comes_second_or_does_not_arrive_is_told_so(office, page):
    id = office.refund()
    page.route("**/*keep=*", lambda route: route.abort())
    page.route("**/decide", lambda route: route.abort(), times=1)
    page.goto(office.url)
    page.get_by_text("Approve once").click()
    expect(page.get_by_role("alert")).to_contain_text("may not have arrived")
    office.approvals.reject(id, by="root", roles=["manager"])
    page.get_by_text("Approve once").click()
    expect(page.get_by_role("alert")).to_contain_text("root had already decided")
    expect(card(page, id)).to_contain_text("Rejected by root")


def test_a_messages_link_finds_its_request_on_any_page(office, page):
    run = office.start()
    ids = [run.call("refund", {"order": n, "amount": 1}).approval_id for n in range(25)]
    office.approvals.approve(ids[0], by="root", roles=["manager"])
    for id in (ids[10], ids[24], ids[0]):
        page.goto(f"{office.url}#{id}")
        expect(card(page, id)).to_be_in_viewport()


def test_it_works_by_keyboard_and_without_scripts(office, new_page):  # noqa: F811
    office.mail()
    page = new_page(java_script_enabled=False)
    page.goto(office.url.rstrip("/"))
    page.get_by_text("Approve once").focus()
    for key in ("Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("article")).to_contain_text("Approved by mia")
    page.get_by_role("link", name="Always allowed").press("Enter")
    page.get_by_role("button", name="Revoke").press("Enter")
    expect(page.locator("main")).to_contain_text("Revoked")
    assert office.approvals.remembered() == []
