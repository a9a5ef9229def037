import pytest
from support.policies import tool, write

from bitjang._policyfile import load
from bitjang._review.lint import warnings

COMMAND = "args: {c: {command: {allow: [ls]}}}"
TRUSTED = "result: {trusted: true}"


def found(tmp_path, text):
    return warnings(load(write(tmp_path, text)))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (tool("args: {o: {fields: {p: {path: {under: [.], except: [a]}}}}}"), 5, "`except` covers"),
        (tool(COMMAND, "isolation: process"), 5, "admits any flag"),
        (tool("args: {to: any}", effect="write"), 2, "no constrained or vouched"),
        (tool("args: {to: {text: {max_length: 9}}}", effect="destroy"), 2, "no constrained"),
        (tool("result: {trusted: true, html: true}"), 5, "a web page"),
        (tool("args: {u: {url: {hosts: [a.example]}}}", TRUSTED), 6, "reads a URL"),
        (tool(TRUSTED).replace(" t:", " readInbox:"), 5, "name says"),
        (tool("args: {to: {vouched: emails}}"), 5, "a kind of your own"),
        ("mode: observe", 1, "observe mode"),
    ],
)
def test_a_weak_spot_is_named_with_its_line(tmp_path, text, line, words):
    (warning,) = found(tmp_path, text)
    assert warning.line == line
    assert words in warning.message


@pytest.mark.parametrize(
    "text",
    [
        tool(COMMAND, "isolation: sandbox"),
        tool(COMMAND, "server: s") + "servers: {s: {command: [x], sandbox: {}}}",
        tool("args: {q: any}"),
        tool(effect="write"),
        tool("args: {to: {vouched: email}, body: any}", effect="write"),
        tool("args: {o: {fields: {id: {text: {one_of: [a]}}}}}", effect="write"),
        tool("args: {to: any}", "approval: always", effect="write"),
        tool(TRUSTED).replace(" t:", " get_user_email:"),
    ],
)
def test_an_ordinary_entry_draws_no_warning(tmp_path, text):
    assert found(tmp_path, text) == []


TOOLS = """
x-read: &read {effect: read, timeout: 3s}
x-write: &write {effect: write, timeout: 3s}
x-to: &to {email: {domains: [corp.example]}}
tools:
  payroll: {<<: *read, result: {trusted: true, secret: true}}
  page: *read
  mail: {<<: *write, args: {to: *to, body: any}}
  marked_mail: {<<: *write, args: {to: *to, body: {outgoing: true}}}
  asking_mail: {<<: *write, approval: always, args: {to: *to, body: any}}
  search: {<<: *read, external: true, rate: 1/s, result: {trusted: true}, args: {q: any}}
agents:
"""
CLOSED = "returns: {type: boolean}"


@pytest.mark.parametrize(
    ("agents", "sender"),
    [
        ("a: {tools: [payroll, page, mail]}", "a"),
        ("a: {tools: [payroll, page, search]}", "a"),
        ("a: {tools: [payroll, mail], prompt: untrusted}", "a"),
        ("a: {tools: [payroll], delegates: [r, m]}, r: {tools: [page]}, m: {tools: [mail]}", "m"),
        (f"a: {{tools: [page, mail], delegates: [r]}}, r: {{tools: [payroll], {CLOSED}}}", "a"),
        (f"a: {{tools: [payroll], delegates: [r]}}, r: {{tools: [page, mail], {CLOSED}}}", "r"),
        (f"a: {{tools: [payroll, mail], delegates: [r]}}, r: {{tools: [page], {CLOSED}}}", None),
        ("a: {tools: [payroll, page, marked_mail, asking_mail], delegates: [a]}", None),
        ("a: {tools: [payroll, mail]}, b: {tools: [page, mail]}", None),
    ],
)
def test_a_way_for_a_secret_to_leave_is_found_through_delegates_too(tmp_path, agents, sender):
    senders = [each.message.split(".")[1] for each in found(tmp_path, f"{TOOLS}  {{{agents}}}")]
    assert senders == ([sender] if sender else [])
