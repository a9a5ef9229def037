"""Joins a framework's tools to their entries in the policy."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

from pydantic import ValidationError, create_model

from .._base.binding import Binding
from .._base.errors import PolicyError, Problem
from .._base.outcome import Refusal, Status
from .._base.policy import Tool
from .._base.values import Invalid, WithDefaults, plain
from .._runtime.annotations import innermost
from .._runtime.python_signature import Mismatch, explain, mark_generated, without_defaults
from .._runtime.schema_signature import OpenSignature, SchemaSignature
from .._runtime.services import Services
from .._runtime.toolbox import mismatches

Validate = Callable[[dict[str, Any]], Any]


class Offer(NamedTuple):
    """A tool as its framework declares it."""

    name: str
    description: str
    schema: Mapping[str, Any]
    # The framework's own conversion of the arguments, which is not given the provided ones.
    validate: Validate | None = None
    # The function behind it, if that is known.
    code: Any = None


class ToolBinder:
    """Matches the tools that a framework offers with those that the policy grants one agent."""

    def __init__(self, services: Services, agent: str) -> None:
        self._services, self._agent = services, agent

    def lists(self, name: str) -> bool:
        """Whether the policy grants the agent this tool."""
        return name in self._services.snapshot.grants[self._agent]

    def entry(self, name: str) -> Tool | None:
        return self._services.policy.tools.get(name)

    def provided(self, name: str) -> tuple[str, ...]:
        """The parameters of this tool that the application provides."""
        tool = self.entry(name)
        return () if tool is None else tuple(tool.provided)

    @property
    def snapshot(self) -> object:
        """It is another object after each reload."""
        return self._services.snapshot

    def bind(self, offers: Iterable[Offer]) -> dict[str, Binding]:
        """For the tools that the agent may call. Raises `PolicyError`."""
        services, bindings = self._services, {}
        problems: list[Problem] = []
        for offer in offers:
            if not self.lists(offer.name):
                continue
            if offer.name in bindings:
                self.refuse(f"two tools are called {offer.name!r}", "Rename one of them.")
            tool = services.policy.tools[offer.name]
            if tool.isolation != "thread":
                # A worker can only run the function that the policy names.
                bindings[tool.name] = services.snapshot.binding(tool.name)
                continue
            try:
                bindings[tool.name] = Binding(tool, Signature(offer, tool))
            except Mismatch as mismatch:
                problems += mismatches(services.policy, tool, mismatch)
            self._protect(offer.code)
        if problems:
            raise PolicyError(problems)
        return bindings

    def absent(self, name: str) -> Binding | None:
        """For a call of a tool that the framework does not offer. The policy may not list it."""
        tool = self.entry(name)
        if tool is None:
            return None
        remedy = "the framework's agent offers no tool of that name"
        refusal = Refusal(
            Status.ERROR, "unavailable", f"{name} is not available", tool.where, remedy
        )
        return Binding(tool, OpenSignature(), refusal=refusal)

    def refuse(self, what: str, remedy: str = "") -> NoReturn:
        """Raises `PolicyError` for a set-up in which calls would get past the guard."""
        remedy = remedy or "Remove it, or offer the same through a function that the policy lists."
        keys, message = ("agents", self._agent), f"{what}, so the calls cannot be guarded"
        raise PolicyError([self._services.policy.source.problem(keys, message, remedy)])

    def _protect(self, code: Any) -> None:
        """Notes the tool's source file, so that no `path` rule lets a write change it."""
        file = code and getattr(innermost(code), "__globals__", {}).get("__file__")
        if file:
            self._services.framework_modules |= {os.path.realpath(file)}


class OfferedTools:
    """The tools that a framework offers now, bound afresh once the policy has been reloaded."""

    def __init__(self, binder: ToolBinder, offers: Callable[[], Iterable[Offer]] = tuple) -> None:
        self._binder, self._offers = binder, offers
        self.bind()

    def bind(self) -> None:
        snapshot = self._binder.snapshot
        self._bindings = self._binder.bind(self._offers())
        self._snapshot = snapshot

    @property
    def bindings(self) -> dict[str, Binding]:
        if self._snapshot is not self._binder.snapshot:
            self.bind()
        return self._bindings


