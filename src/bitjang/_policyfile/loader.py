"""Puts the parts of a policy together, with what the environment adds."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from .._base import settings, variables
from .._base.errors import PolicyError, Problem
from .._base.policy import Policy, Price, Source
from .._base.shape import Mistake, quoted
from . import shapes
from .across_tools import check_whole, link
from .agents import build_agents, build_examples
from .arguments import need_extra
from .document import from_python, read_text
from .prices import cost_of
from .problems import Problems
from .questions import build_kinds, build_labels, build_notify, build_remember
from .reading import read
from .sandbox import absolute
from .servers import build_server
from .tools import build_tool


def load(
    policy: str | os.PathLike[str] | Mapping[str, Any],
    *,
    environment: str | None = None,
    entries: Mapping[str, Mapping[str, Any]] = MappingProxyType({}),
    check: Callable[[Policy], Iterable[Problem]] | None = None,
) -> Policy:
    """Raises PolicyError with every problem, those that `check` finds included.

    `entries` holds tools that are defined in code; the policy's own entry wins over one of these.
    `check` is given the parts that did load.
    """
    if isinstance(policy, Mapping):
        path, folder = None, os.getcwd()
        positions: dict[Any, tuple[int, int]] = {}
        problems = Problems(Source("<policy>", positions))
        data = from_python({k: v for k, v in policy.items() if str(k)[:2] != "x-"}, (), problems)
    else:
        from .syntax import parse

        file = os.fsdecode(policy)
        data, problems, positions = parse(read_text(file), file)
        path, folder = os.path.realpath(file), os.path.realpath(os.path.dirname(file))
    top = read(shapes.Policy, data, (), problems)
    if not isinstance(data, dict):
        raise PolicyError(problems.found)
    from_code = {
        name: from_python(entry, ("tools", name), problems)
        for name, entry in entries.items()
        if name not in top.tools
    }
    # Entries that come from code have no line in the file.
    positions.update({("tools", name): (0, 0) for name in from_code})
    top.tools = top.tools | from_code

    built = {
        name: build_tool(name, entry, os.getcwd() if name in from_code else folder, top, problems)
        for name, entry in top.tools.items()
    }
    tools = link({name: tool for name, tool in built.items() if tool}, top.tools, problems)
    for name, rate in top.rates.items():
        if isinstance(rate, dict):
            read(shapes.Rate, rate, ("rates", name), problems)
    loaded = Policy(
        source=problems.source,
        path=path,
        folder=folder,
        hash=_digest(data | {"tools": top.tools}),
        audit=_path_or_url("audit", top.audit, folder, problems),
        store=_path_or_url("store", top.store, folder, problems),
        tools=tools,
        agents={
            name: replace(agent, tools=tuple(each for each in agent.tools if each in tools))
            for name, agent in build_agents(top, problems).items()
        },
        staging=_staging(top.environment, environment, problems),
        observe=top.mode == "observe",
        audit_rotate=top.audit_rotate,
        retention=top.retention,
        approval_expires=top.approval_expires,
        known=_known(top.known, problems),
        servers={
            name: build_server(name, entry, folder, problems) for name, entry in top.servers.items()
        },
        prices={
            model: Price(**dict(read(shapes.Price, entry, ("prices", model), problems)))
            for model, entry in top.prices.items()
        },
        examples=build_examples(top, problems),
        labels=build_labels(top.labels, problems),
        kinds=build_kinds(top.kinds, problems),
        remember=build_remember(top.remember, problems),
        notify=build_notify(top.notify, problems),
    )
    check_whole(loaded, problems)
    _check_files(loaded, problems)
    _check_prices(loaded, problems)
    found = [*problems.found, *(check(loaded) if check else ())]
    if found:
        raise PolicyError(sorted(dict.fromkeys(found), key=lambda each: (each.line, each.column)))
    return loaded


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]


def _staging(in_file: str, given: str | None, problems: Problems) -> bool:
    words = [in_file]
    for origin, word in (("environment", given), ("BITJANG_ENV", os.getenv("BITJANG_ENV") or None)):
        if word is not None:
            try:
                words.append(settings.choice(word, *shapes.ENVIRONMENTS))
            except Mistake as mistake:
                message = f"{origin} is {quoted(str(word))}, which is no environment"
                problems.found.append(
                    Problem(problems.source.file, 0, 0, message, mistake.suggestion)
                )
    return "staging" in words


def _path_or_url(key: str, written: str, folder: str, problems: Problems) -> str:
    """Reads `audit` or `store`. No message shows the value, which may hold a password."""
    values = {name: text.strip() for name, text in os.environ.items() if text.strip()}
    value = variables.expand(written, values)
    if unset := variables.unset(written, values):
        message = f"the environment variable {', '.join(unset)} is not set"
        problems.add((key,), message, "Set it to a path or a postgresql:// URL.")
    elif re.search(r"\$\{|(^|/)\$[A-Za-z_]", variables.VARIABLE.sub("", written)):
        problems.add((key,), "this variable would not be expanded", "Write it as ${NAME}.")
    elif url := re.match(r"postgres(?:ql)?://(.*)", value, re.IGNORECASE | re.DOTALL):
        need_extra("psycopg", "postgres", (key,), problems)
        return f"postgresql://{url[1]}"
    elif re.search(r"://|^postgres(ql)?:|\b(password|dbname)\s*=|^:memory:$", value):
        problems.add((key,), "this is neither a path nor a postgresql:// URL", "Write one of them.")
    elif value.endswith("/") or os.path.isdir(absolute(value, folder)):
        problems.add((key,), "this is a folder", "Name a file in it.")
    else:
        return absolute(value, folder)
    return absolute(shapes.Policy.model_fields[key].default, folder)


def _check_files(policy: Policy, problems: Problems) -> None:
    owners = {policy.path: "policy"}
    for key, location in (("audit", policy.audit), ("store", policy.store)):
        if os.path.isabs(location):
            owner = owners.setdefault(os.path.realpath(location), key)
            if owner != key:
                problems.add((key,), f"this is the {owner}'s file", "Give it a file of its own.")


def _known(written: Mapping[str, list[str]], problems: Problems) -> dict[str, tuple[str, ...]]:
    known: dict[str, tuple[str, ...]] = {}
    for word, entries in written.items():
        from .._vouching import check_known

        with problems.noting("known", word):
            kind = settings.kind(word)
            for index, entry in enumerate(entries):
                try:
                    check_known(kind, entry)
                except ValueError as error:
                    problems.add(("known", word, index), str(error), "Correct it, or remove it.")
                else:
                    known[kind] = (*known.get(kind, ()), entry)
    return known


def _check_prices(policy: Policy, problems: Problems) -> None:
    for name, agent in policy.agents.items():
        # A delegate's spending counts against its ancestors' limits too.
        for spender in policy.team(name) if agent.limits.cost is not None else ():
            if spender.model and cost_of(policy, spender.model, 0, 0) is None:
                problems.add(
                    ("agents", spender.name, "model"),
                    f"{quoted(spender.model)} has no price, and {name} has a cost limit",
                    f'Add prices: {{"{spender.model}": {{input: 1 USD, output: 5 USD}}}}, '
                    "with the price of a million tokens.",
                )
