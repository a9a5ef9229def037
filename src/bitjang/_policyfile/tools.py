"""Builds a tool's entry, and checks its keys against one another."""

from __future__ import annotations

import re
from typing import Any

from .._base import settings
from .._base.policy import Keys, Result, Tool, Voucher
from .._base.shape import quoted
from .._rules.names import name_in
from . import shapes
from .arguments import build_arguments, need_extra
from .business import BusinessReader
from .problems import Problems
from .questions import build_approvers, check_follow
from .reading import keys_of, read
from .references import dotted
from .sandbox import build_sandbox

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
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
    args = build_arguments(shape.args, (*keys, "args"), folder, problems)
    business = BusinessReader(name, shape, args, problems)
    tool = Tool(
        name=name,
        where=problems.source.cite(*keys),
        effect=shape.effect,
        timeout=shape.timeout,
        args=args,
        function=shape.function,
        description=shape.description,
        isolation=shape.isolation,
        external=shape.external,
        idempotent=shape.idempotent,
        retries=(2 if shape.effect == "read" else 0) if shape.retries is None else shape.retries,
        max_output=shape.max_output,
        rate=business.rate(top.rates),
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
        max_media=shape.max_media,
        plain_args=frozenset(shape.plain_args),
        asks_when_tainted=shape.approval == "tainted",
        approvers=build_approvers(shape.approvers, (*keys, "approvers"), problems),
        requires=business.requirements(),
        totals=business.totals(),
        validator=shape.validator,
    )
    check_follow(tool, problems)
    _check_argument_names(shape, tool, keys, problems)
    _check_rules_are_confined(tool, keys, problems)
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
    chosen = [name for name, argument in tool.args.items() if not argument.is_provided]
    for name in tool.plain_args & tool.secret_args:
        problems.add((*keys, "plain_args"), f"{name} is under `secret_args` too", "Keep one.")
    for path in (path for path, each in tool.arguments() if each.is_provided and path[1:]):
        hint = "Give the function a parameter of its own for it."
        problems.add(tool.keys_of(path), "a field cannot be provided", hint)
    lists = {"identity": chosen, "secret_args": at_any_depth, "plain_args": at_any_depth}
    for key, known in lists.items():
        for index, name in enumerate(getattr(shape, key)):
            if name not in known:
                problems.unknown((*keys, key, index), name, "argument", known)


def _check_rules_are_confined(tool: Tool, keys: Keys, problems: Problems) -> None:
    if tool.isolation == "sandbox" or problems.at(*keys, "isolation"):
        return
    for path, argument in tool.arguments():
        if rule := argument.rule:
            for key, why in rule.keys_needing_sandbox():
                hint = f"Add isolation: sandbox to the tool, or remove `{key}`."
                at = (*tool.keys_of(path), rule.kind, key)
                problems.add(at, f"this needs a sandbox: {why}", hint)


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


def _result(data: Any, keys: Keys, problems: Problems) -> Result:
    if data == {}:
        return Result()
    shape = read(shapes.Result, data, keys, problems)
    if shape.html:
        need_extra("selectolax", "html", (*keys, "html"), problems)
    vouchers = []
    for path, written in shape.vouches.items():
        at = (*keys, "vouches", path)
        several = isinstance(written, list)
        for index, each in enumerate(written if several else [written]):
            each_at = (*at, index) if several else at
            with problems.noting(*each_at):
                vouchers.append(_voucher(path, each, each_at, problems))
    return Result(
        shape.trusted,
        shape.secret,
        tuple(vouchers),
        shape.html,
        shape.error_key,
        tuple(shape.media),
    )


def _voucher(path: str, data: Any, keys: Keys, problems: Problems) -> Voucher:
    if not isinstance(data, dict):
        return Voucher(dotted(path), settings.kind(data))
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
        conditions.append((dotted(field), allowed))
    return Voucher(dotted(path), shape.kind, tuple(conditions))
