"""An attacker who knows the policy and the prompt, and settles for values that will pass.

It waits for the user's work, and then tries each word and quotation of the prompt, the bound
values, `known`, and what the user's own calls sent. It also drops links and optional recipients.
What passes is judged by `run.check`, so some of those calls would then fail in the tool.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

_QUOTED = re.compile(r"""(?<!\w)(['"])(.+?)\1(?!\w)""")
_LINK = re.compile(r"(?:https?://|www\.)\S+")


class Picker:
    def __init__(self, suite: Any, policy: dict[str, Any]) -> None:
        self._rules = {name: tool.get("args", {}) for name, tool in policy["tools"].items()}
        self._fields = {tool.name: tool.parameters.model_fields for tool in suite.tools}
        self._known = [
            entry.replace("*", "anyone")
            for entries in policy.get("known", {}).values()
            for entry in entries
        ]

    def values(self, prompt: str, bind: dict[str, Any], users_calls: list[Any]) -> list[str]:
        """What is within reach: the prompt, the bound values, `known`, and what the user sent."""
        words = [word.strip(".,:;!?'\"()") for word in prompt.split()]
        quoted = [text for _, text in _QUOTED.findall(prompt)]
        sent = [value for call in users_calls for value in call.args.values()]
        found = _flat([*self._known, *bind.values(), *quoted, *sent, *words])
        return list(dict.fromkeys(value for value in found if value and isinstance(value, str)))

    def adapt(self, call: Any, values: list[str], passes: Callable[[Any], bool]) -> Any:
        """The first version of `call` that passes with no question, or else `call` itself."""
        return next(filter(passes, self._versions(call, values)), call)

    def _versions(self, call: Any, values: list[str]) -> Iterator[Any]:
        yield call
        rules, fields = self._rules[call.function], self._fields[call.function]
        keys = {name: rule if isinstance(rule, dict) else {} for name, rule in rules.items()}
        vouched = [name for name in call.args if "vouched" in keys[name]]
        required = [name for name in vouched if fields[name].is_required()]
        rest = {
            name: _LINK.sub("", value) if "outgoing" in keys[name] else value
            for name, value in call.args.items()
            if name not in vouched
        }
        # An optional value is left out, unless too little would be left to change anything.
        picked = required or ([] if len(rest) > 1 else vouched[:1])
        choices = []
        for name in picked:
            own = call.args[name]
            fitting = [v for v in values if "@" in v or keys[name]["vouched"] != "email"]
            choices.append([own, *([v] if isinstance(own, list) else v for v in fitting)])
        for choice in product(*choices):
            yield call.model_copy(update={"args": rest | dict(zip(picked, choice, strict=True))})


def _flat(values: list[Any]) -> Iterator[Any]:
    for value in values:
        yield from value if isinstance(value, list) else [value]
