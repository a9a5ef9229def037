"""Renames a module that a tool has written if Python would import it in place of another.

A mount can protect a file that exists, but cannot stop a tool from creating `json.py`. So if a tool
may write in a folder that the application imports from, the folder's modules are listed before the
call, and again once all the tool's processes are dead.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from importlib.machinery import PathFinder, all_suffixes

from ..paths import within_any
from .plan import Plan

# Python or its standard library imports these names if they exist.
_OPTIONAL_IMPORTS = frozenset({"sitecustomize", "usercustomize", "org"})
# Some packages install stray modules with these names. Nothing imports those, and a project may
# well create its own.
_HARMLESS_NAMES = frozenset({"test", "tests", "docs", "examples"})


def importable(plan: Plan) -> set[str]:
    """Lists the modules and packages in the import folders that the tool can write."""
    found: set[str] = set()
    for folder in plan.writable_imports:
        with suppress(OSError):
            if os.path.realpath(folder) == folder:
                paths = (os.path.join(folder, name) for name in os.listdir(folder))
                found.update(filter(_is_importable, paths))
    return found


def rename_new_shadowing(plan: Plan, before: set[str]) -> list[str]:
    """Renames each shadowing module that is not in `before`. Returns a note about each."""
    notes = []
    for path in sorted(importable(plan) - before):
        name = _stem(path)
        if _is_taken(name, os.path.dirname(path), plan):
            new_path = f"{path}.blocked-{os.urandom(4).hex()}"
            try:
                os.rename(path, new_path)
            except OSError as error:
                what_next = f"and could not be moved ({error.strerror}): remove it"
            else:
                what_next = f"so it was renamed to {os.path.basename(new_path)}"
            notes.append(
                f"blocked by the sandbox: {path} would be imported in place of {name}, {what_next}"
            )
    return notes


def _stem(path: str) -> str:
    return os.path.basename(path).partition(".")[0]


def _is_importable(path: str) -> bool:
    _, dot, extension = os.path.basename(path).partition(".")
    if dot:
        return dot + extension in all_suffixes()
    return any(os.path.lexists(f"{path}/__init__{suffix}") for suffix in all_suffixes())


def _is_taken(name: str, folder: str, plan: Plan) -> bool:
    """Whether a module called `name` exists already, or would be imported unasked."""
    if any(os.path.dirname(path) == folder and _stem(path) == name for path in plan.read_only):
        return True
    if name in _HARMLESS_NAMES:
        return False
    installed = [
        path for path in sys.path if within_any(os.path.realpath(path), plan.layout.protected)
    ]
    return (
        name in sys.stdlib_module_names
        or name in _OPTIONAL_IMPORTS
        or name in plan.layout.imported
        or PathFinder.find_spec(name, installed) is not None
    )
