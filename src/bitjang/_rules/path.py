"""The `path` rule: where a path really leads, links and all, must lie under a root."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from .._base import settings as v
from .._base.changes import NEITHER, WIDENS, Change, Changes, allowlist, differs, switch, under
from .._base.rule import NEVER, Access, Context, Rule, Usage, Violation, as_text, listing, shown
from .._base.shape import Mistake, Shape, key, quoted
from .exclusions import Exclusion, deciding_exclusion, exclusion_changes
from .folders import FolderEntry, PathResolver, below, folder_covered
from .names import unbound, unbound_hint
from .path_usage import FolderUsage
from .protected import why_protected

MAX_LENGTH = 4096
MAX_NAME = 255
MAX_DEPTH = 128

_OTHER_HOME = re.compile(r"~[\w-]+(?:/|\Z)")
_SEVERAL_PATTERNS = re.compile(r",[ *.]|[\uff0c\u3001]| \*?\.\w|\{.{0,200},")


class PathKeys(Shape):
    under: list[v.NonEmpty] = key("The allowed folders. Optional only with relative_to.")
    excluded: list[v.NonEmpty] = key("Refused names, as in .gitignore.", alias="except")
    base: v.NonEmpty = key("Where a relative path starts. Default: the first folder.")
    relative_to: v.NonEmpty = key("The argument that a relative path starts from.")

    def mistakes(self) -> Iterator[Mistake]:
        if not self.model_fields_set & {"under", "relative_to"}:
            hint = "Add the allowed folders, such as under: [./docs]."
            yield Mistake("under is required", hint, "under")
        # Unlike an allowlist, an exclusion that matches nothing fails open.
        for index, pattern in enumerate(self.excluded or ()):
            if _SEVERAL_PATTERNS.search(pattern):
                hint = 'Write ["*.env", "*.key"]. If it is one name, write ? for the separator.'
                yield Mistake("this reads as one pattern", hint, "except", index)


class PathRule(Rule):
    kind = "path"
    shape = PathKeys
    summary = "A file or folder."
    example = "{under: [./docs]}"
    value_kind = "path"

    def __init__(
        self,
        *,
        under: Iterable[str] | None = None,
        excluded: Iterable[str] = (),
        base: str | None = None,
        relative_to: str | None = None,
        folder: str,
        home: str,
        resolve: Callable[[str], str],
    ) -> None:
        if base is not None and relative_to is not None:
            raise ValueError("`base` and `relative_to` both say where a path starts; keep one")
        self.under = tuple(under or ())
        self.excluded = tuple(excluded)
        self.base = base
        self.relative_to = relative_to
        self.folder = folder
        # With no `under` at all, the folder that `relative_to` names is the root.
        self.inherits_root = under is None and relative_to is not None
        resolver = PathResolver(folder, home, resolve)
        self._root_entries = [FolderEntry(entry, resolver) for entry in self.under]
        self._base = None if base is None else FolderEntry(base, resolver)
        self._exclusions = [Exclusion(entry, resolver) for entry in self.excluded]
        self._root_names = frozenset(name for entry in self._root_entries for name in entry.names)
        self._fixed_roots = None if self._root_names else self.roots({})

    @classmethod
    def load(cls, options: dict[str, Any], folder: str) -> Self:
        return cls(**options, folder=folder, home=os.path.expanduser("~"), resolve=os.path.realpath)

    @property
    def names(self) -> frozenset[str]:
        excluded = (exclusion.names for exclusion in self._exclusions)
        return self._root_names.union(self._base.names if self._base else (), *excluded)

    def roots(self, bind: Mapping[str, Any]) -> list[str]:
        """The allowed folders in this run."""
        return [folder for entry in self._root_entries for folder in entry.folders(bind)]

    def describe(self, bind: Mapping[str, Any]) -> str:
        roots = f"`{self.relative_to}`" if self.inherits_root else listing(self.roots(bind))
        words = f"A path under {roots}"
        if self.excluded:
            words += f", except {listing(self.excluded)}"
        if self.relative_to:
            return f"{words}. A relative path starts at `{self.relative_to}`."
        starts = self._starts(bind)
        return f"{words}. A relative path starts at {starts[0]}." if starts else f"{words}."

    def base_for(self, bind: Mapping[str, Any]) -> str | None:
        """Where a relative path starts in this run."""
        return next(iter(self._starts(bind)), None)

    def verify_sibling(self, kind: str) -> None:
        if self.inherits_root and kind not in ("path", "value", "text"):
            name = quoted(str(self.relative_to))
            raise Mistake(
                f"the model picks {name}, so any path would pass",
                f"Add `under` here, or give {name} a `path` or `value` rule.",
            )

    def access(self, bind: Mapping[str, Any]) -> Access:
        gap = f"`except` ({', '.join(self.excluded)}): it checks arguments only"
        return Access(tuple(self.roots(bind)), unenforced=(gap,) if self.excluded else ())

    def warnings(self) -> Iterator[tuple[str, str, str]]:
        if self.excluded:
            yield (
                "except",
                "`except` covers only paths that are named, not what a tool finds in a folder",
                "Keep it. If the tool lists, searches or copies folders, narrow `under` too.",
            )

    def usage(self) -> Usage | None:
        # With `relative_to`, the trail holds the path as it was typed and not where it led.
        if self.relative_to is not None:
            return None
        return FolderUsage(self.under, self.roots({}), self.base, self.excluded)

    def changes_to(self, new: Self) -> Changes:
        before, after = self._comparable_roots(), new._comparable_roots()
        yield from under("under", allowlist("the folder", folder_covered)(before, after))
        moved = {*before} ^ {*after}
        if self.excluded and any(
            folder_covered(before, root) and folder_covered(after, root) for root in moved
        ):
            yield Change(WIDENS, "`except` now starts at another folder, and may miss", ("under",))
        yield from under("except", exclusion_changes(self.excluded, new.excluded))
        starts = "a relative path starts at {new}, not at {old}"
        yield from under("base", differs(NEITHER, starts)(self.base, new.base))
        yield from under("relative_to", differs(WIDENS, starts)(self.relative_to, new.relative_to))
        inherits = switch(
            WIDENS, "now allows all under `relative_to`", "now has folders of its own"
        )
        yield from under("under", inherits(self.inherits_root, new.inherits_root))

    def _comparable_roots(self) -> list[str]:
        """An entry that is one `$name` may be any folder, so only the same name covers it."""
        return [
            entry
            if entry.startswith("$") and "/" not in entry
            else os.path.realpath(os.path.join(self.folder, os.path.expanduser(entry)))
            for entry in self.under
        ]

    def check(self, value: Any, context: Context) -> str:
        try:
            return self._check(value, context)
        except Violation as violation:
            violation.normalised = self._value_when_observing(value, context)
            violation.always_enforced = violation.normalised is None
            raise

    def _value_when_observing(self, value: Any, context: Context) -> str | None:
        """What `mode: observe` passes on. None for a path that no setting of the rule admits."""
        try:
            typed = _well_formed(value, context)
            if self.relative_to is not None:
                self._check_relative(typed, self.relative_to, ["/"], context)
                return typed
            path = self._absolute(typed, context)
            real = context.resolve(path)
            destroys_link = context.effect == "destroy" and _resolve_parent(path, context) != real
            return None if destroys_link or why_protected(real, context) else real
        except (Violation, OSError):
            return None

    def _check(self, value: Any, context: Context) -> str:
        typed = _well_formed(value, context)
        roots = self._fixed_roots or self.roots(context.bind)
        try:
            if self.relative_to is not None:
                self._check_relative(typed, self.relative_to, roots, context)
                return typed
            path = self._absolute(typed, context)
            real = context.resolve(path)
            self._check_allowed(typed, real, roots, context)
            if real != path and (self._exclusions or context.effect == "destroy"):
                self._check_link(typed, _resolve_parent(path, context), real, roots, context)
        except OSError as error:
            raise Violation(f"{shown(typed)} cannot be resolved: {error.strerror}", NEVER) from None
        return real

    def _starts(self, bind: Mapping[str, Any]) -> list[str]:
        if self._base is None:
            return self._root_entries[0].folders(bind) if self._root_entries else []
        folders = self._base.folders(bind)
        return folders if len(folders) == 1 else []

    def _absolute(self, typed: str, context: Context) -> str:
        if self._base is None and typed[:1] == "/":
            return typed
        starts = self._starts(context.bind)
        if not starts and self._base is not None:
            names = self._base.names
            missing = next((name for name in names if name not in context.bind), names[0])
            raise unbound(missing, "base", "one folder")
        first = typed[:1]
        if first == "/":
            return typed
        if first == "~":
            if typed == "~" or typed.startswith("~/"):
                return context.home + typed[1:]
            if _OTHER_HOME.match(typed):
                raise Violation(f"{shown(typed)} names a user's home; write the whole path", NEVER)
        if not starts:
            # Falling back on the next root would put a tenant's file in a shared folder.
            raise Violation(
                f"{shown(typed)} is relative, and this run has no folder for it to start at",
                f"put a folder first in `under`{unbound_hint(self._root_names, context.bind)}",
            )
        return f"{starts[0]}/{typed}"

    def _check_relative(self, typed: str, sibling: str, roots: list[str], context: Context) -> None:
        """With `relative_to` the tool joins the path itself, so every way to join it must pass."""
        anchor = context.siblings.get(sibling)
        if not isinstance(anchor, str) or not anchor.startswith("/"):
            raise Violation(
                f"{shown(typed)} starts at `{sibling}`, which is not one absolute path",
                f"give `{sibling}` a `path` rule, and a value in every call",
            )
        if typed.startswith(("~", "-", ":")):
            raise Violation(
                f"{shown(typed)} could be read as a home folder, an option or a git pathspec; "
                "put ./ before it",
                NEVER,
            )
        anchor = context.resolve(anchor)
        roots = [anchor] if self.inherits_root else roots
        path = posixpath.join(anchor, typed)
        if context.leads_through_proc(path):
            raise Violation(f"{shown(typed)} leads through /proc or too many links", NEVER)
        real = context.resolve(path)
        self._check_allowed(typed, real, roots, context)
        # A tool may drop `x/..` as text, follow x first, or create x, so x must be allowed too.
        for step in re.finditer(r"/\.\.(?=/|\Z)", path):
            left = posixpath.normpath(path[: step.start()] or "/")
            if context.resolve(left) != left:
                raise Violation(f"{shown(typed)} has .. after a symbolic link", NEVER)
            if below(anchor, left) is None:
                self._check_allowed(typed, left, roots, context)
        entry = _resolve_parent(path, context)
        if entry != real:
            # The tool may act on the link, and not on what it leads to.
            self._check_allowed(typed, entry, roots, context)
            self._check_link(typed, entry, real, roots, context)

    def _check_allowed(self, typed: str, real: str, roots: list[str], context: Context) -> None:
        if not folder_covered(roots, real):
            raise Violation(
                f"{shown(typed)} is outside the allowed folders: {listing(roots)}",
                f"it leads to {shown(real, 300)}: add that or a folder above it to `under`"
                + unbound_hint(self._root_names, context.bind),
            )
        if what := why_protected(real, context):
            raise Violation(
                f"{shown(typed)} is protected: it is {what}",
                "no policy allows it; keep those files apart from what the tool works on",
            )
        if self._exclusions:
            self._check_exclusions(typed, real, roots, context)

    def _check_link(
        self, typed: str, entry: str, real: str, roots: list[str], context: Context
    ) -> None:
        if entry != real and context.effect == "destroy":
            raise Violation(
                f"{shown(typed)} is a symbolic link, and what it leads to could be destroyed", NEVER
            )
        # `.env` stays excluded when it is a link to a file of another name.
        self._check_exclusions(typed, entry, roots, context)

    def _check_exclusions(self, typed: str, path: str, roots: list[str], context: Context) -> None:
        if exclusion := deciding_exclusion(self._exclusions, path, roots, context.bind):
            pattern = shown(exclusion.entry)
            raise Violation(
                f"{shown(typed)} is excluded by {pattern}", f"remove {pattern} from `except`"
            )


def _well_formed(value: object, context: Context) -> str:
    typed = as_text(value, "a path", MAX_LENGTH)
    if len(typed) > MAX_DEPTH:
        segments = typed.split("/")
        if len(segments) > MAX_DEPTH or max(map(len, segments)) > MAX_NAME:
            raise Violation(
                f"{shown(typed)} is over {MAX_DEPTH} folders deep, "
                f"or has a name of over {MAX_NAME} characters",
                NEVER,
            )
    if not typed and context.effect != "read":
        raise Violation("the path is empty; name a file, or . for the folder itself", NEVER)
    return typed


def _resolve_parent(path: str, context: Context) -> str:
    """`path` with every link resolved but a final one."""
    while path.endswith(("/", "/.")):
        path = path.rpartition("/")[0]
    parent, _, name = path.rpartition("/")
    return posixpath.normpath(posixpath.join(context.resolve(parent or "/"), name))
