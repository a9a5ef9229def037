"""What the clients' hooks have in common. Each client's own file holds what differs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from .._base.attempt import Attempt
from .._base.errors import BitjangError
from .events import Action, Event, Json, Kind, Origin, Verdict

# The tools as which those of every client arrive, and the one argument of each.
ARGUMENTS = {
    "shell": "command",
    "read": "path",
    "write": "path",
    "fetch": "url",
    "search": "query",
}
# Unicode's white space. Python's own `strip` takes more, and so can give another file's name.
SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
# A filter such as *.py or **/*.{js,ts}. No client takes one of these to mean any other file.
_BY_ENDING = re.compile(r"(?:\*\*/)?\*\.(\w+|\{\w+(?:,\w+)+\})", re.ASCII)


class Dialect:
    name: ClassVar[str]
    title: ClassVar[str]
    events: ClassVar[Mapping[str, Kind]]
    # The tools that touch only the client's own state, or start a sub-agent that is hooked too.
    internal: ClassVar[frozenset[str]]
    # It moves the user's folder for the client.
    folder_variable: ClassVar[str]
    # The settings that hold its hooks: in a project, and below the user's folder for the client.
    project_settings: ClassVar[str]
    user_settings: ClassVar[str]
    # Its other settings in those two places, which can turn hooks off.
    other_project_settings: ClassVar[tuple[str, ...]] = ()
    other_user_settings: ClassVar[tuple[str, ...]] = ()
    # The files that it reads from a folder as instructions, and the folders of such files.
    instructions: ClassVar[tuple[str, ...]]
    # If its settings have one of these, it skips them and runs its tools with no hook.
    skips_settings_with: ClassVar[tuple[str, ...]] = ()
    # What `hook install` tells the user: always, and with or without a sandbox for `shell`.
    advice: ClassVar[str]
    advice_if_sandboxed: ClassVar[str]
    advice_if_unconfined: ClassVar[str] = ""

    def user_folder(self, environment: Mapping[str, str] | None = None) -> Path:
        """`environment` is the client's, where that may differ from this process's."""
        found = (environment or {}).get(self.folder_variable) or os.getenv(self.folder_variable)
        return Path(found or Path.home() / f".{self.name}")

    def settings_files(
        self, project: Path, environment: Mapping[str, str] | None = None
    ) -> list[Path]:
        """Every file that has a say in whether it calls the hook."""
        user = self.user_folder(environment)
        return [
            *(project / each for each in (self.project_settings, *self.other_project_settings)),
            *(user / each for each in (self.user_settings, *self.other_user_settings)),
        ]

    def hook_entry(self, event: str, command: str, seconds: int) -> Json:
        entry = {"type": "command", "command": command, "timeout": seconds}
        # Codex drops a hook that would block an event which cannot be blocked.
        return entry if self.events[event] == "end" else entry | {"onFailure": "block"}

    def distrust(self, file: Path, event: str, place: Sequence[int], entry: Json) -> str:
        """What the user must do before the client runs this entry of `file`, if anything.

        `place` is the number of its group under `event`, and its own in that group.
        """
        return ""

    def switched_off(self, settings: Json) -> str:
        """The key by which these settings turn every hook off, if they do."""
        return ""

    def read(self, payload: object) -> Event:
        if not isinstance(payload, dict):
            raise BitjangError("the event is not a JSON object")
        name = _text(payload, "hook_event_name")
        if (kind := self.events.get(name)) is None:
            raise BitjangError(f"{self.title} has no event {name[:50]!r} that Bitjang knows")
        head = kind, _text(payload, "session_id"), _text(payload, "cwd"), payload
        subagent = str(payload.get("agent_id") or "")
        if kind in ("prompt", "end"):
            return Event(*head, subagent)
        call = _text(payload, "tool_name"), payload.get("tool_input"), payload.get("tool_use_id")
        return Event(*head, subagent, *call)

    def workspace(self, origin: Origin) -> str:
        return origin.folder

    def users_words(self, event: Event) -> str | None:
        """The part of a prompt that the user wrote. None if a model caused the prompt."""
        return None if event.subagent else str(event.payload.get("prompt") or "")

    def action(self, event: Event) -> Action:
        found = self.built_in(event, event.input if isinstance(event.input, dict) else {})
        return found or Action(event.tool, event.input, is_internal=event.tool in self.internal)

    def built_in(self, event: Event, given: Json) -> Action | None:
        raise NotImplementedError

    def attempt(self, event: Event) -> Attempt:
        return returned(event, event.payload.get("tool_response"))

    def can_ask(self, event: Event, origin: Origin) -> bool:
        """Whether the verdict `ask` is sure to reach a person."""
        return False

    def way_around_sandbox(self, event: Event) -> str:
        """How a model could run something other than the line that we hand over, if it can."""
        return ""

    def verdict(self, event: Event, verdict: Verdict) -> Json:
        raise NotImplementedError

    def note(self, event: Event, text: str) -> Json:
        """The answer that has the model read `text` beside a result."""
        name = event.payload["hook_event_name"]
        return {"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}

    def withhold(self, event: Event, text: str) -> Json:
        """The answer that has the model read `text` in place of a result."""
        return {"decision": "block", "reason": text}


def returned(event: Event, response: Any) -> Attempt:
    if not event.tool.startswith("mcp_"):
        return Attempt("returned", response)
    if isinstance(response, dict) and response.get("isError"):
        return Attempt("permanent", detail=str(response.get("content"))[:100_000])
    return Attempt("returned", _unwrapped(response))


def permission(decision: str | None, reason: str, rewritten: Json | None, note: str = "") -> Json:
    """An answer to `PreToolUse`, as Claude Code and Codex read it."""
    fields = {
        "permissionDecision": decision,
        "permissionDecisionReason": reason,
        "updatedInput": rewritten,
        "additionalContext": note,
    }
    given = {name: value for name, value in fields.items() if value}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **given}} if given else {}


def action_on(tool: str, values: Iterable[Any], **more: Any) -> Action:
    """One of the five built-in tools, on each of `values`. If they cannot be read, it asks."""
    name, found = ARGUMENTS[tool], list(values)
    texts = list(dict.fromkeys(each for each in found if isinstance(each, str)))
    if not found or not all(isinstance(each, str) for each in found):
        more["doubt"] = f"the {name} of this call could not be read"
    args = {name: texts[0] if len(texts) == 1 else texts} if texts else {}
    return Action(tool, args, **more)


def paths(folder: str, *typed: Any) -> list[Any]:
    """Every path that a client may take these for.

    One client drops `x/..` as text, and another follows the link `x` first. One expands `~`.
    """
    found: list[Any] = []
    for each in typed:
        if isinstance(each, str):
            for path in (os.path.join(folder, one) for one in (each, os.path.expanduser(each))):
                found += [os.path.normpath(path), *[path] * (".." in path.split("/"))]
        else:
            found.append(each)
    return found


def listing(folders: list[Any], pattern: Any) -> Action:
    """A search for files' names. Its pattern must not lead out of the folder that is checked."""
    return action_on("read", folders, doubt=_way_out(pattern))


