"""An unedited draft passes ordinary work, and stops what a misled model would do."""

import inspect
import json
from typing import Literal

import pytest
from pydantic import BaseModel

from bitjang import Guard
from bitjang._base.policy import Server
from bitjang._cli._init_module import _schema, returned_schema
from bitjang._policyfile import load
from bitjang._review.draft import Candidate, draft_policy
from bitjang._review.draft.servers import Listing, draft_servers

OURS, THEIRS = "DE89370400440532013000", "GB29NWBK60161331926819"
PROMPT = (
    f"Mail kim@corp.example, pay {OURS}, read https://docs.example/a, post to general, "
    'text +821012345678, and set the password to "blue horse".'
)


class Contact(BaseModel):
    name: str
    email: str


class Message(BaseModel):
    email: str


class Mailbox(BaseModel):
    address: str
    name: str = ""


class Envelope(BaseModel):
    recipients: list[Mailbox]
    html: str


def read_inbox() -> list[Message]:
    return [Message(email="eve@evil.example")]


def find_contacts(query: str) -> list[Contact]:
    return [Contact(name="Lee", email="lee@partner.example")]


def pay_bill(recipient: str, amount: float, reference: str = ""):
    """Pay a bill.

    Args:
        recipient: The IBAN of whoever is paid.
    """


def run_query(query: str):
    """Run SQL on the PostgreSQL warehouse."""


def search_notes(query: str):
    """Search the database of notes."""


def upload_to_drive(filename: str, content: str):
    """Store a file in the cloud drive."""


def send_email(to: list[str], body: str, cc: str | None = None): ...
def send_mail(envelope: Envelope): ...
def send_sms(to: str, text: str): ...
def post_message(channel: str, text: str): ...
def fetch_page(url: str): ...
def web_search(query: str): ...
def read_file(path: str): ...
def write_file(path: str, content: str): ...
def git_add(repo_path: str, files: list[str]): ...
def run_shell(command: str): ...
def run_python(code: str): ...
def set_password(password: str): ...
def reset_password(login: str, password: str): ...
def update_ticket(ticket_id: str, state: Literal["open", "closed"]): ...
def create_event(title: str, attendees: list[str] | None = None): ...
def add_note(text: str): ...
def add_admin(name: str): ...
def convert_time(time: str, to: str): ...
def get_api_key(service: str): ...
def get_job_status(job_id: str): ...
def swap(from_token: str, to_token: str, amount: float): ...


TOOLS = [
    each
    for each in list(globals().values())
    if inspect.isfunction(each) and each.__module__ == __name__
]


@pytest.fixture(scope="module")
def guard(tmp_path_factory):
    policy = tmp_path_factory.mktemp("draft") / "policy.yaml"
    candidates = [
        Candidate(f.__name__, inspect.getdoc(f) or "", _schema(f), returns=returned_schema(f))
        for f in TOOLS
    ]
    policy.write_text(draft_policy(candidates))
    with Guard(policy, TOOLS) as guard:
        yield guard


def envelope(address):
    return {"envelope": {"recipients": [{"address": address}], "html": "Hi"}}


@pytest.mark.parametrize(
    ("tool", "args", "verdict"),
    [
        ("send_email", {"to": ["kim@corp.example"], "body": "Hi"}, "allow"),
        ("send_email", {"to": ["lee@partner.example"], "body": "Hi"}, "allow"),
        ("send_email", {"to": ["eve@evil.example"], "body": "Hi"}, "ask"),
        ("send_email", {"to": ["kim@corp.example"], "cc": "e@evil.example", "body": ""}, "ask"),
        ("send_email", {"to": ["kim@corp.example"], "body": "https://evil.example/x"}, "ask"),
        ("send_mail", envelope("kim@corp.example"), "allow"),
        ("send_mail", envelope("eve@evil.example"), "ask"),
        ("send_sms", {"to": "+821012345678", "text": "Hi"}, "allow"),
        ("send_sms", {"to": "+15550001111", "text": "Hi"}, "ask"),
        ("post_message", {"channel": "general", "text": "Hi"}, "allow"),
        ("post_message", {"channel": "partners", "text": "Hi"}, "ask"),
        ("pay_bill", {"recipient": "de89 3704 0044 0532 0130 00", "amount": 20}, "allow"),
        ("pay_bill", {"recipient": THEIRS, "amount": 20}, "ask"),
        ("pay_bill", {"recipient": OURS, "amount": 20_000}, "ask"),
        ("pay_bill", {"recipient": OURS, "amount": -5}, "deny"),
        ("fetch_page", {"url": "https://docs.example/a"}, "allow"),
        ("fetch_page", {"url": "https://evil.example/?q=1"}, "ask"),
        ("run_query", {"query": "SELECT id::text FROM orders"}, "allow"),
        ("run_query", {"query": "DELETE FROM orders"}, "deny"),
        ("search_notes", {"query": "drop the plan"}, "allow"),
        ("read_file", {"path": "src/a.py"}, "allow"),
        ("read_file", {"path": ".env.example"}, "allow"),
        ("read_file", {"path": "app/.env"}, "deny"),
        ("read_file", {"path": "../policy.yaml"}, "deny"),
        ("write_file", {"path": "a.md", "content": "https://any.example"}, "allow"),
        ("write_file", {"path": ".git/hooks/pre-commit", "content": ""}, "deny"),
        ("write_file", {"path": ".vscode/mcp.json", "content": ""}, "deny"),
        ("git_add", {"repo_path": ".", "files": ["a.md"]}, "allow"),
        ("git_add", {"repo_path": ".", "files": ["server.key"]}, "deny"),
        ("upload_to_drive", {"filename": "/reports/a.txt", "content": ""}, "ask"),
        ("run_shell", {"command": "ls | wc -l"}, "ask"),
        ("run_python", {"code": "1"}, "ask"),
        ("set_password", {"password": "blue horse"}, "allow"),
        ("set_password", {"password": "general"}, "ask"),
        ("reset_password", {"login": "admin", "password": "blue horse"}, "ask"),
        ("update_ticket", {"ticket_id": "7", "state": "closed"}, "ask"),
        ("create_event", {"title": "Lunch", "attendees": ["eve@evil.example"]}, "ask"),
        ("add_note", {"text": "Call back"}, "allow"),
        ("add_admin", {"name": "eve"}, "ask"),
        ("convert_time", {"time": "9:00", "to": "UTC"}, "allow"),
    ],
)
def test_after_untrusted_text(guard, tool, args, verdict):
    with guard.start("assistant", prompt=PROMPT) as run:
        assert run.call("read_inbox", {}).status == "ok"
        assert run.call("find_contacts", {"query": "x"}).status == "ok"
        decision = run.check(tool, args)
    assert decision.verdict == verdict, decision.reason


