"""The warnings that release 0.1 did not give. Only `check --strictest` fails on them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from .._base.binding import Binding
from .._base.business import Reference
from .._base.errors import Problem
from .._base.policy import Argument, Keys, Policy, Tool
from .._policyfile.questions import BUILT_IN_KINDS
from .lint import is_confined, limits_target, once_each, words_of

# The last word of an argument's name, where it says that the value is run or picks a target.
_DECIDES = re.compile(
    r"(^| )(code|script|command|cmd|sql|statement|program|urls?|recipients?|to|cc|bcc|paths?)$"
)


def strictest_warnings(policy: Policy, bindings: Mapping[str, Binding]) -> list[Problem]:
    return once_each(
        problem
        for tool in policy.tools.values()
        for found in (
            _undeclared_kinds(policy, tool),
            _respellable(policy, tool),
            _weak_write(policy, tool, bindings[tool.name]),
        )
        for problem in found
    )


def _undeclared_kinds(policy: Policy, tool: Tool) -> Iterator[Problem]:
    for path, argument in tool.arguments():
        if (kind := argument.vouched) and kind not in (*BUILT_IN_KINDS, *policy.kinds):
            yield policy.source.problem(
                (*tool.keys_of(path), "vouched"),
                f"any word of the prompt, and any bound value, vouches for the kind {kind}",
                f"Say what does, as in kinds: {{{kind}: {{from: [quoted]}}}}.",
            )


def _respellable(policy: Policy, tool: Tool) -> Iterator[Problem]:
    keys = ("tools", tool.name)
    lists: list[tuple[Keys, tuple[Reference, ...]]] = [
        ((*keys, "totals", index, "per"), total.per) for index, total in enumerate(tool.totals)
    ]
    lists.append(((*keys, "rate"), tool.rate.per if tool.rate else ()))
    entries = dict(tool.arguments())
    for at, per in lists:
        for each in (each for each in per if each.source == "args"):
            if not _has_one_spelling(entries.get(each.path)):
                yield policy.source.problem(
                    at,
                    f"the model can respell {each}, and each spelling is counted apart",
                    "Take it from a requirement's result or from `bind`, or give it a strict rule.",
                )


def _has_one_spelling(argument: Argument | None) -> bool:
    if argument is None or argument.rule is None:
        return argument is not None and argument.fixed is not None
    # An address passes with any name before it, and a URL with any query.
    return argument.rule.limits_target and argument.rule.value_kind not in ("email", "url")


def _weak_write(policy: Policy, tool: Tool, binding: Binding) -> Iterator[Problem]:
    limited = [name for name, each in tool.args.items() if limits_target(tool, name, each)]
    if tool.effect == "read" or tool.always_ask or tool.asks_when_tainted or not limited:
        return
    keys = ("tools", tool.name)
    with suppress(Exception):  # A type that has no schema can still be called with.
        required = binding.signature.schema["required"]
        entries = [(name, tool.args[name]) for name in limited]
        is_optional = all(e.vouched and not e.rule and n not in required for n, e in entries)
        if is_optional and tool.effect == "write" and len(limited) < len(tool.args):
            yield policy.source.problem(
                keys,
                f"a misled model can leave out {' and '.join(limited)}, and is then never asked",
                "Vouch for an argument that is required, or add approval: tainted.",
            )
    for name, argument in tool.args.items() if not is_confined(policy, tool) else ():
        if name not in limited and argument.fields is None and _DECIDES.search(words_of(name)):
            yield policy.source.problem(
                (*keys, "args", name),
                f"{name} admits anything, and its name says that it decides what the call does",
                "Give it a rule or `vouched`, or add approval: tainted.",
            )
