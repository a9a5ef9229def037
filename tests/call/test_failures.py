import dataclasses
import threading
import urllib.error
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr
from support.project import inside, read, statuses, write

from bitjang import CallFailed, Denied, Guard, ToolError


def failing(*errors):
    """A tool that raises each of `errors` in turn, and then returns how often it was called."""
    calls = []

    def tool(items: list = ()):
        calls.append(list(items))
        if isinstance(items, list):
            items.append("changed")
        if len(calls) <= len(errors):
            raise errors[len(calls) - 1]
        return len(calls)

    return tool, calls


def http(status):
    return urllib.error.HTTPError("http://127.0.0.1/", status, "", None, None)


@pytest.mark.parametrize("error", [ConnectionError(), RuntimeError(), http(503), http(429)])
def test_a_read_is_retried_with_the_same_arguments(project, driver, error):
    tool, calls = failing(error, error)
    assert driver.call(project.start({tool: read("items")}), "tool", {"items": [1]}).value == 3
    assert calls == [[1]] * 3
    assert [record["attempts"] for record in project.records()] == [3]


@pytest.mark.parametrize(
    "error", [ValueError("x"), ToolError("x"), Denied("x"), FileNotFoundError(), http(404)]
)
def test_a_permanent_error_is_not_retried(project, error):
    tool, calls = failing(error)
    outcome = project.start({tool: read()}).call("tool", {})
    assert (outcome.status, outcome.ran, len(calls)) == ("error", "yes", 1)
    assert type(error).__name__ in inside(outcome)
    assert "Do not retry" in outcome.text.partition("</tool_output>")[2]


def test_a_write_is_retried_only_if_idempotent(project):
    tool, calls = failing(ConnectionError())
    outcome = project.start({tool: write()}).call("tool", {})
    assert (outcome.status, outcome.ran, len(calls)) == ("error", "maybe", 1)
    tool, _ = failing(ConnectionError())
    assert project.start({tool: write(idempotent=True, retries=1)}).call("tool", {}).value == 2


def test_each_attempt_takes_a_slot_of_the_rate(project):
    tool, calls = failing(*[ConnectionError()] * 9)
    assert project.start({tool: read(rate="2/hour")}).call("tool", {}).status == "error"
    assert len(calls) == 2


def test_a_violation_ends_retries(project):
    calls = []

    def flaky():
        calls.append(run.call("unlisted", {}).status)
        raise ConnectionError

    run = project.start({flaky: read()})
    assert run.call("flaky", {}).status == "error"
    assert calls == ["denied"]


@pytest.mark.parametrize(
    ("value", "result", "status"),
    [
        ({"error": "no such order"}, {}, "error"),
        ({"error": None, "rows": []}, {}, "ok"),
        ({"error": 0.3}, {"error_key": None}, "ok"),
        ({"fault": "x"}, {"error_key": "fault"}, "error"),
    ],
)
def test_a_returned_error_is_final(project, value, result, status):
    calls = []

    def tool():
        calls.append(1)
        return value

    outcome = project.start({tool: read(result=result)}).call("tool", {})
    assert (outcome.status, outcome.ran, calls) == (status, "yes", [1])
    assert outcome.value is value and inside(outcome) == value
    assert ("Do not retry" in outcome.text) == (status == "error")


def test_a_result_that_is_not_json_is_an_error_that_ran(project):
    def tool():
        return threading.Lock()

    outcome = project.start({tool: write()}).call("tool", {})
    assert (outcome.status, outcome.ran) == ("error", "yes")


class Bank:
    def __init__(self):
        self.refunds = []
        self.stall = True

    def refund(self, order: str, key: str = ""):
        self.refunds.append(order)
        if self.stall:
            self.stall = False
            raise ConnectionError
        return len(self.refunds)


def test_a_write_of_unknown_effect_holds_the_next(project, run_id):
    bank = Bank()
    run = project.start({bank.refund: write("order", "key")}, id=run_id)
    assert run.call("refund", {"order": "A1", "key": "k1"}, call_id="1").ran == "maybe"
    again = [run.call("refund", {"order": o, "key": "k2"}, call_id="2") for o in ("A1", "A2")]
    assert statuses(again) == ["pending"] * 2
    assert bank.refunds == ["A1"]


def test_identity_tells_one_write_from_another(project, run_id):
    bank = Bank()
    guard = project.guard({bank.refund: write("order", "key", identity=["order"])})
    run = guard.start("main", id=run_id)
    run.call("refund", {"order": "A1", "key": "k1"})
    assert run.call("refund", {"order": "A2", "key": "k2"}).status == "ok"
    held = run.call("refund", {"order": "A1", "key": "k3"})
    assert held.status == "pending" and bank.refunds == ["A1", "A2"]
    guard.approvals.approve(held.approval_id, by="ops")
    assert run.call("refund", {"order": "A1", "key": "k3"}).status == "ok"
    assert run.call("refund", {"order": "A1", "key": "k4"}).status == "ok"


def test_a_replayed_call_id_gets_the_same_outcome(project, run_id):
    bank = Bank()
    bank.stall = False
    run = project.start({bank.refund: write("order")}, id=run_id)
    first, again = (run.call("refund", {"order": "A1"}, call_id="c") for _ in range(2))
    assert first == again and again.unwrap() == 1
    assert run.call("refund", {"order": "A2"}, call_id="c").value == 2
    assert run.call("refund", {"order": "A1"}, call_id="d").value == 3
    assert [record.get("replayed") for record in project.records()] == [None, True, None, None]


