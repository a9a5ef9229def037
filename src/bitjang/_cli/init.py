from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import click

from .._base.errors import BitjangError
from .._base.printable import printable
from .._base.values import plain
from .._policyfile.tools import TOOL_NAME
from .._review.draft import Candidate, draft_policy
from .._runtime.python_signature import Mismatch, PythonSignature


class _NoTool(Exception):
    """Why a function is left out of the draft."""


@click.command("init")
@click.argument("source", nargs=-1, required=True)
@click.option("--server", metavar="NAME", help="The MCP server's name in the policy or the file.")
@click.option("--env", multiple=True, metavar="NAME", help="A variable that the command needs.")
@click.option("--header", multiple=True, help="For a URL, as 'Authorization: Bearer ${TOKEN}'.")
@click.option(
    "-o",
    "--output",
    default="policy.yaml",
    show_default=True,
    metavar="FILE",
    help="The file to create, or - for standard output.",
)
def command(
    source: Sequence[str],
    server: str | None,
    env: Sequence[str],
    header: Sequence[str],
    output: str,
) -> None:
    """Draft a policy from real tools. An existing file is never overwritten.

    \b
    bitjang init tools.py                  a Python module, which is imported
    bitjang init --server git -- CMD ARGS  an MCP server, which is started
    bitjang init --server wiki URL         an MCP server over Streamable HTTP
    bitjang init mcp.json                  the servers in an MCP client's configuration
    """
    folder, first = Path(output).absolute().parent, source[0]
    if server or env or header or source[1:] or first.lower().endswith(".json") or "://" in first:
        text, what, advice = _from_servers(source, server, env, header, output)
    else:
        with redirect_stdout(sys.stderr):
            module = _import(first, folder)
        candidates = _candidates(module)
        if not candidates:
            raise BitjangError(f"{first} defines no public function that can be a tool")
        text, what, advice = draft_policy(candidates), [each.name for each in candidates], ""
    if output == "-":
        click.echo(text, nl=False)
        return
    _create(output, text)
    click.echo(printable(f"Wrote {output} with {', '.join(what)}."))
    click.echo(printable(f"Settle each TODO in it, then run: bitjang check {output}"))
    if advice:
        click.echo(advice)


def _from_servers(
    source: Sequence[str], name: str | None, env: Sequence[str], headers: Sequence[str], output: str
) -> tuple[str, list[str], str]:
    from .._review.draft_servers import draft_servers
    from . import _init_servers as servers

    if len(source) == 1 and source[0].lower().endswith(".json") and "://" not in source[0]:
        found = servers.configured(source[0], name)
    else:
        found = servers.named(name or "server", source, env, headers)
    folder = str(Path(output).absolute().parent)
    listed = servers.listings(found, folder)
    what = [f"the tools of {server.name} ({len(tools)})" for server, tools in listed]
    advice = "Then, in the client's configuration, replace each server's entry:\n"
    return draft_servers(listed, folder), what, advice + servers.client_entries(listed, output)


def _create(file: str, text: str) -> None:
    try:
        with open(file, "x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise BitjangError(f"{file} already exists; name another file with --output") from None
    except OSError as error:
        raise BitjangError(f"cannot write {file}: {error.strerror}") from None


def _import(source: str, folder: Path) -> ModuleType:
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


def _candidates(module: ModuleType) -> list[Candidate]:
    exported = getattr(module, "__all__", None)
    candidates = []
    for name, value in vars(module).items():
        function = getattr(value, "__bitjang_function__", value)
        if not inspect.isroutine(function) or name.startswith("_") or name == "main":
            continue
        if name not in exported if exported else function.__module__ != module.__name__:
            continue
        try:
            if not TOOL_NAME.fullmatch(name):
                raise _NoTool("a tool's name is 1 to 64 of A-Z, a-z, 0-9, _ and -")
            schema = _schema(function)
        except _NoTool as why:
            click.echo(printable(f"Left out {name}: {why}."), err=True)
            continue
        keys = {"function": f"{module.__name__}:{name}"}
        entry = plain(getattr(value, "__bitjang_entry__", None))
        candidates.append(
            Candidate(name, inspect.getdoc(function) or "", schema, None, keys, entry)
        )
    return candidates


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
