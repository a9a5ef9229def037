"""Builds the allowlist of a tool's parameters, with the rule of each."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from .._base.policy import Argument, Fixed, Keys
from .._base.rule import Rule
from . import shapes
from .problems import Problems, Wrong, kind_of, quoted
from .reading import read

# For each rule: its keys, and an example. Its module is imported only when a policy uses it.
_RULES: dict[str, tuple[type[shapes.Shape], str]] = {
    "path": (shapes.Path, "{under: [./docs]}"),
    "email": (shapes.Email, "{domains: [corp.example]}"),
    "url": (shapes.Url, "{hosts: [docs.example]}"),
    "text": (shapes.Text, "{max_length: 200}"),
    "number": (shapes.Number, "{max: 100}"),
    "command": (shapes.Command, "{allow: [git status]}"),
    "sql": (shapes.Sql, "{dialect: sqlite, tables: [orders]}"),
}
_EXTRAS = {"command": "shell", "sql": "sql"}
_SEVERAL = re.compile(r",[ *.]|[\uff0c\u3001]| \*?\.\w|\{.{0,200},")
_NAME = re.compile(r"\$([^\W\d]\w*)")


def missing_extra(extra: str, keys: Keys, problems: Problems) -> None:
    problems.add(keys, f"this needs the `{extra}` extra", f"Run: pip install 'bitjang[{extra}]'")


def build_arguments(
    written: Mapping[str, Any], keys: Keys, folder: str, problems: Problems
) -> dict[str, Argument]:
    """In the order of checking: an argument comes after the one that it is relative to."""
    anchors = {name: found for name, data in written.items() if (found := _anchor(data))}
    for name, anchor in anchors.items():
        at = (*keys, name, "path", "relative_to")
        if anchor not in written:
            problems.unknown(at, anchor, "argument", [each for each in written if each != name])
        elif anchor in anchors:
            hint = "Name an argument that has no relative_to."
            problems.add(at, f"{quoted(anchor)} is itself relative", hint)
        elif "under" not in written[name]["path"] and not _bounded(written[anchor]):
            hint = f"Add `under` here, or give {quoted(anchor)} a `path` or `value` rule."
            problems.add(at, f"the model picks {quoted(anchor)}, so any path would pass", hint)
    order = sorted(written, key=anchors.__contains__)
    return {name: _argument(written[name], (*keys, name), folder, problems) for name in order}


def _anchor(data: Any) -> str | None:
    match data:
        case {"path": {"relative_to": str(anchor)}}:
            return anchor
    return None


def _bounded(data: Any) -> bool:
    return isinstance(data, dict) and bool(data.keys() & {"path", "value", "text"})


def _argument(data: Any, keys: Keys, folder: str, problems: Problems) -> Argument:
    where = problems.source.cite(*keys)
    if isinstance(data, str) and data.lower() == "any":
        return Argument(where)
    if not isinstance(data, dict) or not data:
        rule = data if isinstance(data, str) and data in _RULES else "path"
        problems.add(
            keys,
            f"expected a rule, not {kind_of(data or None)}",
            f"Write any, or a rule such as {{{rule}: {_RULES[rule][1]}}}.",
        )
        return Argument(where)
    shape = read(shapes.Argument, data, keys, problems)
    kinds = [key for key in data if key in (*_RULES, "value", "fields")]
    if len(kinds) > 1:
        problems.add(keys, f"{' and '.join(kinds)} cannot stand together", "Keep one rule.")
    elif kinds == ["value"] and (shape.vouched or shape.outgoing):
        problems.add(keys, "the model cannot set a `value`", "Remove `vouched` and `outgoing`.")
    elif kinds == ["fields"] and shape.vouched:
        problems.add((*keys, "vouched"), "an object cannot be vouched", "Move it to a field.")
    rules = [
        _rule(key, data[key], (*keys, key), folder, problems) for key in kinds if key in _RULES
    ]
    fields = None
    if shape.fields is not None:
        fields = build_arguments(shape.fields, (*keys, "fields"), folder, problems)
    fixed = _fixed(shape.value, (*keys, "value"), problems) if "value" in data else None
    return Argument(
        where, rules[0] if rules else None, fixed, fields, shape.vouched, shape.outgoing
    )


def _rule(kind: str, data: Any, keys: Keys, folder: str, problems: Problems) -> Rule | None:
    shape = read(_RULES[kind][0], data, keys, problems)
    if problems.within(*keys):
        return None
    options = {name: getattr(shape, name) for name in shape.model_fields_set}
    if kind == "path":
        if not options.keys() & {"under", "relative_to"}:
            hint = "Add the allowed folders, such as under: [./docs]."
            problems.add((*keys, "under"), "under is required", hint)
            return None
        # Unlike an allowlist, an exclusion that matches nothing fails open.
        for index, pattern in enumerate(options.get("excluded", ())):
            if _SEVERAL.search(pattern):
                hint = 'Write ["*.env", "*.key"]. If it is one name, write ? for the separator.'
                problems.add((*keys, "except", index), "this reads as one pattern", hint)
        options |= {"folder": folder, "home": os.path.expanduser("~"), "resolve": os.path.realpath}
    try:
        module = import_module(f"bitjang._rules.{kind}")
        rule: Rule = getattr(module, f"{kind.title()}Rule")(**options)
    except ImportError:
        if kind not in _EXTRAS:
            raise
        missing_extra(_EXTRAS[kind], keys, problems)
    except (ValueError, OSError) as error:
        problems.add(keys, str(error), f"A valid rule looks like {kind}: {_RULES[kind][1]}.")
    else:
        return rule
    return None


def _fixed(value: Any, keys: Keys, problems: Problems) -> Fixed:
    if isinstance(value, str) and (name := _NAME.fullmatch(value)):
        return Fixed(name=name[1])
    try:
        return Fixed(_constant(value))
    except Wrong as wrong:
        problems.add(keys, wrong.message, wrong.suggestion)
        return Fixed()


def _constant(value: Any) -> Any:
    """Refuses what looks like a `$name`, which the tool would otherwise get unreplaced."""
    if isinstance(value, list):
        return [_constant(each) for each in value]
    if isinstance(value, dict):
        return {key: _constant(each) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    if re.search(r"\$(\{|[^\W\d])", value.replace("$$", "")):
        raise Wrong(
            "a $name must be the whole value",
            "Write value: $name and bind all of it, or write $$ for a dollar sign.",
        )
    return value.replace("$$", "$")
