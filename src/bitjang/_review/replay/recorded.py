"""Recovers from a record what the model sent, as far as the edited policy needs it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._audit import EVERY_ARGUMENT
from ..._base.policy import Argument, Tool

BUSINESS_CAUSES = ("requirement", "total", "validator")


class Unknowable(Exception):
    """The trail does not hold what the verdict depends on. The message says what."""


class Sent(NamedTuple):
    args: Any
    bind: dict[str, Any]
    # The `$names` that the tool's rules read, and whose values the record lacks.
    unbound: list[str]
    # The masked or cut arguments that only provenance reads.
    unread: list[str]


def has_checked_args(record: Mapping[str, Any]) -> bool:
    """A call that its arguments got refused has them as sent. Others have defaults filled in."""
    return record["verdict"] != "deny" or record.get("cause") in BUSINESS_CAUSES


def recover(record: Mapping[str, Any], tool: Tool) -> Sent:
    altered = record.get("altered") or ()
    if EVERY_ARGUMENT in altered:
        raise Unknowable("its arguments were masked or cut in the trail")
    lost = {name: tool.args[name] for name in altered if name in tool.args}
    if checked := [name for name, each in lost.items() if each.rule or each.fields is not None]:
        raise Unknowable(f"{', '.join(checked)} was masked or cut in the trail")

    arguments = [argument for _, argument in tool.arguments()]
    in_rules = {name for each in arguments if each.rule for name in each.rule.names}
    in_values = {each.fixed.name for each in arguments if each.fixed and each.fixed.name}
    # A rule cannot use a masked value, but a `value` argument only needs its name to be bound.
    bind = {
        name: value
        for name, value in (record.get("bind") or {}).items()
        if not (name in in_rules and f"${name}" in altered)
    }
    args = record.get("args")
    if has_checked_args(record):
        listed = {name: each for name, each in tool.args.items() if name not in lost}
        fixed = [name for name, each in lost.items() if each.fixed]
        args = _as_sent(listed, {k: v for k, v in (args or {}).items() if k not in fixed}, bind, "")
    unread = [name for name, each in lost.items() if each.vouched or each.outgoing]
    return Sent(args, bind, sorted((in_rules | in_values) - bind.keys()), unread)


def _as_sent(
    listed: Mapping[str, Argument], value: Any, bind: Mapping[str, Any], prefix: str
) -> Any:
    if isinstance(value, list):
        return [_as_sent(listed, item, bind, prefix) for item in value]
    if not isinstance(value, dict):
        return value
    sent = {}
    for name, item in value.items():
        argument = listed.get(name)
        if argument is None:
            if item is None:
                continue  # The usual default of a parameter that was not sent.
            if prefix:
                raise Unknowable(f"{prefix}{name} is unlisted, but may be a default of its type")
        elif (fixed := argument.fixed) is not None:
            if item != (fixed.constant if fixed.name is None else bind.get(fixed.name, item)):
                raise Unknowable(f"the policy now sets {prefix}{name} to another value")
            continue
        elif argument.fields is not None:
            item = _as_sent(argument.fields, item, bind, f"{prefix}{name}.")
        sent[name] = item
    return sent
