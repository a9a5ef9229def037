"""Joins each tool in a policy to its function, and finds what does not fit."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .._arguments.schemas import unknown_fields
from .._base.attempt import failed
from .._base.binding import Binding
from .._base.errors import Problem
from .._base.policy import Policy, Tool
from .._base.rule import Protected
from .annotations import innermost
from .deadline import is_async
from .importing import import_function
from .python_signature import Mismatch, PythonSignature
from .schema_signature import OpenSignature

Function = Callable[..., Any]
Tools = Iterable[Function] | Mapping[str, Function]


def by_name(tools: Tools) -> dict[str, Function]:
    if callable(tools) or isinstance(tools, str):
        raise TypeError("`tools` takes a list of functions, or a mapping from names to functions")
    named: dict[str, Function] = {}
    pairs = tools.items() if isinstance(tools, Mapping) else ((None, each) for each in tools)
    for key, function in pairs:
        name = key or getattr(function, "__name__", None)
        if not callable(function) or not isinstance(name, str):
            raise TypeError(f"{function!r} is not a named function; pass {{name: function}}")
        if named.setdefault(name, function) != function:
            raise ValueError(f"two of the tools are called {name}; pass {{name: function}}")
    return named


class Toolbox:
    """The `Binding` of each tool, the files to protect, and the problems met in finding them.

    With `partial` a tool may lack a function, as when an adapter brings it or nothing will run.
    Without `validators`, a validator that the application would name is left out.
    """

    def __init__(
        self,
        policy: Policy,
        given: Mapping[str, Function],
        *,
        validators: Mapping[str, Function] | None = None,
        partial: bool = False,
        import_functions: bool = True,
    ) -> None:
        self._policy = policy
        self._folder_is_writable = _is_writable(policy, policy.folder)
        self.problems: list[Problem] = []
        self.functions: dict[str, Function] = {}
        self.bindings: dict[str, Binding] = {}
        # By the tool's name.
        self.validators: dict[str, Function] = {}
        for name, tool in policy.tools.items():
            function = given.get(name)
            if function is None and tool.function is not None:
                function = (
                    self._import(tool, "function", tool.function) if import_functions else None
                )
            elif function is None and tool.server is None and not partial:
                remedy = "Give it `function: module:name`, or pass it in Guard(tools=[...])."
                self._complain((name,), "it has no function", remedy)
            self.bindings[name] = self._bind(tool, function)
            if tool.validator is not None and import_functions:
                self._find_validator(tool, tool.validator, validators)
        self.protected = Protected(
            policy.path,
            tuple(os.path.realpath(at) for at in (policy.audit, policy.store) if os.path.isabs(at)),
            tuple({os.path.realpath(file): None for file in self._source_files()}),
        )

    def _complain(self, keys: tuple[str, ...], message: str, remedy: str) -> None:
        self.problems.append(self._policy.source.problem(("tools", *keys), message, remedy))

    def _find_validator(self, tool: Tool, name: str, given: Mapping[str, Function] | None) -> None:
        found = (given or {}).get(name)
        if found is None and ":" in name:
            found = self._import(tool, "validator", name)
        elif found is None and given is not None:
            remedy = f"Write module:name, or pass Guard(validators={{{name!r}: ...}})."
            self._complain((tool.name, "validator"), f"no validator is called {name}", remedy)
        if found is not None:
            self.validators[tool.name] = found
            if not takes(found, "call"):
                remedy = "Give it one parameter, for the call."
                self._complain((tool.name, "validator"), f"{name} cannot be called so", remedy)

    def _import(self, tool: Tool, key: str, reference: str) -> Function | None:
        try:
            # A folder that a tool can write must not be searched by the application's own imports.
            found = import_function(
                reference, self._policy.folder, stay_on_path=not self._folder_is_writable
            )
        except (Exception, SystemExit) as error:
            message = f"{reference} cannot be imported ({failed(error).detail[:300]})"
        else:
            if callable(found):
                return found  # type: ignore[no-any-return]
            message = f"{reference} is not a function"
        remedy = "Write module:name, for a module that is installed or beside the policy."
        self._complain((tool.name, key), message, remedy)
        return None

    def _bind(self, tool: Tool, function: Function | None) -> Binding:
        if function is not None:
            if getattr(function, "__bitjang_wrapper__", function) is not function:
                message = "a decorator stands over @safe_tool, and a Guard would pass it by"
                self._complain((tool.name,), message, "Make @safe_tool the outermost decorator.")
            function = getattr(function, "__bitjang_function__", function)
            self.functions[tool.name] = function
            try:
                signature = PythonSignature(function, tool.args, tool.provided)
                if any(argument.fields for argument in tool.args.values()):
                    for keys, offered in unknown_fields(signature.schema, tool.args):
                        remedy = f"Its fields are: {', '.join(offered) or 'none'}."
                        self._complain((tool.name, "args", *keys), "there is no such field", remedy)
                return Binding(tool, signature, function, is_async(function))
            except Mismatch as mismatch:
                self.problems += mismatches(self._policy, tool, mismatch)
        return Binding(tool, OpenSignature())

    def _source_files(self) -> Iterator[str]:
        files = {
            getattr(each, "__globals__", {}).get("__file__")
            for function in (*self.functions.values(), *self.validators.values())
            for each in (function, innermost(function))
        }
        return (file for file in sorted(filter(None, files)))


def takes(function: Any, *arguments: object) -> bool:
    """Whether it can be called with so many arguments."""
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    except ValueError:
        pass  # A built-in declares no signature.
    return True


def mismatches(policy: Policy, tool: Tool, mismatch: Mismatch) -> list[Problem]:
    return [
        policy.source.problem(("tools", tool.name, "args", *filter(None, [name])), message, remedy)
        for name, message, remedy in mismatch.problems
    ]


def _is_writable(policy: Policy, folder: str) -> bool:
    """Whether the policy lets some tool write in `folder`."""
    roots = [root for tool in policy.tools.values() for root in tool.sandbox.write]
    roots += [
        root
        for tool in policy.tools.values()
        if tool.effect != "read"
        for access in tool.access({})
        for root in access.folders
    ]
    # A root that begins with a `$name` may be any folder.
    return any(root[0] == "$" or os.path.commonpath([root, folder]) == root for root in set(roots))
