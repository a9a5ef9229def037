"""Builds one tool's `requires`, `totals` and `rate`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeVar

from .._base import settings
from .._base.business import Condition, Rate, Reference, Requirement, Total
from .._base.numbers import as_amount
from .._base.policy import Argument, Keys
from .._base.shape import Mistake, quoted
from .._base.values import digest
from . import shapes
from .problems import Problems, guess
from .reading import read
from .references import NAME, References, dotted

T = TypeVar("T")
_TESTS = ("at_least", "at_most", "not")


class BusinessReader:
    def __init__(
        self, tool: str, shape: shapes.Tool, args: Mapping[str, Argument], problems: Problems
    ) -> None:
        self._tool, self._shape, self._problems = tool, shape, problems
        self._names = References(args, shape.requires)

    def _try(self, keys: Keys, reader: Callable[[Any], T], value: Any) -> T | None:
        with self._problems.noting(*keys):
            return reader(value)
        return None

    def requirements(self) -> tuple[Requirement, ...]:
        """In the order of judging: each comes after those whose fields it reads."""
        keys = ("tools", self._tool, "requires")
        built = {
            name: self._requirement(name, data, (*keys, name))
            for name, data in self._shape.requires.items()
        }
        reads = {
            name: [each.name for each in requirement.references() if each.source == "record"]
            for name, requirement in built.items()
        }
        try:
            return tuple(built[name] for name in TopologicalSorter(reads).static_order())
        except CycleError as error:
            cycle = error.args[1]
            message = f"these requirements read one another's fields: {' -> '.join(cycle)}"
            self._problems.add((*keys, cycle[0]), message, "Take one of those $names out.")
            return tuple(built.values())

    def _requirement(self, name: str, data: Any, keys: Keys) -> Requirement:
        shape = read(shapes.Requirement, data, keys, self._problems)
        if name == "args" or not NAME.fullmatch(name):
            hint = "Use letters, digits and _, and any word but `args`."
            self._problems.add(keys, "this cannot be a requirement's name", hint)
        if not shape.call:
            self._problems.add((*keys, "call"), "the list is empty", "Name a tool.")
        return Requirement(
            name=name,
            where=self._problems.source.cite(*keys),
            calls=tuple(dict.fromkeys(shape.call)),
            args={
                argument: self._operand((*keys, "args", argument), value)
                for argument, value in shape.args.items()
            },
            result=tuple(
                condition
                for field, written in shape.result.items()
                for condition in self._conditions(field, written, (*keys, "result", field))
            ),
            within=shape.within,
            once=shape.once,
            asks=shape.otherwise == "ask",
            digest=digest(name, shape.model_dump(exclude={"otherwise"}, warnings=False))[:12],
        )

    def _operand(self, keys: Keys, value: Any) -> Any:
        if keys in self._problems.blank:
            self._problems.add(keys, "no value follows the colon", "Fill it in, or write null.")
        return self._try(keys, self._names.operand, value)

    def _conditions(self, field: str, written: Any, keys: Keys) -> Iterator[Condition]:
        path, where = self._try(keys, dotted, field) or (), self._problems.source.cite(*keys)
        if not isinstance(written, dict):
            yield Condition(path, "is", self._choices(keys, written), where)
            return
        if not written:
            self._problems.add(keys, "this states no condition", "Write a value, or remove it.")
        for test, value in written.items():
            at = (*keys, test)
            if test == "not":
                yield Condition(path, "not", self._choices(at, value), where)
            elif test in _TESTS:
                yield Condition(path, test, (self._try(at, self._bound, value),), where)
            else:
                hint = f"{guess(test, _TESTS)} Write a nested field with dots, as {field}.{test}."
                self._problems.add(at, f"unknown condition {quoted(test)}", hint)

    def _choices(self, keys: Keys, written: Any) -> tuple[Any, ...]:
        if not isinstance(written, list):
            return (self._operand(keys, written),)
        if not written:
            self._problems.add(keys, "the list is empty", "List the values, or remove it.")
        return tuple(self._operand((*keys, index), each) for index, each in enumerate(written))

    def _bound(self, written: Any) -> Any:
        """A `Reference`, or an exact number."""
        if isinstance(written, str) and written.startswith("$") and written[1:2].isalpha():
            return self._names.reference(written)
        if (number := as_amount(written)) is None:
            hint = "Write one such as 500 or 49.90, with no separator or unit; or a $name."
            raise Mistake("expected a number", hint)
        return number

    def _limit(self, written: Any) -> Any:
        limit = None if written is None else self._bound(written)
        if not (limit is None or isinstance(limit, Reference)) and limit < 0:
            raise Mistake("a negative limit admits no call", "Write 0 or more.")
        return limit

    def _per(self, written: list[str], keys: Keys) -> tuple[Reference, ...]:
        found = (
            self._try((*keys, "per", index), self._names.reference, each)
            for index, each in enumerate(written)
        )
        return tuple(dict.fromkeys(filter(None, found)))

    def totals(self) -> tuple[Total, ...]:
        keys = ("tools", self._tool, "totals")
        return tuple(self._total(data, (*keys, at)) for at, data in enumerate(self._shape.totals))

    def _total(self, data: Any, keys: Keys) -> Total:
        shape = read(shapes.Total, data, keys, self._problems)
        if shape.max is None and shape.ask_above is None and not self._problems.within(*keys):
            self._problems.add(keys, "this total has no limit", "Add `max`, `ask_above` or both.")
        summed = None if shape.sum is None else self._try((*keys, "sum"), self._sum, shape.sum)
        per = self._per(shape.per, keys)
        if shape.name is None:
            # Its place in the list and its limits are left out, so editing them resets nothing.
            per = tuple(sorted(per, key=str))
            series = f"tool:{self._tool}:{'.'.join(summed or ())}:{','.join(map(str, per))}"
        else:
            series = f"name:{shape.name}"
        limits = (
            self._try((*keys, key), self._limit, getattr(shape, key))
            for key in ("max", "ask_above")
        )
        where = self._problems.source.cite(*keys)
        return Total(where, series, summed, next(limits), next(limits), per, shape.within)

    def _sum(self, written: str) -> tuple[str, ...]:
        return self._names.argument(dotted(written.removeprefix("$args.")))

    def rate(self, shared: Mapping[str, Any]) -> Rate | None:
        written, keys = self._shape.rate, ("tools", self._tool, "rate")
        name = f"tool:{self._tool}"
        at: Keys = keys
        if isinstance(written, str):
            if written not in shared:
                if not self._problems.within("rates"):
                    self._problems.unknown(keys, written, "shared rate", shared)
                return None
            name, at, written = f"rate:{written}", ("rates", written), shared[written]
        if written is None:
            return None
        if isinstance(written, settings.WrittenRate):
            return Rate(name, *written)
        shape = read(shapes.Rate, written, at, self._problems)
        return Rate(name, *shape.limit, tuple(sorted(self._per(shape.per, at), key=str)))
