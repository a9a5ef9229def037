"""A call on its way through admission."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .._arguments.checking import Checked
from .._base.binding import Call
from .._base.business import Rate
from .._base.policy import Policy, Tool
from .._base.ticket import Consent, Doubt, Grounds
from .effects import Effects
from .totals import Claim
from .validation import Validated


@dataclass(slots=True)
class Candidate:
    """A call whose arguments have passed. `name` is its own, among all calls in any process."""

    effects: Effects
    call: Call
    name: str
    tool: Tool
    checked: Checked
    as_of: float
    # Admission adds what it finds here, for the audit trail.
    grounds: Grounds
    # The answers to what earlier tries at admission gave: a person's, and the validator's.
    consent: Consent | None
    validated: Validated | None

    # What the business rules found: reasons to ask, and what `mode: observe` let pass.
    doubts: Sequence[Doubt] = ()
    observed: Sequence[Doubt] = ()
    # What it has to reserve: its rate, its amounts, and the records that permit only one call.
    rate: Rate | None = None
    claims: Sequence[Claim] = ()
    once: Sequence[str] = ()

    @property
    def dry_run(self) -> bool:
        return self.tool.effect != "read" and self.effects.dry_run


def uses_store(policy: Policy, tool: Tool) -> bool:
    """Whether judging a call of this tool reads what holds across runs."""
    return tool.has_shared_totals or (policy.remember is not None and tool.takes_vouched_values)
