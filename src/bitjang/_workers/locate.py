"""Finds the name under which another process can import a function."""

from __future__ import annotations

import inspect
import io
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .protocol import Module
from .safe_import import lookup, undecorated

_REMEDY = "define it with `def` at the top of a module, or use `isolation: thread`"


class NotImportable(Exception):
    def __init__(self, why: str, remedy: str = _REMEDY) -> None:
        self.message = f"a worker cannot import this function by name: {why}"
        self.remedy = remedy


class FunctionAddress(NamedTuple):
    module: Module
    qualname: str


def locate(function: Callable[..., Any]) -> FunctionAddress:
    """Raises NotImportable unless importing the name would give this very function."""
    function = undecorated(function)
    if inspect.ismethod(function):
        raise NotImportable("it is a bound method, and its object lives in this process")
    name, qualname = getattr(function, "__module__", None), getattr(function, "__qualname__", None)
    if not name or not qualname:
        raise NotImportable(f"it is a {type(function).__name__} object, which has no name")
    if "<lambda>" in qualname:
        raise NotImportable("it is a lambda")
    if "<locals>" in qualname:
        raise NotImportable("it is a closure, defined inside another function")
    if name == "__main__":
        raise NotImportable(
            "it is defined in __main__, and importing that would run the program again",
            "move it to a module of its own, and import it from there",
        )
    namespace = _namespace(function, name)
    # A decorator that builds a guard runs before the module has bound the function's name.
    being_imported = getattr(namespace.get("__spec__"), "_initializing", False)
    try:
        found = undecorated(lookup(namespace, qualname))
    except (KeyError, AttributeError):
        found = function if being_imported else None
    if found is not function:
        raise NotImportable(f"{name}.{qualname} is not this function")
    file = namespace.get("__file__")
    if name not in sys.builtin_module_names and not (file and os.path.isfile(file)):
        raise NotImportable(f"its module, {name}, has no file")
    return FunctionAddress(Module(name, os.path.abspath(file) if file else None), qualname)


def pickled(value: object, module: Module) -> bytes:
    """Pickles a call for a worker that has imported `module`."""
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except pickle.PicklingError:
        # Pickle looks classes up in `sys.modules`, where another policy's module of the same name
        # may have replaced this one.
        buffer = io.BytesIO()
        pickler = _ClassesByName(buffer, pickle.HIGHEST_PROTOCOL)
        pickler.module = module.name
        pickler.dump(value)
        return buffer.getvalue()


class _ClassesByName(pickle.Pickler):
    """Pickles the classes of `module` by name, without checking what the name means here."""

    module: str

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ == self.module:
            from pkgutil import resolve_name

            return resolve_name, (f"{self.module}:{value.__qualname__}",)
        return NotImplemented


def _namespace(function: Callable[..., Any], name: str) -> Mapping[str, Any]:
    """The globals of the function's own module, which `sys.modules` may no longer hold."""
    for candidate in (function, inspect.unwrap(function)):
        namespace: Mapping[str, Any] = getattr(candidate, "__globals__", {})
        if namespace.get("__name__") == name:
            return namespace
    return getattr(sys.modules.get(name), "__dict__", {})
