"""Judges a call by its `requires`, then its `totals`, and then its `validator`.

They come before any question, so nobody is asked about a call that would be refused. None of them
is a violation: the run goes on, and the model is told what it can do next.
"""

from __future__ import annotations

from .._base.outcome import Refusal
from .._base.ticket import Doubt
from .._business.operands import Operands
from . import requirements, totals
from .candidate import Candidate
from .state import State
from .validation import ToValidate


def judge(state: State, candidate: Candidate) -> ToValidate | None:
    """Raises a `Refusal`, or fills in what the candidate must reserve or have answered."""
    tool, checked, bind = candidate.tool, candidate.checked, candidate.effects.run.bind
    policy, dry_run = candidate.effects.policy, candidate.dry_run
    operands = Operands(checked.values, bind)
    asking: list[Doubt] = []
    observed: list[Doubt] = []
    once: list[str] = []
    failures: list[requirements.Unmet]
    met: dict[str, bool] = {}
    grounds = candidate.grounds
    grounds.requirements = met

    def object_to(finding: Doubt | Refusal) -> None:
        if not policy.observe and isinstance(finding, Refusal):
            raise finding
        if isinstance(finding, Refusal):
            code = finding.cause if finding.cause == "validator" else "requirement"
            finding = Doubt(code, finding.rule, finding.message)
        (observed if policy.observe else asking).append(finding)

    for requirement in tool.requires:
        met[requirement.digest], failures = False, []
        try:
            for found in requirements.judge(state, policy, requirement, operands, dry_run):
                if isinstance(found, str):
                    once.append(found)
                elif requirement.asks:
                    failures.append(found)
                else:
                    raise found.refusal()
        except Refusal as refusal:
            refusal.requirement = requirement.name
            object_to(refusal)
            continue
        met[requirement.digest] = not failures
        for doubt in requirements.doubts(failures):
            object_to(doubt)
    spelt_alike = Operands({**checked.values, **checked.canonical}, bind, operands.records)
    candidate.claims = totals.claims_of(tool, operands, spelt_alike)
    grounds.fields_read = totals.fields_read(tool, operands)
    doubts = totals.judge(state, tool, candidate.claims, operands, grounds)
    candidate.rate = totals.rate_for(tool, spelt_alike)
    if tool.validator is not None:
        records = {r.name: operands.records[r.name] for r in tool.requires if met[r.digest]}
        shown = ToValidate(checked.digest, candidate.grounds.tainted, records)
        if candidate.validated is None or candidate.validated.shown != shown:
            return shown
        if finding := candidate.validated.refusal or candidate.validated.doubt:
            object_to(finding)
    candidate.doubts, candidate.observed, candidate.once = asking + doubts, observed, once
    return None
