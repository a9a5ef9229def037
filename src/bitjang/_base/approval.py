"""A request for approval, what a person is shown of it, and what their decision leaves behind."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from typing import Any, Final, Literal

from .values import digest


class _Answer(Enum):
    REMEMBER = "remember"

    def __repr__(self) -> str:
        return "bitjang.REMEMBER"


# An approver returns this to approve "always".
REMEMBER: Final = _Answer.REMEMBER


@dataclass(frozen=True, slots=True)
class Evidence:
    """A value that nothing vouches for, and the result in which it first stood, if one is known."""

    argument: str
    value: Any
    tool: str | None = None
    # Outside text: anyone may have written it.
    excerpt: str | None = None


@dataclass(frozen=True, slots=True)
class Deciders:
    """Who may decide a request. `barred` is None if the policy's `except` had no value."""

    roles: Sequence[str]
    barred: Sequence[str] | None

    def objection(self, by: str, roles: Sequence[str] | None) -> str | None:
        """Why this person may not decide. `roles` is None for an approver, who is nobody known."""
        if self.barred is None:
            return "nobody may, since the run does not bind the name under `approvers.except`"
        if roles is None:
            return "only a named person may"
        if by.strip().casefold() in (name.strip().casefold() for name in self.barred):
            return "it was made on that person's behalf"
        if self.roles and set(self.roles).isdisjoint(roles):
            return f"that takes the role {' or '.join(self.roles)}"
        return None


@dataclass(frozen=True, slots=True)
class Memo:
    """What approving "always" would remember: each value as (kind, key), for runs with `per`."""

    per: Mapping[str, str]
    values: Sequence[Sequence[str]]
    within: float


def memo_scope(per: Mapping[str, str], kind: str, key: str) -> str:
    return digest(dict(per), kind, key)


@dataclass(frozen=True, slots=True)
class Terms:
    """What the guard keeps with a request, beside what a person is shown."""

    # A key for each question that it puts. None for a request that release 0.1 stored.
    asked: Sequence[str] | None = None
    deciders: Deciders | None = None
    memo: Memo | None = None
    # The id, agent and narrowing of each run from the root down to the one that made the call.
    runs: Sequence[Sequence[Any]] = ()
    # The arguments as the model sent them, if they differ from the checked ones.
    sent: Any = None
    # The roles of the person who decided it.
    roles: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Approval:
    """A call that waits for a person, or waited."""

    id: str
    run: str
    agent: str
    tool: str
    args: Mapping[str, Any]
    reason: str
    created: datetime
    expires: datetime
    state: Literal["pending", "approved", "rejected", "used", "expired"] = "pending"
    by: str | None = None
    # `reason` as one plain sentence, for someone who has never seen the policy.
    question: str = ""
    evidence: tuple[Evidence, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    note: str | None = None
    decided: datetime | None = None
    _terms: Terms = field(default=Terms(), repr=False, compare=False)


def terms_of(approval: Approval) -> Terms:
    return approval._terms


class Reason(str):
    """The `reason` that an approver is given. It also has a request's `question` and `evidence`."""

    question: str
    evidence: tuple[Evidence, ...]
    _memo: Memo | None


def new_reason(text: str, question: str, evidence: Sequence[Evidence], memo: Memo | None) -> Reason:
    reason = Reason(text)
    reason.question, reason.evidence, reason._memo = question, tuple(evidence), memo
    return reason


def memo_of(request: Approval | Reason) -> Memo | None:
    """What "always" would remember, or None where it would only approve once."""
    return request._memo if isinstance(request, Reason) else request._terms.memo


@dataclass(frozen=True, slots=True)
class Remembered:
    """A value that a person approved "always". It vouches in runs with these `per` values."""

    id: str
    kind: str
    value: str
    per: Mapping[str, str]
    by: str
    created: datetime
    expires: datetime
    # None if an approver decided, and not a named person.
    roles: Sequence[str] | None = None
    # Those of the run in which it was approved.
    labels: Mapping[str, str] = field(default_factory=dict)
