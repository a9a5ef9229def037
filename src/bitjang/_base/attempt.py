"""How one try at running a tool ended. Workers import this, so it needs only the stdlib."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .errors import Denied, PolicyError, ToolError

_MAX_MESSAGE = 100_000
_PERMANENT = (
    ToolError,
    Denied,
    PolicyError,
    ArithmeticError,
    AssertionError,
    AttributeError,
    FileExistsError,
    FileNotFoundError,
    ImportError,
    IsADirectoryError,
    LookupError,
    NameError,
    NotADirectoryError,
    NotImplementedError,
    PermissionError,
    RecursionError,
    TypeError,
    ValueError,
)
# These are matched by name, so that no database driver or mail library has to be imported.
_PERMANENT_NAMES = {"DataError", "IntegrityError", "ProgrammingError", "SMTPAuthenticationError"}
_PASSING_STATUSES = {408, 425, 429}
# The `value` of a permanent failure that was a `ToolError`, by which a tool says it did nothing.
NO_EFFECT = "no effect"


class Attempt(NamedTuple):
    """`kind` is one of:

    returned   `value` is the result. `detail` is what its sandbox's proxy refused, if anything.
    permanent  The tool ran and failed, and would fail again. `detail` is the tool's own text.
    passing    It failed in a way that may pass, or its worker died. `detail` is as above.
    unusable   It ran to its end, but its result cannot be given to the model. `detail` says why.
    timeout    The deadline passed before it ended.
    late       It ended, but after the deadline.
    expired    The deadline passed before it could begin.
    unstarted  It never began. `detail` is Bitjang's own text, and says why.
    busy       It never began, for a reason that may pass. `detail` is as for `unstarted`.
    unreported Another program was to run it, and never said what came of that.
    """

    kind: Literal[
        "returned",
        "permanent",
        "passing",
        "unusable",
        "timeout",
        "late",
        "expired",
        "unstarted",
        "busy",
        "unreported",
    ]
    value: object = None
    detail: str = ""

    @property
    def may_pass(self) -> bool:
        """Whether trying again could help."""
        return self.kind in ("passing", "timeout", "busy")

    @property
    def had_no_effect(self) -> bool:
        """Whether it never began, or ended in a `ToolError`."""
        declined = self.kind == "permanent" and self.value == NO_EFFECT
        return declined or self.kind in ("expired", "unstarted", "busy")


def failed(error: BaseException) -> Attempt:
    """The attempt that ended in the tool raising `error`."""
    try:
        message, permanent = str(error)[:_MAX_MESSAGE], _is_permanent(error)
    except Exception:  # The exception's class is the tool's code too.
        message, permanent = "", False
    name = type(error).__name__
    value = NO_EFFECT if permanent and isinstance(error, ToolError) else None
    detail = f"{name}: {message}" if message else name
    return Attempt("permanent" if permanent else "passing", value, detail)


def _is_permanent(error: BaseException) -> bool:
    status = getattr(getattr(error, "response", error), "status_code", None)
    if status is None and type(error).__name__ == "HTTPError":
        status = getattr(error, "code", None)
    if isinstance(status, int):
        return 400 <= status < 500 and status not in _PASSING_STATUSES
    return isinstance(error, _PERMANENT) or any(
        base.__name__ in _PERMANENT_NAMES for base in type(error).__mro__
    )
