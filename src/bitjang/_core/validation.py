"""Asks a tool's `validator`. It is the application's code, so it runs outside any transaction."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from .._base.binding import Steps
from .._base.outcome import Refusal, Status
from .._base.policy import Tool
from .._base.ticket import Doubt
from .._base.validators import Ask, Proposal, Refuse
from .._base.values import plain
from .effects import Effects

_LONGEST_ANSWER = 1_000


class ToValidate(NamedTuple):
    """What the validator has to be shown. Its answer holds only while this is still so."""

    digest: str
    tainted: bool
    records: Mapping[str, Any]


class Validated(NamedTuple):
    shown: ToValidate
    # Neither is set if it allowed the call.
    doubt: Doubt | None = None
    refusal: Refusal | None = None


def validate(
    effects: Effects, tool: Tool, values: Mapping[str, Any], shown: ToValidate
) -> Steps[Validated]:
    run, where = effects.run, effects.policy.source.cite("tools", tool.name, "validator")
    proposal = Proposal(
        tool=tool.name,
        args=plain(values),
        agent=run.agent.name,
        run=run.id,
        bind=plain(run.bind),
        provided=MappingProxyType(dict(run.provided)),
        tainted=shown.tainted,
        records=plain(shown.records),
    )
    attempt = yield from effects.validate(tool, proposal)
    answer = attempt.value if attempt.kind == "returned" else None
    if answer is True:
        return Validated(shown)
    if isinstance(answer, Ask | Refuse) and isinstance(answer.why, str):
        why = effects.secrets().mask(answer.why)[:_LONGEST_ANSWER]
        if isinstance(answer, Ask):
            return Validated(shown, Doubt("validator", where, why, why))
        return Validated(shown, refusal=Refusal(Status.DENIED, "validator", why, where))
    if attempt.kind == "returned":
        problem = f"it must return True, Refuse(why) or Ask(why), not {type(answer).__name__}"
    else:
        problem = attempt.detail or f"it did not answer within {tool.timeout:.3g} s"
    message = "the call could not be checked, because its validator failed"
    problem = effects.secrets().mask(problem)[:_LONGEST_ANSWER]
    return Validated(shown, refusal=Refusal(Status.ERROR, "validator", message, where, problem))
