"""Every reason to ask a person about a call, and how that is put in words."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal

from .._base.approval import Approval
from .._base.outcome import Cause, Refusal, Status
from .._base.printable import printable
from .._base.ticket import Doubt, Question
from .._base.values import digest
from . import provenance, writes
from .candidate import Candidate
from .state import State

_ASKED_BY_0_1 = ("unknown_effect", "threshold", "always", "unvouched", "destroy", "secret")
# These explain the other doubts, and ask nothing themselves.
_BACKGROUND = ("tainted", "untrusted_prompt")


def question_for(state: State, candidate: Candidate) -> Question | None:
    policy, tool = candidate.effects.policy, candidate.tool
    checked, grounds, own_doubt = candidate.checked, candidate.grounds, candidate.call.doubt
    unknown = writes.unknown(state, tool, checked) if state.tree.open_writes else []
    tainted = provenance.doubts(state, candidate)
    grounds.observed = checked.observed
    if policy.observe and (observed := [*candidate.observed, *tainted]):
        grounds.observed = [*checked.observed, Doubt.in_words(observed)]
        grounds.observed_codes, tainted = Doubt.codes(observed), []
    if not (
        tainted or unknown or tool.always_ask or checked.questions or candidate.doubts or own_doubt
    ):
        return None
    doubts = [Doubt("threshold", at, why, why.partition(":")[0]) for at, why in checked.questions]
    doubts += candidate.doubts
    if unknown:
        why = f"an earlier call of {tool.name} may have taken effect, and this one may repeat it"
        doubts.insert(0, Doubt("unknown_effect", tool.where, why))
    if own_doubt:
        doubts.append(Doubt("unreadable", tool.where, own_doubt, own_doubt))
    if tool.always_ask:
        where = policy.source.cite("tools", tool.name, "approval")
        doubts.append(Doubt("always", where, f"{tool.name} always needs approval"))
    cause: Cause = "unknown_effect" if unknown else "approval" if doubts else "provenance"
    doubts += tainted
    reason = Doubt.in_words(doubts)
    if provenance.needs_vouchers(tool, checked.values):
        reason += ". Approving also vouches for this call's values for the rest of the run"
    asked = [_key_of(each) for each in doubts if each.code not in _BACKGROUND]
    if tool.approvers is not None:
        # An answer is no good once other people have to give it.
        asked.append(f"approvers:{digest(tool.approvers.roles, tool.approvers.but_not)}")
    return Question(cause, doubts[0].rule, reason, doubts, unknown, asked)


def _key_of(doubt: Doubt) -> str:
    """The subject of a total ends in the sum reached, which its key keeps after a space."""
    if doubt.code != "total":
        return f"{doubt.code}:{digest(doubt.subject)}"
    total, _, reached = doubt.subject.rpartition(" ")
    return f"total:{digest(total)} {reached}"


def answers(asked: Sequence[str] | None, question: Question) -> bool:
    """Whether a request that put the questions `asked` has put all of this one."""
    if asked is None:  # Release 0.1 did not keep them.
        return all(key.partition(":")[0] in _ASKED_BY_0_1 for key in question.asked)
    # A yes to a sum holds for a smaller one too.
    shown = _sums(asked)
    return all(key in shown and now <= shown[key] for key, now in _sums(question.asked).items())


def _sums(asked: Sequence[str]) -> dict[str, Decimal]:
    parts = (each.partition(" ") for each in asked)
    return {key: Decimal(reached or 0) for key, _, reached in parts}


def in_one_sentence(agent: str, tool: str, question: Question) -> str:
    """For a person who has never seen the policy."""
    doubted = dict.fromkeys(f'"{each.value.argument}"' for each in question.doubts if each.value)
    unvouched = f"nobody trusted has named the value of {_listed(list(doubted))}"
    if any(each.code == "unvouched" and each.value is None for each in question.doubts):
        unvouched += " (there are more such values than are listed)"
    plain = {
        "always": "every such call needs approval",
        "unvouched": unvouched,
        "destroy": "this cannot be undone",
        "secret": "this could send out a secret that it has read",
        "when_tainted": "",
        "tainted": "it has read outside text, which may have misled it",
        "untrusted_prompt": "its instructions came from outside, and may have misled it",
    }
    clauses = (plain.get(each.code, each.why.rstrip(".?! ")) for each in question.doubts)
    reasons = _listed([clause for clause in dict.fromkeys(clauses) if clause])
    return printable(f"May {agent} call {tool}, given that {reasons}?")


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def rejected(question: Question | None, request: Approval | str) -> Refusal:
    """`request` is the one that was rejected, or else the name of the approver who said no."""
    by, id, note = (
        (request, None, None)
        if isinstance(request, str)
        else (request.by, request.id, request.note)
    )
    why = question.reason if question else getattr(request, "reason", "")
    message = "a person refused this call" + (f', with the note: "{note}"' if note else "")
    remedy = f"refused by {by}, who was asked because {why}"
    rule = question.rule if question else ""
    return Refusal(Status.DENIED, "refusal", message, rule, remedy, approval_id=id)
