"""Feeds each rule's `Usage` with the values that the trail recorded for its argument."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._audit.subject import is_cut
from ..._base.policy import Tool
from ..._base.rule import Usage
from ..._output.secret_search import MASK


class ArgumentWatcher:
    def __init__(self, path: tuple[str, ...], usage: Usage) -> None:
        self.path = path
        self.usage = usage
        # The number of values seen.
        self.count = 0

    def see(self, value: Any, depth: int = 0) -> None:
        """`value` is a call's recorded arguments, or what lies `depth` names down the path."""
        for name in self.path[depth:]:
            if type(value) is not dict or (name not in value and is_cut(value)):
                break
            value, depth = value.get(name), depth + 1
        if type(value) is str and depth == len(self.path):
            self.count += 1
            if not value.startswith(self.usage.covered):
                start, mask, _ = value.partition(MASK)
                self.usage.add(start, bool(mask))
        elif type(value) is list:
            for item in value:
                self.see(item, depth)
        elif value is not None:
            self.usage.incomplete = True


def watchers(tool: Tool) -> Iterator[ArgumentWatcher]:
    for path, argument in tool.arguments():
        if argument.rule and (usage := argument.rule.usage()):
            yield ArgumentWatcher(path, usage)
