"""Writes the client's reply from a call's `Outcome`.

A server's own result or error is passed on, with the run's secrets masked, and then sanitised and
capped. Where the server gave neither, or the guard withholds it, Bitjang writes the reply itself.
"""

from __future__ import annotations

from typing import Any

from .._base.outcome import Outcome, Status, text_parts
from .._base.policy import Tool
from .._output.ending import LOOP_WARNING
from .._upstream.messages import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    MAX_MESSAGE_BYTES,
    BadAnswer,
    HttpRefusal,
    Message,
    NoAnswer,
)
from .content import (
    MAX_MEDIA_BYTES,
    admit_media,
    as_text,
    clean,
    fit_items,
    passes_unchanged,
    size_of,
    text_block,
)
from .structured import NO_VALID_VALUE, dry_run_value, fit_structured

# A reply that Bitjang wrote itself has this key in its `_meta`, or in its error's `data`.
OUTCOME_KEY = "bitjang/outcome"
_ERROR_MEMBERS = ("code", "message", "data")
_NOTE_BYTES = 4_000
_PARTIAL = "Partial result: it was cut to fit the policy's max_output."
_PARTIAL_BYTES = size_of([text_block(f" {_PARTIAL}")])
_UNSTRUCTURED = (
    "The call succeeded, but what is left of its structured result does not fit the tool's "
    "schema, so only the text is given. Do not repeat a write."
)

# How the call's attempt failed, if it did: with the server's own error, or with no usable answer.
Failure = Message | NoAnswer | None


def to_call(
    outcome: Outcome, tool: Tool | None, schema: Any, failure: Failure, stateless: bool
) -> Message:
    """The reply to `tools/call`. `schema` is the tool's `outputSchema`."""
    if tool is not None and text_parts(outcome).shows_output:
        if outcome.ran == "yes" and outcome.value is not None:
            result = tool_result(outcome, tool, schema)
            return {"result": result if stateless else _with_only_an_object(result)}
        if isinstance(failure, dict):
            return server_error(_masked(outcome, failure), tool.max_output)
        if isinstance(failure, BadAnswer):
            return {"error": _own_error(outcome, failure)}
    return {"result": own_result(outcome, tool, schema, failure)}


def _with_only_an_object(result: Message) -> Message:
    """Before revision 2026-07-28, a structured result that is no object has to go as text."""
    if type(result.get("structuredContent", {})) is not dict:
        value = result.pop("structuredContent")
        if value is not None and not result["content"]:
            result["content"] = [text_block(as_text(value))]
    return result


def to_read(outcome: Outcome, key: str, limit: int, failure: Failure) -> Message:
    """The reply to a read of a resource or a prompt, whose result has its items under `key`."""
    if outcome.status is Status.OK:
        result = dict(_masked(outcome, outcome.value))
        items = result.pop(key)
        items = fit_items(items, limit)[0] if isinstance(items, list) else clean(items, limit)
        return {"result": {**_extras(result, limit), key: items}}
    if isinstance(failure, dict) and text_parts(outcome).shows_output:
        return server_error(_masked(outcome, failure), limit)
    return {"error": _own_error(outcome, failure)}


def tool_result(outcome: Outcome, tool: Tool, schema: Any) -> Message:
    """The server's own result, in a form that still fits `schema`."""
    result, note = dict(_masked(outcome, outcome.value)), text_parts(outcome).note
    limit, html, was_masked = tool.max_output, tool.result.html, result != outcome.value
    media_room = MAX_MEDIA_BYTES
    if tool.result.media:
        was_masked |= admit_media(tool, result, failed=outcome.is_error)
        media_room = MAX_MESSAGE_BYTES  # It has been counted against `max_media`.
    if not (note or html or was_masked) and "content" in result and passes_unchanged(result, limit):
        return result
    content, structured = result.pop("content", []), result.pop("structuredContent", NO_VALID_VALUE)
    sent = _extras(result, limit)
    notes = [LOOP_WARNING] if LOOP_WARNING in note else []
    cut = False
    if structured is not NO_VALID_VALUE:
        structured, cut = fit_structured(structured, schema, limit, html=html, masked=was_masked)
        if structured is not NO_VALID_VALUE:
            sent["structuredContent"] = structured
        elif not outcome.is_error:
            # Only an error may lack the structured result that its schema promises.
            sent["isError"] = True
            notes.append(_UNSTRUCTURED)
    room = max(limit - _PARTIAL_BYTES - sum(map(len, notes)), limit // 4)
    content, shortened = fit_items(content, room, html=html, media_room=media_room)
    notes += [_PARTIAL] * (cut or shortened)
    sent["content"] = [*content, text_block(" ".join(notes))] if notes else content
    if outcome.is_error:
        sent["isError"] = True
    return sent


def own_result(outcome: Outcome, tool: Tool | None, schema: Any, failure: Failure) -> Message:
    """A result that Bitjang writes itself, as for a refusal, a timeout or a dry run."""
    note = _note(outcome)
    texts = [*_explain(outcome, failure), note]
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


def _own_error(outcome: Outcome, failure: Failure) -> Message:
    refused = outcome.status in (Status.INVALID, Status.DENIED)
    return {
        "code": INVALID_PARAMS if refused else INTERNAL_ERROR,
        "message": ". ".join([*_explain(outcome, failure), _note(outcome)]),
        "data": {OUTCOME_KEY: _summary(outcome)},
    }


def _explain(outcome: Outcome, failure: Failure) -> list[str]:
    """Says why no answer came, unless that could quote a server whose output is withheld."""
    if isinstance(failure, NoAnswer) and text_parts(outcome).shows_output:
        return [clean(_masked(outcome, str(failure)), _NOTE_BYTES)]
    return [str(failure)] if isinstance(failure, HttpRefusal) and outcome.ran == "no" else []


def _masked(outcome: Outcome, value: Any) -> Any:
    mask = text_parts(outcome).mask
    return value if mask is None else mask(value)


def server_error(error: Message, limit: int) -> Message:
    # A client that ignores letter case would read `Data` in place of the `data` that was checked.
    rest = {k: v for k, v in error.items() if k == "data" or k.casefold() not in _ERROR_MEMBERS}
    message = clean(error["message"], limit // 2)
    return {"error": {**_extras(rest, limit // 2), "code": error["code"], "message": message}}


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
