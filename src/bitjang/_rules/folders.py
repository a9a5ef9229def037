"""The folders that a `path` rule names, some of them only once a run has bound its values."""

from __future__ import annotations

import itertools
import posixpath
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from .._base.rule import shown
from .names import literals, name_in


def is_segment(text: str) -> bool:
    return text not in ("", ".", "..") and "/" not in text and "\0" not in text


def below(path: str, folder: str) -> str | None:
    """`path` relative to `folder`: "" for the folder itself, and None if it lies outside."""
    prefix = folder if folder == "/" else f"{folder}/"
    if path.startswith(prefix):
        return path[len(prefix) :]
    return "" if path == folder else None


def folder_covered(folders: Collection[str], folder: str) -> bool:
    """Whether `folder` is one of `folders`, or lies in one."""
    for each in folders:
        if folder.startswith(each) and (each == "/" or folder[len(each) :][:1] in ("", "/")):
            return True
    return "/" in folders


@dataclass(frozen=True, slots=True)
class PathResolver:
    """Turns a path as a policy writes it into an absolute one with no links."""

    folder: str
    home: str
    resolve: Callable[[str], str]

    def locate(self, written: str) -> str:
        first, _, rest = written.partition("/")
        if first == "~":
            written = f"{self.home}/{rest}"
        elif first.startswith("~"):
            raise ValueError(f"{shown(written)}: only ~ and ~/ are expanded; write the whole path")
        try:
            return self.resolve(posixpath.join(self.folder, written))
        except OSError as error:
            raise ValueError(f"{shown(written)} cannot be resolved: {error.strerror}") from None


class FolderEntry:
    """One entry of `under`, or a `base`.

    What stands before the first `$name` is resolved once. From there on the path is only text, so
    a link put in place of a tenant's folder leads out of the root instead of moving the root.
    """

    def __init__(self, entry: str, resolver: PathResolver) -> None:
        if not entry:
            raise ValueError("a folder cannot be empty; write . for the policy's own")
        if "*" in entry:
            raise ValueError(f"{shown(entry)} must be a folder, not a pattern; see `except`")
        segments = [(segment, name_in(segment, "path segment")) for segment in entry.split("/")]
        self.names = tuple(dict.fromkeys(name for _, name in segments if name))
        start = next((at for at, (_, name) in enumerate(segments) if name), len(segments))
        self._is_one_name = start == 0 and len(segments) == 1
        self._head = resolver.locate("".join(f"{segment}/" for segment, _ in segments[:start]))
        self._tail = [pair for pair in segments[start:] if pair[0] not in ("", ".")]
        if ("..", None) in self._tail:
            raise ValueError(f"in {shown(entry)}, .. cannot follow a $name")

    def folders(self, bind: Mapping[str, Any]) -> list[str]:
        if not self.names:
            return [self._head]
        if self._is_one_name:
            return [
                posixpath.normpath(posixpath.join(self._head, value))
                for value in literals(bind, self.names[0])
                if _is_folder(value)
            ]
        folders = []
        choices = [filter(is_segment, literals(bind, name)) for name in self.names]
        for choice in itertools.product(*choices):
            values = dict(zip(self.names, choice, strict=True))
            tail = (values[name] if name else segment for segment, name in self._tail)
            folders.append(posixpath.join(self._head, *tail))
        return folders


def _is_folder(value: str) -> bool:
    # An empty value is a bug in the application, and must not stand for everything.
    segments = [segment for segment in value.split("/") if segment not in ("", ".")]
    return bool(segments) and all(map(is_segment, segments))
