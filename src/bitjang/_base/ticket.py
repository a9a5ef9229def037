"""An admitted call, and the grounds on which it was decided. All of it is plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .outcome import Cause, Code
from .printable import printable
from .rule import Effect


class Doubt(NamedTuple):
    """One reason to ask a person. `rule` is the policy's FILE:LINE, if a line is behind it."""

    code: Code
    rule: str
    why: str

    @staticmethod
    def in_words(doubts: Sequence[Doubt]) -> str:
        return printable("; ".join(f"{why} ({rule})" if rule else why for _, rule, why in doubts))

    @staticmethod
    def codes(doubts: Sequence[Doubt]) -> list[Code]:
        return list(dict.fromkeys(doubt.code for doubt in doubts))


class Question(NamedTuple):
    """Why a person must be asked about a call."""

    cause: Cause
    rule: str
    reason: str
    codes: list[Code]
    # The ticks of the earlier writes that the call may repeat.
    unknown_writes: list[str]


class Consent(NamedTuple):
    """A person's yes to the call with this `digest`, in spite of these unknown writes."""

    digest: str
    unknown_writes: list[str]
    by: str
    # The arguments as the person saw them.
    args: Mapping[str, Any]
    # The id of the stored approval, which admission spends. An approver's answer has none.
    id: str | None = None


@dataclass(slots=True)
class Grounds:
    """What was known when a call was decided, for its audit records."""

    tainted: bool = False
    secret: bool = False
    # What a person was asked or, in a dry run, would have been.
    question: Question | None = None
    consent: Consent | None = None
    # Under `mode: observe`, what would have stopped the call.
    observed: Sequence[str] = ()
    observed_codes: Sequence[Code] = ()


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


@dataclass(slots=True, kw_only=True)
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
    # The id of the request for approval that this very call left earlier, if it left one.
    request: str | None = None

    @property
    def leaves_request_unused(self) -> bool:
        consent = self.grounds.consent
        return self.request is not None and (consent is None or consent.id != self.request)
