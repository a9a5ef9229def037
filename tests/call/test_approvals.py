import asyncio
import threading
import time

import pytest
from support.clock import Clock
from support.processes import eventually
from support.project import read, statuses, write

from bitjang import ApprovalError


class Mailer:
    def __init__(self):
        self.sent = []

    def send(self, to, n: int = 0):
        self.sent.append(to)


@pytest.fixture
def mailer():
    return Mailer()


ALWAYS = write("to", approval="always")


@pytest.mark.parametrize(
    ("answer", "status"), [(True, "ok"), (False, "denied"), ("yes", "denied"), (1, "denied")]
)
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_only_true_approves(project, driver, mailer, answer, status, kind):
    asked = []

    def approver(*question):
        asked.append(question)
        return answer

    async def async_approver(*question):
        return approver(*question)

    run = project.start(
        {mailer.send: ALWAYS}, approver=approver if kind == "sync" else async_approver
    )
    assert driver.call(run, "send", {"to": "a"}).status == status
    assert len(mailer.sent) == (status == "ok") and not run.halted
    [(agent, tool, args, reason)] = asked
    assert (agent, tool, args) == ("main", "send", {"to": "a"}) and "always" in reason


def test_an_approver_that_fails_approves_nothing(project, mailer):
    outcome = project.start({mailer.send: ALWAYS}, approver=lambda *_: 1 / 0).call(
        "send", {"to": "a"}
    )
    assert (outcome.status, outcome.ran, mailer.sent) == ("error", "no", [])
    with pytest.raises(TypeError, match="agent, tool, args, reason"):
        project.guard({mailer.send: ALWAYS}, approver=lambda request: True)


def test_waiting_counts_against_neither_timeout_nor_duration(project, mailer, monkeypatch):
    clock = Clock(monkeypatch)

    def slow(*question):
        clock.advance(1.2)
        time.sleep(1.2)  # A tool's timeout goes by the real clock.
        return True

    tools = {mailer.send: ALWAYS | {"timeout": "1s"}}
    run = project.start(tools, approver=slow, agent={"limits": {"duration": "1s"}})
    assert run.call("send", {"to": "a"}).status == "ok"


def test_no_answer_expires_and_is_no_refusal(project, mailer, monkeypatch):
    clock = Clock(monkeypatch)
    answered = threading.Event()
    guard = project.guard(
        {mailer.send: ALWAYS},
        approver=lambda *_: answered.wait(),
        top={"approval_expires": "200ms"},
    )
    outcome = guard.start("main").call("send", {"to": "a"})
    answered.set()
    assert outcome.status == "pending" and "expired" in outcome.reason
    clock.advance(0.3)
    with pytest.raises(ApprovalError, match="expired"):
        guard.approvals.approve(outcome.approval_id, by="late")
    assert mailer.sent == [] and guard.approvals.list() == []


def test_a_stored_approval_is_for_those_arguments_in_that_run_once(project, mailer, run_id):
    guard = project.guard({mailer.send: ALWAYS})
    run = guard.start("main", id=run_id)
    first, again = (run.call("send", {"to": "a"}, call_id="c") for _ in range(2))
    [request] = guard.approvals.list()
    assert first.approval_id == again.approval_id == request.id and request.args == {"to": "a"}
    guard.approvals.approve(request.id, by="ops")
    assert run.call("send", {"to": "b"}).status == "pending"
    assert guard.start("main").call("send", {"to": "a"}).status == "pending"
    assert statuses(run.call("send", {"to": "a"}, call_id=id) for id in "ccd") == [
        "ok",
        "ok",
        "pending",
    ]
    assert mailer.sent == ["a"]
    assert project.records("intent")[0]["approval"] == {"id": request.id, "by": "ops"}


def test_a_rejection_denies_without_halting(project, mailer):
    guard = project.guard({mailer.send: ALWAYS})
    run = guard.start("main")
    guard.approvals.reject(run.call("send", {"to": "a"}).approval_id, by="ops")
    outcome = run.call("send", {"to": "a"})
    assert outcome.status == "denied" and "ops" in outcome.reason and not run.halted


def test_an_approval_vouches_for_the_rest_of_the_run_but_ask_above_asks_again(project, mailer):
    reasons = []
    entry = write(args={"to": {"vouched": "email"}, "n": {"number": {"ask_above": 10}}})
    run = project.start({mailer.send: entry}, approver=lambda *q: not reasons.append(q[3]))
    run.add_untrusted("a page")
    for n in (1, 2, 11, 12):
        assert run.call("send", {"to": "a@b.example", "n": n}).status == "ok"
    assert len(reasons) == 3 and "rest of the run" in reasons[0]


def test_a_call_is_admitted_again_after_the_wait(project, mailer):
    def approver(*question):
        run.call("unlisted", {})
        return True

    run = project.start({mailer.send: ALWAYS}, approver=approver)
    assert run.call("send", {"to": "a"}).status == "halted" and mailer.sent == []


def test_a_path_is_checked_again_after_the_wait(project):
    def load(path):
        return path

    def approver(*question):
        (project.folder / "docs/a").symlink_to(project.file("secret"))
        return True

    project.file("docs/other")
    entry = read(args={"path": {"path": {"under": ["docs"]}}}, approval="always")
    assert (
        project.start({load: entry}, approver=approver).call("load", {"path": "a"}).status
        == "denied"
    )


def test_an_approval_is_kept_when_the_rate_refuses(project, mailer, monkeypatch):
    clock = Clock(monkeypatch)
    guard = project.guard({mailer.send: ALWAYS | {"rate": "1/second"}})
    run = guard.start("main")
    for to in "ab":
        guard.approvals.approve(run.call("send", {"to": to}).approval_id, by="ops")
    assert statuses(run.call("send", {"to": to}) for to in "ab") == ["ok", "limited"]
    clock.advance(1.1)
    assert run.call("send", {"to": "b"}).status == "ok" and mailer.sent == ["a", "b"]


def test_a_cancelled_wait_is_recorded_as_not_run(project, mailer):
    async def never(*question):
        await asyncio.sleep(600)

    run = project.start({mailer.send: ALWAYS}, approver=never)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(run.acall("send", {"to": "a"}), 0.3))
    assert [(r["cause"], r["ran"]) for r in project.records()] == [("cancelled", "no")]


def test_other_calls_of_the_batch_do_not_make_the_wait_count(project, mailer, monkeypatch):
    clock = Clock(monkeypatch)
    asked = threading.Event()

    def look():
        assert asked.wait(20)
        clock.advance(0.1)

    def slow(*question):
        asked.set()
        eventually(project.records)  # The other call has ended.
        clock.advance(1.5)
        return True

    tools = {mailer.send: read("to", approval="always"), look: read()}
    run = project.start(tools, approver=slow, agent={"limits": {"duration": "1s"}})
    assert statuses(run.call_batch([("send", {"to": "a"}), ("look", {})])) == ["ok", "ok"]
