"""The option `--bind NAME=TEXT`, which gives a run its bound values."""

from __future__ import annotations

import json
from typing import Any

import click


def _parse_bind(_context: object, _option: object, given: tuple[str, ...]) -> dict[str, Any]:
    bind: dict[str, Any] = {}
    for each in given:
        name, equals, value = each.partition("=")
        if each.lstrip().startswith("{"):
            try:
                bind |= json.loads(each)
            except (ValueError, RecursionError) as error:
                raise click.BadParameter(f"not valid JSON: {error}") from None
        elif name and equals:
            bind[name.removeprefix("$")] = value
        else:
            raise click.BadParameter("write NAME=TEXT, or a JSON object")
    return bind


bind_option = click.option(
    "--bind",
    multiple=True,
    callback=_parse_bind,
    metavar="NAME=TEXT|JSON",
    help="A value for a $name, or a JSON object of them. May be repeated.",
)
