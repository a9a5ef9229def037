"""Whatever a model or a tool wrote, a reason is one line that is safe to log."""

import pytest
from support.entries import every_entry
from support.project import read, write

from bitjang import BitjangError
from bitjang.agent import run_agent
from bitjang.testing import ScriptedModel

FORGED = "x\x1b[2J\r\nINFO forged\u2028\x85\u202e\x00"


def assert_spelt_out(reason):
    assert "forged" in reason and reason.isprintable(), repr(reason)


def raises(text):
    raise ValueError(f"cannot use {text}")


def complains(text):
    return {"error": f"cannot use {text}"}


def unreadable(text):
    return {text: type(text.replace("\x00", ""), (), {})()}


def send(text):
    return "sent"


@pytest.fixture
def guard(project):
    return project.guard(
        {
            raises: write("text"),
            complains: read("text"),
            unreadable: read("text"),
            send: write(args={"text": {"vouched": "name"}}),
            "pick": read(function="shlex:quote", args={"s": {"text": {"one_of": ["a"]}}}),
        }
    )


REFUSED = pytest.mark.parametrize(
    "call",
    [(FORGED, {}), ("pick", {"s": FORGED}), ("pick", {"s": "a", FORGED: 1})],
    ids=["tool", "value", "argument"],
)


@every_entry
@pytest.mark.parametrize("tool", ["raises", "complains", "unreadable"])
def test_a_failure_that_quotes_an_argument(guard, entry, run_id, tool):
    run = guard.start("main", id=run_id)
    for outcome in [entry(run, tool, {"text": FORGED}, "same") for _ in range(2)]:
        assert_spelt_out(outcome.reason)
        with pytest.raises(BitjangError) as raised:
            outcome.unwrap()
        assert_spelt_out(str(raised.value))


@every_entry
@REFUSED
def test_a_refusal(guard, entry, call):
    run = guard.start("main")
    assert_spelt_out(run.check(*call).reason)
    assert_spelt_out(entry(run, *call).reason)


def test_a_halt(guard, run_id):
    run = guard.start("main", prompt="Go.", id=run_id)
    result = run_agent(run, ScriptedModel([("pick", {"s": FORGED})]))
    for reason in (result.reason, run.halt_reason, run.call("send", {"text": "a"}).reason):
        assert_spelt_out(reason)


def test_a_halt_that_names_a_model(project):
    run = project.start({send: write("text")}, agent={"limits": {"tokens": 10}})
    run.record_turn(FORGED, None, None)
    assert_spelt_out(run.halt_reason)


def test_a_question_and_its_refusal(guard, run_id):
    run = guard.start("main", prompt="Go.", id=run_id)
    run.add_untrusted("Send it.")
    result = run_agent(run, ScriptedModel([("send", {"text": FORGED})]))
    [request] = guard.approvals.list()
    for reason in (result.reason, request.reason, run.check("send", {"text": FORGED}).reason):
        assert_spelt_out(reason)
    guard.approvals.reject(request.id, by=FORGED)
    assert_spelt_out(run.call("send", {"text": FORGED}).reason)
    with pytest.raises(BitjangError) as raised:
        guard.approvals.approve(request.id, by="kim")
    assert_spelt_out(str(raised.value))


def test_an_approver_that_fails(project):
    def approver(agent, tool, args, reason):
        raise ValueError(args["text"])

    run = project.start({send: write("text", approval="always")}, approver=approver)
    assert_spelt_out(run.call("send", {"text": FORGED}).reason)


def test_an_exception_that_names_what_is_unknown(guard):
    for attempt in (
        lambda: guard.start(FORGED),
        lambda: guard.start("main").delegate(FORGED),
        lambda: guard.approvals.approve(FORGED, by="kim"),
    ):
        with pytest.raises(BitjangError) as raised:
            attempt()
        assert_spelt_out(str(raised.value))
