"""The chat service, started by its one command, with real workers and a real browser."""

import json
import os
import queue
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from support.browser import chromium, new_page, served  # noqa: F401
from support.postgres import free_port, postgres_url  # noqa: F401
from support.providers import Provider

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL, LARGE = (f"Refund {order}. My postcode is 10115." for order in ("A1", "A2"))


class Service(ExitStack):
    def __init__(self, folder):
        super().__init__()
        ignored = shutil.ignore_patterns(".*", "shop.db*")
        for name in ("support_agent", "service"):
            shutil.copytree(EXAMPLES / name, folder / name, ignore=ignored)
        self.folder, self.log = folder / "service", folder / "log"

    def start(self, workers=1, **settings):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        own = ("SERVICE_", "TEAM_CHAT_", "BITJANG_")
        inherited = {name: each for name, each in os.environ.items() if not name.startswith(own)}
        self.process = subprocess.Popen(
            [sys.executable, "main.py", "--port", str(port), "--workers", str(workers)],
            cwd=self.folder,
            env=inherited | settings,
            stdout=self.enter_context(self.log.open("w")),
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.enter_context(self.process)
        self.callback(self._kill)
        self.wait_for("startup complete", workers)
        self.wait_for("Uvicorn running")
        return [int(pid) for pid in re.findall(r"server process \[(\d+)", self.log.read_text())]

    def _kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def wait_for(self, words, times=1):
        deadline = time.monotonic() + 90
        while (log := self.log.read_text()).count(words) < times:
            assert self.process.poll() is None and time.monotonic() < deadline, log
            time.sleep(0.05)

    def client(self, **cookies):
        options = {"base_url": self.url, "cookies": cookies, "trust_env": False, "timeout": 60}
        return self.enter_context(httpx.Client(**options))

    @contextmanager
    def stream(self, message, customer="kim", chat="General"):
        http = self.client(customer=customer)
        with http.stream("POST", f"/chats/{chat}", json={"message": message}) as response:
            yield map(json.loads, response.raise_for_status().iter_lines())

    def say(self, message, **where):
        with self.stream(message, **where) as events:
            return list(events)

    def refunds(self):
        with closing(sqlite3.connect(self.folder / "shop.db")) as db:
            return db.execute("SELECT tenant, id, amount FROM refunds").fetchall()


@pytest.fixture
def service(tmp_path):
    with Service(tmp_path) as made:
        yield made


def outcomes(events):
    return {each["tool"]: each["status"] for each in events if each["type"] == "outcome"}


def words(events, kind="agent"):
    return "".join(each["text"] for each in events if each["type"] == kind)


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_conversation_goes_on_in_the_other_worker_when_one_is_killed(service, store, request):
    url = request.getfixturevalue("postgres_url") if store == "postgres" else ""
    first, second = service.start(workers=2, BITJANG_DATABASE=url)
    # The supervisor may start no third worker, and only the first can take the message.
    for pid in (service.process.pid, second):
        os.kill(pid, signal.SIGSTOP)
    with pytest.raises(httpx.TransportError), service.stream(SMALL) as events:
        for event in events:
            if event["type"] == "text":
                os.kill(first, signal.SIGKILL)
                list(events)
    assert service.refunds() == [("acme", "A1", "40")]
    os.kill(second, signal.SIGCONT)

    rest = service.say("")
    assert "I have refunded 40 EUR" in words(rest, "text") and outcomes(rest) == {}
    assert "Your orders are A1" in words(service.say("What else did I buy?"))
    assert service.refunds() == [("acme", "A1", "40")]
    saved = service.client(customer="kim").get("/chats/General").json()["events"]
    assert words(saved).count("I have refunded") == 1
    assert (service.folder / ".bitjang" / "state.db").exists() == (store == "sqlite")


def test_tenants_and_conversations_stay_apart_and_an_edit_is_reloaded(service):
    service.start()
    assert service.client().post("/chats/General", json={"message": "Hi"}).status_code == 303
    assert service.client(customer="kim").get("/approvals/").status_code == 303
    assert service.client(customer="kim").get("/chats/a:b").status_code == 422
    assert service.say("", chat="Empty") == [{"type": "error"}]

    events = service.say(LARGE)
    assert outcomes(events)["refund"] == "pending" and "policy.yaml" not in str(events)
    service.wait_for(f"{service.url}/approvals/#")
    page = service.client(staff="mia").get("/approvals/").text
    assert "kim@mail.example" in page and "in euros" in page
    assert "kim@mail.example" not in service.client(staff="gus").get("/approvals/").text
    assert "Your orders are A1" in words(service.say("What else did I buy?"))

    assert service.client(customer="lee").get("/chats/General").json()["events"] == []
    other = service.say("Refund A2. My postcode is 80331.", customer="lee")
    assert outcomes(other)["get_order"] == "denied"
    wrong = service.say("Refund A4. My postcode is 11111.", customer="lee", chat="Telescope")
    assert "not the one that we have" in words(wrong)
    chats = service.client(customer="lee").get("/chats/General").json()["chats"]
    assert chats == ["General", "Telescope"] and service.refunds() == []

    policy = service.folder / "policy.yaml"
    text = policy.read_text()
    policy.write_text(text.replace("ask_above: 50", "ask_abve: 300"))
    service.wait_for("The old policy stays")
    policy.write_text(text.replace("ask_above: 50", "ask_above: 300"))
    service.wait_for("The policy was reloaded")
    # This customer leaves in the middle of the answer, and comes back.
    where = {"customer": "lee", "chat": "Telescope"}
    with service.stream("Refund A4. My postcode is 80331.", **where) as events:
        assert any(each["type"] == "text" for each in events)
    assert service.say("", **where)[-1] == {"type": "done", "stop": "done"}
    saved = service.client(customer="lee").get("/chats/Telescope").json()["events"]
    assert words(saved).count("I have refunded 240 EUR") == 1
    assert service.refunds() == [("globex", "A4", "240")]


@pytest.mark.parametrize("api", ["anthropic", "openai-responses"])
def test_a_variable_switches_it_to_a_provider(service, api):
    with Provider([("list_orders", {}), "You bought a kettle."]) as provider:
        service.start(SERVICE_MODEL=f"{api}:some-model", **provider.env)
        events = service.say("What did I buy?")
    assert outcomes(events) == {"list_orders": "ok"}
    assert words(events, "text") == words(events) == "You bought a kettle."
    label = service.client(customer="kim").get("/chats/General").json()["model"]
    assert label == f"Model: {api}:some-model"


def test_a_manager_approves_a_refund_in_a_browser_and_the_chat_goes_on(service, new_page):  # noqa: F811
    from playwright.sync_api import expect

    messages = queue.SimpleQueue()

    async def webhook(request):
        messages.put((await request.json())["message"])
        return Response()

    hook = service.enter_context(served(Starlette(routes=[Route("/", webhook, methods=["POST"])])))
    service.start(TEAM_CHAT_URL=hook.replace("http", "json") + "/")

    def signed_in(words, **options):
        page = new_page(**options)
        page.goto(service.url)
        expect(page.get_by_text("This is a stand-in")).to_be_visible()
        page.get_by_text(words).click()
        page.wait_for_url(lambda url: "sign-in" not in url)
        return page

    chat = signed_in("kim@mail.example, a customer")
    expect(chat.get_by_text("This is a script, and no real model")).to_be_visible()
    chat.get_by_label("Message").fill(f"<b>Hello</b>. {LARGE}")
    chat.get_by_label("Message").press("Enter")
    log = chat.get_by_role("log")
    expect(log).to_contain_text("A manager has to approve this")
    expect(log).to_contain_text("<b>Hello</b>")
    link = messages.get(timeout=60).split()[-1]
    assert re.fullmatch(rf"{service.url}/approvals/#\w+", link)

    requester = signed_in("kim@mail.example, a manager")
    expect(requester.locator("article")).to_contain_text("may not decide this")
    expect(requester.get_by_role("button")).to_have_count(0)
    assert service.refunds() == []

    manager = signed_in("mia@acme.example", viewport={"width": 375, "height": 700})
    manager.goto(link)
    request = manager.locator("article:target")
    expect(request).to_contain_text(re.compile(r"kim@mail\.example.*A2.*180", re.DOTALL))
    request.get_by_role("button", name="Approve once").click()
    expect(log).to_contain_text("I have refunded 180 EUR to visa-4242")
    expect(request).to_contain_text("The agent has gone ahead")

    chat.get_by_label("Message").fill("What did I order?")
    chat.get_by_label("Message").press("Enter")
    expect(log).to_contain_text("Your orders are A1 (kettle)")
    assert service.refunds() == [("acme", "A2", "180")] and messages.empty()
