"""Shows an agent's work as it happens, and asks the person at the terminal for approvals."""

from __future__ import annotations

import json
import os
import sys
import termios
import threading
from collections.abc import Mapping
from typing import Any

from rich.console import Console, Group
from rich.panel import Panel
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from .._audit.masking import Masker
from .._base.identity import RunIdentity
from .._base.outcome import Outcome, Status
from .._base.policy import Tool
from .._base.printable import printable
from .._wire.format import Reply, ToolCall, accepted_arguments
from ..agent._team import Watcher
from ._folding import beside, show

_COLOURS = {Status.OK: "green", Status.DENIED: "red", Status.ERROR: "red", Status.HALTED: "red"}
_LONGEST_VALUE = 60
_LONGEST_LINE = 600


class Transcript(Watcher):
    """Secrets are masked as on the audit trail, since standard error often ends up in a log."""

    def __init__(self, console: Console, indent: str = "") -> None:
        self.console, self._indent = console, indent
        self.tools: Mapping[str, Tool] = {}
        self._spinner = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", "dim", markup=False),
            TimeElapsedColumn(),
            console=console,
            transient=True,
        )
        self._task = self._spinner.add_task("")
        self._lock = threading.RLock()
        # While a person is being asked, what other agents do waits here.
        self._held: list[tuple[str, Text]] | None = None

    def asking(self, run: RunIdentity, model: str) -> None:
        self._spin(f"{run.agent.name} is asking {model}")

    def calling(self, run: RunIdentity, reply: Reply) -> None:
        if reply.text.strip():
            self._print(run, "", (f"{run.agent.name}: {' '.join(reply.text.split())}", "dim"))
        for call in reply.calls:
            values = ", ".join(
                f"{name}={_short(_json(value), _LONGEST_VALUE)}"
                for name, value in self._masked(call, accepted_arguments(call.args)).items()
            )
            self._print(run, "", (f"{run.agent.name} calls ", "cyan"), f"{call.tool}({values})")
        self._spin(f"{run.agent.name} is waiting for its tools")

    def ended(self, run: RunIdentity, call: ToolCall, outcome: Outcome) -> None:
        status = (f"{outcome.status} ", _COLOURS.get(outcome.status, "yellow"))
        reason = f": {self._masked(call, outcome.reason)}" if outcome.reason else ""
        self._print(run, "  ", status, call.tool + reason)

    def _masked(self, call: ToolCall, value: Any) -> Any:
        tool = self.tools.get(call.tool)
        masker = Masker(tool.secret_args if tool is not None else frozenset())
        masker.learn([accepted_arguments(call.args), value])
        return masker.hide(value)

    def _print(self, run: RunIdentity, margin: str, *parts: str | tuple[str, str]) -> None:
        margin, line = self._indent + "│ " * (len(list(run.chain())) - 1) + margin, Text()
        for part in parts:
            text, style = (part, "") if isinstance(part, str) else part
            line.append(printable(_short(text, _LONGEST_LINE)), style)
        with self._lock:
            if self._held is None:
                show(self.console, margin, line)
            else:
                self._held.append((margin, line))

    def _spin(self, doing: str) -> None:
        with self._lock:
            self._spinner.reset(self._task, description=printable(doing))
            if self._held is None and self.console.is_interactive:
                self._spinner.start()

    def hold(self) -> None:
        """Leaves the terminal alone until `release`."""
        with self._lock:
            if self._spinner.live.is_started:
                self._spinner.stop()
            self._held = self._held or []

    def release(self) -> None:
        with self._lock:
            held, self._held = self._held or [], None
            for margin, line in held:
                show(self.console, margin, line)

    def close(self) -> None:
        self.hold()
        self.release()


class TerminalApprover:
    """Asks one question at a time. Only `y` or `yes`, typed after it is shown, approves."""

    def __init__(self, transcript: Transcript, by: str) -> None:
        self.by = by
        self._transcript = transcript
        self._one_at_a_time = threading.Lock()

    def __call__(self, agent: str, tool: str, args: dict[str, Any], reason: str) -> bool:
        console, terminal = self._transcript.console, sys.stdin.fileno()
        # Each value is whole and inside the frame, and what it is for comes after it, so that a
        # long one can neither pass for our words nor scroll them away.
        rows = [
            beside(printable(f"{name} = "), Text(printable(_json(value))))
            for name, value in args.items()
        ]
        values = Group(*rows) if rows else Text("no arguments")
        with self._one_at_a_time:
            self._transcript.hold()
            try:
                console.print(Panel(values, title=Text(f"{agent} calls {tool}"), expand=False))
                console.print(
                    Panel(Text(printable(reason), overflow="fold"), title="why you are asked")
                )
                termios.tcflush(terminal, termios.TCIFLUSH)
                console.print(Text(f"Allow {agent} to call {tool}? [y/N] ", "bold"), end="")
                # Not through sys.stdin, whose lock a thread must not hold when the program ends.
                return os.read(terminal, 4096).strip().lower() in (b"y", b"yes")
            finally:
                self._transcript.release()


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _short(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
