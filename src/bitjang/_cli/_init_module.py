"""The Python half of `bitjang init`: imports a module, and finds the tools in it."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import is_dataclass, replace
from enum import Enum
from importlib import import_module
from pathlib import Path
from types import MethodType, ModuleType
from typing import Any

import click
from pydantic import BaseModel, TypeAdapter

from .._base.printable import printable
from .._base.values import plain
from .._policyfile.tools import TOOL_NAME
from .._review.draft import Candidate
from .._runtime.annotations import adapter_for, innermost
from .._runtime.python_signature import Mismatch, PythonSignature
from ._init_frameworks import framework_tools, is_server, is_tool_class, served_functions, start_of
from ._init_servers import leave_out

_BAD_NAME = "a tool's name is 1 to 64 of A-Z, a-z, 0-9, _ and -"


class _NoTool(Exception):
    """Why a function is left out of the draft."""


def import_tools(source: str, folder: Path) -> ModuleType:
    """Imports it from the policy's folder, as the policy will."""
    name = source
    if source.endswith(".py") or os.sep in source:
        file = Path(os.path.abspath(source))
        if not file.exists():
            raise click.UsageError(printable(f"{source} does not exist"))
        inside = file.is_relative_to(folder := Path(os.path.abspath(folder)))
        parts = file.relative_to(folder).with_suffix("").parts if inside else ()
        if not parts or any("." in part for part in parts):
            raise click.UsageError(
                printable(
                    f"a policy in {folder} could not import {source}; put it beside the file, "
                    f"with --output {Path(source).with_name('policy.yaml')}"
                )
            )
        name = ".".join(parts).removesuffix(".__init__")
    sys.path.insert(0, str(folder))
    try:
        module = import_module(name)
    except (Exception, SystemExit) as error:
        cause = f"cannot import {name} from {folder}: {type(error).__name__}: {error}"
        raise click.UsageError(printable(cause)) from None
    if name != source and not Path(module.__file__ or "").resolve().is_relative_to(
        folder.resolve()
    ):
        raise click.UsageError(printable(f"another module is called {name}; rename {source}"))
    return module


class ToolFinder:
    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self._exported = getattr(module, "__all__", None)
        self._public = {
            name: value
            for name, value in vars(module).items()
            if not name.startswith("_") and (not self._exported or name in self._exported)
        }
        self._found: dict[str, Candidate] = {}
        # The functions that are tools already, in a framework or on a server.
        self._taken: list[Any] = []

    def server_commands(self) -> dict[str, list[str]]:
        """For each MCP server that the module defines, a command that runs it."""
        names = {id(value): name for name, value in self._public.items() if is_server(value)}
        script = "import importlib; importlib.import_module({!r}).{}.{}".format
        return {
            name: [
                sys.executable,
                "-c",
                script(self._module.__name__, name, start_of(self._public[name])),
            ]
            for name in names.values()
        }

    def candidates(self, served: Collection[str]) -> list[Candidate]:
        """Its tools, less those of the servers named in `served`."""
        for name in self._public.keys() & set(served):
            self._taken += served_functions(self._public[name], self._public.values())
        for name, value in self._public.items():
            try:
                for candidate, code in framework_tools(value):
                    self._taken.append(code)
                    if TOOL_NAME.fullmatch(candidate.name):
                        described = replace(candidate, returns=returned_schema(code))
                        self._found.setdefault(candidate.name, described)
                    else:
                        leave_out(candidate.name, _BAD_NAME)
            except Exception as error:  # The framework's code, on the user's types.
                leave_out(name, f"its framework cannot describe it ({type(error).__name__})")
        for name, value in self._public.items():
            function = getattr(value, "__bitjang_function__", value)
            if inspect.isroutine(function) and name != "main" and self._is_own(function):
                self._add(name, value, name)
        for name, value in self._public.items():
            if inspect.isclass(value) and self._is_own(value):
                self._add_methods(name, value)
        return list(self._found.values())

    def _is_own(self, value: Any) -> bool:
        return bool(self._exported) or value.__module__ == self._module.__name__

    def _add_methods(self, name: str, cls: type) -> None:
        instance = next((key for key, each in self._public.items() if type(each) is cls), None)
        if is_tool_class(cls) and not any(
            type(getattr(f, "__self__", f)) is cls for f in self._taken
        ):
            leave_out(name, "the module has no instance of this tool")
        # A record's methods are no tools, though a set of tools may be a dataclass.
        is_record = issubclass(cls, BaseModel | Enum | BaseException | tuple | dict) or (
            is_dataclass(cls) and bool(self._found) and instance is None
        )
        is_base = instance is None and any(
            inspect.isclass(each) and cls in each.__mro__[1:] for each in self._public.values()
        )
        for method, declared in () if is_record or is_base else _methods(cls):
            tool = method if method not in self._found else f"{name}_{method}"
            if isinstance(declared, staticmethod | classmethod):
                self._add(tool, getattr(cls, method), f"{name}.{method}")
            elif instance is not None:
                self._add(tool, getattr(self._public[instance], method), f"{instance}.{method}")
            else:
                note = f'TODO: pass it as Guard(tools={{"{tool}": {name}(...).{method}}})'
                self._add(tool, MethodType(declared, cls), None, note)

    def _add(self, name: str, value: Any, reference: str | None, note: str = "") -> None:
        function = getattr(value, "__bitjang_function__", value)
        if name in self._found or any(function is each for each in self._taken):
            return
        try:
            if not TOOL_NAME.fullmatch(name):
                raise _NoTool(_BAD_NAME)
            self._found[name] = Candidate(
                name,
                inspect.getdoc(function) or "",
                _schema(function),
                keys={"function": f"{self._module.__name__}:{reference}"} if reference else {},
                entry=plain(getattr(value, "__bitjang_entry__", None)),
                returns=returned_schema(function),
                note=note,
            )
        except _NoTool as why:
            leave_out(name, str(why))


def _methods(cls: type) -> Iterator[tuple[str, Any]]:
    """Its public methods, with those that it inherits from its own package."""
    package = cls.__module__.partition(".")[0]
    own = [each for each in cls.__mro__ if each.__module__.partition(".")[0] == package]
    for name, value in {k: v for each in own[::-1] for k, v in vars(each).items()}.items():
        is_method = inspect.isfunction(value) or isinstance(value, staticmethod | classmethod)
        if is_method and not name.startswith("_") and name not in ("close", "aclose"):
            yield name, value


def returned_schema(function: Callable[..., Any]) -> dict[str, Any]:
    """The JSON Schema of its result, or an empty one if its annotation gives none."""
    with suppress(Exception):  # An annotation can be any expression.
        returned = inspect.signature(innermost(function)).return_annotation
        holder = inspect.Parameter("value", inspect.Parameter.KEYWORD_ONLY, annotation=returned)
        adapter: TypeAdapter[Any] = adapter_for(function, holder)
        return adapter.json_schema(mode="serialization")
    return {}


def _schema(function: Callable[..., Any]) -> dict[str, Any]:
    """The JSON Schema of the parameters that a model could fill in."""
    try:
        declared = inspect.signature(function).parameters.values()
    except ValueError:
        raise _NoTool("it has no signature") from None
    names = [one.name for one in declared if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    try:
        return PythonSignature(function, names).schema
    except Mismatch as mismatch:
        unusable = [name for name, _, _ in mismatch.problems if name]
    try:
        return PythonSignature(function, [name for name in names if name not in unusable]).schema
    except Mismatch:
        raise _NoTool(f"JSON cannot be converted to the type of {', '.join(unusable)}") from None
