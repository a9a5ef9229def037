"""An admitted call, and the grounds on which it was decided. All of it is plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .outcome import Cause, Code
from .printable import printable
from .rule import Effect


class Doubted(NamedTuple):
    """A value that lacks a voucher. `key` is its normal form, if it has one."""

    argument: str
    kind: str
    key: str | None
    shown: Any


class Doubt(NamedTuple):
    """One reason to ask a person. `rule` is the policy's FILE:LINE, if a line is behind it."""

    code: Code
    rule: str
    why: str
    # Tells it from a call's other doubts of this code, whatever line or wording they have.
    subject: str = ""
    value: Doubted | None = None

    @staticmethod
    def in_words(doubts: Sequence[Doubt]) -> str:
        words = (f"{each.why} ({each.rule})" if each.rule else each.why for each in doubts)
        return printable("; ".join(words))

    @staticmethod
    def codes(doubts: Sequence[Doubt]) -> list[Code]:
        return list(dict.fromkeys(doubt.code for doubt in doubts))


class Question(NamedTuple):
    """Why a person must be asked about a call."""

    cause: Cause
    rule: str
    reason: str
    doubts: list[Doubt]
    # The ticks of the earlier writes that the call may repeat.
    unknown_writes: list[str]
    # A key for each thing that it asks. An answer is good for these, and no others.
    asked: list[str]

    @property
    def codes(self) -> list[Code]:
        return Doubt.codes(self.doubts)


class Consent(NamedTuple):
    """A person's yes to the call with this `digest`, in spite of these unknown writes."""

    digest: str
    unknown_writes: list[str]
    by: str
    # The arguments as the person saw them.
    args: Mapping[str, Any]
    # The id of the stored approval, which admission spends. An approver's answer has none.
    id: str | None = None
    # As `Question.asked`, or None for a request that release 0.1 stored.
    asked: Sequence[str] | None = None
    # Those of the person, or None for an approver.
    roles: Sequence[str] | None = None
    # The program that runs the tool asks its user afterwards, so only a result shows a yes.
    presumed: bool = False


class Charge(NamedTuple):
    """An amount that a call has reserved. `entry` is its number, in a ledger of the store."""

    ledger: str
    amount: str
    entry: int | None


class Reached(NamedTuple):
    """Where a total stands with this call's amount, for the audit trail."""

    rule: str
    sum: str
    max: str | None


@dataclass(slots=True)
class Grounds:
    """What was known when a call was decided, and what it reserved."""

    tainted: bool = False
    secret: bool = False
    # What a person was asked or, in a dry run, would have been.
    question: Question | None = None
    consent: Consent | None = None
    # Under `mode: observe`, what would have stopped the call.
    observed: Sequence[str] = ()
    observed_codes: Sequence[Code] = ()
    # Whether each requirement was met, by its digest, and the fields that its totals read.
    requirements: Mapping[str, bool] | None = None
    fields_read: Mapping[str, Any] | None = None
    totals: Sequence[Reached] = ()
    charges: Sequence[Charge] = ()
    # The names of the earlier calls that permitted only this one, and their records' keys.
    spent_records: Sequence[str] = ()


class Lease(NamedTuple):
    """Says that `holder` was still making a write at `renewed`, and must have ended by `until`."""

    holder: str
    renewed: float
    until: float


@dataclass(slots=True)
class OpenWrite:
    """A write that has started, and whose effect the model has not been told."""

    call: str
    tool: str
    # The arguments that the tool's `identity` named, and the digest of their values. With no
    # `identity`, the digest is the whole call's.
    identity_args: list[str]
    identity: str
    lease: Lease | None = None


@dataclass(slots=True)
class Ticket:
    """Leave to run a tool once. It can be stored, and the call finished in another process."""

    # The call's own name in the audit trail.
    name: str
    tool: str
    effect: Effect
    call_id: str | None
    # The checked values, with the application's secrets masked.
    args: dict[str, Any]
    digest: str
    tick: int
    timeout: float
    dry_run: bool
    # By the host's monotonic clock, for the call's duration.
    started: float
    grounds: Grounds
    # Set for a write that must not be repeated, and for a write that has a call id.
    write: OpenWrite | None = None
    replay_key: str | None = None
    # The ids of the requests for approval that this very call has left.
    requests: Sequence[str] = ()
    # Where its record is filed, if another tool requires calls of this one.
    record_keys: Sequence[str] = ()
    # The host whose links on the resulting page may be followed.
    site: str | None = None
