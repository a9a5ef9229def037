"""A client reads instruction files, such as CLAUDE.md, with no tool call.

It takes those of the workspace, and those of each folder in which a file tool works. One can be a
link to a secret, or import it with `@path`. So `read` must admit whatever they lead to.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from .._base.outcome import quoted
from .._runtime.resolve import leads_through_proc
from .._workers.paths import within
from .dialect import paths

_MOST_PATHS, _MOST_BYTES = 20_000, 4_000_000
_IMPORT = re.compile(r"(?<![A-Za-z0-9])(?=@((?:\\ |[^ \t\r\n]){1,4096}))")
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
# Markdown's own marks, or a #fragment, can end a path.
_PATH_END = re.compile(r"[^A-Za-z0-9./-]|\Z")
_TOO_MUCH = "the instruction files here are too many or too large to check"


def hidden_read(
    names: Sequence[str], workspace: str, used: Iterable[str], admits: Callable[[list[str]], bool]
) -> str:
    """In words, what the client would read and must not, once it has worked on the `used` paths."""
    top = next((str(each) for each in _upward(workspace) if (each / ".git").exists()), workspace)
    above = (
        each for path in used for one in (path, os.path.realpath(path)) for each in _upward(one)
    )
    folders = {each for each in above if within(str(each), workspace)}
    files = islice(_files({Path(workspace), *folders}, names), _MOST_PATHS + 2)
    pending = [(file, file) for file in files]
    seen: set[str] = set()
    size = 0
    while pending:
        file, source = pending.pop()
        if len(seen) + len(pending) > _MOST_PATHS:
            return _TOO_MUCH
        if file in seen:
            continue
        seen.add(file)
        if leads_through_proc(file):
            return f"{quoted(source)} would have the client read a file by way of /proc"
        if not os.path.isfile(file):
            continue
        real = os.path.realpath(file)
        # No client imports from outside the repository without asking its user.
        if not (within(file, top) or within(real, top)):
            continue
        is_instructions = within(real, top) and (file == source == real or Path(real).name in names)
        if not (is_instructions or admits([file])):
            return f"{quoted(source)} would have the client read {quoted(real)}"
        if (size := size + os.path.getsize(real)) > _MOST_BYTES:
            return _TOO_MUCH
        for typed in _imports(real):
            starts = {os.path.dirname(file), os.path.dirname(real)}
            pending += {(path, source) for start in starts for path in paths(start, typed)}
            if len(pending) > _MOST_PATHS:
                break
    return ""


def _upward(path: str) -> list[Path]:
    return [Path(path), *Path(path).parents]


def _files(folders: Iterable[Path], names: Sequence[str]) -> Iterator[str]:
    """A name may be that of a folder of Markdown files."""
    pending = [os.path.join(folder, name) for folder in folders for name in names]
    entered: set[str] = set()
    while pending:
        yield (path := pending.pop())
        if os.path.isdir(path) and (real := os.path.realpath(path)) not in entered:
            entered.add(real)
            with suppress(OSError), os.scandir(path) as entries:
                pending += (each.path for each in entries if _may_lead_to_markdown(each))


def _may_lead_to_markdown(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(".md") or entry.is_symlink() or entry.is_dir()


def _imports(file: str) -> Iterator[str]:
    """Every path that a client may take this file to import, and some that none does."""
    text = ""
    with suppress(OSError):
        text = Path(file).read_text("utf-8", "replace")
    # No path has a NUL, and Markdown reads one as this character.
    text = text.replace("\0", "\ufffd")
    for found in {*_IMPORT.findall(text), *_IMPORT.findall(_COMMENT.sub("", text))}:
        for word in {found, found.replace("\\ ", " ")}:
            yield from (word[: end.start()] for end in _PATH_END.finditer(word, 1))
