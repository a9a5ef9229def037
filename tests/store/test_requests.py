from datetime import timedelta

import pytest
from support.forks import together
from support.store import let_time_pass, rows_in

from bitjang._base.errors import ApprovalError, Unavailable


def ask(store, fingerprint="f", run="r", args=None):
    with store.transaction(None) as shared:
        return shared.request_approval(
            fingerprint, run=run, agent="a", tool="t", args=args or {}, reason="why", lasts=600
        )


def decide(store, id, approve=True, by="kim", record=lambda approval: None):
    return store.decide(id, approve=approve, by=by, record=record)


def use(store, id):
    with store.transaction(None) as shared:
        return shared.use_approval(id, "call")


def test_the_same_call_gets_the_same_request_and_the_list_is_oldest_first(store):
    first = ask(store, run="r\0\ud800", args={"to": "김\0\udfff"})
    second = ask(store, "g")
    assert ask(store, run="r\0\ud800") == first
    assert store.approvals() == [first, second]
    assert (first.run, first.args, first.state) == ("r\0\ud800", {"to": "김\0\udfff"}, "pending")
    assert abs(first.expires - first.created - timedelta(seconds=600)) < timedelta(seconds=0.01)


def test_finding_a_request_makes_none(store):
    def find():
        with store.transaction(None) as shared:
            return shared.find_approval("f")

    assert (find(), store.approvals()) == (None, [])
    assert ask(store) == find()


def test_an_approval_is_recorded_and_used_once(store):
    id, records = ask(store).id, []
    assert not use(store, id)
    approval = decide(store, id, record=records.append)
    assert (approval.state, approval.by, records) == ("approved", "kim", [approval])
    assert (store.approvals(), ask(store)) == ([], approval)
    assert [use(store, id), use(store, id)] == [True, False]
    assert ask(store).id != id


def test_a_restored_approval_can_be_used_but_a_rejection_cannot_be_restored(store):
    approved, rejected = ask(store).id, ask(store, "g").id
    decide(store, approved)
    decide(store, rejected, approve=False)
    use(store, approved)
    with store.transaction(None) as shared:
        shared.restore_approval(approved, "call")
        shared.restore_approval(rejected, "call")
    assert (use(store, approved), use(store, rejected)) == (True, False)
    assert ask(store, "g").state == "rejected"


def test_a_decision_that_cannot_be_made_says_why(store, location):
    decided, late = ask(store).id, ask(store, "g").id
    decide(store, decided, approve=False)
    with pytest.raises(ApprovalError, match="already decided: rejected by kim"):
        decide(store, decided, by="lee")
    with pytest.raises(ApprovalError, match="unknown"):
        decide(store, "no\0such")
    let_time_pass(location, 601)
    with pytest.raises(ApprovalError, match="expired"):
        decide(store, late)


def test_an_approval_expires_unused(store, location):
    id = decide(store, ask(store).id).id
    ask(store, "g")
    let_time_pass(location, 601)
    assert (use(store, id), store.approvals()) == (False, [])
    assert ask(store).state == "pending"


def test_nothing_is_decided_if_it_cannot_be_recorded(store):
    def fail(approval):
        raise Unavailable("the audit is full")

    request = ask(store)
    with pytest.raises(Unavailable, match="the audit is full"):
        decide(store, request.id, record=fail)
    assert store.approvals() == [request]


def test_a_run_has_at_most_100_pending(store):
    requests = [ask(store, str(n)) for n in range(100)]
    assert (ask(store, "one more"), ask(store, "0")) == (None, requests[0])
    assert ask(store, "another run's", run="other")
    decide(store, requests[0].id)
    assert ask(store, "one more")


def test_racing_processes_make_one_request_one_decision_and_one_use(store):
    (id,) = set(together(8, lambda _: ask(store).id))

    def approve(index):
        try:
            return decide(store, id, by=str(index)).by
        except ApprovalError:
            return None

    assert [by for by in together(8, approve) if by] == [ask(store).by]
    assert sum(together(8, lambda _: use(store, id))) == 1


def test_old_requests_are_swept(store, connect, location):
    ask(store)
    let_time_pass(location, 600 + 3601)
    ask(connect(location), "g")
    assert rows_in(location, "approvals") == 1
