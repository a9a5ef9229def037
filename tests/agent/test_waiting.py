"""The user goes on talking while a call waits for a person: neither of them is lost."""

import json

import pytest
from support.project import read, write
from support.providers import KINDS, Provider

from bitjang import Guard
from bitjang.agent import ModelError, run_agent
from bitjang.testing import ScriptedModel

REFUND = ("refund", {"order": "A1"})


class Desk:
    """An application that comes back to one run for each message."""

    def __init__(self, project, where="unnamed", with_history=True):
        self.project, self.where, self.with_history = project, where, with_history
        self.paid, self.history = [], None
        clerk = {"tools": ["refund"], "model": "anthropic:m", "limits": {"duration": "1m"}}
        self.guard = project.guard(
            {self.refund: write("order", approval="always"), self.look: read()},
            agents={"main": {"tools": ["refund", "look"], "delegates": ["clerk"]}, "clerk": clerk},
        )
        self.run = self.guard.start("main", id=None if where == "unnamed" else "r")

    def refund(self, order):
        self.paid.append(order)
        return f"receipt for {order}"

    def look(self):
        return "nothing new"

    def go_on(self, prompt, *turns, clerk=(), model=None):
        if self.where == "another guard":
            self.guard.close()
            guard = Guard(self.project.policy, [self.refund, self.look])
            self.guard = self.project.enter_context(guard)
        if self.where != "unnamed":
            self.run = self.guard.start("main", prompt=prompt, id="r")
        elif prompt:
            self.run.add_prompt(prompt)
        self.model, self.clerk = model or ScriptedModel(turns), ScriptedModel(clerk)
        history = self.history if self.with_history else None
        result = run_agent(self.run, self.model, history=history, models={"clerk": self.clerk})
        self.history = json.loads(json.dumps(result.history))
        return result

    def ask_then_chat(self):
        """Gives the id of a refund that has waited through one further message."""
        [id] = self.go_on("Refund A1.", REFUND).approval_ids
        chat = self.go_on("Any news?", "Not yet.")
        assert (chat.stop, chat.text, self.paid) == ("done", "Not yet.", [])
        return id

    def news(self):
        """What the model read, in its first request, since its own last turn."""
        messages = self.model.requests[0]["messages"]
        # A prompt with no history begins a new conversation, in which the model has had no turn.
        turns = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
        last = max(turns, default=-1)
        assert {message["role"] for message in messages[last + 1 :]} == {"user"}
        return json.dumps(messages[last + 1 :])


@pytest.fixture(params=[True, False], ids=["history", "no history"])
def with_history(request):
    return request.param


@pytest.fixture(params=["unnamed", "named", "another guard"])
def desk(project, request, with_history):
    return Desk(project, request.param, with_history)


@pytest.mark.parametrize("prompt", ["", "And now?"])
def test_an_approved_call_is_made_once_and_the_model_is_told(desk, prompt):
    id, before = desk.ask_then_chat(), desk.history
    desk.guard.approvals.approve(id, by="kim")
    result = desk.go_on(prompt, "Refunded.")
    assert (result.stop, result.text, result.approval_ids) == ("done", "Refunded.", ())
    assert ([outcome.status for outcome in result.outcomes], desk.paid) == (["ok"], ["A1"])
    assert json.dumps(result.outcomes[0].text)[1:-1] in desk.news() and prompt in desk.news()
    if desk.with_history or not prompt:
        assert result.history[: len(before)] == before
    later = desk.go_on("Thanks.", "You are welcome.")
    assert (later.outcomes, later.approval_ids, desk.paid) == ((), (), ["A1"])


def test_a_call_is_listed_until_it_is_decided(desk):
    id = desk.ask_then_chat()
    for number in range(6):
        result = desk.go_on(f"Still nothing ({number})?", ("look", {}), "No.")
        assert (result.stop, result.text, result.approval_ids) == ("done", "No.", (id,))
    assert [request.id for request in desk.guard.approvals.list()] == [id]


def test_resuming_with_nothing_new_does_not_ask_the_model(desk):
    id, before = desk.ask_then_chat(), desk.history
    for _ in range(6):
        result = desk.go_on("")
        assert (result.stop, result.approval_ids, result.history) == ("pending", (id,), before)
        assert (desk.model.requests, desk.paid) == ([], [])


def test_a_rejection_reaches_the_model_once(desk):
    desk.guard.approvals.reject(desk.ask_then_chat(), by="kim")
    result = desk.go_on("", "It was refused.")
    assert (result.text, result.approval_ids, desk.paid) == ("It was refused.", (), [])
    assert "a person refused" in desk.news()
    assert desk.go_on("Pity.", "Yes.").outcomes == ()


