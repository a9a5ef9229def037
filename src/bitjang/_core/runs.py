"""What happens to a run besides its calls: it starts, is given prompts, delegates and answers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from secrets import token_hex
from typing import Any

from .._arguments.answers import admits_free_text, check_answer
from .._base.conversation import quotes_a_result, without_results
from .._base.errors import Denied
from .._base.identity import Attached, RunIdentity
from .._base.labels import labels_in
from .._base.outcome import Refusal, Status, quoted
from .._base.policy import Agent, Policy
from .._base.values import digest
from . import budgets, writes
from .state import RunState, State

MAX_DEPTH = 5


def attach(state: State, run: RunIdentity, rebind: bool = False) -> bool:
    """Starts the run, or resumes it. True if it now has other bound values than before.

    Raises ValueError if its id belongs to another run.
    """
    own, rebound = state.find(run), False
    if run.parent is None:
        if own is not None and own.agent != run.agent.name:
            raise ValueError(f"run {run.id!r} belongs to the agent {own.agent!r}")
        tree, bind = state.tree, digest(run.bind)
        if rebound := own is not None and tree.bind != bind:
            _rebind(state, run, rebind)
        tree.bind, tree.life = bind, tree.life or token_hex(8)
        run.attached.life, run.attached.rebound_at = tree.life, tree.rebound_at
    state.runs.setdefault(run.id, RunState(run.agent.name)).active_since = state.now
    _inherit(state, run)
    adopt_policy(state, run)
    # This notes the kill switch as it stands, so that only a later stop halts the run.
    state.halted(run)
    return rebound


def adopt_policy(state: State, run: RunIdentity) -> None:
    """What follows for a run from the policy alone, at its start and after a reload."""
    if run.parent is None and run.labels:
        # The store finds a run by this fact. A label that the policy has dropped is kept.
        state.facts["labels"] = (state.facts.get("labels") or {}) | dict(run.labels)
    if run.agent.untrusted_prompt:
        # Whether or not the application passes the prompt on to us, its model has read it.
        state.taint(run, "its prompt")


def _rebind(state: State, run: RunIdentity, allowed: bool) -> None:
    if not allowed:
        remedy = "use a new id, or pass rebind=True"
        raise ValueError(f"run {run.id!r} was started with another `bind`; {remedy}")
    before = state.facts.get("labels") or {}
    for name, value in before.items():
        if labels_in(run.bind, [name]).get(name) != value:
            raise ValueError(f"run {run.id!r} has another {name}, and a label cannot change")
    # A stop of its old labels halts it. One that was lifted before it had a new label does not.
    state.halted(replace(run, labels=before, attached=Attached(None, state.tree.rebound_at)))
    state.of(run).stop_generation = None
    state.tree.rebound_at = state.next_tick()
    state.shared.expire_approvals_of(run.id)


def detach(state: State, run: RunIdentity) -> None:
    budgets.count_time(state, run)
    state.of(run).active_since = None


def add_prompt(state: State, run: RunIdentity, text: str, from_user: bool = True) -> None:
    """A prompt that a model wrote, such as a child's task, neither vouches nor ends a pause."""
    own, tree = state.of(run), state.tree
    state.need_current(run)
    own.prompts, own.iterations, own.recent = own.prompts + 1, 0, []
    # The time since the last event was the user's.
    own.active_since = state.now
    state.facts[f"prompt:{run.id}"] = text
    if from_user and run.parent is None:
        if tree.pause is not None:
            tree.pause = own.loop_refused = None
        tree.followed = 0
        if not run.agent.untrusted_prompt:
            tree.prompts.add(state.facts, state.next_tick(), without_results(text))
            if quotes_a_result(text):
                state.taint(run, "the outside text in its prompt")
    _inherit(state, run)


def latest_prompt(state: State, run: RunIdentity) -> tuple[int, str]:
    """How many prompts the run has had, and the last."""
    state.need_current(run)
    return state.of(run).prompts, state.facts.get(f"prompt:{run.id}") or ""


def _inherit(state: State, run: RunIdentity) -> None:
    """Whatever the parent has read may be in what it tells its child."""
    if run.parent is not None:
        own, parent = state.of(run), state.of(run.parent)
        own.tainted, own.secret = own.tainted or parent.tainted, own.secret or parent.secret
        own.sources = own.sources or list(parent.sources)


def delegate(
    policy: Policy, parent: RunIdentity, name: str, tools: Iterable[str] | None, suffix: str
) -> RunIdentity:
    """A child, narrowed to `tools` if they are given. Raises `Denied`."""
    where = policy.source.cite("agents", parent.agent.name, "delegates")
    if name not in parent.agent.delegates:
        raise Denied(
            f"{where}: {parent.agent.name} may not delegate to {quoted(name)}. "
            f"To allow it, add it to agents.{parent.agent.name}.delegates."
        )
    if sum(1 for _ in parent.chain()) > MAX_DEPTH:
        raise Denied(f"{where}: delegation may go no more than {MAX_DEPTH} levels deep")
    id, agent = f"{parent.id}/{name}-{suffix}", policy.agents[name]
    whole = child(id, agent, parent, parent.ceiling)
    if tools is None:
        return whole
    if extra := frozenset(tools) - whole.tools:
        raise Denied(
            f"{policy.source.cite('agents', name, 'tools')}: {name} cannot be given "
            f"{', '.join(sorted(map(quoted, extra)))}: narrowing only takes tools away"
        )
    return child(id, agent, parent, frozenset(tools))


def child(
    id: str, agent: Agent, parent: RunIdentity, ceiling: frozenset[str] | None
) -> RunIdentity:
    """A child's tools are its own, less whatever any delegator above it withheld."""
    tools = frozenset(agent.tools) if ceiling is None else ceiling.intersection(agent.tools)
    quarantined = not admits_free_text(agent.returns)
    place = id, agent, tools, parent.bind, parent, ceiling, quarantined
    return RunIdentity(
        *place,
        labels=parent.labels,
        provided=parent.provided,
        attached=parent.attached,
        sees_all_calls=parent.sees_all_calls,
    )


def answer(state: State, policy: Policy, run: RunIdentity, answer: Any) -> Any:
    """What of a child's answer may go to its parent. Raises a `Refusal` that quotes none of it."""
    assert run.parent is not None
    state.need_running(run.parent)
    budgets.count_time(state, run)
    if (halted := state.halted(run)) is not None:
        message = f"{run.agent.name} was stopped ({halted.cause}) before it answered"
        raise Refusal(Status.LIMITED, "limit", message, "", halted.reason, ran="yes")
    value = check_answer(policy.source, run.agent, answer)
    state.of(run).finished = True
    writes.end_task(state, run, reported=True)
    return value
