"""Lets git commit in a sandbox, which does not see the user's own configuration."""

from __future__ import annotations

import os
import re

from ..paths import within
from .placeholders import is_placeholder
from .plan import Plan

# A tool may be able to write in a folder of the application's PATH.
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin"
_QUERY = ("config", "--global", "--includes", "--null", "--get-regexp", r"^user\.(name|email)$")
_SPECIAL_IN_PATTERN = re.compile(r"[\\*?\[ ]")


def identity(folder: str) -> str:
    """The user's name and address for a repository in `folder`, as lines of git's configuration."""
    # Imported late, since fork servers use this module and do not call this function.
    import shutil
    import subprocess

    if (git := shutil.which("git", path=_SYSTEM_PATH)) is None:
        return ""
    try:
        done = subprocess.run(
            [git, *_QUERY], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=5
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    entries = (entry.partition("\n") for entry in os.fsdecode(done.stdout).split("\0") if entry)
    return "".join(f"[user]\n{key[5:]} = {_quoted(value)}\n" for key, _, value in entries)


def settings(plan: Plan, user: str, path: str) -> dict[str, str]:
    """The files of a system configuration at `path`, with their text. There may be none.

    It ignores placeholders, and hidden files, since `git add -A` stops at one that it cannot read.
    """
    ignored = "".join(
        _SPECIAL_IN_PATTERN.sub(r"\\\g<0>", each.removeprefix(_work_tree(each, root))) + "\n"
        for root in plan.grants.write
        for each in dict.fromkeys((*plan.hidden, *filter(is_placeholder, plan.reserved)))
        if within(each, root)
    )
    if ignored:
        excludes = f"[core]\nexcludesFile = {_quoted(f'{path}.ignored')}\n"
        return {path: user + excludes, f"{path}.ignored": ignored}
    return {path: user} if user and plan.grants.write else {}


def use(path: str) -> None:
    """Has git read `path`. It ranks below the user's and the repository's own configuration."""
    os.environ["GIT_CONFIG_SYSTEM"] = path
    os.environ.pop("GIT_CONFIG_NOSYSTEM", None)


def _work_tree(path: str, otherwise: str) -> str:
    """The top of the repository that holds `path`, which is where git's patterns start."""
    while (path := os.path.dirname(path)) != "/":
        if os.path.lexists(f"{path}/.git"):
            return path
    return otherwise


def _quoted(value: str) -> str:
    return '"' + value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") + '"'
