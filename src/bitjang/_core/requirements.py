"""Calls that must come first.

When a call ends that some tool requires, the tree keeps a record of it: whether it was `ok`, and
the fields of its result that the policy names. The record is filed under the arguments by which a
requirement looks it up, so a later call with the same ones takes its place. If the two
overlapped, either may have read the older state, so they count only if they agree.

Under `once`, a call spends both the record and the keys that it is filed under. So a read that
overlapped that call, and may show the state from before it, permits no second one.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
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
_DISPUTED = "ran at the same time as another that gave a different result"
# The most failures of one requirement that a question spells out.
_MOST_LISTED = 10


class Unmet(NamedTuple):
    requirement: Requirement
    # Those of the required call. The message may leave them out, or cut them short.
    args: Mapping[str, Any]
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
        subject = f"{self.requirement.name} {self.message} {_key('', self.args, False)}"
        return Doubt("requirement", self.where, self.message, subject)


def doubts(failures: Sequence[Unmet]) -> list[Doubt]:
    """An approval waives all the failures of a requirement, so its question tells of them all."""
    found = [each.doubt() for each in failures]
    if rest := found[_MOST_LISTED:]:
        why = f"{len(rest):,} more such checks fail"
        subject = digest([each.subject for each in rest])
        found[_MOST_LISTED:] = [Doubt("requirement", rest[0].rule, why, subject)]
    return found


def judge(
    state: State, policy: Policy, requirement: Requirement, operands: Operands, dry_run: bool
) -> Iterator[Unmet | str]:
    """Gives each failure, and each name that `once` would spend. Fills `operands.records`."""
    where, names = requirement.where, sorted(requirement.args)
    choices = [operands.each(requirement.args[name], where, "requirement") for name in names]
    calls: dict[str, Any] = {}
    for values in conditions.combinations(choices, where):
        args = dict(zip(names, values, strict=True))
        kinds = (False, True) if dry_run else (False,)
        keys = [_key(tool, args, kind) for tool in requirement.calls for kind in kinds]
        record = _latest(state, keys)
        # Under `mode: observe`, totals read the fields of a record that fails, too.
        if record is not None and record["failure"] is None:
            calls[record["call"]] = record["fields"]
            found = list(calls.values())
            operands.records[requirement.name] = found[0] if len(found) == 1 else found
        if problem := _problem(state, policy, requirement, record, keys):
            wanted = _call_in_words(policy, requirement, args)
            advice = f"Call {wanted} first, and then make this call again."
            yield Unmet(requirement, args, f"it needs a call of {wanted}, {problem}", where, advice)
            continue
        unmet = None
        for unmet in conditions.all_unmet(record["fields"], requirement.result, operands):
            wanted = _call_in_words(policy, requirement, args)
            message = f"in the latest result of {wanted}, {unmet.in_words}"
            advice = "Correct the call if it is mistaken. Otherwise say that it cannot be done."
            yield Unmet(requirement, args, message, unmet.where, advice)
        if unmet is None and requirement.once:
            yield from (record["call"], *keys)


def _latest(state: State, keys: Sequence[str]) -> Any:
    records = state.facts.get_many(keys)
    # The missing one may be the latest, which found no room.
    if None in records and state.tree.records >= MAX_RECORDS:
        return None
    live = [each for each in records if each and each["began"] > state.tree.rebound_at]
    latest = max(live, key=lambda record: record["tick"], default=None)
    return latest and _unless_disputed(latest, live)


def _unless_disputed(record: Any, earlier: Sequence[Any]) -> Any:
    def said(each: Any) -> str:
        return digest(each["failure"], each["fields"])

    overlapping = (
        each for each in earlier if each is not record and each["tick"] > record["began"]
    )
    if record["failure"] is None and any(said(each) != said(record) for each in overlapping):
        return record | {"failure": _DISPUTED, "fields": None}
    return record


def _problem(
    state: State, policy: Policy, requirement: Requirement, record: Any, keys: Sequence[str]
) -> str | None:
    if record is None and state.tree.records >= MAX_RECORDS:
        return f"but this run already keeps the most records that it can ({MAX_RECORDS:,})"
    if record is None:
        return "and none has been made"
    if record["failure"] is not None:
        return f"and the latest {record['failure']}"
    kept = policy.tools[record["tool"]].kept
    # A field that was not kept could be the very one that `*` or `not` is there to catch.
    if kept is None or any(list(path) not in record["paths"] for path in kept.fields):
        return "and the latest was made before the policy named all of its fields"
    if requirement.within is not None and state.now - record["at"] > requirement.within:
        return f"and the latest is older than {duration(requirement.within)}"
    return _used(state, record, keys) if requirement.once else None


def _used(state: State, record: Any, keys: Sequence[str]) -> str | None:
    own, *others = state.facts.get_many([f"spent:{each}" for each in (record["call"], *keys)])
    if own:
        return "and the latest has been used already"
    for call in set(others) - {None, record["call"]}:
        ended, deadline = state.facts.get(f"spender:{call}")
        # A call whose process died never ends.
        if record["began"] < ended if ended else record["at"] <= deadline:
            return "and the latest ran at the same time as the call that used the one before"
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


def spend(state: State, permitting: Sequence[str], call: str, tool: Tool) -> None:
    for earlier in permitting:
        state.facts[f"spent:{earlier}"] = call
    if permitting:
        state.facts[f"spender:{call}"] = [None, state.now + tool.timeout * (tool.retries + 1)]


def settle(state: State, permitting: Sequence[str], call: str, *, give_back: bool) -> None:
    """The call that spent these has ended."""
    if permitting:
        state.facts[f"spender:{call}"] = None if give_back else [state.next_tick(), None]
    for earlier in permitting if give_back else ():
        if state.facts.get(f"spent:{earlier}") == call:
            state.facts[f"spent:{earlier}"] = None


def record_keys(tool: Tool, values: Mapping[str, Any], dry_run: bool) -> list[str]:
    """Where the record of this call will be filed."""
    lookups = tool.kept.looked_up_by if tool.kept else ()
    return [
        _key(tool.name, {name: sealed(values.get(name)) for name in names}, dry_run)
        for names in lookups
    ]


def take_fields(tool: Tool, end: CallEnd, secrets: Secrets) -> None:
    """Sets `end.kept_fields` to the part of the record that tells of a result, if there is one."""
    if tool.kept and end.output is not None and end.status in (Status.OK, Status.DRY_RUN):
        fields = conditions.only(json_in(end.output.data), tool.kept.fields)
        fields = sealed(fields, secrets.mask) if secrets else sealed(fields)
        paths = list(map(list, tool.kept.fields))
        end.kept_fields = {"failure": None, "fields": fields, "paths": paths}
        if len(json.dumps(fields)) > MAX_RECORD_CHARACTERS:
            end.kept_fields = {"failure": _TOO_LARGE}


def keep(state: State, ticket: Ticket, end: CallEnd, delivered: bool) -> None:
    if ticket.tick < state.tree.rebound_at:
        return  # It has lapsed, and must not take the place of one that counts.
    record: dict[str, Any] = {"call": ticket.name, "tool": ticket.tool, "at": state.now}
    record |= {"began": ticket.tick, "tick": state.next_tick()}
    record |= {"failure": "did not succeed", "fields": None}
    if delivered and end.kept_fields:
        record |= end.kept_fields
    for key in ticket.record_keys:
        earlier = state.facts.get(key)
        if earlier is None and state.tree.records < MAX_RECORDS:
            state.tree.records += 1
            state.facts[key] = record
        # A change whose commit was not confirmed is applied again.
        elif earlier is not None and earlier["call"] != ticket.name:
            state.facts[key] = _unless_disputed(record, [earlier])


def _key(tool: str, args: Mapping[str, Any], dry_run: bool) -> str:
    return f"record:{digest(tool, {name: key_of(each) for name, each in args.items()}, dry_run)}"
