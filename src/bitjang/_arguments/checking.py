"""Decides on a call's arguments. The decision depends on nothing that the run has done.

There are three steps: unlisted names are refused and fixed values filled in, the tool's own
signature converts the values, and each rule checks what the conversion gave.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from .._base.binding import Binding
from .._base.outcome import Code, Refusal, Status, quoted, sentence
from .._base.policy import Argument, Tool
from .._base.rule import Context, Mistyped, Rephrase, Rule, Violation
from .._base.values import Invalid, WithDefaults, decode, digest, parse, plain, without_generated
from .blanks import without_blanks
from .equality import canonical_arguments


@dataclass(slots=True)
class Checked:
    """Arguments that passed: `values` as JSON, and `typed` as the tool's own types."""

    values: dict[str, Any]
    typed: dict[str, Any]
    # The values, with one spelling for all that are equal, and none that a default factory made.
    canonical: Mapping[str, Any] = field(default_factory=dict)
    # Identifies the call for approvals, replay and loop detection. Equal values give one digest.
    digest: str = ""
    # The same, of only the arguments that the tool's `identity` names, if it names any.
    identity: str = ""
    # `digest` and `identity` as release 0.1 computed them, when 400 and 400.0 still differed.
    # A store may hold these.
    spelt_digest: str = ""
    spelt_identity: str = ""
    # The rules that want a person asked, as (FILE:LINE, why).
    questions: list[tuple[str, str]] = field(default_factory=list)
    # In observe mode, what would have stopped the call.
    observed: list[str] = field(default_factory=list)


class _Unlisted(Invalid):
    """An argument was sent that the policy does not list."""


def check_arguments(binding: Binding, sent: object, context: Context, observe: bool) -> Checked:
    """Raises a `Refusal`: `invalid` for malformed arguments, `denied` for a violation."""
    try:
        return _check(binding, sent, context, observe)
    except Refusal:
        checked = without_blanks(
            binding, sent, lambda less: _check(binding, less, context, observe)
        )
        if checked is None:
            raise
        return checked


def _check(binding: Binding, sent: object, context: Context, observe: bool) -> Checked:
    tool, signature = binding.tool, binding.signature
    try:
        admitted = _admit_names(tool.args, parse(sent), "", context)
        if tool.provided and context.provided is not None:
            admitted |= _provided(tool, context.provided)
        given = set(admitted)
        checked = Checked(*signature.convert(admitted))
        defaults = checked.values.keys() - given
        checker = _RuleChecker(context, checked, observe)
        values = checker.fields(tool.args, checked.values, "", defaults)
        for name, value in values.items():
            if value != checked.values[name]:
                checked.typed[name] = signature.retype(name, value)
    except Invalid as error:
        code: Code | None = "unlisted_argument" if isinstance(error, _Unlisted) else None
        raise Refusal(Status.INVALID, "argument", str(error), tool.where, code=code) from None
    except Refusal:
        raise
    except Exception as error:  # The tool's own code, such as a default's factory.
        message, why = "the arguments could not be prepared", type(error).__name__
        raise Refusal(Status.ERROR, "argument", message, tool.where, why) from error
    # What a default factory makes afresh for each call is left out of the digests.
    stable = values
    if isinstance(checked.values, WithDefaults):
        generated = checked.values.generated
        stable = {key: without_generated(values[key]) for key in values if key not in generated}
    if defaults and (blank := {name for name in defaults if values.get(name) == ""}):
        values = WithDefaults(values)
        values.defaults = blank
    checked.values = values
    checked.spelt_digest, checked.spelt_identity = digests = _digests(tool, stable)
    canonical = checked.canonical = canonical_arguments(binding, stable)
    checked.digest, checked.identity = digests if canonical is stable else _digests(tool, canonical)
    return checked


def _digests(tool: Tool, values: Mapping[str, Any]) -> tuple[str, str]:
    whole = digest(tool.name, values)
    return whole, digest([values.get(name) for name in tool.identity]) if tool.identity else whole


def within(scope: Any, checked: Checked) -> Checked:
    """The same arguments in another scope are another call."""
    checked.digest = checked.spelt_digest = digest(checked.digest, scope)
    checked.identity = checked.spelt_identity = digest(checked.identity, scope)
    return checked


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
    marked = isinstance(checked.values, WithDefaults)
    checked.values = _with_fields(checked.values, values) if marked else values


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


def _with_fields(original: dict[str, Any], fields: dict[str, Any]) -> WithDefaults:
    """A copy with `fields` replaced. A default that is replaced by another value is now set."""
    copy = WithDefaults(original | fields)
    if isinstance(original, WithDefaults):
        copy.defaults = {name for name in original.defaults if copy[name] == original[name]}
        copy.generated = original.generated
    return copy


def _admit_names(
    listed: Mapping[str, Argument], sent: dict[str, Any], prefix: str, context: Context
) -> dict[str, Any]:
    """Refuses unlisted names, before a type can drop them unseen, and fills in fixed values."""
    for name in sent:
        argument = listed.get(name)
        if argument is None or argument.fixed is not None:
            raise _unlisted(listed, prefix, name)
    for name, argument in listed.items():
        if argument.fixed is not None:
            if argument.fixed.provided is None:
                sent[name] = _fixed_value(argument, prefix + name, context)
        elif argument.fields is not None and name in sent:
            sent[name] = _admit_names_within(argument.fields, sent[name], prefix + name, context)
    return sent


