"""`bitjang audit`: check a trail, read it, export it, and take a checkpoint."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from pathlib import Path

import click

from .._audit import read, verify
from .._audit.cursor import Cursor
from .._audit.export import Export
from .._audit.reading import in_tree, is_selected, labels_never_carried
from .._audit.timeline import Timeline, timelines
from .._base.labels import Labels
from .._base.printable import printable
from .._base.words import counted
from .._db import is_postgres
from ._progress import progress_bar
from ._where import in_words, where_option

_COLOURS = {"good": "green", "warn": "yellow", "bad": "red", "quiet": "cyan"}


def _one_trail(_: click.Context, __: click.Parameter, files: tuple[str, ...]) -> tuple[str, ...]:
    if len(files) > 1 and any(map(is_postgres, files)):
        raise click.BadParameter("give one postgresql:// URL, or the files of one trail")
    return files


_trail = click.argument("files", metavar="FILE...", nargs=-1, required=True, callback=_one_trail)


@click.group()
def command() -> None:
    """Check, read and export the audit trail.

    FILE is the trail's path, which brings the rotated files beside it, or a postgresql:// URL.
    Name further files of the same trail if they were moved elsewhere.
    """


@command.command("verify")
@_trail
@click.option("--checkpoint", metavar="VALUE", help="What `audit checkpoint` printed, or @FILE.")
def verify_command(files: tuple[str, ...], checkpoint: str | None) -> None:
    """Name the first record that was changed, removed or reordered.

    Without a checkpoint, it passes with a note if the oldest files are gone, and cannot tell if
    all the rows of a PostgreSQL writer were deleted.
    """
    marks = None
    if checkpoint is not None:
        try:
            if checkpoint.startswith("@"):
                checkpoint = Path(checkpoint[1:]).read_text("utf-8-sig")
            marks = verify.parse_checkpoint(checkpoint)
        except (OSError, ValueError) as error:
            raise click.BadParameter(printable(str(error)), param_hint="--checkpoint") from None
    with progress_bar("Verifying") as progress:
        verified = verify.verify(files, marks, progress)
    chains = len(verified.ends)
    click.echo(
        f"ok: {counted(verified.records, 'record')} intact"
        + (f", in {chains:,} chains" if chains > 1 else "")
        + (", and the checkpoint matches" if marks else "")
    )
    for note in verified.notes:
        click.echo(f"note: {printable(note)}")
    if not marks:
        click.echo("Only --checkpoint can show a cut tail or a full rewrite.")


@command.command("checkpoint")
@_trail
def checkpoint_command(files: tuple[str, ...]) -> None:
    """Verify, then print a value to keep where the trail's writers cannot reach."""
    with progress_bar("Verifying") as progress:
        verified = verify.verify(files, None, progress)
    if not verified.records:
        raise click.ClickException("the trail has no records yet")
    click.echo(printable(verified.checkpoint))


@command.command("show")
@_trail
@click.option("--run", metavar="ID", help="Only this run, with those it delegated to.")
@where_option
def show_command(files: tuple[str, ...], run: str | None, where: Labels) -> None:
    """Read runs as timelines. This does not check the chain."""
    _need_carried(files, where)
    damage: list[str] = []
    with progress_bar("Reading") as progress:
        records = read(files, progress=progress, damaged=damage.append)
        records = (record for record in records if is_selected(record, where))
        runs = timelines(record for record in records if run is None or in_tree(record, run))
    for timeline in runs:
        click.echo("\n".join(_lines(timeline)) + "\n")
    if damage:
        more = f", and {len(damage) - 1:,} more" if len(damage) > 1 else ""
        raise click.ClickException(f"{printable(damage[0])}{more}; run `bitjang audit verify`")
    selected = f" with {in_words(where)}" if where else ""
    if not runs and run is not None:
        raise click.ClickException(f"the trail has no run {printable(run)}{selected}")
    if not runs:
        click.echo(f"The trail has no records{selected or ' yet'}.")


@command.command("export")
@click.argument("trail")
@click.option("--follow", is_flag=True, help="Go on, and print each new record as it is written.")
@click.option("--cursor", metavar="FILE", help="Keep the place here, and start from it.")
@where_option
def export_command(trail: str, follow: bool, cursor: str | None, where: Labels) -> None:
    """Print the records as JSON Lines. This does not check the chain.

    With --cursor no record is lost between two exports, but one that is interrupted can repeat
    some. A record's `hash` tells a repeat.

    A record counts as delivered once an output file is synced or, on Linux, once the reader has
    taken it from the pipe. A cursor serves one trail, one --where and one export at a time. From
    PostgreSQL, each writer's records come in order, and pruned rows go unnoticed. A file that is
    missing or damaged gives a warning, and exit 1.
    """
    damaged = False

    def warn(message: str) -> None:
        nonlocal damaged
        damaged = True
        click.echo(f"warning: {printable(message)}", err=True)

    kind = "postgresql" if is_postgres(trail) else "file"
    place = None if cursor is None else Cursor(cursor, kind, where)
    with place.held() if place else nullcontext():
        if place is None or place.is_new:
            _need_carried((trail,), where)
        try:
            Export(sys.stdout.buffer, where, place, warn).run(trail, follow=follow)
        except BrokenPipeError:
            raise  # Click ends quietly, with status 1.
        except OSError as error:
            raise click.ClickException(f"the output cannot be written: {error.strerror}") from None
    if damaged:
        sys.exit(1)


def _need_carried(files: tuple[str, ...], where: Labels) -> None:
    """No policy says which labels there are, and a misspelling must not pass for no match."""
    if missing := labels_never_carried(files, where):
        message = f"no record of the trail has the label {printable(missing[0])}"
        raise click.BadParameter(message, param_hint="--where")


def _lines(timeline: Timeline) -> list[str]:
    title = f"run {timeline.run}  agent {timeline.agent}" if timeline.run else "outside any run"
    title += f"  {timeline.labels}" if timeline.labels else ""
    day = timeline.started[:10]
    lines = [click.style(title, bold=True) + f"  {day} UTC"]
    for step in timeline.steps():
        if step.time[:10] != day:
            day = step.time[:10]
            lines.append(f"  {day}")
        bars = "│ " * step.depth
        status = click.style(f"{step.status:<9}", fg=_COLOURS[step.tone])
        lines.append(f"  {step.time[11:23]}  {bars}{status} {step.text}")
        lines += [f"{'':16}{bars}{'':10}{note}" for note in step.notes]
    return lines