class Signature(SchemaSignature):
    """The rules must see what the tool will get, which the framework's validators may change."""

    def __init__(self, offer: Offer, tool: Tool) -> None:
        self._validate, self._provided = offer.validate, tool.provided
        self._listed = [name for name in tool.args if name not in tool.provided]
        super().__init__(_without(offer, tool.provided), offer.description, self._listed)

    def convert(self, sent: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        values, typed = self._convert(self._chosen(sent))
        return values, typed | {name: sent.get(name) for name in self._provided}

    def _chosen(self, args: dict[str, Any]) -> dict[str, Any]:
        return (
            {k: v for k, v in args.items() if k not in self._provided} if self._provided else args
        )

    def _convert(self, sent: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        values, typed = super().convert(sent)
        if self._validate is None:
            return values, typed
        values = WithDefaults(self._validated(typed))
        # The framework converts them once more as it calls the tool.
        if values != typed and not self.keeps(values):
            raise Invalid("the tool's own validation would change the values that were checked")
        # What a default's factory makes differs each time, and must not make it another call.
        for name, value in values.items():
            mark_generated(value, typed.get(name))
        values.generated = {name for name, value in values.items() if value and name not in typed}
        return values, {name: without_defaults(value) for name, value in values.items()}

    def keeps(self, values: dict[str, Any]) -> bool:
        """Whether the framework's conversion leaves these as they are."""
        values = self._chosen(values)
        try:
            return self._validate is None or unchanged(self._validated(values), values)
        except Invalid:
            return False

    def retype(self, name: str, value: Any) -> Any:
        return without_defaults(value)

    def _validated(self, values: dict[str, Any]) -> dict[str, Any]:
        assert self._validate is not None
        try:
            converted = self._validate(plain(values))
        except Invalid:
            raise
        except ValidationError as error:
            raise Invalid(explain(error)) from None
        except Exception as error:
            raise Invalid(f"they could not be converted ({type(error).__name__})") from None
        return {name: plain(value) for name, value in converted.items() if name in self._listed}


def _without(offer: Offer, provided: Collection[str]) -> Mapping[str, Any]:
    """The tool's schema, less its provided parameters. Raises `Mismatch`."""
    schema = offer.schema
    if not provided or "properties" not in schema:
        return schema
    # A framework's schema leaves out a parameter that is marked as injected.
    known = {
        *schema["properties"],
        *(inspect.signature(offer.code).parameters if offer.code else ()),
    }
    if unknown := [name for name in provided if name not in known]:
        raise Mismatch([(name, "the tool has no such parameter", "") for name in unknown])
    return {
        **schema,
        "properties": {k: v for k, v in schema["properties"].items() if k not in provided},
        "required": [name for name in schema.get("required", ()) if name not in provided],
    }


@lru_cache(maxsize=256)
def with_optional(model: Any, provided: tuple[str, ...]) -> Any:
    """A pydantic model of a tool's arguments that neither needs nor checks the provided ones."""
    fields: dict[str, Any] = {name: (Any, None) for name in provided if name in model.model_fields}
    return create_model(model.__name__, __base__=model, **fields) if fields else model


def unchanged(got: Any, checked: Any) -> bool:
    """Whether a plain value is the one that was checked, but for its type's own defaults."""
    if isinstance(got, dict) and isinstance(checked, dict):
        added = (
            got.keys() - checked.keys() - (got.defaults if isinstance(got, WithDefaults) else set())
        )
        return not added and all(k in got and unchanged(got[k], v) for k, v in checked.items())
    if isinstance(got, list) and isinstance(checked, list):
        if len(got) == len(checked) and all(map(unchanged, got, checked)):
            return True
        # It may be a set.
        return list(map(repr, got)) == sorted(set(map(repr, checked)))
    return bool(got == checked)


def validator_of(model: Any) -> Validate:
    """For a pydantic model whose fields are the arguments."""

    def validate(values: dict[str, Any]) -> dict[str, Any]:
        return fields_of(model.model_validate(values))

    return validate


def fields_of(instance: Any) -> dict[str, Any]:
    """Under the names that a caller sends."""
    declared = type(instance).model_fields
    return {
        declared[name].alias or name if name in declared else name: value
        for name, value in instance
    }
