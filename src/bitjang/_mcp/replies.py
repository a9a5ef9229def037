"""From an `Outcome` to the reply that the client gets."""

from __future__ import annotations

from typing import Any

from .._base.outcome import Outcome, Status, text_parts
from .._base.policy import Tool
from .._output.ending import LOOP_WARNING
from .._upstream.messages import INTERNAL_ERROR, INVALID_PARAMS, Message
from .content import as_text, clean, fit_items, passes_unchanged, size_of, text_block
from .structured import NO_VALID_VALUE, dry_run_value, fit_structured

# In the `_meta` of a result that Bitjang wrote itself. A server's own is removed.
OUTCOME_KEY = "bitjang/outcome"
_NOTE_BYTES = 4_000
_PARTIAL = "Partial result: it was cut to fit the policy's max_output."
_NOTE_BLOCK = size_of([text_block(f" {_PARTIAL}")])
_UNSTRUCTURED = (
    "The call succeeded, but what is left of its structured result does not fit the tool's "
    "schema, so only the text is given. Do not repeat a write."
)


def tool_result(outcome: Outcome, tool: Tool, schema: Any) -> Message:
    """The server's own result. `schema` is the tool's `outputSchema`."""
    result, limit, html = dict(outcome.value), tool.max_output, tool.result.html
    if (
        not (text_parts(outcome).note or html)
        and "content" in result
        and passes_unchanged(result, limit)
    ):
        return result
    content, structured = result.pop("content", []), result.pop("structuredContent", NO_VALID_VALUE)
    sent = _extras(result, limit)
    notes = [LOOP_WARNING] if LOOP_WARNING in text_parts(outcome).note else []
    cut = False
    if structured is not NO_VALID_VALUE:
        structured, cut = fit_structured(structured, schema, limit, html=html)
        if structured is not NO_VALID_VALUE:
            sent["structuredContent"] = structured
        elif not outcome.is_error:
            # Only an error may lack the structured result that its schema promises.
            sent["isError"] = True
            notes.append(_UNSTRUCTURED)
    room = max(limit - _NOTE_BLOCK - sum(map(len, notes)), limit // 4)
    content, shortened = fit_items(content, room, html=html)
    notes += [_PARTIAL] * (cut or shortened)
    sent["content"] = [*content, text_block(" ".join(notes))] if notes else content
    if outcome.is_error:
        sent["isError"] = True
    return sent


def own_result(outcome: Outcome, tool: Tool | None, schema: Any, said: str | None) -> Message:
    """Where the server gave no result. `said` is what went wrong with it, if anything did."""
    note = _note(outcome)
    texts = [note] if said is None else [clean(said, _NOTE_BYTES), note]
    result: Message = {"isError": outcome.is_error, "_meta": {OUTCOME_KEY: _summary(outcome)}}
    if outcome.status is Status.DRY_RUN and tool is not None:
        if tool.dry_run_result is not None:
            texts.insert(0, as_text(tool.dry_run_result))
        if schema is not None:
            structured = dry_run_value(tool.dry_run_result, schema, note)
            result |= (
                {"isError": True}
                if structured is NO_VALID_VALUE
                else {"structuredContent": structured}
            )
    return {"content": list(map(text_block, texts)), **result}


def read_result(outcome: Outcome, key: str, limit: int) -> Message:
    """A resource or a prompt, whose items are under `key`."""
    result = dict(outcome.value)
    items = result.pop(key)
    if not isinstance(items, list):
        return {**_extras(result, limit), key: clean(items, limit)}
    return {**_extras(result, limit), key: fit_items(items, limit)[0]}


def own_error(outcome: Outcome, said: str | None = None) -> Message:
    refused = outcome.status in (Status.INVALID, Status.DENIED)
    return {
        "code": INVALID_PARAMS if refused else INTERNAL_ERROR,
        "message": f"{clean(said, _NOTE_BYTES)}. {_note(outcome)}" if said else _note(outcome),
        "data": {OUTCOME_KEY: _summary(outcome)},
    }


def server_error(error: Message, limit: int) -> Message:
    rest = {key: value for key, value in error.items() if key not in ("code", "message")}
    message = clean(error["message"], limit // 2)
    return {**_extras(rest, limit // 2), "code": error["code"], "message": message}


def _extras(fields: Message, limit: int) -> Message:
    """`_meta` and the fields that we do not know, the smallest first, while they fit whole."""
    kept = {}
    for size, name in sorted((size_of([name, value]), name) for name, value in fields.items()):
        if (limit := limit - size) >= 0:
            kept[name] = fields[name]
    return clean(kept, 2 * size_of(kept) + 100) if kept else {}


def _note(outcome: Outcome) -> str:
    note: str = clean(text_parts(outcome).note, _NOTE_BYTES)
    waits = outcome.approval_id is not None and outcome.status is Status.PENDING
    return f"{note} The request's id is {outcome.approval_id}." if waits else note


def _summary(outcome: Outcome) -> Message:
    return {"status": outcome.status.value, "ran": outcome.ran, "approvalId": outcome.approval_id}
