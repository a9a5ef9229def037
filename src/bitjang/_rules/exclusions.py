"""The `except` patterns of a `path` rule: gitignore's syntax, and in doubt a path is excluded.

A pattern with a `/` at its start or in its middle is tried from each root and also as a path from
the policy's folder: with `under: [./docs]`, both `private/*` and `./docs/private` work. `!pattern`
takes an exclusion back as it does in git: not inside a folder that is itself excluded, and not for
the files in a folder that it names.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from .._base.changes import NARROWS, WIDENS, Change, Changes, entries
from .._base.rule import shown
from .folders import PathResolver, below, is_segment
from .names import literal, name_in, unbound
from .protected import fold

_SPECIAL = re.compile(r"[*?\[\\$]")


class Exclusion:
    def __init__(self, entry: str, resolver: PathResolver) -> None:
        self.entry = entry
        self.negated = entry.startswith("!")
        pattern = entry.removeprefix("!").strip()
        if not pattern:
            raise ValueError("an `except` pattern cannot be empty")
        segments = pattern.split("/")
        self.names = tuple(filter(None, (name_in(part, "path segment") for part in segments)))
        self._resolver = resolver
        self._is_one_name = bool(self.names) and len(segments) == 1
        # `docs/private` may be meant from a root, as in gitignore, or from the policy's folder, as
        # every other path is; and `/private` from a root or from the top. Each reading excludes.
        # A reading is the folder that it starts at (None for any root) and a pattern.
        self._readings: list[tuple[str | None, list[str]]] = []
        if ".." not in segments and segments[0] != "~":
            from_root = [part for part in segments if part != "."]
            self._readings.append((None, ["", *from_root] if segments[0] == "." else from_root))
        fixed = list(itertools.takewhile(lambda part: not _SPECIAL.search(part), segments))
        if ".." in segments[len(fixed) :]:
            raise ValueError(f"in {shown(entry)}, .. cannot follow a wildcard or a $name")
        if fixed and ("/" in pattern.rstrip("/") or not self._readings):
            rest = segments[len(fixed) :]
            self._readings.append((resolver.locate("/".join(fixed) + "/"), ["", *rest]))
        for _, parts in self._readings:
            _compile("/".join(parts))
        self._static = None if self.names else self._readings_for({})

    def matches(
        self, path: str, roots: Sequence[str], bind: Mapping[str, Any], *, itself: bool = False
    ) -> bool:
        """Whether the pattern names `path` or, unless `itself`, a folder above it."""
        for start, pattern in self._static or self._readings_for(bind):
            for folder in roots if start is None else (start,):
                if _matches(pattern, path, folder, itself):
                    return True
                # Another spelling of a name may exclude a path, but never lets one back in.
                if not self.negated and _matches(fold(pattern), fold(path), fold(folder), itself):
                    return True
        return False

    def _readings_for(self, bind: Mapping[str, Any]) -> list[tuple[str | None, str]]:
        if self._is_one_name:
            return [
                reading
                for text in self._values(self.names[0], bind)
                for reading in self._readings_of_value(text)
            ]
        readings = []
        for choice in itertools.product(*(self._values(name, bind) for name in self.names)):
            values = {f"${n}": _escape(text) for n, text in zip(self.names, choice, strict=True)}
            for start, parts in self._readings:
                readings.append((start, "/".join(values.get(part, part) for part in parts)))
        return readings

    def _readings_of_value(self, text: str) -> list[tuple[str | None, str]]:
        """For an entry that is one `$name`, the readings of one of its values."""
        if "/" not in text:
            return [(None, _escape(text))]
        try:
            start = self._resolver.locate(text if text.startswith("/") else f"./{text}")
        except ValueError:
            raise unbound(self.names[0], "except", "a path that can be resolved") from None
        return [(None, f"/{_escape('/'.join(_segments(text)))}"), (start, "")]

    def _values(self, name: str, bind: Mapping[str, Any]) -> list[str]:
        value = bind.get(name)
        texts = []
        for item in value if isinstance(value, list | tuple | set | frozenset) else [value]:
            text = literal(item) or ""
            segments = _segments(text) if self._is_one_name else [text]
            if not segments or not all(map(is_segment, segments)):
                raise unbound(name, "except", "a file's or folder's name, or a list of them")
            texts.append(text)
        return texts


def deciding_exclusion(
    exclusions: Sequence[Exclusion], path: str, roots: Sequence[str], bind: Mapping[str, Any]
) -> Exclusion | None:
    """The entry that excludes `path`. As in gitignore, the last one that matches decides."""
    matching = [exclusion for exclusion in exclusions if exclusion.matches(path, roots, bind)]
    if not any(exclusion.negated for exclusion in matching):
        return matching[-1] if matching else None
    # Each folder on the way is decided apart, or `!docs` would take back `docs/.env` too.
    for step in itertools.accumulate(path.split("/"), "{}/{}".format):
        naming = [each for each in matching if each.matches(step or "/", roots, bind, itself=True)]
        if step == path:
            # It may be a file, and `!*/` takes back only folders.
            naming = [each for each in naming if not (each.negated and each.entry.endswith("*/"))]
        if naming and not naming[-1].negated:
            return naming[-1]
    return None


def exclusion_changes(old: tuple[str, ...], new: tuple[str, ...]) -> Changes:
    plain = [[each for each in listed if each[0] != "!"] for listed in (old, new)]
    negated = [[each[1:] for each in listed if each[0] == "!"] for listed in (old, new)]
    yield from entries("now refuses {}", "no longer refuses {}", more=NARROWS)(*plain)
    yield from entries("now lets {} back in", "no longer lets {} back in")(*negated)
    kept = [[each for each in listed if each in old and each in new] for listed in (old, new)]
    if negated[1] and kept[0] != kept[1]:
        yield Change(WIDENS, "the patterns are in another order, which matters with !")


def _matches(pattern: str, path: str, folder: str, itself: bool) -> bool:
    rest = below(path, folder)
    if rest is None or not pattern:
        return rest == "" if itself else rest is not None
    # Any path may be a folder, so `secrets/` covers `secrets` itself.
    return bool(rest) and _compile(pattern, itself).search(f"{rest}/") is not None


def _segments(text: str) -> list[str]:
    return [segment for segment in text.split("/") if segment not in ("", ".")]


def _escape(text: str) -> str:
    # In brackets, white space survives the trimming of a pattern's end.
    return re.sub(r"\s", r"[\g<0>]", re.sub(r"[*?\[\]\\!#]", r"\\\g<0>", text))


@lru_cache(maxsize=4096)
def _compile(pattern: str, itself: bool = False) -> re.Pattern[str]:
    # Only the translation is pathspec's, so no optional backend of it changes a verdict.
    from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

    # pathspec's `a/*` matches one level only, as git never enters an excluded folder. Here it must
    # match all that is below too.
    whole = f"{pattern}*" if pattern.endswith("/*") and not itself else pattern
    if itself and whole.endswith(("/**", "/**/")):
        whole = f"{whole.removesuffix('/')}/*"
    try:
        regex, _ = GitIgnoreBasicPattern.pattern_to_regex(re.sub(r"^[#!]", r"\\\g<0>", whole))
        # A file's name may hold a line break.
        return re.compile(rf"(?:{regex or ''})\Z" if itself else regex or "", re.DOTALL)
    except (ValueError, re.error):
        raise ValueError(f"{shown(pattern)} is not a gitignore pattern") from None
