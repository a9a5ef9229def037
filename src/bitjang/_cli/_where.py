"""The option `--where LABEL=TEXT`, which selects by the policy's `labels`."""

from __future__ import annotations

from collections.abc import Collection

import click

from .._base.labels import Labels, checked_where
from .._base.printable import printable


def _parse(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    where: dict[str, str] = {}
    for each in given:
        name, equals, value = each.partition("=")
        if not (name and equals):
            raise click.BadParameter("write LABEL=TEXT, such as tenant=acme")
        if where.setdefault(name, value) != value:
            raise click.BadParameter(printable(f"no run has two values of {name}"))
    return where


where_option = click.option(
    "--where",
    multiple=True,
    callback=_parse,
    metavar="LABEL=TEXT",
    help="Only the runs with this label. May be repeated.",
)


def need_declared(where: Labels, declared: Collection[str]) -> None:
    try:
        checked_where(where, declared)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--where") from None


def in_words(where: Labels) -> str:
    return printable(" ".join(f"{name}={value}" for name, value in where.items()))
