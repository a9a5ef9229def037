"""The hooks of Gemini CLI. Its `ask` is undocumented and ends a headless run, so it is not sent."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import unquote

from .._base.attempt import Attempt
from .._base.values import digest
from .._vouching import links
from . import json_text
from .dialect import Dialect, action_on, listing, paths, returned, search_in_files
from .events import Action, Event, Json, Verdict

# Gemini appends the files that the user names with @ to the prompt.
_ATTACHED = "--- Content from referenced files ---"
# The calls of these sub-agents are hooked. Another may run on a server.
_OWN_AGENTS = ("generalist", "codebase_investigator", "cli_help")
# JavaScript takes U+FEFF for a space too.
_WORD = re.compile(r"[^\s\ufeff]+")
# Gemini puts these tags around the text of a result.
_TAGGED = re.compile(r"<untrusted_context[^>\n]*>\n(.*)\n</untrusted_context>", re.DOTALL)
# It tells of a line that failed only in that text.
_LINE_FAILED = re.compile(r"^(?:Exit Code: -?[1-9]|Signal: |Command was \w* ?cancelled).*", re.M)


class Gemini(Dialect):
    name, title = "gemini", "Gemini CLI"
    events: ClassVar = {
        "BeforeAgent": "prompt",
        "BeforeTool": "before",
        "AfterTool": "after",
        "SessionEnd": "end",
    }
    internal = frozenset({
        "ask_user", "complete_task", "enter_plan_mode", "exit_plan_mode", "get_internal_docs",
        "list_background_processes", "read_background_output", "update_topic", "write_todos",
    })  # fmt: skip
    project_settings, user_settings = ".gemini/settings.json", "settings.json"
    other_user_settings = ("trustedFolders.json",)
    folder_variable = "GEMINI_CLI_HOME"
    instructions = "GEMINI.md", "AGENTS.md"
    advice = (
        "Start Gemini CLI again, and trust this folder: elsewhere it skips a project's hooks. A "
        "call that needs you waits in `bitjang approvals list`."
    )
    advice_if_sandboxed = (
        "Shell lines run in Bitjang's sandbox, which displaces Gemini's own rules for commands: "
        "move them into the policy. Gemini still asks about each line until you allow "
        "run_shell_command. Do not use its --sandbox, since no line can start from inside it."
    )

    def user_folder(self, environment: Mapping[str, str] | None = None) -> Path:
        """Its variable names the folder above."""
        folder = super().user_folder(environment)
        return folder if folder == Path.home() / ".gemini" else folder / ".gemini"

    def hook_entry(self, event: str, command: str, seconds: int) -> Json:
        return {"name": "bitjang", "type": "command", "command": command, "timeout": seconds * 1000}

    def switched_off(self, settings: Json) -> str:
        switches = settings.get("hooksConfig")
        if not isinstance(switches, dict):
            return ""
        is_off = switches.get("enabled") is False or "bitjang" in (switches.get("disabled") or ())
        return "hooksConfig" if is_off else ""

    def distrust(self, file: Path, event: str, place: Sequence[int], entry: Json) -> str:
        """In a folder that it does not trust, Gemini skips the user's own hooks too."""
        folder = Path.cwd()
        return "" if self._trusts(folder) else f"Gemini does not trust {folder}; trust it there"

    def _trusts(self, folder: Path) -> bool:
        if (told := os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")) in ("true", "false"):
            return told == "true"
        own = json_text.object_in(self.user_folder() / self.user_settings)
        match own:
            case {"security": {"folderTrust": {"enabled": False}}}:
                return True
        listed = os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
        rules = json_text.object_in(Path(listed or self.user_folder() / "trustedFolders.json"))
        for path in sorted(rules, key=len, reverse=True):
            top = os.path.dirname(path) if rules[path] == "TRUST_PARENT" else path
            if folder.is_relative_to(os.path.realpath(top)):
                return rules[path] in ("TRUST_FOLDER", "TRUST_PARENT")
        return False

    def users_words(self, event: Event) -> str | None:
        words = super().users_words(event)
        return words and words.partition(_ATTACHED)[0]

    def built_in(self, event: Event, given: Json) -> Action | None:
        folder, file, inner = event.folder, given.get("file_path"), given.get("dir_path") or "."
        match event.tool:
            case "run_shell_command":
                where = os.path.normpath(os.path.join(folder, str(inner)))
                return action_on("shell", [given.get("command")], folder=where)
            case "read_file":
                return action_on("read", _spellings(folder, file))
            case "list_directory" | "glob":
                return listing(_spellings(folder, inner), given.get("pattern"))
            case "grep_search" | "search_file_content":
                # Without ripgrep, Gemini passes it to `git grep`, whose options can run a program.
                is_option = str(given.get("pattern")).startswith("-")
                doubt = "its pattern could be read as an option; write [-] for the first -"
                names = given.get("include_pattern")
                return search_in_files(_spellings(folder, inner), names, doubt * is_option)
            case "read_many_files":
                return action_on("read", [])
            case "replace" if given.get("old_string") and _is_guessed(folder, file):
                doubt = "there is no such file, so Gemini would edit another of that name"
                return action_on("write", _spellings(folder, file), doubt=doubt)
            case "write_file" | "replace":
                return action_on("write", _spellings(folder, file))
            case "web_fetch":
                words = _WORD.findall(str(given.get("prompt") or ""))
                urls = [word for word in words if "://" in word]
                # The provider's model reads the whole prompt, and may fetch any link in it.
                urls += links([word for word in words if "://" not in word])
                return action_on("fetch", urls + ([given["url"]] if "url" in given else []))
            case "google_web_search":
                return action_on("search", [given.get("query")])
            case "invoke_agent" if given.get("agent_name") in _OWN_AGENTS:
                return Action(event.tool, given, is_internal=True)
        return None

    def attempt(self, event: Event) -> Attempt:
        response = event.payload.get("tool_response")
        if not isinstance(response, dict):
            return super().attempt(event)
        if response.get("error"):
            return Attempt("permanent", detail=str(response["error"])[:100_000])
        said = str(response.get("llmContent"))
        if event.tool == "run_shell_command" and (failed := _LINE_FAILED.search(said)):
            # The digest keeps failures with different output from counting as a loop.
            output = digest(said.partition("\nProcess Group PGID:")[0])[:8]
            return Attempt("permanent", detail=f"{failed[0][:100]} (output {output})")
        attempt = returned(event, response.get("llmContent"))
        tagged = _TAGGED.fullmatch(attempt.value) if isinstance(attempt.value, str) else None
        return Attempt("returned", tagged[1]) if tagged else attempt

    def verdict(self, event: Event, verdict: Verdict) -> Json:
        if verdict.kind != "allow":
            return self.withhold(event, verdict.reason)
        if verdict.line is None:
            return {}
        return {"hookSpecificOutput": {"tool_input": event.input | {"command": verdict.line}}}

    def withhold(self, event: Event, text: str) -> Json:
        return {"decision": "deny", "reason": text}


def _spellings(folder: str, typed: Any) -> list[Any]:
    """Gemini may drop a leading @ or file://, and decodes %XX each time that it resolves a path."""
    if not isinstance(typed, str):
        return [typed]
    found = [typed, re.sub(r"\A@[/\\]*|\Afile://[^/]*", "", typed)]
    for path in found:
        if len(found) > 16:
            return [None]
        if unquote(path) not in found:
            found.append(unquote(path))
    return paths(folder, *found)


def _is_guessed(folder: str, file: Any) -> bool:
    if not isinstance(file, str) or os.path.isabs(file):
        return False
    return not os.path.exists(os.path.normpath(os.path.join(folder, unquote(file))))
