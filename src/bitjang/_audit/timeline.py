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
    if event == "approval":
        return Step(time, get("decision"), "quiet", f"{get('tool')} ({get('id')}), by {get('by')}")
    if event in ("stop", "resume"):
        return Step(time, event, "warn", f"{get('agent')}, by {get('by')}")
    text = {
        "torn": f"{get('bytes')} bytes of a write that was cut short stand before this record",
        "lost": f"{get('records')} records could not be written",
        "continued": f"from {get('previous') or 'a file that was moved away or deleted'}",
    }.get(event, "")
    return Step(time, event, "quiet" if record.get("previous") else "warn", text)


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
    if reason := record.get("reason"):
        rule = record.get("rule")
        cited = f" ({_shown(rule)})" if rule and str(rule) not in str(reason) else ""
        yield _shown(reason, _LONGEST_NOTE) + cited
    if record.get("error") and str(record["error"]) not in str(reason):
        yield f"error: {_shown(record['error'], _LONGEST_NOTE)}"
    if observed := record.get("observed"):
        yield f"only observed: {_shown(observed, _LONGEST_NOTE)}"
    if isinstance(approval := record.get("approval"), dict) and approval.get("by"):
        yield f"approval {_shown(approval.get('id'))}, by {_shown(approval['by'])}"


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
