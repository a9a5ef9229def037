"""Imports what a policy's `function:` keys name, from the policy's folder or the usual path."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

_lock = threading.RLock()
# Two policies may each have a `tools.py`. The modules of the later one are kept here, by its file,
# and are in `sys.modules` only while a function is imported from them.
_displaced: dict[str, dict[str, ModuleType]] = {}


def import_function(reference: str, folder: str, *, stay_on_path: bool) -> Any:
    """Raises whatever the import does.

    The folder comes last on the path, so that a file in it cannot stand in for an installed module.
    """
    module, _, attribute = reference.partition(":")
    with _lock:
        added = folder not in sys.path
        if added:
            sys.path.append(folder)
            invalidate_caches()
        try:
            with _package_from(folder, module.partition(".")[0]):
                return reduce(getattr, attribute.split("."), import_module(module))
        finally:
            if added and not stay_on_path:
                sys.path.remove(folder)


@contextmanager
def _package_from(folder: str, name: str) -> Iterator[None]:
    """Makes `name` mean the module in `folder`, if there is one, and puts back what it meant."""
    spec = PathFinder.find_spec(name, [folder])
    taken = sys.modules.get(name)
    if spec is None or spec.origin is None or getattr(taken, "__file__", None) == spec.origin:
        yield
    elif taken is None:
        _execute(spec)
        yield
    else:
        others = _take_out(name)
        try:
            sys.modules.update(_displaced.get(spec.origin, {}))
            if name not in sys.modules:
                _execute(spec)
            yield
        finally:
            _displaced[spec.origin] = _take_out(name)
            sys.modules.update(others)


def _execute(spec: ModuleSpec) -> None:
    assert spec.loader is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[spec.name]
        raise


def _take_out(package: str) -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] == package]
    return {name: sys.modules.pop(name) for name in names}
