"""Folds long lines so that no part of one can pass for a line of its own."""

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
    """Only a terminal's lines are folded."""
    if console.is_terminal:
        console.print(beside(margin, text) if margin else text)
    else:
        console.print(Text(margin) + text, soft_wrap=True)
