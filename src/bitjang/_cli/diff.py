"""`bitjang diff`: which rights an edit widens or narrows."""

from __future__ import annotations

import sys

import click

from .._base.printable import printable
from .._review.diff import Direction, compare, load_both


@click.command("diff")
@click.argument("old")
@click.argument("new")
def command(old: str, new: str) -> None:
    """Say which rights change from the policy OLD to NEW.

    Exits 1 if any widens, or cannot be shown not to. Paths in both start at NEW's folder, and no
    tool's code is imported.
    """
    before, after = load_both(old, new)
    changes = compare(before, after)
    for direction in Direction:
        if found := [change for change in changes if change.direction is direction]:
            click.secho(f"{direction.value}:", bold=True)
        for _, words, keys in found:
            removed = keys not in after.source.positions and keys in before.source.positions
            place = (before if removed else after).source.cite(*keys)
            click.echo(printable(f"  {place}: {'.'.join(keys)}: {words}"))
    directions = {change.direction for change in changes}
    if Direction.WIDENS in directions:
        sys.exit(1)
    if Direction.NARROWS not in directions:
        click.echo("No right changes.")
