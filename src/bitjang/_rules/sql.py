"""The `sql` rule: one statement, on listed tables, with listed functions."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, Self

from .._base import settings as v
from .._base.changes import NARROWS, WIDENS, Changes, allowlist, differs, optional, switch, under
from .._base.rule import Context, Rule, Violation, as_text, listing, shown
from .._base.shape import Shape, key
from .names import Allowlist, unbound_hint
from .sql_words import PURE

MAX_LENGTH = 32_768

_LOOKS = {"sqlite": " and PRAGMA table_info", "mysql": ", DESCRIBE and SHOW COLUMNS"}
_PART = re.compile(r'"[^"]+"|[^\s".*]+')
_NAME = re.compile(rf"(?:{_PART.pattern})(?:\.(?:{_PART.pattern})){{0,2}}")


class SqlKeys(Shape):
    dialect: v.NonEmpty = key("sqlite, postgres or mysql. Default: all three.")
    read_only: v.Flag = key("Default: true.")
    tables: list[v.NonEmpty] = key("The allowed tables.")
    functions: list[v.NonEmpty] = key("The allowed functions. Default: the pure built-ins.")
    more_functions: list[v.NonEmpty] = key("Functions to allow besides the default ones.", [])


class SqlRule(Rule):
    kind = "sql"
    shape = SqlKeys
    summary = "An SQL statement."
    example = "{dialect: sqlite, tables: [orders]}"
    extra = "sql"

    def __init__(
        self,
        *,
        dialect: str | None = None,
        read_only: bool = True,
        tables: Iterable[str] | None = None,
        functions: Iterable[str] | None = None,
        more_functions: Iterable[str] = (),
    ) -> None:
        # The parser is an extra, so its absence must show now and not at the first call.
        from . import sql_reading

        self._reading = sql_reading
        self.dialect = dialect and dialect.lower().replace("postgresql", "postgres")
        if self.dialect is not None and self.dialect not in PURE:
            raise ValueError(
                f"`dialect` must be one of {listing(PURE)}, not {shown(dialect)}. Other databases "
                "quote, call and name things in ways that this rule does not see, with or without "
                "`dialect`: limit the database account, and use `any`"
            )
        # Where the database is not named, a statement must be harmless to each.
        self._dialects = [self.dialect] if self.dialect else list(PURE)
        self._pure = frozenset[str]().union(*(PURE[each] for each in self._dialects))
        self.read_only = read_only
        # With no list, any table is allowed, but only the built-in functions that change nothing.
        self.tables = None if tables is None else tuple(tables)
        self.functions = None if functions is None else tuple(functions)
        self._tables = Allowlist(self.tables or (), _name, _name)
        self.more_functions = tuple(more_functions)
        if self.functions is not None and self.more_functions:
            raise ValueError(
                "`functions` replaces the list that `more_functions` adds to: keep one"
            )
        self._functions = Allowlist(self.functions or self.more_functions, _name, _name)

    @property
    def names(self) -> frozenset[str]:
        return frozenset(self._tables.names + self._functions.names)

    def describe(self, bind: Mapping[str, Any]) -> str:
        kinds = "SELECT" if self.read_only else "SELECT, INSERT, UPDATE or DELETE"
        words = f"One {self.dialect or 'standard SQL'} statement: {kinds}"
        if self.tables is not None:
            words += f", on these tables only: {listing(self._tables.entries(bind))}"
        if self.functions is not None:
            words += f"; with these functions only: {listing(self._functions.entries(bind))}"
        elif more := self._functions.entries(bind):
            words += f"; with the usual functions, and also: {listing(more)}"
        looks = _LOOKS.get(self.dialect or "", "")
        return f"{words}. EXPLAIN{looks} may be used on these. All other statements are refused."

    def changes_to(self, new: Self) -> Changes:
        dialect = differs(WIDENS, "is read as {new}, not as {old}")
        yield from under("dialect", dialect(self.dialect, new.dialect))
        read_only = switch(NARROWS, "may now only read", "may now write")
        yield from under("read_only", read_only(self.read_only, new.read_only))
        tables = optional("may now use only {}", "may now use any table", allowlist("the table"))
        yield from under("tables", tables(self.tables, new.tables))
        if self.functions is None or new.functions is None:
            functions = differs(WIDENS, "the listed functions go from {old} to {new}")
        else:
            functions = allowlist("the function")
        yield from under("functions", functions(self.functions, new.functions))
        more = allowlist("the function")(self.more_functions, new.more_functions)
        yield from under("more_functions", more)

    def check(self, value: Any, context: Context) -> Any:
        text = as_text(value, "an SQL statement", MAX_LENGTH)
        refusals = {}
        for dialect in self._dialects:
            try:
                self._check(text, dialect, context.bind)
            except Violation as violation:
                refusals[dialect] = violation
        if refusals:
            dialect, refusal = next(iter(refusals.items()))
            if len(refusals) < len(self._dialects):
                refusal.remedy = f"this is how {dialect} reads it: name your database in `dialect`"
            raise refusal
        return value

    def _check(self, text: str, dialect: str, bind: Mapping[str, Any]) -> None:
        uses = self._reading.read(text, dialect)
        if uses.write and self.read_only:
            raise Violation(
                f"{uses.write} is not allowed: the statement may only read",
                "set `read_only: false`",
            )
        if self.tables is not None:
            entries = self._tables.entries(bind)
            if name := self._first_unlisted(uses.tables, entries, dialect, table=True):
                where = f", in {uses.pragma} or elsewhere" if uses.pragma else ""
                raise Violation(
                    f"the table {name} is not allowed{where}; these are: {listing(entries)}",
                    f"add {name} to `tables`{unbound_hint(self._tables.names, bind)}",
                )
        if self.functions is None:
            calls = [call for call in uses.functions if ".".join(call) not in self._pure]
            remedy = "add it to `more_functions`"
        else:
            calls, remedy = uses.functions, "add it to `functions`"
        if name := self._first_unlisted(calls, self._functions.entries(bind), dialect, table=False):
            raise Violation(f"the function {name} is not allowed", remedy)

    def _first_unlisted(
        self, used: list[tuple[str, ...]], entries: list[str], dialect: str, *, table: bool
    ) -> str | None:
        listed = {
            tuple(
                self._reading.fold(part.strip('"'), dialect, quoted=part[0] == '"', table=table)
                for part in _PART.findall(entry)
            )
            for entry in entries
        }
        return next((shown(".".join(name)) for name in used if name not in listed), None)


def _name(entry: str) -> str:
    if not _NAME.fullmatch(entry):
        raise ValueError(
            f'{shown(entry)} must be a name, schema.name or "Quoted Name", with no wildcard'
        )
    return entry