def test_of_two_waiting_calls_each_is_made_when_it_is_approved(desk):
    first, second = desk.go_on("Refund both.", [REFUND, ("refund", {"order": "A2"})]).approval_ids
    desk.go_on("Any news?", "Not yet.")
    desk.guard.approvals.approve(second, by="kim")
    assert (desk.go_on("", "One is done.").approval_ids, desk.paid) == ((first,), ["A2"])
    desk.guard.approvals.approve(first, by="kim")
    assert (desk.go_on("", "Both are done.").approval_ids, desk.paid) == ((), ["A2", "A1"])


@pytest.mark.parametrize("chat_again", [False, True])
def test_a_call_that_the_model_repeated_meanwhile_is_paid_once(desk, chat_again):
    [id] = desk.go_on("Refund A1.", REFUND).approval_ids
    assert desk.go_on("Any news?", REFUND).approval_ids == (id,)
    if chat_again:
        assert desk.go_on("Well?", "Not yet.").approval_ids == (id,)
    desk.guard.approvals.approve(id, by="kim")
    result = desk.go_on("", "Refunded.")
    assert (result.text, result.approval_ids, desk.paid) == ("Refunded.", (), ["A1"])
    assert "receipt for A1" in desk.news() and desk.guard.approvals.list() == []


def test_an_approval_that_the_models_own_repeat_spends_is_not_asked_for_again(desk):
    def approve_then_repeat(_):
        desk.guard.approvals.approve(id, by="kim")
        return REFUND

    [id] = desk.go_on("Refund A1.", REFUND).approval_ids
    assert desk.go_on("Any news?", approve_then_repeat, "Refunded.").approval_ids == ()
    assert desk.go_on("Thanks.", "You are welcome.").approval_ids == ()
    assert (desk.paid, desk.guard.approvals.list()) == (["A1"], [])


def test_a_call_that_the_application_made_itself_is_not_asked_for_again(desk):
    desk.guard.approvals.approve(desk.ask_then_chat(), by="kim")
    assert desk.run.call(*REFUND).status == "ok"
    assert desk.go_on("Thanks.", "You are welcome.").approval_ids == ()
    assert (desk.paid, desk.guard.approvals.list()) == (["A1"], [])


def test_the_outcome_is_not_lost_if_the_model_then_fails(desk):
    desk.guard.approvals.approve(desk.ask_then_chat(), by="kim")
    with pytest.raises(ModelError):
        desk.go_on("")
    assert (desk.go_on("", "Refunded.").text, desk.paid) == ("Refunded.", ["A1"])
    assert desk.news().count("receipt for A1") == 1


def test_a_halted_run_makes_no_approved_call(desk):
    id = desk.ask_then_chat()
    assert desk.go_on("Break out.", ("shell", {})).stop == "halted"
    desk.guard.approvals.approve(id, by="kim")
    assert (desk.go_on("").stop, desk.paid) == ("halted", [])


def test_a_sub_agents_approved_call_is_made(desk):
    task = ("delegate_to_clerk", {"task": "Refund A1."})
    [id] = desk.go_on("Have A1 refunded.", task, clerk=[REFUND]).approval_ids
    chat = desk.go_on("Any news?", "Not yet.")
    assert (chat.stop, chat.approval_ids) == ("done", (id,))
    assert (desk.go_on("").stop, desk.paid) == ("pending", [])
    desk.guard.approvals.approve(id, by="kim")
    result = desk.go_on("", "Refunded.", clerk=["The clerk is done."])
    assert (result.text, result.approval_ids, desk.paid) == ("Refunded.", (), ["A1"])
    assert "receipt for A1" in json.dumps(desk.clerk.requests)
    assert "The clerk is done." in desk.news()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("prompt", ["", "And now?"])
def test_a_provider_takes_the_history_that_tells_of_a_late_call(project, kind, prompt):
    desk = Desk(project)
    with Provider([REFUND, "Not yet.", "Refunded."]) as provider:
        [id] = desk.go_on("Refund A1.", model=provider.model(kind)).approval_ids
        desk.go_on("Any news?", model=provider.model(kind))
        desk.guard.approvals.approve(id, by="kim")
        result = desk.go_on(prompt, model=provider.model(kind))
    assert (result.text, desk.paid) == ("Refunded.", ["A1"])
    assert "receipt for A1" in json.dumps(provider.requests[-1]["messages"])


def test_the_same_words_sent_again_while_a_call_waits_are_a_new_message(desk):
    [id] = desk.go_on("Refund A1.", REFUND).approval_ids
    for times in (2, 3):
        result = desk.go_on("Refund A1.", "It is waiting.")
        assert (result.stop, result.text, result.approval_ids) == ("done", "It is waiting.", (id,))
        assert "Refund A1." in desk.news()
        if desk.with_history:
            assert result.history.count({"role": "user", "content": "Refund A1."}) == times


def test_words_that_the_loop_never_read_are_not_sent_twice(desk):
    desk.run.add_prompt("Refund A1.")
    result = desk.go_on("Refund A1.", "Which card?")
    assert result.history.count({"role": "user", "content": "Refund A1."}) == 1
