"""Finds the narrowest folders that would have served the calls under a `path` rule."""

from __future__ import annotations

import posixpath

from .._base.changes import as_json
from .._base.rule import Usage


class FolderUsage(Usage):
    finding = "wide_root"

    def __init__(
        self, under: tuple[str, ...], roots: list[str], base: str | None, excluded: tuple[str, ...]
    ) -> None:
        """`roots` are where the entries of `under` that have no `$name` lead."""
        super().__init__("under", under)
        self._base, self._excluded = base, excluded
        fixed = [entry for entry in under if "$" not in entry]
        self._roots = {e: posixpath.join(root, "") for e, root in zip(fixed, roots, strict=False)}
        self.incomplete = len(fixed) != len(roots)
        # For each entry, the deepest folder that holds all that was used in it.
        self._used: dict[str, str] = {}

    def add(self, value: str, masked: bool) -> None:
        path = f"{value}/"
        entry = next((entry for entry, root in self._roots.items() if path.startswith(root)), None)
        if entry is None:
            self.incomplete |= masked
            return
        folder = path if path == self._roots[entry] else posixpath.dirname(value)
        common = posixpath.commonpath([folder, self._used.get(entry, folder)])
        self._used[entry] = posixpath.join(common, "")
        self.covered = tuple(self._used.values())

    def narrowest(self) -> list[str]:
        entries = []
        for entry in self.written:
            if entry not in self._roots:
                entries.append(entry)
            elif entry in self._used:
                inner = self._used[entry].removeprefix(self._roots[entry]).rstrip("/")
                # In a policy, $ would be read as a bound name and * as a pattern.
                literal = inner and "$" not in inner and "*" not in inner
                entries.append(posixpath.join(entry, inner) if literal else entry)
        return entries

    def edit(self) -> str:
        edit, first = super().edit(), self.written[0]
        if self._base is None and self.narrowest()[0] != first:
            edit += f" and, so that relative paths keep their meaning, `base: {as_json(first)}`"
        if any("/" in pattern.rstrip("/") for pattern in self._excluded):
            edit += "; check that `except` still names what it should"
        return edit
