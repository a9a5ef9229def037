"""Prints text beside a margin, and indents its wrapped lines to match.

Without the indent, a long value from a model could wrap and pose as a line of Bitjang's own output.
"""

from __future__ import annotations

from rich.console import Console
from rich.table import Table
from rich.text import Text


def beside(margin: str, text: Text) -> Table:
    grid = Table.grid()
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(Text(margin), text)
    return grid


def show(console: Console, margin: str, text: Text) -> None:
    """Prints `margin` and `text`. Lines are wrapped only on a terminal."""
    if console.is_terminal:
        console.print(beside(margin, text) if margin else text)
    else:
        console.print(Text(margin) + text, soft_wrap=True)
