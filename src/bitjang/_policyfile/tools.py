"""Builds a tool's entry, and checks its keys against one another."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from .._base import settings
from .._base.policy import Keys, Rate, Result, Sandbox, Tool, Voucher
from .._base.shape import Mistake, quoted
from .._rules.hosts import check_pattern
from .._rules.names import name_in
from . import shapes
from .arguments import build_arguments, missing_extra
from .problems import Problems
from .reading import keys_of, read

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_FUNCTION = re.compile(r"[\w-]+(\.[\w-]+)*:[^\W\d]\w*(\.[^\W\d]\w*)*")
_LEAST_OUTPUT = 500
# A tool with a mistake in one of these keys is not built, since checking its function or its
# sandbox would only report further problems that follow from that one.
_ESSENTIAL = ("args", "function", "effect", "isolation", "sandbox", "server", "name")


def build_tool(
    name: str, data: Any, folder: str, top: shapes.Policy, problems: Problems
) -> Tool | None:
    keys = ("tools", name)
    shape = read(shapes.Tool, data, keys, problems)
    if not isinstance(data, dict):
        return None
    if not TOOL_NAME.fullmatch(name):
        problems.add(
            keys,
            "the model providers refuse such a tool name",
            "Use 1 to 64 of A-Z, a-z, 0-9, _ and -. On a server, `name` holds its own name.",
        )
    _check_call_settings(shape, keys, problems)
    _check_server_and_isolation(shape, keys, top, problems)
    tool = Tool(
        name=name,
        where=problems.source.cite(*keys),
        effect=shape.effect,
        timeout=shape.timeout,
        args=build_arguments(shape.args, (*keys, "args"), folder, problems),
        function=shape.function,
        description=shape.description,
        isolation=shape.isolation,
        external=shape.external,
        idempotent=shape.idempotent,
        retries=(2 if shape.effect == "read" else 0) if shape.retries is None else shape.retries,
        max_output=shape.max_output,
        rate=_rate(name, shape.rate, top.rates, problems),
        max_calls=shape.max_calls,
        poll=shape.poll,
        identity=tuple(shape.identity),
        dry_run_result=shape.dry_run_result,
        always_ask=shape.approval == "always",
        secret_args=frozenset(shape.secret_args),
        sandbox=build_sandbox(shape.sandbox, (*keys, "sandbox"), folder, problems),
        result=_result(shape.result, (*keys, "result"), problems),
        server=shape.server,
        remote_name=(shape.name or name) if shape.server else None,
        pin=shape.pin,
    )
    _check_argument_names(shape, tool, keys, problems)
    if not problems.within(*keys):
        return tool
    misspelt = data.keys() - keys_of(shapes.Tool)
    # An unknown key may be a misspelling of an essential one that is missing.
    if misspelt and not ("args" in data and data.keys() & {"function", "server"}):
        return None
    return None if any(problems.within(*keys, key) for key in _ESSENTIAL) else tool


def _check_call_settings(shape: shapes.Tool, keys: Keys, problems: Problems) -> None:
    if shape.external and shape.rate is None and not problems.at(*keys, "rate"):
        problems.add(
            (*keys, "external"), "an external tool needs a rate", "Add one, such as rate: 20/hour."
        )
    if shape.retries and shape.effect != "read" and not shape.idempotent:
        problems.add(
            (*keys, "retries"),
            f"a retry could repeat this {shape.effect}",
            "Remove `retries`, or add idempotent: true if a repeat changes nothing more.",
        )
    if shape.max_output < _LEAST_OUTPUT:
        hint = f"Write at least {_LEAST_OUTPUT}B."
        problems.add((*keys, "max_output"), "this leaves no room for a result", hint)


def _check_argument_names(shape: shapes.Tool, tool: Tool, keys: Keys, problems: Problems) -> None:
    if problems.at(*keys, "args"):
        return
    at_any_depth = [path[-1] for path, _ in tool.arguments()]
    for key, known in (("identity", list(shape.args)), ("secret_args", at_any_depth)):
        for index, name in enumerate(getattr(shape, key)):
            if name not in known:
                problems.unknown((*keys, key, index), name, "argument", known)


def _check_server_and_isolation(
    shape: shapes.Tool, keys: Keys, top: shapes.Policy, problems: Problems
) -> None:
    written = shape.model_fields_set
    if shape.function and (not _FUNCTION.fullmatch(shape.function) or ".py:" in shape.function):
        hint = "Write one such as tools:read_file, with no .py."
        problems.add(
            (*keys, "function"), f"expected module:name, not {quoted(shape.function)}", hint
        )
    if shape.server:
        if shape.server not in top.servers and not problems.at("servers"):
            problems.unknown((*keys, "server"), shape.server, "server", top.servers)
        if shape.function:
            problems.add((*keys, "function"), "the tool already lives on a server", "Keep one.")
        if shape.isolation != "thread" or "sandbox" in written:
            problems.add(
                (*keys, "isolation" if shape.isolation != "thread" else "sandbox"),
                "a server's tool runs in the server",
                f"Remove this, and put `sandbox` under servers.{shape.server}.",
            )
        return
    for key in ("name", "pin"):
        if key in written and not problems.at(*keys, "server"):
            problems.add((*keys, key), "this is for a server's tool", "Add `server`, or remove it.")
    if (
        "sandbox" in written
        and shape.isolation != "sandbox"
        and not problems.at(*keys, "isolation")
    ):
        problems.add(
            (*keys, "sandbox"),
            f"nothing enforces this in {shape.isolation} isolation",
            "Add isolation: sandbox.",
        )


def _rate(
    tool: str,
    written: settings.WrittenRate | str | None,
    shared: Mapping[str, settings.WrittenRate],
    problems: Problems,
) -> Rate | None:
    if isinstance(written, settings.WrittenRate):
        return Rate(f"tool:{tool}", *written)
    if written is None:
        return None
    if written in shared:
        return Rate(f"rate:{written}", *shared[written])
    if not problems.within("rates"):
        problems.unknown(("tools", tool, "rate"), written, "shared rate", shared)
    return None


def build_sandbox(data: Any, keys: Keys, folder: str, problems: Problems) -> Sandbox:
    if data == {}:
        return Sandbox()
    shape = read(shapes.Sandbox, data, keys, problems)
    for key in ("read", "write", "hosts"):
        for index, entry in enumerate(getattr(shape, key)):
            if "$" in entry or (key != "hosts" and "*" in entry):
                hint = "Write it in full. A $name belongs in the argument's rule."
                problems.add((*keys, key, index), f"{quoted(entry)} is not expanded here", hint)
    for host in shape.hosts:
        try:
            if "$" not in host:
                check_pattern(host)
        except ValueError as error:
            problems.add((*keys, "hosts"), str(error), 'Write host, host:port or "*.host".')
    for index, name in enumerate(shape.env):
        if not VARIABLE_NAME.fullmatch(name):
            problems.add(
                (*keys, "env", index), "expected a variable's name", "Write only the name."
            )
    return Sandbox(
        read=tuple(absolute(path, folder) for path in shape.read),
        write=tuple(absolute(path, folder) for path in shape.write),
        hosts=tuple(shape.hosts),
        env=tuple(shape.env),
        memory=shape.memory,
        processes=shape.processes,
    )


def absolute(path: str, folder: str) -> str:
    return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))


def _result(data: Any, keys: Keys, problems: Problems) -> Result:
    if data == {}:
        return Result()
    shape = read(shapes.Result, data, keys, problems)
    if shape.html and find_spec("selectolax") is None:
        missing_extra("html", (*keys, "html"), problems)
    vouchers = []
    for path, written in shape.vouches.items():
        at = (*keys, "vouches", path)
        several = isinstance(written, list)
        for index, each in enumerate(written if several else [written]):
            each_at = (*at, index) if several else at
            try:
                vouchers.append(_voucher(path, each, each_at, problems))
            except Mistake as mistake:
                problems.add_mistake(each_at, mistake)
    return Result(shape.trusted, shape.secret, tuple(vouchers), shape.html, shape.error_key)


def _voucher(path: str, data: Any, keys: Keys, problems: Problems) -> Voucher:
    if not isinstance(data, dict):
        return Voucher(_dotted(path), settings.kind(data))
    shape = read(shapes.Voucher, data, keys, problems)
    conditions = []
    for field, wanted in shape.when.items():
        allowed = tuple(wanted) if isinstance(wanted, list) else (wanted,)
        at = (*keys, "when", field)
        if at in problems.blank or any(isinstance(each, dict | list) for each in allowed):
            hint = "Write a nested field with dots, such as {author.role: staff}."
            problems.add(at, "expected a value, or a list of values", hint)
        for each in allowed:
            try:
                name_in(str(each), "value")
            except ValueError as error:
                problems.add(at, str(error), "Write $name alone, and bind all of it.")
        conditions.append((_dotted(field), allowed))
    return Voucher(_dotted(path), shape.kind, tuple(conditions))


def _dotted(path: str) -> tuple[str, ...]:
    steps = () if path == "." else tuple(path.split("."))
    if "" in steps or "[" in path:
        raise Mistake(
            f"{quoted(path)} is not the path of a field",
            'Write one such as contacts.address, or "." for the result. Lists need no brackets.',
        )
    return steps
