"""How each way that a call can end is told to the model and to the developer."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from .._base.attempt import Attempt
from .._base.binding import Shaped
from .._base.errors import Unavailable
from .._base.media import Media
from .._base.outcome import Outcome, Ran, Refusal, Status, TextParts, sentence
from .._base.policy import Tool
from .._base.printable import printable
from .jsonable import NotJson, unpacked
from .media import MediaFilter
from .render import Encoded, encode, wrap
from .secrets import Secrets

LOOP_WARNING = (
    "You have now made the same calls three times with the same results, and a fourth round will "
    "be refused. Do something else, or answer with what you have."
)
_NOTHING = encode(None)
_NO_FIELDS = (str, list)
# The source and the size of the text, for a call of a tool that does not exist.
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
class CallEnd:
    """How a call ended, before that is saved, recorded and given to the caller as an `Outcome`."""

    status: Status
    ran: Ran
    value: Any = None
    # What the tool gave, if anything. This is what can taint the run.
    output: Encoded | None = None
    # Bitjang's own words for the model, and for the developer.
    note: str = ""
    reason: str = ""
    # The tool's own account of a failure. It is kept whole, so that the audit can mask it.
    error: str = ""
    refusal: Refusal | None = None
    # The tool may have done its work, though the model is not told that it did.
    effect_untold: bool = False
    # The tool ran, but raised `ToolError` at every attempt, and so is known to have done nothing.
    had_no_effect: bool = False
    # The fields of its result that other tools require, taken before any masking.
    kept_fields: Any = None
    attempts: int = 1
    timeouts: int = 0
    warns_of_loop: bool = False
    # Set by `outcome`, if the output had to be cut to fit.
    truncated: bool = False
    secrets: Secrets | None = None
    # The media in `output` that the policy admits.
    media: tuple[Media, ...] = ()

    def mask(self, tool: Tool | None, secrets: Secrets) -> None:
        """Takes the run's secrets out of all but `value`."""
        self.secrets = secrets
        self.note, self.reason, self.error = secrets.mask([self.note, self.reason, self.error])
        if self.output is not None:
            data = self.output.data
            if (masked := secrets.mask(data)) != data:
                self.output = encode(masked, html=tool is not None and tool.result.html)

    def outcome(self, tool: Tool | None) -> Outcome:
        source, limit = (tool.name, tool.max_output) if tool is not None else _NO_TOOL
        note = f"{self.note} {LOOP_WARNING}".strip() if self.warns_of_loop else self.note
        text, self.truncated = wrap(self.output or _NOTHING, source, limit, note)
        reason = f"{self.reason}: {printable(self.error[:1000])}" if self.error else self.reason
        approval_id = self.refusal.approval_id if self.refusal else None
        mask = self.secrets.mask if self.secrets else None
        parts = TextParts(note, self.output is not None, mask)
        return Outcome(
            self.status, self.ran, text, reason, approval_id, self.value, parts, self.media
        )


def refused(refusal: Refusal | Unavailable, ran: Ran = "no") -> CallEnd:
    """`ran` is for an `Unavailable`. A refusal says for itself whether the tool ran."""
    if isinstance(refusal, Unavailable):
        message = "the audit trail or the store is unavailable"
        if ran != "no":
            message += ", so the result is withheld, though the tool was started"
        refusal = Refusal(Status.ERROR, "unavailable", message, "", str(refusal), ran=ran)
    opening, advice = _OPENINGS[refusal.status]
    if refusal.halts is not None and refusal.pauses:
        advice = "Make no more calls until the user's next message. Say what could not be done."
    elif refusal.halts is not None:
        advice = "The run has been stopped. Do not retry; make no more calls."
    advice = refusal.advice or advice
    note, untold = f"{opening}: {sentence(refusal.message)} {advice}", refusal.ran == "maybe"
    return CallEnd(
        refusal.status, refusal.ran, None, None, note, refusal.reason, "", refusal, untold
    )


