"""Imports a module of tools as the application did, and nothing that a tool may have planted."""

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
    """Takes the place of the usual finder. It searches no folder that a sandbox can write."""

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
    root, pins = _with_parents(spec.module) if spec.module else (None, [])
    _SafeFinder.pins = {name: file for name, file in (*spec.pins, *pins) if file}
    _SafeFinder.exposed = spec.exposed
    _SafeFinder.trusted = (
        *spec.trusted,
        os.path.dirname(os.path.dirname(os.path.realpath(__file__))),
    )
    sys.meta_path[sys.meta_path.index(PathFinder)] = _SafeFinder
    # A tool may have made it since, and the lines of its `.pth` files would be run unconfined.
    if os.path.abspath(site.getusersitepackages()) not in spec.path:
        site.ENABLE_USER_SITE = False
    # The interpreter was started without it, so that it too runs behind the finder.
    site.main()
    sys.path[:] = spec.path if root is None or root in spec.path else (*spec.path, root)


def load(spec: Spec) -> ModuleType:
    assert spec.module
    return import_module(spec.module.name)


def allow_every_folder() -> None:
    """For a confined worker, where planted code can do no more than the tool that planted it."""
    _SafeFinder.exposed = ()


def lookup(namespace: Mapping[str, Any], qualname: str) -> Any:
    first, *rest = qualname.split(".")
    found = namespace[first]
    for name in rest:
        found = getattr(found, name)
    return found


def undecorated(function: Any) -> Any:
    """The function that `@safe_tool` wraps, if it does."""
    return getattr(function, "__bitjang_function__", function)


def _with_parents(module: Module) -> tuple[str | None, list[Module]]:
    """The folder that `module` is imported from, and it with each of its parent packages."""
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
