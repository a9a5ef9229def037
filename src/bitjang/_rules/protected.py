"""The files that no `path` rule admits, since whoever has them controls the guard."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache
from pathlib import PurePosixPath

from .._base.rule import Context

# What Python imports: NAME.py, NAME.pyc, NAME.so, NAME.abi3.so, and the same as NAME/__init__.
_IMPORTABLE = re.compile(r"(?:/__init__)?\.(?:pyc?|(?:[^./]+\.)?so)\Z")
# HFS+ leaves these out when it compares names.
_IGNORED = re.compile(r"[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


def fold(path: str) -> str:
    """One spelling for all the names that some file system takes for the same file."""
    if path.isascii():
        return path.lower()
    decomposed = unicodedata.normalize("NFD", _IGNORED.sub("", path))
    return unicodedata.normalize("NFC", decomposed.casefold())


def why_protected(path: str, context: Context) -> str | None:
    """Says in words what the resolved `path` is, if this call may not name it."""
    protected = context.protected
    path = fold(path)
    if f"{path}/".startswith(_state_prefixes(protected.policy, protected.state)):
        return "the policy, the audit trail or the store"
    if context.effect == "read":
        return None
    modules, stems, packages = _code_paths(protected.modules)
    if path in modules or path in stems:
        return "the code of a tool"
    importable = _IMPORTABLE.search(path)
    head, cache, _ = f"{path}/".partition("/__pycache__/")
    if (importable and path[: importable.start()] in packages) or (cache and head in packages):
        return "code that Python would load with a tool, or in its place"
    # A folder that only serves as the start of a sibling's path is not itself written.
    if not context.anchor and (
        path in packages or path in _state_parents(protected.policy, protected.state)
    ):
        return "a folder that holds the policy, the audit trail, the store or a tool's code"
    return None


@lru_cache(maxsize=64)
def _state_prefixes(policy: str | None, state: tuple[str, ...]) -> tuple[str, ...]:
    prefixes = [fold(file) + mark for file in state for mark in "/-."]
    return (*prefixes, f"{fold(policy)}/") if policy else tuple(prefixes)


@lru_cache(maxsize=64)
def _state_parents(policy: str | None, state: tuple[str, ...]) -> frozenset[str]:
    return frozenset(above for file in (policy, *state) if file for above in _parents(fold(file)))


@lru_cache(maxsize=64)
def _code_paths(files: tuple[str, ...]) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """Three sets of paths through which a write could change the code of a tool.

    They are the modules' files, those paths without their ending (where a new package would be
    imported in the module's place), and the latter together with every folder above them.
    """
    modules = frozenset(map(fold, files))
    parents = frozenset(above for module in modules for above in _parents(module))
    stems = frozenset(_IMPORTABLE.sub("", module) for module in modules) - parents
    return modules, stems, stems | parents


def _parents(path: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(path).parents]
