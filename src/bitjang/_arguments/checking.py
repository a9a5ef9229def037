"""The decision on a call's arguments. It depends on nothing that the run has done."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._base.binding import Binding
from .._base.outcome import Refusal, Status, quoted, sentence
from .._base.policy import Argument, Tool
from .._base.rule import Context, Mistyped, Violation
from .._base.values import Filled, Invalid, decode, digest, parse, plain, without_made
from .equality import canonical_arguments


@dataclass(slots=True)
class Checked:
    """Arguments that passed. Everyone sees `values`; the tool gets the same ones as `typed`."""

    values: dict[str, Any]
    typed: dict[str, Any]
    # The values, without those that a default factory makes afresh for each call.
    stable_args: Mapping[str, Any] | None = None
    # Identifies the call for approvals, replay and loop detection. Equal values give one digest.
    digest: str = ""
    # The same, of only the arguments that the tool's `identity` names, if it names any.
    identity: str = ""
    # The two as release 0.1 computed them, from the values as spelt. A store may still hold these.
    spelt_digest: str = ""
    spelt_identity: str = ""
    # The rules that want a person asked, as (FILE:LINE, why).
    questions: list[tuple[str, str]] = field(default_factory=list)
    # In observe mode, what would have stopped the call.
    observed: list[str] = field(default_factory=list)


def check_arguments(binding: Binding, sent: object, context: Context, observe: bool) -> Checked:
    """Raises a `Refusal`: `invalid` for malformed arguments, `denied` for a violation."""
    tool, signature = binding.tool, binding.signature
    try:
        checked = Checked(*signature.convert(_screen(tool.args, parse(sent), "", context)))
        values = _check_fields(tool.args, checked.values, "", context, checked, observe)
        for name, value in values.items():
            if value != checked.values[name]:
                checked.typed[name] = signature.retype(name, value)
    except Invalid as error:
        raise Refusal(Status.INVALID, "argument", str(error), tool.where) from None
    except Refusal:
        raise
    except Exception as error:  # The tool's own code, such as a default's factory.
        message, why = "the arguments could not be prepared", type(error).__name__
        raise Refusal(Status.ERROR, "argument", message, tool.where, why) from error
    stable: Mapping[str, Any] = values
    if isinstance(checked.values, Filled):
        generated = checked.values.made
        stable = {key: without_made(item) for key, item in values.items() if key not in generated}
    checked.values, checked.stable_args = values, stable
    checked.spelt_digest, checked.spelt_identity = digests = _digests(tool, stable)
    canonical = canonical_arguments(binding, stable)
    checked.digest, checked.identity = digests if canonical is stable else _digests(tool, canonical)
    return checked


def _digests(tool: Tool, values: Mapping[str, Any]) -> tuple[str, str]:
    whole = digest(tool.name, values)
    return whole, digest([values.get(name) for name in tool.identity]) if tool.identity else whole


def carry_over(binding: Binding, checked: Checked, approved: Mapping[str, Any]) -> None:
    """Gives a call the values of an earlier one with the same digest, such as the one approved.

    The two can differ in how a value is spelt, and in what default factories made. A fixed
    argument keeps its present value, since a stored copy of it may be masked.
    """
    values = dict(checked.values)
    for name, current in checked.values.items():
        value = _as_approved(binding.tool.args.get(name), current, approved.get(name, current))
        # Comparing with == would not tell 400 from 400.0.
        if digest(value) != digest(current):
            try:
                checked.typed[name] = binding.signature.retype(name, value)
            except Invalid as error:
                raise Refusal(Status.INVALID, "argument", str(error), binding.tool.where) from None
            values[name] = value
    checked.values = values


def _as_approved(argument: Argument | None, current: Any, approved: Any) -> Any:
    if argument and argument.fixed:
        return current
    if isinstance(current, list) and isinstance(approved, list) and len(current) == len(approved):
        return [_as_approved(argument, *pair) for pair in zip(current, approved, strict=True)]
    if (
        isinstance(current, dict)
        and isinstance(approved, dict)
        and current.keys() == approved.keys()
    ):
        listed = (argument and argument.fields) or {}
        fields = {
            key: _as_approved(listed.get(key), current[key], approved[key]) for key in current
        }
        return _with_fields(current, fields)
    holds_fixed = argument and any(each.fixed for _, each in argument.walk())
    return current if holds_fixed else approved


def _with_fields(original: dict[str, Any], fields: dict[str, Any]) -> Filled:
    """A copy with `fields` replaced. A default that is replaced by another value is now set."""
    copy = Filled(original | fields)
    if isinstance(original, Filled):
        copy.defaults = {name for name in original.defaults if copy[name] == original[name]}
        copy.made = original.made
    return copy


def _screen(
    listed: Mapping[str, Argument], sent: dict[str, Any], prefix: str, context: Context
) -> dict[str, Any]:
    """Refuses unlisted names, before a type can drop them unseen, and fills in fixed values."""
    for name in sent:
        argument = listed.get(name)
        if argument is None or argument.fixed is not None:
            raise _unlisted(listed, prefix, name)
    for name, argument in listed.items():
        if argument.fixed is not None:
            sent[name] = _fixed_value(argument, prefix + name, context)
        elif argument.fields is not None and name in sent:
            sent[name] = _screen_objects(argument.fields, sent[name], prefix + name, context)
    return sent


def _screen_objects(listed: Mapping[str, Argument], sent: Any, label: str, context: Context) -> Any:
    if isinstance(sent, str) and sent.lstrip().startswith(("{", "[")):
        sent = plain(decode(sent))
    if isinstance(sent, list):
        return [_screen_objects(listed, item, label, context) for item in sent]
    return _screen(listed, sent, label + ".", context) if isinstance(sent, dict) else sent


def _unlisted(listed: Mapping[str, Argument], prefix: str, name: str) -> Invalid:
    offered = ", ".join(prefix + key for key, each in listed.items() if each.fixed is None)
    return Invalid(
        f"{quoted(prefix + name)} is not an argument that may be sent; leave it out "
        f"(allowed: {offered or 'none'})"
    )


def _fixed_value(argument: Argument, label: str, context: Context) -> Any:
    fixed = argument.fixed
    assert fixed is not None
    if fixed.name is None:
        return plain(fixed.constant)
    if context.bind.get(fixed.name) is None:
        raise _denied(
            argument,
            f"{label} is set from ${fixed.name}, which this run does not bind",
            f"pass bind={{{fixed.name!r}: ...}} to guard.start",
        )
    return plain(context.bind[fixed.name])


def _check_fields(
    listed: Mapping[str, Argument],
    values: dict[str, Any],
    prefix: str,
    context: Context,
    checked: Checked,
    observe: bool,
) -> dict[str, Any]:
    passed: dict[str, Any] = {}
    for name, argument in listed.items():
        if name not in values:
            if argument.fields is not None:
                _need_no_fixed_field(argument.fields, prefix + name, None)
            continue
        value = values[name]
        if argument.rule is not None or argument.fields is not None:
            anchor = len(listed) > 1 and any(
                other.rule and other.rule.relative_to == name for other in listed.values()
            )
            value = _check(
                argument, value, prefix + name, passed, anchor, context, checked, observe
            )
        passed[name] = value
    return passed


def _need_no_fixed_field(listed: Mapping[str, Argument], label: str, value: Any) -> None:
    """Leaving an object out must not be a way around a value that the application sets in it."""
    for name, argument in listed.items():
        if argument.fixed is not None and (
            value is None or name not in value or name in getattr(value, "defaults", ())
        ):
            raise Invalid(f"{label} must be sent, as an object")


def _check(
    argument: Argument,
    value: Any,
    label: str,
    siblings: dict[str, Any],
    anchor: bool,
    context: Context,
    checked: Checked,
    observe: bool,
) -> Any:
    if type(value) is list:
        if argument.fields is not None and not value:
            _need_no_fixed_field(argument.fields, label, None)
        return [
            _check(argument, item, label, siblings, anchor, context, checked, observe)
            for item in value
        ]
    if argument.fields is not None:
        return _check_object(argument.fields, value, label, context, checked, observe)
    if value is None:
        return None
    assert argument.rule is not None
    context.siblings, context.anchor = siblings, anchor
    try:
        value = argument.rule.check(value, context)
    except Mistyped as error:
        raise Invalid(f"{label}: {error}") from None
    except Violation as error:
        refusal = _denied(argument, f"{label}: {error.message}", error.remedy)
        if not observe or error.always_enforced:
            raise refusal from None
        checked.observed.append(refusal.reason)
        return value if error.normalised is None else error.normalised
    except Exception as error:
        raise _denied(argument, f"{label}: its rule failed ({type(error).__name__})") from error
    while context.questions:
        question = f"{label}: {context.questions.pop()}"
        if observe:
            checked.observed.append(sentence(f"{argument.where}: {question}"))
        else:
            checked.questions.append((argument.where, question))
    return value


def _check_object(
    listed: Mapping[str, Argument],
    value: Any,
    label: str,
    context: Context,
    checked: Checked,
    observe: bool,
) -> Any:
    if value is not None and not isinstance(value, dict):
        raise Invalid(f"{label} must be an object")
    _need_no_fixed_field(listed, label, value)
    if value is None:
        return None
    defaults = value.defaults if isinstance(value, Filled) else frozenset()
    for name in value:
        if name not in listed and name not in defaults:
            raise _unlisted(listed, label + ".", name)
    return _with_fields(value, _check_fields(listed, value, label + ".", context, checked, observe))


def _denied(argument: Argument, message: str, remedy: str = "") -> Refusal:
    return Refusal(Status.DENIED, "rule", message, argument.where, remedy, violation=True)