def withheld(error: Unavailable | Refusal, end: CallEnd) -> CallEnd:
    """What takes the place of `end` when it could not be saved."""
    failure = refused(Unavailable(error.reason) if isinstance(error, Refusal) else error, end.ran)
    failure.value, failure.attempts, failure.timeouts = end.value, end.attempts, end.timeouts
    return failure


def cancelled(ran: Ran) -> CallEnd:
    doubt = "" if ran == "no" else ", and may have taken effect"
    return refused(Refusal(Status.ERROR, "cancelled", f"the call was cancelled{doubt}", ran=ran))


def dry_run(tool: Tool) -> CallEnd:
    output = encode(tool.dry_run_result)
    note = f"Dry run: the call was checked and recorded, but {tool.name} was not run."
    reason = "a dry run: the tool was not run"
    return CallEnd(Status.DRY_RUN, "no", output.data, output, note, reason)


def attempted(tool: Tool, attempt: Attempt, timeout: float) -> CallEnd:
    if attempt.kind == "returned":
        end = returned(tool, attempt.value)
        if attempt.detail and not end.note:
            # The tool chose the host's name, so that stays out of Bitjang's own words to the model.
            end.note = "The sandbox blocked a connection to a host that the policy does not list."
            end.reason = attempt.detail
    else:
        end = _failed(tool, attempt, timeout)
        end.timeouts, end.had_no_effect = int(attempt.kind == "timeout"), attempt.had_no_effect
    return end


def _failed(tool: Tool, attempt: Attempt, timeout: float) -> CallEnd:
    if attempt.kind == "unusable":
        end = _unusable(tool, None, "cannot be used", attempt.detail)
        return replace(end, output=encode(attempt.detail))
    if attempt.kind in ("unstarted", "busy"):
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
        note, reason = f"Timed out: {what}.{doubt} {_NO_RETRY}", f"{tool.where}: {what}{late}"
        return CallEnd(Status.TIMEOUT, ran, note=note, reason=reason, effect_untold=True)
    unknown = ran == "maybe"
    note = f"Failed: {tool.name} raised the error above.{doubt * unknown} {_NO_RETRY}"
    output, reason = encode(attempt.detail), f"{tool.name} failed"
    return CallEnd(Status.ERROR, ran, None, output, note, reason, attempt.detail, None, unknown)


def returned(tool: Tool, value: Any) -> CallEnd:
    data, failed = value, False
    if type(value) is Shaped:
        value, data, failed = value
    media, html = MediaFilter(tool, failed=failed), tool.result.html
    try:
        output = encode(data, html=html, on_media=media.describe)
        if tool.isolation != "thread" and data is value and output.has_packed_media:
            value = data = unpacked(data)
            output = encode(data, html=html, on_media=media.describe)
    except NotJson as error:
        return _unusable(tool, value, "is not JSON", str(error))
    key = tool.result.error_key
    complaint = data if failed else None
    if key is not None and not failed and not isinstance(data, _NO_FIELDS):
        fields = data if type(data) is dict else output.data
        complaint = fields.get(key) if isinstance(fields, dict) else None
        # It is read as JSON, since the tool's own object need not have a truth value.
        if complaint is not None and fields is data:
            complaint = encode(complaint).data
    if not failed and not complaint:
        return CallEnd(Status.OK, "yes", value, output, media=tuple(media.admitted))
    if media.admitted:
        output = encode(data, html=html, on_media=MediaFilter(tool, failed=True).describe)
    note = f"Failed: {tool.name} returned the error above. {_NO_RETRY}"
    reason = f"{tool.name} returned an error"
    return CallEnd(Status.ERROR, "yes", value, output, note, reason, str(complaint)[:100_000])


def _unusable(tool: Tool, value: Any, problem: str, error: str) -> CallEnd:
    note = f"Failed: {tool.name} ran, but its result {problem}. {_NO_RETRY}"
    reason = f"{tool.name} returned something that {problem}"
    return CallEnd(Status.ERROR, "yes", value, None, note, reason, error, effect_untold=True)
