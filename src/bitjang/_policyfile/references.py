"""Reads the dotted paths and the `$names` of business rules."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from .._base.business import Path, Reference
from .._base.policy import Argument
from .._base.shape import Mistake, quoted, type_in_words
from .problems import guess

NAME = re.compile(r"[^\W\d]\w*")
_REFERENCE = re.compile(rf"\$({NAME.pattern})(?:\.(.+))?")


def dotted(path: str) -> Path:
    steps = () if path == "." else tuple(path.split("."))
    if "" in steps or "[" in path:
        raise Mistake(
            f"{quoted(path)} is not the path of a field",
            'Write one such as contacts.address, or "." for the result. Lists need no brackets.',
        )
    return steps


def bound_name(written: str) -> str:
    if not (written[:1] == "$" and NAME.fullmatch(written[1:])):
        raise Mistake(f"expected a $name, not {quoted(written)}", "Write one such as $tenant.")
    return written[1:]


def constant_text(written: str) -> str:
    """Refuses what looks like a `$name`, which would otherwise be used unreplaced."""
    if re.search(r"\$(\{|[^\W\d])", written.replace("$$", "")):
        hint = "Write $name alone and bind all of it, or write $$ for a dollar sign."
        raise Mistake("a $name must be the whole value", hint)
    return written.replace("$$", "$")


class References:
    """Reads the `$names` of one tool's rules. Each method raises `Mistake`."""

    def __init__(self, args: Mapping[str, Argument], requirements: Collection[str]) -> None:
        self._args, self._requirements = args, requirements

    def operand(self, value: Any) -> Any:
        """A `Reference`, or a constant."""
        if isinstance(value, dict | list):
            raise Mistake(
                f"expected a value or a $name, not {type_in_words(value)}",
                "Write a nested field with dots, such as customer.id: $customer.",
            )
        if not isinstance(value, str):
            return value
        return self.reference(value) if _REFERENCE.fullmatch(value) else constant_text(value)

    def reference(self, written: str) -> Reference:
        if not (match := _REFERENCE.fullmatch(written)):
            hint = "Write one such as $tenant or $args.order."
            raise Mistake(f"expected a $name, not {quoted(written)}", hint)
        name, path = match[1], dotted(match[2]) if match[2] else ()
        if name == "args":
            return Reference("args", name, self.argument(path))
        if name in self._requirements:
            if not path:
                raise Mistake(f"${name} is a requirement", f"Name a field of it, as in ${name}.id.")
            return Reference("record", name, path)
        if path:
            hint = guess(name, ["args", *self._requirements])
            raise Mistake(f"unknown requirement {quoted(name)}", hint)
        return Reference("bind", name)

    def argument(self, path: Path) -> Path:
        """`path`, if it leads to an argument of the tool, or into one."""
        if not path:
            raise Mistake("this names no argument", "Write one such as $args.order.")
        listed: Mapping[str, Argument] | None = self._args
        for name in path:
            if listed is None:
                break
            if name not in listed:
                raise Mistake(f"unknown argument {quoted(name)}", guess(name, listed))
            if listed[name].is_provided:
                hint = "Bind the value that the rule needs, or use a `validator`."
                raise Mistake(f"{name} is provided, so no rule can read it", hint)
            listed = listed[name].fields
        return path
