"""Arranges records as people read them: run by run, with each child under its delegation.

Records may come from anywhere, so no field is taken to be of its usual type. Every text in the
result has been made printable.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import orjson

from .._base.printable import printable

Tone = Literal["good", "warn", "bad", "quiet"]
Record = dict[str, Any]

_TONES: dict[str, Tone] = {"ok": "good", "dry_run": "quiet", "denied": "bad", "halted": "bad"}
_LONGEST_VALUE = 160
_LONGEST_NOTE = 500
_DEEPEST = 50


class Step(NamedTuple):
    time: str
    status: str
    tone: Tone
    text: str
    notes: tuple[str, ...] = ()
    depth: int = 0


@dataclass(slots=True)
class Timeline:
    """One run. The records that belong to no run are in one whose `run` is empty."""

    run: str
    agent: str
    started: str
    # As in `tenant=acme customer=c7`.
    labels: str = ""
    _steps: list[Step | Timeline] = field(default_factory=list)
    # Where the intents that have no result yet stand.
    _open: dict[str, int] = field(default_factory=dict)

    def steps(self, depth: int = 0) -> Iterator[Step]:
        for step in self._steps:
            if isinstance(step, Step):
                yield step._replace(depth=depth)
            else:
                yield from step.steps(depth + 1)

    def add(self, record: Record) -> None:
        step, event, call = _step(record), record.get("event"), str(record.get("call"))
        if self.run and record.get("labels"):
            self.labels = _pairs(record["labels"])
        if event == "result" and call in self._open:
            index = self._open.pop(call)
            intent = self._steps[index]
            assert isinstance(intent, Step)
            self._steps[index] = step._replace(time=intent.time)
            return
        if event == "intent":
            self._open[call] = len(self._steps)
        self._steps.append(step)


def timelines(records: Iterable[Record]) -> list[Timeline]:
    """The runs that have no parent among `records`, in the order in which they appear."""
    runs: dict[str, tuple[Timeline, int]] = {}
    roots: list[Timeline] = []

    def timeline(run: str, agent: Any, parent: Any, time: Any) -> Timeline:
        if run not in runs:
            new = Timeline(_shown(run), _shown(agent if run else ""), _shown(time))
            above, depth = runs.get(str(parent), (None, _DEEPEST)) if parent else (None, _DEEPEST)
            if above and depth < _DEEPEST:
                above._steps.append(new)
                runs[run] = new, depth + 1
            else:
                roots.append(new)
                runs[run] = new, 0
        return runs[run][0]

    for record in records:
        run, time = str(record.get("run") or ""), record.get("time")
        timeline(run, record.get("agent"), record.get("parent"), time).add(record)
        if record.get("event") == "delegate" and record.get("child"):
            timeline(str(record["child"]), record.get("delegate"), run, time)
    return roots


def _step(record: Record) -> Step:
    def get(name: str) -> str:
        return _shown(record.get(name), _LONGEST_NOTE)

    time, event = get("time"), get("event")
    if event == "intent":
        note = "it is still running, or its process ended; it may have run"
        return Step(time, "no result", "warn", _call(record), (note,))
    if event == "result":
        status = get("status")
        text = f"{_call(record)}  [{', '.join(_measures(record))}]"
        return Step(time, status, _TONES.get(status, "warn"), text, tuple(_notes(record)))
    if event == "delegate":
        tools = record.get("tools")
        text = f"to {get('delegate')}" + (f" as {get('child')}" if record.get("child") else "")
        text += (
            f", with {_shown(', '.join(map(str, tools)))}" if tools and type(tools) is list else ""
        )
        if record.get("verdict") == "deny":
            return Step(time, "denied", "bad", f"delegation {text}", tuple(_notes(record)))
        return Step(time, event, "quiet", text)
    if event == "turn":
        cost = record.get("cost")
        text = f"{get('model')}: {get('input_tokens')} tokens in, {get('output_tokens')} out"
        return Step(time, event, "quiet", text + (f", ${cost:.4f}" if type(cost) is float else ""))
    if event == "halt":
        return Step(time, event, "bad", get("reason"))
    if event == "pause":
        return Step(time, event, "warn", f"until the user's next prompt: {get('reason')}")
    if event == "rebind":
        text = f"resumed with other bound values: {_listed(record.get('names')) or 'none'}"
        return Step(time, event, "quiet", text, ("earlier approvals and lookups no longer count",))
    if event == "approval":
        text = get("tool") + (f" ({get('id')})" if record.get("id") else "") + f", by {get('by')}"
        text += f" as {roles}" if (roles := _listed(record.get("roles"))) else ""
        notes = [f"with the note: {get('note')}"] if record.get("note") else []
        if record.get("remembered"):
            notes.append(f"always: remembers {remembered_in_words(record['remembered'])}")
        return Step(time, get("decision"), "quiet", text, tuple(notes))
    if event == "revoke":
        text = f"no longer remembers {remembered_in_words(record.get('remembered'))}"
        return Step(time, event, "warn", f"{text}, by {get('by')}")
    if event == "announcement_failed":
        what = "the decision on" if record.get("channel") == "on_decision" else "the request"
        text = f"{get('channel')} could not announce {what} {get('id')}"
        return Step(time, "unsent", "bad", text, (f"error: {get('error')}",))
    if event == "reload":
        if record.get("verdict") == "deny":
            return Step(time, event, "bad", "failed, so the edit is not in force", (get("reason"),))
        old, new = get("previous")[:12], get("policy")[:12]
        text = "the policy is unchanged" if old == new else f"the policy {new} replaces {old}"
        return Step(time, event, "quiet", text)
    if event in ("stop", "resume", "forget"):
        runs = f"the runs with {_pairs(record.get('labels'))}" if record.get("labels") else ""
        text = ", ".join(filter(None, (get("agent"), runs, f"by {get('by')}")))
        return Step(time, event, "warn", text)
    text = {
        "torn": f"{get('bytes')} bytes of a write that was cut short stand before this record",
        "lost": f"{get('records')} records could not be written",
        "continued": f"from {get('previous') or 'a file that was moved away or deleted'}",
    }.get(event, "")
    return Step(time, event, "quiet" if record.get("previous") else "warn", text)


def remembered_in_words(memo: Any) -> str:
    """The `remembered` field of a record: the values, and for whom."""
    try:
        values = ", ".join(f"{_name(kind)} {_json(value)}" for kind, value in memo["values"][:20])
        return f"{values} for {_pairs(memo['per']) or 'everyone'}"
    except (KeyError, TypeError, ValueError):
        return _shown(memo)


def _pairs(labels: Any) -> str:
    if not isinstance(labels, dict):
        return _shown(labels)
    return " ".join(f"{_name(name)}={_name(value)}" for name, value in list(labels.items())[:20])


def _listed(names: Any) -> str:
    return _shown(", ".join(map(_name, names)) if type(names) is list else names)


def _call(record: Record) -> str:
    args = record.get("args", {})
    if not isinstance(args, dict):
        return f"{_shown(record.get('tool'))}({_json(args)})"
    pairs = [f"{_name(name)}={_json(value)}" for name, value in list(args.items())[:20]]
    return f"{_name(record.get('tool'))}({', '.join(pairs + ['…'] * (len(args) > 20))})"


def _measures(record: Record) -> Iterator[str]:
    if record.get("ran") == "no":
        yield "not run"
    else:
        if record.get("ran") == "maybe":
            yield "may have run"
        if isinstance(duration := record.get("duration_ms"), int | float):
            yield f"{duration:,.1f} ms"
        yield f"{_shown(record.get('result_bytes', 0))} B"
    if record.get("attempts") not in (None, 0, 1):
        yield f"{_shown(record['attempts'])} attempts"
    for flag in ("truncated", "replayed", "tainted", "loop_warning"):
        if record.get(flag):
            yield flag.replace("_", " ")


def _notes(record: Record) -> Iterator[str]:
    cause = record.get("cause")
    is_unreported = cause == "unreported"
    if record.get("requirement"):
        yield f"refused by the requirement {_name(record['requirement'])}"
    elif cause in ("total", "validator") and record.get("status") in ("denied", "limited"):
        yield f"refused by a {cause}"
    if reason := record.get("reason"):
        rule = record.get("rule")
        cited = f" ({_shown(rule)})" if rule and str(rule) not in str(reason) else ""
        yield _shown(reason, _LONGEST_NOTE) + cited
    totals = record.get("totals")
    for total in totals[:20] if type(totals) is list else ():
        if isinstance(total, dict):
            verb = "would be" if record.get("ran") == "no" else "is"
            most = f" of at most {_shown(total['max'])}" if total.get("max") is not None else ""
            yield f"the total {verb} {_shown(total.get('sum'))}{most} ({_shown(total.get('rule'))})"
    if record.get("given_back"):
        yield "it had no effect, so its amount was given back"
    if record.get("error") and str(record["error"]) not in str(reason):
        yield f"error: {_shown(record['error'], _LONGEST_NOTE)}"
    if observed := record.get("observed"):
        yield f"only observed: {_shown(observed, _LONGEST_NOTE)}"
    if isinstance(approval := record.get("approval"), dict) and approval.get("by"):
        what = f"approval {_shown(approval['id'])}," if approval.get("id") else "approved"
        yield f"{'put to' if is_unreported else what + ' by'} {_shown(approval['by'])}"


def _name(name: Any) -> str:
    """Quoted unless plain, so that a name cannot pass for the rest of a line."""
    plain = isinstance(name, str) and name.replace("-", "_").replace(".", "_").isidentifier()
    return _shown(name) if plain else _json(name)


def _json(value: Any) -> str:
    try:
        return _shown(orjson.dumps(value).decode())
    except TypeError:
        return "…"


def _shown(value: Any, size: int = _LONGEST_VALUE) -> str:
    if not isinstance(value, str):
        return "" if value is None else _json(value)
    return printable(value if len(value) <= size else value[: size - 1] + "…")
