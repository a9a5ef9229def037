"""A secret argument that the model cannot see comes out nowhere."""

import json
from urllib.parse import quote

import pytest
from support.entries import every_entry
from support.project import read, write

from bitjang.agent import run_agent
from bitjang.testing import ScriptedModel

# It has neither a known shape nor a telling name, so only `secret_args` marks it.
KEY = "plum/Tiger 7431+quay"
HIDDEN = {"args": {"pass_phrase": {"value": "$key"}}, "secret_args": ["pass_phrase"]}
BIND = {"key": KEY}


def assert_hidden(*texts):
    for text in map(str, texts):
        assert "Tiger" not in text and "7431" not in text, text


def assert_not_on_disk(project):
    files = list(project.store.parent.iterdir())
    assert project.audit in files
    assert [file.name for file in files if b"Tiger" in file.read_bytes()] == []


def raises(pass_phrase):
    raise ConnectionError(f"no answer from https://maps.example/v1?p={quote(pass_phrase)}")


def complains(pass_phrase):
    return {"error": f"{pass_phrase!r} has expired"}


def echoes(pass_phrase):
    return {"request": {"p": pass_phrase}}


every_leak = pytest.mark.parametrize("tool", [raises, complains, echoes])


@every_entry
@every_leak
def test_a_tool_that_quotes_its_secret_shows_it_to_nobody(project, entry, run_id, tool):
    run = project.start({tool: write(**HIDDEN)}, bind=BIND, id=run_id)
    for outcome in [entry(run, tool.__name__, {}, "same") for _ in range(2)]:
        assert outcome.ran != "no" and "[masked]" in outcome.text
        assert_hidden(outcome.text, outcome.reason, repr(outcome))
    assert_not_on_disk(project)


@every_leak
def test_the_loop_sends_no_secret_to_the_model(project, run_id, tool):
    run = project.start({tool: write(**HIDDEN)}, prompt="Go.", bind=BIND, id=run_id)
    model = ScriptedModel([(tool.__name__, {}), "Done."])
    result = run_agent(run, model)
    assert "[masked]" in json.dumps(result.history)
    assert_hidden(model.requests, result.history, result.reason)
    assert_not_on_disk(project)


@every_entry
def test_a_request_for_approval_holds_no_secret_but_the_tool_gets_it(project, entry, run_id):
    def pay(order, pass_phrase):
        received.append(pass_phrase)

    received = []
    guard = project.guard({pay: write("order", approval="always", **HIDDEN)})
    run = guard.start("main", bind=BIND, id=run_id)
    pending = entry(run, "pay", {"order": 1})
    [request] = guard.approvals.list()
    decided = guard.approvals.approve(request.id, by="kim")
    assert request.args["order"] == 1
    assert_hidden(pending.text, pending.reason, request.args, request.reason, decided.args)
    assert (entry(run, "pay", {"order": 1}).status, received) == ("ok", [KEY])
    assert_not_on_disk(project)


@every_entry
def test_an_approver_sees_no_secret_but_the_tool_gets_it(project, entry):
    def pay(order, pass_phrase):
        received.append(pass_phrase)

    def approver(agent, tool, args, reason):
        asked.append((args, reason))
        return True

    received, asked = [], []
    tools = {pay: write("order", approval="always", **HIDDEN)}
    run = project.start(tools, bind=BIND, approver=approver)
    assert (entry(run, "pay", {"order": 1}).status, received) == ("ok", [KEY])
    assert asked[0][0]["order"] == 1
    assert_hidden(asked)


@every_entry
@pytest.mark.parametrize("fails", [False, True], ids=["result", "exception"])
def test_another_tool_cannot_show_the_secret(project, entry, run_id, fails):
    def read_log():
        if fails:
            raise ValueError(f"bad line: GET /v1?p={KEY}")
        return f"GET /v1?p={KEY} 200"

    run = project.start({echoes: read(**HIDDEN), read_log: write()}, bind=BIND, id=run_id)
    outcome = entry(run, "read_log", {}, "a")
    assert "GET /v1" in outcome.text
    assert_hidden(outcome.text, outcome.reason)
    assert_not_on_disk(project)


def test_a_secret_that_the_cap_cuts_in_two_is_masked_first(project):
    def dump(pass_phrase):
        return f"{pass_phrase} " * 2_000

    for size in range(1_000, 1_000 + len(KEY), 3):
        run = project.start({dump: read(max_output=f"{size}B", **HIDDEN)}, bind=BIND)
        assert_hidden(run.call("dump", {}).text)


def test_a_secret_in_the_policy_or_in_a_field_is_masked_too(project):
    def login(account):
        raise ValueError(f"refused: {account}")

    fields = {"user": "any", "pass_phrase": {"value": KEY}}
    tool = write(args={"account": {"fields": fields}}, secret_args=["pass_phrase"])
    outcome = project.start({login: tool}, id="r").call("login", {"account": {"user": "kim"}})
    assert "kim" in outcome.text
    assert_hidden(outcome.text, outcome.reason)
    assert_not_on_disk(project)


def test_the_application_still_gets_the_tools_own_value(project):
    outcome = project.start({echoes: read(**HIDDEN)}, bind=BIND).call("echoes", {})
    assert outcome.value == {"request": {"p": KEY}}
