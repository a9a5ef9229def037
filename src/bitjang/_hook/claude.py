"""The hooks of Claude Code, which are also those of the Claude Agent SDK."""

from __future__ import annotations

import glob
import os
import re
import tempfile
import unicodedata
from pathlib import Path
from typing import Any, ClassVar

from .._base.attempt import Attempt
from .dialect import SPACES, Dialect, action_on, listing, paths, permission, search_in_files
from .events import Action, Event, Json, Origin, Verdict
from .json_text import COMMENT

# A sub-agent's report, or a message from another session, comes as a prompt inside such a tag.
_NOT_TYPED = re.compile(r"\A\s*<[\w-]+[ >]|<(?:task-notification|[\w-]+-message|channel)[ >]")
# What JavaScript trims.
_SPACES = SPACES.replace("\x85", "\ufeff")


class Claude(Dialect):
    name, title = "claude", "Claude Code"
    events: ClassVar = {
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
        "SessionEnd": "end",
    }
    internal = frozenset({
        "Agent", "AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "ListAgents", "TaskCreate",
        "TaskGet", "TaskList", "TaskOutput", "TaskStop", "TaskUpdate", "TodoWrite", "ToolSearch",
    })  # fmt: skip
    project_settings, user_settings = ".claude/settings.local.json", "settings.json"
    skips_settings_with = (COMMENT,)
    other_project_settings = (".claude/settings.json",)
    folder_variable = "CLAUDE_CONFIG_DIR"
    instructions = "CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude/CLAUDE.md", ".claude/rules"
    advice = "Start Claude Code again. `--bare` and `disableAllHooks` turn the hook off."
    advice_if_sandboxed = (
        "Shell lines run in Bitjang's sandbox, which displaces Claude Code's own Bash(...) rules "
        "and its questions about Bash: move those rules into the policy. Turn Claude Code's own "
        "sandbox off, since no line can start from inside it. `cd` lasts for one line."
    )

    def switched_off(self, settings: Json) -> str:
        return "disableAllHooks" if settings.get("disableAllHooks") else ""

    def workspace(self, origin: Origin) -> str:
        # The hook's own folder follows the model's `cd`.
        return origin.environment.get("CLAUDE_PROJECT_DIR") or origin.folder

    def users_words(self, event: Event) -> str | None:
        words = super().users_words(event)
        return None if words is None or _NOT_TYPED.search(words) else words

    def built_in(self, event: Event, given: Json) -> Action | None:
        folder = event.folder
        match event.tool:
            case "Monitor" if "command" not in given and isinstance(given.get("ws"), dict):
                return action_on("fetch", [given["ws"].get("url")])
            case "Bash" | "Monitor":
                doubt = "it has both a command and a URL" if given.get("ws") else ""
                return action_on("shell", [given.get("command")], folder=folder, doubt=doubt)
            case "Read" | "Write" | "Edit" if self._is_own_file(event, given.get("file_path")):
                return Action(event.tool, {"file_path": given["file_path"]}, is_internal=True)
            case "Read":
                return action_on("read", _spellings(folder, given.get("file_path")))
            case "Glob":
                return listing(_spellings(folder, given.get("path") or "."), given.get("pattern"))
            case "Grep":
                folders = _spellings(folder, given.get("path") or ".")
                return search_in_files(folders, given.get("glob"), can_skip=True)
            case "Write" | "Edit" | "MultiEdit":
                return action_on("write", _spellings(folder, given.get("file_path")))
            case "NotebookEdit":
                return action_on("write", _spellings(folder, given.get("notebook_path")))
            case "WebFetch":
                return action_on("fetch", [given.get("url")])
            case "WebSearch":
                return action_on("search", [given.get("query")])
            case "Agent" if given.get("isolation"):
                # It works in a new checkout, or on another machine where no hook sees it.
                return Action(event.tool, given)
            case "CronCreate" | "ScheduleWakeup":
                return Action(event.tool, given, later_prompt=str(given.get("prompt") or ""))
        return None

    def _is_own_file(self, event: Event, path: object) -> bool:
        """Whether it is one of Claude's plans or, for a read, an earlier call's saved output."""
        if not isinstance(path, str) or "\0" in path or path != os.path.normpath(path):
            return False
        home, session = self.user_folder(), glob.escape(event.session)
        places = [(home, "plans/*.md")]
        if event.tool == "Read":
            temporary = Path(os.environ.get("CLAUDE_CODE_TMPDIR") or tempfile.gettempdir())
            places += [(home, f"projects/*/{session}/tool-results/*")]
            places += [(temporary, f"claude-{os.getuid()}/*/{session}/tasks/*.output")]
        file = Path(path)
        # Below those folders, no link may lead elsewhere.
        return any(
            file.match(f"{glob.escape(str(top))}/{pattern}")
            and file.resolve() == top.resolve() / file.relative_to(top)
            for top, pattern in places
        )

    def attempt(self, event: Event) -> Attempt:
        if event.payload["hook_event_name"] == "PostToolUseFailure":
            return Attempt("permanent", detail=str(event.payload.get("error"))[:100_000])
        return super().attempt(event)

    def can_ask(self, event: Event, origin: Origin) -> bool:
        is_attended = origin.environment.get("CLAUDE_CODE_SESSION_ATTENDED") == "1"
        return is_attended and event.payload.get("permission_mode") != "dontAsk"

    def verdict(self, event: Event, verdict: Verdict) -> Json:
        rewritten = None if verdict.line is None else event.input | {"command": verdict.line}
        # None of the user's rules can match our line, so each one would be a question.
        decides = rewritten is not None and event.payload.get("permission_mode") != "plan"
        decision = verdict.kind if verdict.kind != "allow" or decides else None
        if not verdict.skipped:
            return permission(decision, verdict.reason, rewritten)
        # The last pattern that matches a file decides, so ours overrides the model's.
        names = f"{event.input.get('glob') or ''} !{{{','.join(verdict.skipped)}}}".strip()
        note = f"Bitjang left out every file and folder named {', '.join(verdict.skipped)}."
        return permission(decision, verdict.reason, event.input | {"glob": names}, note)

    def withhold(self, event: Event, text: str) -> Json:
        # A replacement needs each tool's own shape, so the turn is ended instead.
        return super().withhold(event, text) | {"continue": False, "stopReason": text}


def _spellings(folder: str, typed: Any) -> list[Any]:
    """Claude Code trims a path, and composes its accents."""
    if not isinstance(typed, str):
        return [typed]
    trimmed = typed.strip(_SPACES)
    return paths(folder, typed, trimmed, unicodedata.normalize("NFC", trimmed))
