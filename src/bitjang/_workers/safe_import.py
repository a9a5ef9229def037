"""Imports a tool's module in a fork server or a worker, without running planted code.

These imports run unconfined. If a sandboxed tool could write a file such as `json.py` and have it
imported here, it would escape. So folders that a sandbox can write are left out of the search.
"""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any, ClassVar

from .paths import within_any
from .protocol import Module, Spec


class _SafeFinder(PathFinder):
    """Replaces Python's path finder. `Spec` explains `pins`, `exposed` and `trusted`."""

    pins: ClassVar[dict[str, str]] = {}
    exposed: ClassVar[Sequence[str]] = ()
    trusted: ClassVar[Sequence[str]] = ()

    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        pin = cls.pins.get(fullname)
        if pin and not os.path.isdir(pin):
            return spec_from_file_location(fullname, pin)
        folders = [
            folder for folder in (sys.path if path is None else path) if cls._may_search(folder)
        ]
        found = super().find_spec(fullname, folders, target)
        # The pin is a namespace package, whose folder was left out of the search.
        if pin and not (found and found.submodule_search_locations):
            found = ModuleSpec(fullname, None, is_package=True)
            found.submodule_search_locations = [pin]
        return found

    @classmethod
    def _may_search(cls, folder: str) -> bool:
        if not cls.exposed:
            return True
        real = os.path.realpath(folder)
        return not within_any(real, cls.exposed) or within_any(real, cls.trusted)


def set_up(spec: Spec) -> None:
    """Installs the finder, and only then adds site-packages and the application's `sys.path`."""
    root, pins = _with_parents(spec.module) if spec.module else (None, [])
    _SafeFinder.pins = {name: file for name, file in (*spec.pins, *pins) if file}
    _SafeFinder.exposed = spec.exposed
    _SafeFinder.trusted = (
        *spec.trusted,
        os.path.dirname(os.path.dirname(os.path.realpath(__file__))),
    )
    sys.meta_path[sys.meta_path.index(PathFinder)] = _SafeFinder
    if spec.module:  # A server for commands imports no installed package.
        _run_site(spec)
    sys.path[:] = spec.path if root is None or root in spec.path else (*spec.path, root)


def _run_site(spec: Spec) -> None:
    """The interpreter was started with -S, so that `.pth` files import through the finder."""
    # If the application does not use the user's site-packages, a tool may have created that folder
    # since. Its `.pth` files would run unconfined.
    if os.path.abspath(site.getusersitepackages()) not in spec.path:
        site.ENABLE_USER_SITE = False
    site.main()


def load(spec: Spec) -> ModuleType:
    assert spec.module
    return import_module(spec.module.name)


def allow_every_folder() -> None:
    """Lifts the restriction in a confined worker, where planted code gains no rights."""
    _SafeFinder.exposed = ()


def lookup(namespace: Mapping[str, Any], qualname: str) -> Any:
    first, *rest = qualname.split(".")
    found = namespace[first]
    for name in rest:
        found = getattr(found, name)
    return found


def undecorated(function: Any) -> Any:
    """The function that `@safe_tool` wraps, or `function` itself if it is not wrapped."""
    return getattr(function, "__bitjang_function__", function)


def _with_parents(module: Module) -> tuple[str | None, list[Module]]:
    """Returns the `sys.path` folder that holds `module`, and the module with its packages."""
    if module.file is None:
        return None, []
    name, folder = module.name, os.path.dirname(module.file)
    if os.path.basename(module.file).startswith("__init__."):
        folder = os.path.dirname(folder)
    modules = [module]
    while name := name.rpartition(".")[0]:
        init = os.path.join(folder, "__init__.py")
        modules.append(Module(name, init if os.path.isfile(init) else folder))
        folder = os.path.dirname(folder)
    return folder, modules
