"""How much of what a `path` or `url` rule allows the calls really used."""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Self

from ..._audit.masking import MASK
from ..._audit.subject import is_cut
from ..._base.policy import Argument
from ..._rules.hosts import admits, check_pattern
from ..._rules.path import PathRule
from ..._rules.url import UrlRule

# A wildcard that served more hosts than this is doing its job.
_FEW_HOSTS = 5
_MOST_ORIGINS = 1_000


class Reach(ABC):
    """Watches one argument. An entry with a `$name` differs by run, and is left as it is."""

    kind: str
    key: str

    def __init__(self, fields: tuple[str, ...], written: tuple[str, ...]) -> None:
        self.fields = fields
        self._name = fields[0] if len(fields) == 1 else None
        self.written = written
        self.values = 0
        # Set once a value was masked or cut where it matters.
        self.blind = False
        # A value that starts with one of these teaches nothing new.
        self._known: tuple[str, ...] = ()

    def see(self, args: Any) -> None:
        value = args.get(self._name) if type(args) is dict else None
        # Nearly every call ends here.
        if type(value) is str and value.startswith(self._known):
            self.values += 1
        else:
            self._search(args, 0)

    def _search(self, value: Any, depth: int) -> None:
        for field in self.fields[depth:]:
            if type(value) is not dict or (field not in value and is_cut(value)):
                break
            value, depth = value.get(field), depth + 1
        if type(value) is str and depth == len(self.fields):
            self.values += 1
            if not value.startswith(self._known):
                self._learn(value)
        elif type(value) is list:
            for item in value:
                self._search(item, depth)
        elif value is not None:
            self.blind = True

    def absorb(self, other: Self) -> None:
        self.values += other.values
        self.blind |= other.blind
        for value in other._essentials():
            self._learn(value)

    @abstractmethod
    def _essentials(self) -> list[str]:
        """Values that teach what all those seen have taught."""

    @abstractmethod
    def _learn(self, value: str) -> None: ...

    @abstractmethod
    def enough(self) -> list[str]:
        """The narrowest entries that cover every value seen."""


class Folders(Reach):
    kind, key = "wide_root", "under"

    def __init__(self, fields: tuple[str, ...], rule: PathRule) -> None:
        super().__init__(fields, rule.under)
        self.base, self.excluded = rule.base, rule.excluded
        fixed = [entry for entry in rule.under if "$" not in entry]
        roots = rule.roots({})
        self._roots = {e: posixpath.join(root, "") for e, root in zip(fixed, roots, strict=False)}
        self.blind = len(fixed) != len(roots)
        self._prefixes = tuple(self._roots.values())
        # For each root, the deepest folder that holds all that was used in it.
        self._used: dict[str, str] = {}

    def _learn(self, value: str) -> None:
        path = f"{value.partition(MASK)[0]}/"
        if not path.startswith(self._prefixes):
            self.blind = self.blind or MASK in value
            return
        entry = next(entry for entry, root in self._roots.items() if path.startswith(root))
        folder = path if path == self._roots[entry] else posixpath.dirname(path[:-1])
        common = posixpath.commonpath([folder, self._used.get(entry, folder)])
        self._used[entry] = posixpath.join(common, "")
        self._known = tuple(self._used.values())

    def _essentials(self) -> list[str]:
        return [f"{folder}file" for folder in self._used.values()]

    def enough(self) -> list[str]:
        entries = []
        for entry in self.written:
            if entry not in self._roots:
                entries.append(entry)
            elif entry in self._used:
                inner = self._used[entry].removeprefix(self._roots[entry]).rstrip("/")
                # These would be read as a bound name or a pattern.
                plain = inner and "$" not in inner and "*" not in inner
                entries.append(posixpath.join(entry, inner) if plain else entry)
        return entries


class Hosts(Reach):
    kind, key = "wide_host", "hosts"

    def __init__(self, fields: tuple[str, ...], rule: UrlRule) -> None:
        super().__init__(fields, rule.listed_hosts)
        self._origins: set[tuple[str, str]] = set()

    def _learn(self, value: str) -> None:
        scheme, _, rest = value.partition("://")
        host = rest.partition("/")[0]
        if MASK in scheme + host or len(self._origins) >= _MOST_ORIGINS:
            self.blind = True
        elif (scheme, host) not in self._origins:
            self._origins.add((scheme, host))
            self._known = (*self._known[-15:], f"{scheme}://{host}/")

    def _essentials(self) -> list[str]:
        return [f"{scheme}://{host}/" for scheme, host in self._origins]

    def enough(self) -> list[str]:
        entries = []
        for entry in self.written:
            if "$" in entry:
                entries.append(entry)
                continue
            pattern = check_pattern(entry)
            names = sorted(set(self._admitted_by(pattern)))
            if pattern.startswith("*.") and len(names) <= _FEW_HOSTS:
                _, colon, port = pattern.partition(":")
                entries += [name + colon + port for name in names]
            elif names:
                entries.append(entry)
        return list(dict.fromkeys(entries))

    def _admitted_by(self, pattern: str) -> Iterator[str]:
        for scheme, host in self._origins:
            name, _, port = host.rpartition(":")
            if name and port.isascii() and port.isdigit() and len(port) <= 5:
                if admits([pattern], name, int(port), default=False):
                    yield name
            elif admits([pattern], host, 80 if scheme in ("http", "ws") else 443, default=True):
                yield host


def watchers(args: Mapping[str, Argument], above: tuple[str, ...] = ()) -> Iterator[Reach]:
    for name, argument in args.items():
        if argument.fields:
            yield from watchers(argument.fields, (*above, name))
        elif isinstance(argument.rule, UrlRule):
            yield Hosts((*above, name), argument.rule)
        # With `relative_to`, the trail has the path as it was typed.
        elif isinstance(argument.rule, PathRule) and argument.rule.relative_to is None:
            yield Folders((*above, name), argument.rule)
