"""What a call, or a check, comes to."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Final, Literal, NoReturn

from .errors import CallFailed, Denied
from .media import Media
from .printable import printable

Ran = Literal["no", "yes", "maybe"]
# Why a call was refused or asked about, or a run halted. docs/audit.md explains each.
Cause = Literal[
    "cut_off", "out_of_order",
    "unlisted_tool", "argument", "rule", "requirement", "total", "validator",
    "halted", "stop", "limit", "max_calls", "loop", "rate",
    "unknown_effect", "approval", "provenance", "refusal",
    "answer", "model", "cancelled", "unavailable", "unreported",
]  # fmt: skip
# A finer reason than the cause, for programs that read the audit trail. A call can have several.
Code = Literal[
    "unlisted_argument",
    "unknown_effect", "threshold", "always", "requirement", "total", "validator", "unreadable",
    "unvouched", "destroy", "secret", "when_tainted", "tainted", "untrusted_prompt",
]  # fmt: skip

# The value of an outcome that was read back from the store.
_NOT_KEPT: Final = object()
_MOST_KEPT_VALUES = 1_000


class Status(StrEnum):
    OK = "ok"
    DRY_RUN = "dry_run"
    INVALID = "invalid"
    ERROR = "error"
    TIMEOUT = "timeout"
    LIMITED = "limited"
    PENDING = "pending"
    DENIED = "denied"
    HALTED = "halted"


class Verdict(StrEnum):
    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


@dataclass(slots=True, unsafe_hash=True)
class TextParts:
    """What an outcome's `text` is made of, for a protocol that sends the parts separately."""

    # Bitjang's own words.
    note: str = ""
    # False if the text withholds what the tool gave, which such a protocol must then do too.
    shows_output: bool = False
    # If the run has secrets, this masks them in a JSON value. `Outcome.value` is not masked.
    mask: Callable[[Any], Any] | None = None


@dataclass(slots=True, repr=False)
class Outcome:
    """The end of one call. `text` is for the model, and `reason` for the developer."""

    status: Status
    ran: Ran
    text: str
    reason: str = ""
    approval_id: str | None = None
    _value: Any = None
    _parts: TextParts = field(default=TextParts(), compare=False)
    # What `result.media` admits of the result, for the model to see beside `text`.
    media: tuple[Media, ...] = ()

    @property
    def value(self) -> Any:
        """The tool's own result, untouched; None if there is none."""
        return None if self._value is _NOT_KEPT else self._value

    @property
    def is_error(self) -> bool:
        """Whether to mark `text` as an error for the model."""
        return self.status not in (Status.OK, Status.DRY_RUN)

    def unwrap(self) -> Any:
        """The value. Raises `Denied` if the call was refused or halted, else `CallFailed`."""
        if self.is_error:
            error = Denied if self.status in (Status.DENIED, Status.HALTED) else CallFailed
            raise error(f"{self.status}: {self.reason}")
        if self._value is _NOT_KEPT:
            raise CallFailed("this outcome was replayed from the store, which keeps only its text")
        return self._value

    def __bool__(self) -> NoReturn:
        raise TypeError('an Outcome has no truth value; test outcome.status == "ok"')

    def __repr__(self) -> str:
        return f"Outcome(status={self.status.value!r}, ran={self.ran!r}, reason={self.reason!r})"


def text_parts(outcome: Outcome) -> TextParts:
    return outcome._parts


def to_kept(outcome: Outcome) -> dict[str, str]:
    """What the store keeps of a write's outcome, for when its call id comes again."""
    kept = {"status": outcome.status.value, "ran": outcome.ran, "text": outcome.text}
    return kept | {"reason": outcome.reason, "note": outcome._parts.note}


def from_kept(kept: Mapping[str, Any], value: Any) -> Outcome:
    status, parts = Status(kept["status"]), TextParts(kept["note"])
    return Outcome(status, kept["ran"], kept["text"], kept["reason"], None, value, parts)


class KeptValues:
    """The results of a tree's latest writes. They may be any objects, so no store holds them."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def get(self, key: str) -> Any:
        return self._values.get(key, _NOT_KEPT)

    def keep(self, key: str, value: Any) -> None:
        self._values[key] = value
        if len(self._values) > _MOST_KEPT_VALUES:
            del self._values[next(iter(self._values))]


@dataclass(slots=True)
class Decision:
    """What would happen to a call. `rule` is FILE:LINE; `args` is what the tool would receive."""

    verdict: Verdict
    reason: str
    rule: str = ""
    args: Mapping[str, Any] | None = field(default=None, repr=False)

    def __bool__(self) -> NoReturn:
        raise TypeError('a Decision has no truth value; test decision.verdict == "allow"')


@dataclass(eq=False)
class Refusal(Exception):
    """Why a call goes no further. The model reads `message`; the developer, `reason`."""

    status: Status
    cause: Cause
    message: str
    rule: str = ""
    remedy: str = ""
    # The model went outside the policy, which halts the tree unless the agent is set to go on.
    violation: bool = False
    # The id of the run that this stops for good.
    halts: str | None = None
    approval_id: str | None = None
    ran: Ran = "no"
    # For the audit trail: a finer reason, and the argument whose value a rule refused.
    code: Code | None = None
    argument: str | None = None
    # The requirement that is unmet, also for the audit trail.
    requirement: str | None = None
    # What the model should do next, where the usual advice for the status does not fit.
    advice: str = ""
    # With `halts`: the tree only pauses, until the user's next prompt.
    pauses: bool = False

    def copy(self) -> Refusal:
        """Each call raises a copy of a shared refusal, so that none gets another's traceback."""
        return replace(self)

    @property
    def reason(self) -> str:
        text = f"{self.rule}: {self.message}" if self.rule else self.message
        return printable(f"{text.rstrip('.')}; {self.remedy}" if self.remedy else text)


def sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else text + "."


def approval_expired() -> Refusal:
    return Refusal(Status.DENIED, "refusal", "its request for approval expired, so it was not made")


def quoted(value: object) -> str:
    """A value that anyone may have written, short enough for a message."""
    text = value if isinstance(value, str) else str(value)
    return repr(text) if len(text) <= 200 else f"{text[:200]!r}..."