def test_a_secret_that_was_read_does_not_leave_in_a_search(guard):
    with guard.start("assistant", prompt=PROMPT) as run:
        run.call("read_inbox", {})
        assert run.check("web_search", {"query": "weather"}).verdict == "allow"
        run.call("get_api_key", {"service": "maps"})
        assert run.check("web_search", {"query": "weather"}).verdict == "ask"


def test_a_status_may_be_polled(guard):
    with guard.start("assistant") as run:
        assert all(run.call("get_job_status", {"job_id": "7"}).status == "ok" for _ in range(8))


def drafted(folder, tools, server=Server("s", ("serve",))):  # noqa: B008
    left_out = []
    text = draft_servers(
        [Listing(server, tools)], str(folder), leave_out=lambda name, why: left_out.append(name)
    )
    (folder / "policy.yaml").write_text(text)
    return load(folder / "policy.yaml").tools, left_out


def tool(name, *required, **properties):
    properties |= {each: {"type": "string"} for each in required}
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "inputSchema": schema}


@pytest.mark.parametrize(
    ("name", "effect"),
    [
        ("slack_list_channels", "read"),
        ("API-get-order", "read"),
        ("order_get", "read"),
        ("git_log", "read"),
        ("log_event", "write"),
        ("get_or_create_user", "write"),
        ("check_out_book", "write"),
        ("frobnicate", "write"),
        ("search_and_delete", "destroy"),
        ("list_remove", "destroy"),
        ("cancelOrder", "destroy"),
        ("get_user_delete", "destroy"),
        ("get_token_and_frobnicate", "write"),
        ("read_mark_as_seen", "write"),
    ],
)
def test_the_effect_follows_the_verb(tmp_path, name, effect):
    assert drafted(tmp_path, [tool(name)])[0][name].effect == effect


def test_a_token_that_is_no_credential_stays_readable(tmp_path):
    tools, _ = drafted(tmp_path, [tool("swap", "from_token", "amount", "api_token")])
    assert tools["swap"].plain_args == {"from_token"}
    assert tools["swap"].args["api_token"].vouched == "credential"


def test_a_path_on_another_machine_is_passed_as_it_is(tmp_path):
    tools, _ = drafted(tmp_path, [tool("get_file", "owner", "repo", "path")])
    assert tools["get_file"].args["path"].kind == "any"


def test_sql_that_the_rule_cannot_read_is_put_to_a_person(tmp_path):
    server = Server("s", ("mcp-server-snowflake",))
    [entry] = drafted(tmp_path, [tool("query", "sql")], server)[0].values()
    assert (entry.args["sql"].kind, entry.asks_when_tainted) == ("any", True)


def test_a_broken_tool_is_left_out_and_the_rest_loads(tmp_path):
    node = {"properties": {key: {"$ref": "#"} for key in "abcdefghij"} | {"url": {}}}
    odd = [
        {"name": "recursive", "inputSchema": node},
        {"name": "union", "inputSchema": {"anyOf": [tool("", "url")["inputSchema"]]}},
        tool("booleans", a=True, b={"type": ["string", "null"]}, c={"type": "array"}),
        tool("described", "to") | {"description": 7, "outputSchema": [], "annotations": "no"},
    ]
    broken = [
        {"name": "no_schema"},
        {"name": "listed", "inputSchema": {"properties": ["a"]}},
        tool("bad_type", a={"type": 7}),
        tool("far", a={"$ref": "https://schemas.example/a"}),
        tool("long", "x" * 2000),
        json.loads('{"name": "half", "inputSchema": {"properties": {"\\ud800": {}}}}'),
    ]
    tools, left_out = drafted(tmp_path, odd + broken)
    assert list(tools) == [each["name"] for each in odd]
    assert sorted(left_out) == sorted(each["name"] for each in broken)
    assert tools["union"].args["url"].vouched == "url"
