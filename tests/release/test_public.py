"""Whatever is public is kept for good. `public.txt` lists it, and may only grow.

Run this file to write the list again.
"""

import inspect
import json
import pkgutil
import re
import tomllib
from importlib import import_module
from pathlib import Path
from typing import get_args

import click

import bitjang
from bitjang._base.approval import Evidence, Reason, Remembered
from bitjang._base.errors import Problem
from bitjang._base.validators import Proposal
from bitjang._cli import main
from bitjang._runtime.control import Approvals
from bitjang.agent._events import AgentEvent

ROOT = Path(__file__).parents[2]
LISTED = Path(__file__).with_name("public.txt")
PROTOCOLS = {"__enter__", "__aenter__"}
# Users are handed these, and never import or make them. So only their members are public.
HANDED_OUT = (Approvals, Evidence, Problem, Proposal, Reason, Remembered, *get_args(AgentEvent))


def signature(function):
    """Each parameter's name and kind, and its default if that is a constant."""
    if not callable(function):
        return ""

    def bare(parameter):
        default = parameter.default
        if default is not parameter.empty and not isinstance(default, str | int | tuple | None):
            default = ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    text = str(inspect.Signature([bare(each) for each in parameters if each.name[0] != "_"]))
    return text.replace("Ellipsis", "...") + " async" * inspect.iscoroutinefunction(function)


def ours(thing):
    return getattr(thing, "__module__", "").startswith("bitjang")


def declared(cls):
    """The names in a class's body, and the attributes that its methods set."""
    assigned = re.findall(r"^ +((?:self\.\w+(?:, )?)+)(?:: .+)? = ", inspect.getsource(cls), re.M)
    attributes = re.findall(r"self\.(\w+)", " ".join(assigned))
    return {*vars(cls), *inspect.get_annotations(cls), *attributes}


def members(name, cls):
    """Those of our classes, apart from the hooks that a framework's base class declares."""
    foreign = {member for base in cls.__mro__ if not ours(base) for member in vars(base)}
    own = {member for base in cls.__mro__ if ours(base) for member in declared(base)}
    made_by_users = ours(cls.__init__) and cls is not bitjang.Run
    if cls not in HANDED_OUT:
        yield name + (signature(cls) if made_by_users else "")
    for member in own - foreign:
        if not member.startswith("_") or member in PROTOCOLS:
            value = inspect.getattr_static(cls, member, None)
            yield f"{name}.{member}" + (signature(value) if inspect.isfunction(value) else "")


def python_names(module):
    for name in getattr(module, "__all__", ()):
        value, name = getattr(module, name), f"{module.__name__}.{name}"
        yield from members(name, value) if inspect.isclass(value) else [name + signature(value)]
    for inner in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not inner.name.startswith("_"):
            yield from python_names(import_module(f"{module.__name__}.{inner.name}"))


def commands(name, command):
    arguments = [each.name.upper() for each in command.params if isinstance(each, click.Argument)]
    yield " ".join([name, *arguments])
    for option in command.params:
        if isinstance(option, click.Option):
            yield from (f"{name} {flag}" for flag in option.opts + option.secondary_opts)
    if isinstance(command, click.Group):
        for inner in command.list_commands(None):
            yield from commands(f"{name} {inner}", command.get_command(None, inner))


def policy_keys(path, schema):
    if isinstance(schema, list):
        for each in schema:
            yield from policy_keys(path, each)
    elif isinstance(schema, dict):
        if "const" in schema:
            yield f"{path}: {schema['const']}"
        if True not in (words := schema.get("enum", ())):
            yield from (f"{path}: {str(word).lower()}" for word in words)
        for key, value in schema.items():
            if key not in ("properties", "definitions"):
                yield from policy_keys(path, value)
                continue
            for name, inner in value.items():
                yield f"{path} {name}"
                yield from policy_keys(f"{path} {name}", inner)


def public():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return {
        *python_names(bitjang),
        *(line for cls in HANDED_OUT for line in members(f"object {cls.__name__}", cls)),
        *commands("command bitjang", main),
        *policy_keys("policy", json.loads((ROOT / "policy.schema.json").read_text())),
        *(f"extra {name}" for name in project["optional-dependencies"]),
    }


def test_nothing_public_is_removed_or_changed():
    assert sorted(set(LISTED.read_text().splitlines()) - public()) == []


def test_nothing_becomes_public_by_accident():
    assert sorted(public() - set(LISTED.read_text().splitlines())) == []


if __name__ == "__main__":
    LISTED.write_text("".join(f"{line}\n" for line in sorted(public())))
