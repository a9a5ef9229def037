"""Finds what `read_only: [FOLDER/**/.git]` protects: whatever makes git run a command there.

git takes a folder for a repository if it holds `.git`, or a valid `HEAD`. Those that exist are
found here before each call, and mounts protect them. `creation` refuses to make new ones.
"""

from __future__ import annotations

import errno
import functools
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..paths import outermost, within, within_any
from .placeholders import is_placeholder
from .plan import Grants, Unenforceable

EVERY_REPOSITORY = "/**/.git"

# These entries of a git folder name commands, or say where git reads those that do.
_CONTROLS = ("commondir", "config.worktree", "modules")
# A linked worktree's git folder shares these with its main one.
_SHARED_CONTROLS = ("config", "hooks")
_VALID_HEAD = re.compile(r"ref:|[0-9a-fA-F]{40}")
_ALL = os.R_OK | os.W_OK | os.X_OK
# With these errors, git finds nothing at a path either. Any other may hide a repository.
_NOTHING_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)
# A file system's clock may tick this slowly, so a second change within it may not show.
_TICK_NS = 2 * 10**9
# git reads no larger `.git` file.
_MAX_POINTER = 1 << 20


class Repositories(NamedTuple):
    # The folders that hold a `.git`.
    work_trees: tuple[str, ...]
    # The folders in which git keeps their history. A commit writes there.
    git_folders: tuple[str, ...]
    # What must not change. A path may be missing, or lead through a link.
    controls: tuple[str, ...]


class _Listing(NamedTuple):
    # The folder's inode and time of change, or None if it must be listed again.
    version: tuple[int, int] | None
    folders: tuple[str, ...]
    # Which of `.git` and `HEAD` it holds.
    marks: tuple[str, ...]


def guard(grants: Grants, folders: Sequence[str], write: Sequence[str]) -> tuple[Grants, list[str]]:
    """Has `grants` refuse new repositories in `folders`. Also returns what to keep read-only."""
    pairs = ((folder, root) for folder in folders for root in write)
    tops = outermost(max(a, b, key=len) for a, b in pairs if within(a, b) or within(b, a))
    found = find(tops)
    grants = grants._replace(
        no_new_repositories=outermost((*grants.no_new_repositories, *tops)),
        git_folders=outermost((*grants.git_folders, *found.git_folders)),
    )
    return grants, list(found.controls)


def find(tops: Iterable[str]) -> Repositories:
    """The repositories in and below `tops`. Raises Unenforceable.

    A tool could take away its own rights to a folder, to hide a repository from this search. So
    what cannot be read is protected whole.
    """
    listings = {folder: listing for top in tops for folder, listing in _search(top).items()}
    controls = [folder for folder, listing in listings.items() if listing is None]
    marked = {folder: each.marks for folder, each in listings.items() if each and each.marks}
    work_trees = sorted(folder for folder in marked if ".git" in marked[folder])
    git_folders: list[str] = []
    for entry in (f"{folder}/.git" for folder in work_trees):
        try:
            own = _pointed_to(entry, "gitdir: ") or os.path.realpath(entry)
            common = _pointed_to(f"{own}/commondir") or own
        except OSError as error:
            if not _is_another_users(entry):
                message = f"{entry} cannot be protected, as it cannot be read ({error.strerror})"
                raise Unenforceable(message, "Make it readable.") from None
            own = common = entry
        controls += [entry] * (own != entry)
        for folder in {own, common}:
            # Where no placeholder can be made, or none is needed, one mount covers all.
            if not os.path.isdir(folder) or is_placeholder(folder) or not os.access(folder, _ALL):
                controls.append(folder)
                continue
            git_folders.append(folder)
            names = _CONTROLS + _SHARED_CONTROLS * (folder == common)
            controls += (f"{folder}/{name}" for name in names)
            controls += _worktree_controls(f"{folder}/worktrees")
    for folder in marked:
        if "HEAD" in marked[folder] and not within_any(folder, git_folders):
            controls.append(folder if _may_be_valid(f"{folder}/HEAD") else f"{folder}/HEAD")
    return Repositories(tuple(work_trees), outermost(git_folders), tuple(sorted({*controls})))


def _worktree_controls(worktrees: str) -> Iterator[str]:
    try:
        for folder in (f"{worktrees}/{name}" for name in os.listdir(worktrees)):
            if _pointed_to(f"{folder}/commondir"):
                yield from (f"{folder}/{name}" for name in ("gitdir", *_CONTROLS))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError:
        yield worktrees


def _may_be_valid(head: str) -> bool:
    try:
        return os.path.islink(head) or bool(_VALID_HEAD.match(_text(head)))
    except OSError:
        return True


def _is_another_users(path: str) -> bool:
    with suppress(OSError):
        return os.lstat(path).st_uid != os.geteuid()
    return False


def _pointed_to(file: str, prefix: str = "") -> str | None:
    """The path that one of git's small files names after `prefix`, if it does."""
    text = _text(file).partition("\0")[0].rstrip("\r\n")
    if text.startswith(prefix) and (path := text.removeprefix(prefix)):
        return os.path.realpath(os.path.join(os.path.dirname(file), path))
    return None


def _text(file: str) -> str:
    """Raises OSError. Anything but a regular file is empty."""
    try:
        if stat.S_ISREG(os.stat(file).st_mode):
            with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as opened:
                return os.fsdecode(opened.read(_MAX_POINTER) or b"")
    except OSError as error:
        if error.errno not in _NOTHING_THERE:
            raise
    return ""


def _search(top: str) -> dict[str, _Listing | None]:
    """Every folder outside a `.git`, with None for one that cannot be searched.

    Only a folder that has changed since the last search is listed again.
    """
    last = _last_search(top)
    before, found, ahead = last[0], dict[str, _Listing | None](), [top]
    settled = time.time_ns() - _TICK_NS
    while ahead:
        folder = ahead.pop()
        try:
            status, listing = os.lstat(folder), before.get(folder)
            version = (status.st_ino, status.st_ctime_ns)
            if listing is None or listing.version != version:
                listing = _list(folder, version if status.st_ctime_ns < settled else None)
        except OSError as error:
            if error.errno not in _NOTHING_THERE:
                found[folder] = None
        else:
            found[folder] = listing
            ahead += listing.folders
    last[0] = found
    return found


@functools.lru_cache(16)
def _last_search(top: str) -> list[dict[str, _Listing | None]]:
    return [{}]


def _list(folder: str, version: tuple[int, int] | None) -> _Listing:
    # With the final dot, this fails in a folder that can be listed and not entered.
    with os.scandir(f"{folder}/.") as entries:
        is_folder = {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
    names, marks = {name.lower() for name in is_folder}, []
    for mark in (".git", "HEAD"):
        # The file system decides whether another spelling is the same name.
        if mark.lower() in names:
            with suppress(FileNotFoundError):
                is_file = not stat.S_ISDIR(os.lstat(f"{folder}/{mark}").st_mode)
                marks += [mark] * (is_file or mark == ".git")
    below = (f"{folder}/{name}" for name in is_folder if is_folder[name] and name != ".git")
    return _Listing(version, tuple(below), tuple(marks))
