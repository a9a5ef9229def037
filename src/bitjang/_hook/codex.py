"""The hooks of Codex CLI. It runs a call on `ask`, so it is never sent that."""

from __future__ import annotations

import json
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, ClassVar

from .dialect import SPACES, Dialect, action_on, paths, permission
from .events import Action, Event, Json, Verdict
from .json_text import BOM, COMMENT

_PATCHED_FILE = re.compile(r"\*\*\* (?:(?:Add|Update|Delete) File|Move to): ?(.*)")
_REMOVAL = re.compile(r"\*\*\* (?:Delete File|Move to):")
_WORD_START = re.compile("(?<=.)(?=[A-Z])")
_VERSION = re.compile(rb'"cli_version":"(\d+)\.(\d+)')
# A model can name a `shell`, which no hook sees. This version is known to take from that only the
# kind of shell, and to look for the program itself on PATH.
_OLDEST_FOR_SANDBOX = 0, 177


class Codex(Dialect):
    name, title = "codex", "Codex"
    events: ClassVar = {
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before",
        "PostToolUse": "after",
        "SessionEnd": "end",
    }
    internal = frozenset({
        "close_agent", "get_goal", "list_agent_models", "request_user_input", "resume_agent",
        "send_input", "spawn_agent", "update_plan", "wait_agent",
    })  # fmt: skip
    project_settings, user_settings = ".codex/hooks.json", "hooks.json"
    other_project_settings, other_user_settings = (".codex/config.toml",), ("config.toml",)
    folder_variable = "CODEX_HOME"
    instructions = "AGENTS.md", "AGENTS.override.md"
    skips_settings_with = COMMENT, BOM
    advice = (
        "Start Codex, trust this folder, and trust the hook under /hooks. Until then Codex skips "
        "it, and `codex exec` does not say so. Codex cannot ask: a call that needs you waits in "
        "`bitjang approvals list`. Its web search runs at the provider, where no hook sees it."
    )
    advice_if_sandboxed = (
        "Shell lines run in Bitjang's sandbox, which displaces Codex's own sandbox and its rules "
        "for commands. Run Codex 0.177 or newer with `-s danger-full-access`, and only once the "
        "hook is trusted: no line can start from inside Codex's sandbox."
    )
    advice_if_unconfined = (
        "Keep Codex's own sandbox on: no hook sees which shell the model picks, or what it types "
        "into a program that is running."
    )

    def distrust(self, file: Path, event: str, place: Sequence[int], entry: Json) -> str:
        """Codex keeps a hash of each entry that the user has trusted."""
        if self.events[event] == "end":  # It admits nothing, and Codex rewrites its timeout.
            return ""
        settings, name = self.user_folder() / "config.toml", _WORD_START.sub("_", event).lower()
        hook = {"event_name": name, "hooks": [entry | {"async": False}]}
        text = json.dumps(hook, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
        wanted = f"sha256:{sha256(os.fsencode(text)).hexdigest()}"
        with suppress(OSError, ValueError, LookupError, AttributeError, TypeError):
            for key, state in tomllib.loads(settings.read_text("utf-8"))["hooks"]["state"].items():
                path = key.removesuffix(":".join(["", name, *map(str, place)]))
                is_trusted = state.get("trusted_hash") == wanted and state.get("enabled", True)
                if is_trusted and os.path.realpath(path) == os.path.realpath(file):
                    return ""
        return f"{settings} does not show it as trusted and on; see to that under /hooks in Codex"

    def built_in(self, event: Event, given: Json) -> Action | None:
        match event.tool:
            case "Bash":
                return action_on("shell", [given.get("command")], folder=event.folder)
            case "apply_patch":
                patch = given.get("command")
                files = paths(event.folder, *_patched(patch))
                # The link itself goes, and the patch may then put a file in its place.
                unlinks = _REMOVAL.search(str(patch)) and any(map(os.path.islink, files))
                doubt = "it may remove a link, and only where that leads was checked"
                return action_on("write", files, doubt=doubt if unlinks else "")
            case "view_image":
                return action_on("read", paths(event.folder, given.get("path")))
        return None

    def way_around_sandbox(self, event: Event) -> str:
        found = None
        with suppress(OSError), open(str(event.payload.get("transcript_path")), "rb") as transcript:
            found = _VERSION.search(transcript.readline(10_000))
        if found and (int(found[1]), int(found[2])) >= _OLDEST_FOR_SANDBOX:
            return ""
        return (
            "Codex before 0.177 may run the line with a program that the model names, and this "
            "session's transcript shows no later version. The user should upgrade Codex, and start "
            "a new session without --ephemeral"
        )

    def verdict(self, event: Event, verdict: Verdict) -> Json:
        if verdict.kind != "allow":
            return permission("deny", verdict.reason, None)
        if verdict.line is None:
            return {}
        return permission("allow", "", event.input | {"command": verdict.line})


def _patched(patch: Any) -> Iterator[str]:
    """Codex trims some lines of a patch and not others, so both readings are taken."""
    for line in patch.split("\n") if isinstance(patch, str) else ():
        if found := _PATCHED_FILE.match(line.lstrip().removesuffix("\r")):
            yield from (found[1], found[1].rstrip(SPACES), found[1].strip(SPACES))
