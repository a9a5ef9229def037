"""Whether a call with good arguments may start now. Checking and reserving are one step."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._arguments.checking import Checked
from .._base.outcome import Outcome, Refusal, Status
from .._base.policy import Tool
from .._base.values import digest
from . import budgets, loops, provenance, writes
from .state import Place, Tree
from .world import World


class Question(NamedTuple):
    """Why a person must be asked."""

    cause: str
    rule: str
    reason: str
    # What an answer is good for: these arguments, in this tree, in spite of these unknown writes.
    fingerprint: str
    unknown_writes: list[str]


class Consent(NamedTuple):
    fingerprint: str
    by: str
    # What the person saw.
    args: Mapping[str, Any]
    # Of the stored approval, which admission spends.
    id: str | None = None


@dataclass(slots=True)
class Ticket:
    """An admitted call. `question` is what was approved or, in a dry run, would have been asked."""

    tick: int
    timeout: float
    dry: bool
    replay_key: str | None
    question: Question | None
    consent: Consent | None

    @property
    def released(self) -> list[str]:
        """The unknown writes in spite of which a person approved this call."""
        return self.question.unknown_writes if self.question and self.consent else []


def question_for(
    tree: Tree, world: World, place: Place, tool: Tool, checked: Checked, as_of: float
) -> Question | None:
    """It changes nothing but `checked.observed`."""
    policy = world.policy
    doubts = provenance.questions(tree, policy, place, tool, checked.values, as_of)
    if doubts and policy.observe:
        observed = _reason(doubts)
        if observed not in checked.observed:
            checked.observed.append(observed)
        doubts = []
    unknown = writes.unknown(tree, tool, checked, world.alive) if tree.common.open_writes else []
    if not (doubts or unknown or tool.always_ask or checked.questions):
        return None
    reasons = list(checked.questions)
    if unknown:
        why = f"an earlier call of {tool.name} may have taken effect, and this one may repeat it"
        reasons.insert(0, (tool.where, why))
    if tool.always_ask:
        where = policy.source.cite("tools", tool.name, "approval")
        reasons.append((where, f"{tool.name} always needs approval"))
    cause = "unknown_effect" if unknown else "approval" if reasons else "provenance"
    reasons += doubts
    reason = _reason(reasons)
    if provenance.needed(tool, checked.values):
        reason += ". Approving also vouches for this call's values for the rest of the run"
    root = place.root
    fingerprint = digest(root.approval_scope or root.id, place.agent.name, checked.digest, unknown)
    return Question(cause, reasons[0][0], reason, fingerprint, unknown)


def _reason(reasons: list[tuple[str, str]]) -> str:
    return "; ".join(f"{why} ({where})" if where else why for where, why in reasons)


def need_room(tree: Tree, world: World, place: Place, tool: Tool, checked: Checked) -> None:
    """Raises if a limit or a loop stands in the way. It changes nothing."""
    budgets.need_call(tree, world.policy.source, place, tool)
    if loops.repeated(tree.node(place), checked.digest, tree.now) is not None:
        raise Refusal(
            Status.LIMITED,
            "loop",
            f"this is a loop: the same calls of {tool.name} gave the same results three times",
            tool.where,
            "if the tool is meant to be polled, give it `poll: 10m`",
        )


def need_open(tree: Tree, place: Place) -> None:
    if tree.need_running(place).finished or (
        place.parent is not None and any(tree.node(each).finished for each in place.chain())
    ):
        raise Refusal(Status.HALTED, "halted", "the run has given its answer")


def admit(
    tree: Tree,
    world: World,
    place: Place,
    tool: Tool,
    checked: Checked,
    replay_key: str | None,
    consent: Consent | None,
    as_of: float,
) -> Ticket | Question | Outcome:
    """A ticket to start, a question to put first, or the outcome of the write that this replays."""
    # Even in a halted run: to say that this call did not run would be false.
    if replay_key is not None and (outcome := writes.replayed(tree, replay_key, tool)) is not None:
        return outcome
    need_open(tree, place)
    if consent is not None:
        budgets.skip_time(tree, place)
    node = budgets.count_time(tree, place)
    try:
        need_room(tree, world, place, tool, checked)
    except Refusal as refusal:
        if refusal.cause == "loop":
            _count_refused_loop(tree, place, checked, as_of, refusal)
        raise
    dry = world.dry_run and tool.effect != "read"
    question = question_for(tree, world, place, tool, checked, as_of)
    if dry or question is None:
        consent = None
    elif not _spend(tree, question, consent):
        return question
    if tool.rate is not None and not dry:
        _take_rate(tree, world, tool, consent)
    if consent is not None:
        provenance.remember(tree, provenance.needed(tool, checked.values))
    tick = tree.next_tick()
    budgets.count_call(tree, place, tool)
    loops.begin(node, [tick, checked.digest, None, None])
    if tool.effect != "read" and not dry:
        writes.begin(tree, tick, replay_key, tool, checked, world.owner())
    return Ticket(tick, timeout_for(tree, place, tool), dry, replay_key, question, consent)


def readmit(tree: Tree, world: World, place: Place, tool: Tool) -> float:
    """The timeout of another attempt. Each attempt takes a slot of the rate."""
    tree.need_running(place)
    budgets.count_time(tree, place)
    if budgets.time_left(tree, place) <= 0:
        raise Refusal(Status.LIMITED, "limit", "there is no time left to try again")
    if tool.rate is not None:
        _take_rate(tree, world, tool, None)
    return timeout_for(tree, place, tool)


def withdraw(tree: Tree, place: Place, tool: Tool, ticket: Ticket) -> None:
    """Gives back what was reserved for a call that did not start after all."""
    if ticket.consent is not None and ticket.consent.id is not None:
        assert tree.shared is not None
        tree.shared.restore_approval(ticket.consent.id)
    budgets.count_call(tree, place, tool, -1)
    node = tree.node(place)
    node.recent = [entry for entry in node.recent if entry[0] != ticket.tick]


def timeout_for(tree: Tree, place: Place, tool: Tool) -> float:
    """A child's work is one call of its parent, so its deadline cuts off the child's calls."""
    if place.parent is None:
        return tool.timeout
    return min(tool.timeout, budgets.time_left(tree, place))


def _count_refused_loop(
    tree: Tree, place: Place, checked: Checked, as_of: float, refusal: Refusal
) -> None:
    node = tree.node(place)
    # It stays in the cycle, or the cycle's next call would look like a fresh start.
    entry = loops.repeated(node, checked.digest, tree.now)
    assert entry is not None
    loops.begin(node, [tree.next_tick(), *entry[1:]])
    # Refusals in one batch count once: the model has not yet seen the first.
    if node.loop_refused is not None and node.loop_refused <= as_of:
        refusal.halts = place.id
    node.loop_refused = node.loop_refused or tree.common.tick


def _spend(tree: Tree, question: Question, consent: Consent | None) -> bool:
    if consent is None or consent.fingerprint != question.fingerprint:
        return False
    if consent.id is None:
        return True
    assert tree.shared is not None
    return tree.shared.use_approval(consent.id)


def _take_rate(tree: Tree, world: World, tool: Tool, spent: Consent | None) -> None:
    assert tool.rate is not None and tree.shared is not None
    if wait := tree.shared.take_rate(tool.rate):
        if spent is not None and spent.id is not None:
            tree.shared.restore_approval(spent.id)
        raise Refusal(
            Status.LIMITED,
            "rate",
            f"{tool.name} is limited to {tool.rate.text}; there is room again in "
            f"{math.ceil(wait)} s",
            world.policy.source.cite("tools", tool.name, "rate"),
            "raise the rate if the service allows it",
        )