def test_a_replay_from_the_store_has_text_but_no_value(project):
    bank = Bank()
    bank.stall = False
    first = project.start({bank.refund: write("order")}, id="r").call(
        "refund", {"order": "A1"}, call_id="c"
    )
    with Guard(project.policy, [bank.refund]) as guard:
        again = guard.start("main", id="r").call("refund", {"order": "A1"}, call_id="c")
    assert (again.status, again.text, bank.refunds) == ("ok", first.text, ["A1"])
    with pytest.raises(CallFailed, match="store"):
        again.unwrap()


def test_a_write_cut_short_by_a_crash_is_never_repeated(project):
    bank = Bank()
    guard = project.guard({bank.refund: write("order")})
    code = """
        import time
        from bitjang import Guard
        def refund(order):
            print("paid")
            time.sleep(600)
        run = Guard("policy.yaml", [refund]).start("main", id="r")
        run.call("refund", {"order": "A1"}, call_id="c")
    """
    process = project.spawn(code)
    assert process.stdout.readline() == "paid\n"
    run = guard.start("main", id="r")
    assert run.check("refund", {"order": "A2"}).verdict == "allow", "it is merely in flight"
    process.kill()
    process.wait()
    assert run.call("refund", {"order": "A1"}, call_id="c").ran == "maybe"
    assert run.call("refund", {"order": "A1"}, call_id="d").status == "pending"
    assert bank.refunds == []


def test_intent_is_on_the_trail_before_the_tool_starts(project):
    def peek():
        return [record["event"] for record in project.records(None)]

    assert project.start({peek: write()}).call("peek", {}).value == ["intent"]


def test_a_secret_is_masked_in_every_record_of_the_run(project):
    def login(pin: str):
        pass

    entry = write(args={"pin": {"text": {"max_length": 4}}}, secret_args=["pin"])
    run = project.start({login: entry})
    assert statuses(run.call("login", {"pin": pin}) for pin in ("hunter22", "1")) == [
        "denied",
        "halted",
    ]
    assert "hunter22" not in project.audit.read_text()


@pytest.mark.parametrize(
    "how", [{"dry_run": True}, {"environment": "Staging"}, {"top": {"environment": "staging"}}]
)
def test_a_dry_run_checks_and_records_but_runs_and_asks_nothing(project, how):
    ran = []

    def send(to):
        ran.append(to)

    def look():
        return 1

    entry = write(args={"to": {"text": {"one_of": ["a"]}}}, approval="always", dry_run_result=[7])
    run = project.start({send: entry, look: read()}, approver=lambda *_: ran.append("asked"), **how)
    outcome = run.call("send", {"to": "a"})
    assert (outcome.status, outcome.ran, outcome.unwrap(), inside(outcome)) == (
        "dry_run",
        "no",
        [7],
        [7],
    )
    assert run.call("look", {}).status == "ok"
    assert run.call("send", {"to": "b"}).status == "denied"
    assert ran == []
    assert [record["tainted"] for record in project.records()] == [False, False, True]


def test_nothing_switches_staging_off(project, monkeypatch):
    monkeypatch.setenv("BITJANG_ENV", "STAGING")
    bank = Bank()
    run = project.start({bank.refund: write("order")}, environment="production", dry_run=False)
    assert run.call("refund", {"order": "A1"}).status == "dry_run"


class Refund(BaseModel):
    order: str
    key: UUID = Field(default_factory=uuid4)


@dataclasses.dataclass
class PlainRefund:
    order: str
    key: UUID = dataclasses.field(default_factory=uuid4)


@pytest.mark.parametrize("kind", [Refund, PlainRefund])
@pytest.mark.parametrize("rule", ["any", {"fields": {"order": "any"}}])
def test_a_generated_default_does_not_make_a_call_another(project, kind, rule):
    keys = []

    def refund(request: kind, trace: UUID = Field(default_factory=uuid4)):  # noqa: B008
        keys.append((str(request.key), str(trace)))
        if len(keys) == 1:
            raise ConnectionError

    entry = write("trace", args={"request": rule}, approval="always", idempotent=True, retries=1)
    guard = project.guard({refund: entry})
    run, args = guard.start("main"), {"request": {"order": "A1"}}
    seen = guard.approvals.approve(run.call("refund", args).approval_id, by="ops").args
    assert statuses(run.call("refund", args, call_id="c") for _ in range(2)) == ["ok", "ok"]
    assert keys == [(seen["request"]["key"], seen["trace"])] * 2


@pytest.mark.parametrize("kind", [Refund, PlainRefund])
def test_a_value_sent_in_place_of_a_generated_one_does(project, kind):
    def refund(request: kind):
        return request.key

    run = project.start({refund: write("request")})
    for key in (uuid4(), uuid4()):
        assert run.call("refund", {"request": {"order": "A", "key": key}}, call_id="c").value == key


def test_a_write_in_flight_holds_another_of_its_identity(project):
    def refund(order):
        return [run.call("refund", {"order": each}).status for each in "AB"] if order == "A" else 0

    run = project.start({refund: write("order", identity=["order"])})
    assert run.call("refund", {"order": "A"}).value == ["pending", "ok"]


def test_a_replay_tells_the_truth_after_a_halt(project):
    bank = Bank()
    run = project.start({bank.refund: write("order")})
    first = run.call("refund", {"order": "A1"}, call_id="c")
    run.call("rm", {})
    assert run.call("refund", {"order": "A1"}, call_id="c") == first


def test_bound_and_typed_secrets_are_masked_even_when_the_call_is_invalid(project):
    def connect(password: str, word: SecretStr, n: int):
        pass

    entry = write("word", "n", args={"password": {"value": "$db"}})
    run = project.start({connect: entry}, bind={"db": "zebra-crossing"})
    outcomes = [run.call("connect", {"word": "open-sesame", "n": n}) for n in (1, "five")]
    assert statuses(outcomes) == ["ok", "invalid"]
    assert "zebra" not in project.audit.read_text() and "sesame" not in project.audit.read_text()
