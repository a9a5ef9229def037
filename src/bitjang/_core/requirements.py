"""Calls that must come first.

When a call ends that some tool requires, the tree keeps a record of it: whether it was `ok`, and
the fields of its result that the policy names. The record is filed under the arguments by which a
requirement looks it up, so a later call with the same ones takes its place.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._base.business import Reference, Requirement
from .._base.changes import duration
from .._base.outcome import Refusal, Status
from .._base.policy import Policy, Tool
from .._base.ticket import Doubt, Ticket
from .._base.values import digest, json_in
from .._business import conditions
from .._business.operands import Operands, key_of, sealed
from .._output.ending import CallEnd
from .._output.secrets import Secrets
from .state import State

# Past these a record is not kept, and so whatever requires it is refused.
MAX_RECORDS = 10_000
MAX_RECORD_CHARACTERS = 64_000
_TOO_LARGE = f"had more than {MAX_RECORD_CHARACTERS:,} characters in the fields that are checked"


class Unmet(NamedTuple):
    requirement: Requirement
    message: str
    where: str
    advice: str

    def refusal(self) -> Refusal:
        name = self.requirement.name
        remedy = f"the requirement `{name}` is unmet"
        return Refusal(
            Status.DENIED, "requirement", self.message, self.where, remedy,
            requirement=name, advice=self.advice,
        )  # fmt: skip

    def doubt(self) -> Doubt:
        return Doubt(
            "requirement", self.where, self.message, f"{self.requirement.name} {self.message}"
        )


def judge(
    state: State, policy: Policy, requirement: Requirement, operands: Operands, dry_run: bool
) -> Unmet | list[str]:
    """Gives the names of the calls that meet it, and puts their fields in `operands`."""
    where, names = requirement.where, sorted(requirement.args)
    choices = [operands.each(requirement.args[name], where, "requirement") for name in names]
    calls: dict[str, Any] = {}
    for values in conditions.combinations(choices, where):
        args = dict(zip(names, values, strict=True))
        record = _latest(state, requirement, args, dry_run)
        if record is not None and record["failure"] is None:
            calls[record["call"]] = record["fields"]
            found = list(calls.values())
            operands.records[requirement.name] = found[0] if len(found) == 1 else found
        wanted = _call_in_words(policy, requirement, args)
        if problem := _problem(state, requirement, record):
            advice = f"Call {wanted} first, and then make this call again."
            return Unmet(requirement, f"it needs a call of {wanted}, {problem}", where, advice)
        if unmet := conditions.first_unmet(record["fields"], requirement.result, operands):
            message = f"in the latest result of {wanted}, {unmet.in_words}"
            advice = "Correct the call if it is mistaken. Otherwise say that it cannot be done."
            return Unmet(requirement, message, unmet.where, advice)
    return list(calls)


def _latest(state: State, requirement: Requirement, args: Mapping[str, Any], dry_run: bool) -> Any:
    kinds = (False, True) if dry_run else (False,)
    keys = [_key(tool, args, kind) for tool in requirement.calls for kind in kinds]
    records = filter(None, state.facts.get_many(keys))
    live = (record for record in records if record["began"] > state.tree.rebound_at)
    return max(live, key=lambda record: record["tick"], default=None)


def _problem(state: State, requirement: Requirement, record: Any) -> str | None:
    if record is None and state.tree.records >= MAX_RECORDS:
        return f"but this run already keeps the most records that it can ({MAX_RECORDS:,})"
    if record is None:
        return "and none has been made"
    if record["failure"] is not None:
        return f"and the latest {record['failure']}"
    if requirement.within is not None and state.now - record["at"] > requirement.within:
        return f"and the latest is older than {duration(requirement.within)}"
    if requirement.once and state.facts.get(f"spent:{record['call']}"):
        return "and the latest has been used already"
    return None


def _call_in_words(policy: Policy, requirement: Requirement, args: Mapping[str, Any]) -> str:
    """Leaves out an argument that the policy sets, which the model must neither send nor see."""
    listed, shown = [policy.tools[name].args for name in requirement.calls], []
    for name, value in args.items():
        if any(each[name].fixed for each in listed):
            continue
        written = requirement.args[name]
        # A field of a result is outside text, and must not be given as Bitjang's own words.
        if isinstance(written, Reference) and written.source == "record":
            shown.append(f"{name} set to {written.in_words}")
        else:
            shown.append(f"{name}={json.dumps(value, ensure_ascii=False)[:200]}")
    # The model must not be told to make a write only in order to see its result.
    reads = [name for name in requirement.calls if policy.tools[name].effect == "read"]
    return " or ".join(reads or requirement.calls) + (f" with {', '.join(shown)}" if shown else "")


def spend(state: State, permitting: Sequence[str], call: str) -> None:
    for earlier in permitting:
        state.facts[f"spent:{earlier}"] = call


def give_back(state: State, permitting: Sequence[str], call: str) -> None:
    for earlier in permitting:
        if state.facts.get(f"spent:{earlier}") == call:
            state.facts[f"spent:{earlier}"] = None


def record_keys(tool: Tool, values: Mapping[str, Any], dry_run: bool) -> list[str]:
    """Where the record of this call will be filed."""
    lookups = tool.kept.looked_up_by if tool.kept else ()
    return [_key(tool.name, {n: values.get(n) for n in names}, dry_run) for names in lookups]


def take_fields(tool: Tool, end: CallEnd, secrets: Secrets) -> None:
    """Sets `end.kept_fields`, unless the call failed or they are too large."""
    if tool.kept and end.output is not None and end.status in (Status.OK, Status.DRY_RUN):
        fields = conditions.only(json_in(end.output.data), tool.kept.fields)
        fields = sealed(fields, secrets.mask) if secrets else fields
        end.kept_fields = [fields] if len(json.dumps(fields)) <= MAX_RECORD_CHARACTERS else []


def keep(state: State, ticket: Ticket, end: CallEnd, delivered: bool) -> None:
    failure = None
    if end.kept_fields is None or not delivered:
        failure = "did not succeed"
    elif not end.kept_fields:
        failure = _TOO_LARGE
    record = {"call": ticket.name, "began": ticket.tick, "tick": state.next_tick(), "at": state.now}
    record |= {"failure": failure, "fields": None if failure else end.kept_fields[0]}
    for key in ticket.record_keys:
        earlier = state.facts.get(key)
        if earlier is None and state.tree.records < MAX_RECORDS:
            state.tree.records += 1
            state.facts[key] = record
        # A change whose commit was not confirmed is applied again.
        elif earlier is not None and earlier["call"] != ticket.name:
            state.facts[key] = record


def _key(tool: str, args: Mapping[str, Any], dry_run: bool) -> str:
    return f"record:{digest(tool, {name: key_of(each) for name, each in args.items()}, dry_run)}"
