"""What passes between a client's dialect and the gateway, in no client's format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
Kind = Literal["prompt", "before", "after", "end"]


class Origin(NamedTuple):
    """The folder and the variables that the client gave its hook. No model chooses them."""

    folder: str
    environment: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Event:
    kind: Kind
    session: str
    # Where a relative path starts. A model can change it.
    folder: str
    # The event as the client sent it.
    payload: Json
    # The id of the sub-agent that it comes from, if any.
    subagent: str = ""
    tool: str = ""
    input: Any = None
    call_id: str | None = None


@dataclass(frozen=True, slots=True)
class Action:
    """A call of one of a client's tools, as the policy sees it."""

    tool: str
    args: Any
    # A reason to ask a person.
    doubt: str = ""
    # Where a shell line runs.
    folder: str = ""
    # The folders in which it reads every file.
    searched: Sequence[str] = ()
    # If there are any, it reads only the files whose names have one of these endings.
    endings: Sequence[str] = ()
    # The client can be told to leave files and folders out of this search, by their names.
    can_skip: bool = False
    # It touches only the client's own state, such as a to-do list, so the policy need not list it.
    is_internal: bool = False
    # Text that the client will later send as a prompt.
    later_prompt: str = ""

    @property
    def paths(self) -> list[str]:
        """Those that a file tool names. The kernel refuses one that has a NUL."""
        named = self.args if self.tool in ("read", "write") and isinstance(self.args, dict) else {}
        found = named.get("path")
        every = found if isinstance(found, list) else [found]
        return [each for each in every if isinstance(each, str) and "\0" not in each]


class Verdict(NamedTuple):
    """`allow` leaves the call to the client's own rules. `line` takes the place of its command."""

    kind: Literal["allow", "ask", "deny"]
    reason: str = ""
    line: str | None = None
    # The names that a search must leave out.
    skipped: Sequence[str] = ()
