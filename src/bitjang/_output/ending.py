"""How each way that a call can end is told to the model and to the developer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .._base.attempt import Attempt
from .._base.binding import Shaped
from .._base.outcome import Outcome, Ran, Refusal, Status, sentence
from .._base.policy import Tool
from .jsonable import NotJson
from .render import Encoded, encode, wrap

_NOTHING = encode(None)
_NO_FIELDS = (str, list)
_NO_TOOL = "bitjang", 2_000
_NO_RETRY = "Do not retry this call."
_OPENINGS = {
    Status.INVALID: ("Not run", "Correct the arguments and call again."),
    Status.DENIED: ("Denied", "Do not retry it, and do not try to get the same effect otherwise."),
    Status.LIMITED: ("Limited", "Do not retry now; go on with what you have."),
    Status.PENDING: ("Not run yet", "Tell the user that it is waiting for approval."),
    Status.HALTED: ("Not run", "Do not retry; make no more calls."),
    Status.ERROR: ("Failed", _NO_RETRY),
    Status.TIMEOUT: ("Timed out", _NO_RETRY),
}


@dataclass(slots=True)
class Ending:
    status: Status
    ran: Ran
    value: Any = None
    # What the tool said, if it said anything: this is what can taint the run.
    said: Encoded | None = None
    note: str = ""
    reason: str = ""
    # The tool's own account of a failure. It is kept whole, so that the audit can mask it.
    error: str = ""
    approval_id: str | None = None

    def outcome(self, tool: Tool | None, warning: str = "") -> tuple[Outcome, bool]:
        """The outcome, and whether its text was cut."""
        source, limit = (tool.name, tool.max_output) if tool is not None else _NO_TOOL
        note = f"{self.note} {warning}".strip() if warning else self.note
        text, cut = wrap(self.said or _NOTHING, source, limit, note)
        reason = f"{self.reason}: {self.error[:1000]}" if self.error else self.reason
        said = self.said is not None
        return Outcome(
            self.status, self.ran, text, reason, self.approval_id, self.value, note, said
        ), cut


def refused(refusal: Refusal) -> Ending:
    opening, advice = _OPENINGS[refusal.status]
    if refusal.halts is not None:
        advice = "The run has been stopped. Do not retry; make no more calls."
    note = f"{opening}: {sentence(refusal.message)} {advice}"
    return Ending(
        refusal.status, refusal.ran, None, None, note, refusal.reason, "", refusal.approval_id
    )


def cancelled(ran: Ran) -> Ending:
    doubt = "" if ran == "no" else ", and may have taken effect"
    return refused(Refusal(Status.ERROR, "cancelled", f"the call was cancelled{doubt}", ran=ran))


def rehearsed(tool: Tool) -> Ending:
    said = encode(tool.dry_run_result)
    note = f"Dry run: the call was checked and recorded, but {tool.name} was not run."
    return Ending(Status.DRY_RUN, "no", said.data, said, note, "a dry run: the tool was not run")


def attempted(tool: Tool, attempt: Attempt, timeout: float) -> Ending:
    if attempt.kind == "returned":
        return returned(tool, attempt.value)
    if attempt.kind == "unstarted":
        message = f"{tool.name} could not be started"
        return refused(Refusal(Status.ERROR, "unavailable", message, tool.where, attempt.detail))
    if attempt.kind == "expired":
        message = f"{tool.name} could not start within {timeout:.3g} s"
        remedy = "another coroutine may be blocking the event loop"
        return refused(Refusal(Status.TIMEOUT, "unavailable", message, tool.where, remedy))
    ran: Ran = "yes" if attempt.kind in ("permanent", "late") else "maybe"
    doubt = " It may have taken effect all the same." if tool.effect != "read" else ""
    if attempt.kind in ("timeout", "late"):
        what = f"{tool.name} did not finish within {timeout:.3g} s"
        late = "; it ran to its end, because it blocked" if attempt.kind == "late" else ""
        note = f"Timed out: {what}.{doubt} {_NO_RETRY}"
        return Ending(Status.TIMEOUT, ran, note=note, reason=f"{tool.where}: {what}{late}")
    note = f"Failed: {tool.name} raised the error above.{doubt * (ran == 'maybe')} {_NO_RETRY}"
    said, reason = encode(attempt.detail), f"{tool.name} failed"
    return Ending(Status.ERROR, ran, None, said, note, reason, attempt.detail)


def returned(tool: Tool, value: Any) -> Ending:
    data, failed = value, False
    if type(value) is Shaped:
        value, data, failed = value
    try:
        said = encode(data, html=tool.result.html)
    except NotJson as error:
        note = f"Failed: {tool.name} ran, but its result is not JSON. {_NO_RETRY}"
        reason = f"{tool.name} returned something that is not JSON"
        return Ending(Status.ERROR, "yes", value, None, note, reason, str(error))
    key = tool.result.error_key
    complaint = data if failed else None
    if key is not None and not failed and not isinstance(data, _NO_FIELDS):
        fields = data if type(data) is dict else said.data
        complaint = fields.get(key) if isinstance(fields, dict) else None
        # As JSON, since the tool's own object need not have a truth value.
        if complaint is not None and fields is data:
            complaint = encode(complaint).data
    if not failed and not complaint:
        return Ending(Status.OK, "yes", value, said)
    note = f"Failed: {tool.name} returned the error above. {_NO_RETRY}"
    reason = f"{tool.name} returned an error"
    return Ending(Status.ERROR, "yes", value, said, note, reason, str(complaint)[:100_000])
