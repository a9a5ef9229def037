"""Works out which of a policy's arguments are secret, and the secrets that a run sets for them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from .._arguments.schemas import password_names
from .._audit.masking import Masker
from .._base.binding import Binding
from .._base.policy import Argument, Fixed, Policy, Tool
from .._output.secret_names import is_secret_name
from .._output.secrets import Secrets

# A value that is only guessed to be secret, by its name or its shape, is masked for the model if
# it is this long. A shorter one, such as `from_token: ETH`, is more likely a fact that it needs.
_SHORTEST_GUESS = 8
_NO_SECRETS = Secrets(())


class SecretNames:
    def __init__(self, policy: Policy, binding: Callable[[str], Binding]) -> None:
        self._policy, self._binding = policy, binding
        self._by_tool: dict[str, tuple[list[str], frozenset[str], frozenset[str]]] = {}

    def of(self, tool: Tool | None) -> tuple[list[str], frozenset[str], frozenset[str]]:
        """The `$names` that the tool reads, the names that the audit masks, and the plain ones."""
        if tool is None:
            return [], frozenset(), frozenset()
        if tool.name not in self._by_tool:
            secret, plain = self._declared(tool), set(tool.plain_args)
            for path, argument in tool.arguments():
                # A bound value is as secret, or as plain, as the argument that it feeds.
                names = set(argument.rule.names if argument.rule else ())
                if argument.fixed and argument.fixed.name:
                    names.add(argument.fixed.name)
                if not secret.isdisjoint(path):
                    secret |= names
                elif not tool.plain_args.isdisjoint(path):
                    plain |= names
                elif any(map(is_secret_name, path)):
                    secret |= names
            read = sorted(tool.bound_names())
            self._by_tool[tool.name] = read, frozenset(secret), frozenset(plain)
        return self._by_tool[tool.name]

    def secrets(self, bind: Mapping[str, Any], provided: Mapping[str, Any]) -> Secrets:
        """Those of every tool, since one tool's result can quote what another was given."""
        found: list[Any] = [
            each
            for each in provided.values()
            if isinstance(each, str) and len(each) >= _SHORTEST_GUESS
        ]
        for path, fixed, is_declared, is_plain in self._fixed:
            value = fixed.constant if fixed.name is None else bind.get(fixed.name)
            if is_declared:
                found.append(value)
            else:
                masker = Masker(frozenset())
                is_named = any(map(is_secret_name, (*path, fixed.name or "")))
                masker.learn(value, is_named and not is_plain, plain=is_plain)
                found += (each for each in masker.secrets if len(each) >= _SHORTEST_GUESS)
        return Secrets(found) if found else _NO_SECRETS

    @cached_property
    def _fixed(self) -> list[tuple[tuple[str, ...], Fixed, bool, bool]]:
        """Each different `value:` rule, with its argument and whether that is secret, or plain."""
        found = {}
        for tool in self._policy.tools.values():
            for path, argument in tool.arguments():
                if argument.fixed is not None and not argument.is_provided:
                    is_declared = not self._declared(tool).isdisjoint(path)
                    entry = path, argument.fixed, is_declared, not tool.plain_args.isdisjoint(path)
                    found[repr(entry)] = entry
        return list(found.values())

    def _declared(self, tool: Tool) -> set[str]:
        """The names under `secret_args`, and those that the tool's own types mark as secret."""
        names = set(tool.secret_args)
        with suppress(Exception):  # A type that has no schema can still be called with.
            names.update(password_names(self._binding(tool.name).signature.schema))
        return names


def masked_fixed(listed: Mapping[str, Argument], values: Any, secrets: Secrets) -> Any:
    """`values`, with the secrets masked in those that the policy sets. The model's stay whole."""
    if isinstance(values, list):
        return [masked_fixed(listed, item, secrets) for item in values]
    if not isinstance(values, dict):
        return values
    masked = dict(values)
    for name, argument in listed.items():
        if name in values and argument.fixed is not None:
            masked[name] = secrets.mask(values[name])
        elif name in values and argument.fields is not None:
            masked[name] = masked_fixed(argument.fields, values[name], secrets)
    return masked