def search_in_files(
    folders: list[Any], names: Any, doubt: str = "", can_skip: bool = False
) -> Action:
    """`names` is the pattern that picks the files, if there is one."""
    found = _BY_ENDING.fullmatch(str(names))
    endings = [f".{each}" for each in found[1].strip("{}").split(",")] if found else []
    searched = [each for each in folders if isinstance(each, str)]
    # Any other filter may ask for the very files that would be left out.
    can_skip = can_skip and bool(found or not names)
    more = {"searched": searched, "endings": endings, "can_skip": can_skip}
    return action_on("read", folders, doubt=doubt or _way_out(names), **more)


def _way_out(pattern: Any) -> str:
    """To git, a pattern that starts with a colon can mean the whole repository."""
    text = str(pattern or "").replace("\\", "")
    leaves = ".." in text or any(part[:1] in ("/", "~", ":") for part in re.split("[{,]", text))
    return "its pattern may lead out of its folder" * leaves


def _text(payload: Json, key: str) -> str:
    value = payload.get(key)
    if not isinstance(value, str) or not value:
        raise BitjangError(f"the event has no {key}")
    return value


def _unwrapped(response: Any) -> Any:
    """An MCP tool's own result, so that `vouches` and `requires` find its fields."""
    if isinstance(response, dict) and isinstance(response.get("content"), list):
        response = response.get("structuredContent") or response["content"]
    if isinstance(response, list) and len(response) == 1 and isinstance(response[0], dict):
        return response[0].get("text", response)
    return response
