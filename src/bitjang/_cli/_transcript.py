"""Shows an agent's work as it happens, and asks the person at the terminal for approvals."""

from __future__ import annotations

import json
import os
import sys
import termios
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from .._audit.masking import Masker
from .._base.approval import REMEMBER
from .._base.identity import RunIdentity
from .._base.outcome import Outcome, Status
from .._base.policy import Tool
from .._base.printable import printable
from .._output.sanitise import sanitise
from .._runtime.asking import always_means, evidence_lines, question_of
from .._wire.format import Reply, ToolCall, accepted_arguments
from ..agent._team import Watcher
from ._folding import beside, show

_COLOURS = {Status.OK: "green", Status.DENIED: "red", Status.ERROR: "red", Status.HALTED: "red"}
_LONGEST_VALUE = 60
_LONGEST_LINE = 600
_LONGEST_TAIL = 10_000


class _Spinner(Progress):
    """Shows above itself the end of what each agent is saying, until that agent's turn is over.

    Only then is it known whether the text is the answer, which belongs on standard output.
    """

    def __init__(self, console: Console) -> None:
        # By run: the margin, and the text so far.
        self.saying: dict[str, tuple[str, str]] = {}
        doing = TextColumn("{task.description}", "dim", markup=False)
        super().__init__(
            SpinnerColumn(), doing, TimeElapsedColumn(), console=console, transient=True
        )

    def get_renderables(self) -> Iterable[RenderableType]:
        saying = list(self.saying.values())
        for margin, said in saying:
            # All of it is cleaned each time, since an escape can be split between two pieces.
            text = Text(for_a_terminal(said)[-_LONGEST_TAIL:], overflow="fold")
            lines = text.wrap(self.console, max(1, self.console.width - len(margin)))
            height = max(1, (self.console.height - 2) // len(saying))
            yield from (Text(margin) + line for line in lines[-height:])
        yield from super().get_renderables()


class Transcript(Watcher):
    """Secrets are masked as on the audit trail, since standard error often ends up in a log."""

    streams = True

    def __init__(self, console: Console, indent: str = "") -> None:
        self.console, self._indent = console, indent
        self.tools: Mapping[str, Tool] = {}
        self._spinner = _Spinner(console)
        self._task = self._spinner.add_task("")
        self._lock = threading.RLock()
        # While a person is being asked, what other agents do waits here.
        self._held: list[tuple[str, Text]] | None = None

    def asking(self, run: RunIdentity, model: str) -> None:
        self._spin(f"{run.agent.name} is asking {model}")

    def saying(self, run: RunIdentity, text: str) -> None:
        margin, said = self._spinner.saying.get(run.id) or (self._margin(run), "")
        self._spinner.saying[run.id] = margin, said + text

    def said(self, run: RunIdentity) -> None:
        self._spinner.saying.pop(run.id, None)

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
        masker = Masker(tool.secret_args, tool.plain_args) if tool else Masker(frozenset())
        masker.learn([accepted_arguments(call.args), value])
        return masker.hide(value)

    def _margin(self, run: RunIdentity) -> str:
        return self._indent + "│ " * (len(list(run.chain())) - 1)

    def _print(self, run: RunIdentity, margin: str, *parts: str | tuple[str, str]) -> None:
        margin, line = self._margin(run) + margin, Text()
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
    """Asks one question at a time. Only an answer that is typed after it is shown approves."""

    def __init__(self, transcript: Transcript, by: str) -> None:
        self.by = by
        self._transcript = transcript
        self._one_at_a_time = threading.Lock()

    def __call__(self, agent: str, tool: str, args: dict[str, Any], reason: str) -> object:
        console, terminal = self._transcript.console, sys.stdin.fileno()
        # Each value is whole and inside the frame, and what it is for comes after it, so that a
        # long one can neither pass for our words nor scroll them away.
        rows = [
            beside(printable(f"{name} = "), Text(printable(_json(value))))
            for name, value in args.items()
        ]
        values = Group(*rows) if rows else Text("no arguments")
        # The policy's own reason comes last, for whoever wants to change the rule.
        why = dict.fromkeys([question_of(reason), *evidence_lines(reason), printable(reason)])
        always = always_means(reason)
        with self._one_at_a_time:
            self._transcript.hold()
            try:
                console.print(Panel(values, title=Text(f"{agent} calls {tool}"), expand=False))
                console.print(Panel(Group(*map(_indented, why)), title="why you are asked"))
                if always is not None:
                    console.print(beside("always: ", Text(always)))
                termios.tcflush(terminal, termios.TCIFLUSH)
                choices = "[y/N]" if always is None else "[y/N/always]"
                console.print(Text(f"Allow {agent} to call {tool}? {choices} ", "bold"), end="")
                # Not through sys.stdin, whose lock a thread must not hold when the program ends.
                typed = os.read(terminal, 4096).strip().lower()
                if always is not None and typed in (b"a", b"always"):
                    return REMEMBER
                return typed in (b"y", b"yes")
            finally:
                self._transcript.release()


def for_a_terminal(text: str) -> str:
    """A model's words. Unlike `printable`, this keeps tabs and emoji."""
    # A bare \r could overwrite a line.
    return sanitise(text).replace("\r\n", "\n").replace("\r", "\n")


def _indented(line: str) -> RenderableType:
    """A quoted excerpt keeps its indent where it wraps, so that it cannot pass for our words."""
    words = line.removeprefix("  > ")
    return Text(line, overflow="fold") if words == line else beside("  > ", Text(words))


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _short(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
