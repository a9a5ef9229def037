"""Builds the allowlist of a tool's parameters, with the rule of each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from .._base.policy import Argument, Fixed, Keys
from .._base.rule import Rule
from .._base.shape import quoted, type_in_words
from .._rules import REGISTRY, rule_class
from .._rules.names import WHOLE_NAME
from . import shapes
from .problems import Problems
from .reading import read
from .references import constant_text


def missing_extra(extra: str, keys: Keys, problems: Problems) -> None:
    problems.add(keys, f"this needs the `{extra}` extra", f"Run: pip install 'bitjang[{extra}]'")


def need_extra(module: str, extra: str, keys: Keys, problems: Problems) -> None:
    if find_spec(module) is None:
        missing_extra(extra, keys, problems)


def build_arguments(
    written: Mapping[str, Any], keys: Keys, folder: str, problems: Problems
) -> dict[str, Argument]:
    """Returns them in the order of checking: each comes after the one that it is relative to."""
    built = {
        name: _argument(data, (*keys, name), folder, problems) for name, data in written.items()
    }
    relative = {
        name: each.rule for name, each in built.items() if each.rule and each.rule.relative_to
    }
    for name, rule in relative.items():
        at, sibling = (*keys, name, rule.kind, "relative_to"), str(rule.relative_to)
        if sibling not in built:
            problems.unknown(at, sibling, "argument", [each for each in built if each != name])
        elif sibling in relative:
            hint = "Name an argument that has no relative_to."
            problems.add(at, f"{quoted(sibling)} is itself relative", hint)
        elif not problems.within(*keys, sibling):
            built[sibling] = replace(built[sibling], is_anchor=True)
            with problems.noting(*at):
                rule.verify_sibling(built[sibling].kind)
    return {name: built[name] for name in sorted(built, key=relative.__contains__)}


def _argument(data: Any, keys: Keys, folder: str, problems: Problems) -> Argument:
    where = problems.source.cite(*keys)
    if isinstance(data, str) and data.lower() == "any":
        return Argument(where)
    if not isinstance(data, dict) or not data:
        kind = data if isinstance(data, str) and data in REGISTRY else next(iter(REGISTRY))
        problems.add(
            keys,
            f"expected a rule, not {type_in_words(data or None)}",
            f"Write any, or a rule such as {{{kind}: {rule_class(kind).example}}}.",
        )
        return Argument(where)
    shape = read(shapes.argument_shape(*REGISTRY), data, keys, problems)
    kinds = [key for key in data if key in (*REGISTRY, "value", "provided", "fields")]
    if len(kinds) > 1:
        problems.add(keys, f"{' and '.join(kinds)} cannot stand together", "Keep one rule.")
    elif kinds in (["value"], ["provided"]) and (shape.vouched or shape.outgoing):
        what = "a `value`" if kinds == ["value"] else "what is provided"
        problems.add(keys, f"the model cannot set {what}", "Remove `vouched` and `outgoing`.")
    elif kinds == ["fields"] and shape.vouched:
        problems.add((*keys, "vouched"), "an object cannot be vouched", "Move it to a field.")
    rules = [
        _rule(key, data[key], (*keys, key), folder, problems) for key in kinds if key in REGISTRY
    ]
    fields = None
    if shape.fields is not None:
        fields = build_arguments(shape.fields, (*keys, "fields"), folder, problems)
    fixed = _fixed(shape.value, (*keys, "value"), problems) if "value" in data else None
    if shape.provided is not None:
        fixed = Fixed(provided=shape.provided)
    rule, follows = rules[0] if rules else None, shape.follow is not None
    return Argument(where, rule, fixed, fields, shape.vouched, shape.outgoing, follows=follows)


def _rule(kind: str, data: Any, keys: Keys, folder: str, problems: Problems) -> Rule | None:
    cls = rule_class(kind)
    shape = read(cls.shape, data, keys, problems)
    if problems.within(*keys):
        return None
    for mistake in shape.mistakes():
        problems.add_mistake(keys, mistake)
    try:
        return cls.load({name: getattr(shape, name) for name in shape.model_fields_set}, folder)
    except ImportError:
        if cls.extra is None:
            raise
        missing_extra(cls.extra, keys, problems)
    except (ValueError, OSError) as error:
        problems.add(keys, str(error), f"A valid rule looks like {kind}: {cls.example}.")
    return None


def _fixed(value: Any, keys: Keys, problems: Problems) -> Fixed:
    if isinstance(value, str) and (name := WHOLE_NAME.fullmatch(value)):
        return Fixed(name=name[1])
    with problems.noting(*keys):
        return Fixed(_constant(value))
    return Fixed()


def _constant(value: Any) -> Any:
    if isinstance(value, list):
        return [_constant(each) for each in value]
    if isinstance(value, dict):
        return {key: _constant(each) for key, each in value.items()}
    return constant_text(value) if isinstance(value, str) else value
