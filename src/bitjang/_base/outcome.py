"""What a call, or a check, comes to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Final, Literal, NoReturn

from .errors import CallFailed, Denied

Ran = Literal["no", "yes", "maybe"]
# The value of an outcome that was read back from the store.
NOT_KEPT: Final = object()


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


@dataclass(slots=True, repr=False)
class Outcome:
    """The end of one call. `text` is for the model, and `reason` for the developer."""

    status: Status
    ran: Ran
    text: str
    reason: str = ""
    approval_id: str | None = None
    _value: Any = None
    # Bitjang's own words in `text`, for protocols that carry them apart from the result.
    _note: str = ""
    # False where `text` withholds what the tool said, which such a protocol must then do too.
    _has_output: bool = field(default=False, compare=False)

    @property
    def value(self) -> Any:
        """The tool's own result, untouched; None if there is none."""
        return None if self._value is NOT_KEPT else self._value

    @property
    def is_error(self) -> bool:
        """Whether to mark `text` as an error for the model."""
        return self.status not in (Status.OK, Status.DRY_RUN)

    def unwrap(self) -> Any:
        """The value. Raises `Denied` if the call was refused or halted, else `CallFailed`."""
        if self.is_error:
            error = Denied if self.status in (Status.DENIED, Status.HALTED) else CallFailed
            raise error(f"{self.status}: {self.reason}")
        if self._value is NOT_KEPT:
            raise CallFailed("this outcome was replayed from the store, which keeps only its text")
        return self._value

    def __bool__(self) -> NoReturn:
        raise TypeError('an Outcome has no truth value; test outcome.status == "ok"')

    def __repr__(self) -> str:
        return f"Outcome(status={self.status.value!r}, ran={self.ran!r}, reason={self.reason!r})"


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
    cause: str
    message: str
    rule: str = ""
    remedy: str = ""
    violation: bool = False
    # The id of the run that this stops for good.
    halts: str | None = None
    approval_id: str | None = None
    ran: Ran = "no"

    @property
    def reason(self) -> str:
        text = f"{self.rule}: {self.message}" if self.rule else self.message
        return f"{text.rstrip('.')}; {self.remedy}" if self.remedy else text


def sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else text + "."


def quoted(value: object) -> str:
    """A value that anyone may have written, short enough for a message."""
    text = value if isinstance(value, str) else str(value)
    return repr(text) if len(text) <= 200 else f"{text[:200]!r}..."