def _admit_names_within(
    listed: Mapping[str, Argument], sent: Any, label: str, context: Context
) -> Any:
    if isinstance(sent, str) and sent.lstrip().startswith(("{", "[")):
        sent = plain(decode(sent))
    if isinstance(sent, list):
        return [_admit_names_within(listed, item, label, context) for item in sent]
    return _admit_names(listed, sent, label + ".", context) if isinstance(sent, dict) else sent


def _unlisted(listed: Mapping[str, Argument], prefix: str, name: str) -> Invalid:
    offered = ", ".join(prefix + key for key, each in listed.items() if each.fixed is None)
    return _Unlisted(
        f"{quoted(prefix + name)} is not an argument that may be sent; leave it out "
        f"(allowed: {offered or 'none'})"
    )


def _provided(tool: Tool, provided: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for parameter, name in tool.provided.items():
        try:
            in_process = tool.isolation == "thread" and tool.server is None
            values[parameter] = provided[name] if in_process else plain(provided[name])
        except (KeyError, Invalid) as error:
            what = (
                "..." if isinstance(error, KeyError) else "a JSON value, as it leaves the process"
            )
            message = f"the application has not provided what {tool.name} needs"
            remedy = f"pass provide={{{name!r}: {what}}} to guard.start"
            where = tool.args[parameter].where
            raise Refusal(Status.ERROR, "argument", message, where, remedy) from None
    return values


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


class _RuleChecker:
    """Applies the rules to one call's converted values, and notes its questions in `checked`."""

    def __init__(self, context: Context, checked: Checked, observe: bool) -> None:
        self._context, self._checked, self._observe = context, checked, observe

    def fields(
        self,
        listed: Mapping[str, Argument],
        values: dict[str, Any],
        prefix: str,
        defaults: Set[str],
    ) -> dict[str, Any]:
        """Returns the listed values as their rules normalised them."""
        passed: dict[str, Any] = {}
        for name, argument in listed.items():
            if argument.fixed is not None and argument.is_provided:
                continue  # Only the tool gets it, among the typed values.
            if name not in values:
                _refuse_missing_fixed(argument, prefix + name, None)
            elif argument.fields is not None:
                passed[name] = self._object(argument, values[name], prefix + name)
            elif argument.rule is not None:
                self._context.siblings = passed
                self._context.anchor = argument.is_anchor
                is_blank = name in defaults and values[name] == ""
                check = self._empty_default if is_blank else self._value
                passed[name] = check(argument, argument.rule, values[name], prefix + name)
            else:
                passed[name] = values[name]
        return passed

    def _empty_default(self, argument: Argument, rule: Rule, value: str, label: str) -> Any:
        """It names nothing, so no rule refuses it. A rule may still give it a meaning."""
        try:
            return rule.check(value, self._context)
        except (Mistyped, Violation):
            return value
        finally:
            self._context.questions.clear()

    def _object(self, argument: Argument, value: Any, label: str) -> Any:
        if isinstance(value, list):
            if not value:
                _refuse_missing_fixed(argument, label, None)
            return [self._object(argument, item, label) for item in value]
        if value is not None and not isinstance(value, dict):
            raise Invalid(f"{label} must be an object")
        _refuse_missing_fixed(argument, label, value)
        if value is None:
            return None
        listed = argument.fields or {}
        for name in value:
            if name not in listed and name not in _defaults_in(value):
                raise _unlisted(listed, label + ".", name)
        return _with_fields(value, self.fields(listed, value, label + ".", _defaults_in(value)))

    def _value(self, argument: Argument, rule: Rule, value: Any, label: str) -> Any:
        if isinstance(value, list):
            return [self._value(argument, rule, item, label) for item in value]
        if value is None:
            return None
        try:
            value = rule.check(value, self._context)
        except Mistyped as error:
            raise Invalid(f"{label}: {error}") from None
        except Violation as error:
            refusal = _denied(argument, f"{label}: {error.message}", error.remedy)
            refusal.argument = label
            if isinstance(error, Rephrase):
                refusal.violation, refusal.advice = False, "Write it in a plainer way."
            if not self._observe or error.always_enforced:
                raise refusal from None
            self._checked.observed.append(refusal.reason)
            return value if error.normalised is None else error.normalised
        except Exception as error:
            raise _denied(argument, f"{label}: its rule failed ({type(error).__name__})") from error
        while self._context.questions:
            question = f"{label}: {self._context.questions.pop()}"
            if self._observe:
                self._checked.observed.append(sentence(f"{argument.where}: {question}"))
            else:
                self._checked.questions.append((argument.where, question))
        return value


def _refuse_missing_fixed(argument: Argument, label: str, value: dict[str, Any] | None) -> None:
    """Leaving an object out must not be a way around a value that the application sets in it."""
    for name, inner in (argument.fields or {}).items():
        if inner.fixed and (value is None or name not in value or name in _defaults_in(value)):
            raise Invalid(f"{label} must be sent, as an object")


def _defaults_in(value: dict[str, Any]) -> Set[str]:
    return value.defaults if isinstance(value, WithDefaults) else frozenset()


def _denied(argument: Argument, message: str, remedy: str = "") -> Refusal:
    return Refusal(Status.DENIED, "rule", message, argument.where, remedy, violation=True)
