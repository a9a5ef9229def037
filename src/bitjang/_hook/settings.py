"""Puts the hook into a client's settings, finds it there, and takes it out again."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._base.errors import BitjangError
from . import json_text
from .dialect import Dialect
from .events import Json
from .lines import thin_client_words
from .resident import TRIAL

# The client gives up on a hook, and may then run the tool, after the second of these.
_OUR_SECONDS, _CLIENT_SECONDS = 20, 30
_MARK = "/_hook/thin_client.py"
# If Python is gone or is killed, the shell blocks the call. Gemini needs the text too.
_OR_BLOCK = " || /bin/sh -c 'echo Bitjang blocked this. >&2; exit 2'"


def hook_command(dialect: Dialect, policy: str, agent: str) -> str:
    words = thin_client_words(dialect.name, os.path.abspath(policy), agent, str(_OUR_SECONDS))
    return shlex.join(words) + _OR_BLOCK


class Settings:
    """One settings file of a client: that of the project in this folder, or the user's own."""

    def __init__(self, dialect: Dialect, user: bool) -> None:
        self._dialect = dialect
        project = Path.cwd() / dialect.project_settings
        self.file = dialect.user_folder() / dialect.user_settings if user else project

    def install(self, policy: str, agent: str) -> None:
        """Replaces any hook of ours that is there. One that is already right stays in place."""
        text = self._read() or "{}\n"
        if why := self._why_skipped(text):
            raise BitjangError(f"the hook is not installed in {self.file}: {why}")
        entries = self._entries_for(policy, agent)
        if self._entries(text) == sorted(entries.items()):
            return
        text = self._without_ours(text)
        if "hooks" not in self._parsed(text):
            text = json_text.append(text, (), {}, "hooks")
        for event, entry in entries.items():
            if event in self._parsed(text)["hooks"]:
                text = json_text.append(text, ("hooks", event), {"hooks": [entry]})
            else:
                text = json_text.append(text, ("hooks",), [{"hooks": [entry]}], event)
        self._write(text)

    def uninstall(self) -> bool:
        """False if the hook was not there."""
        if not self.has_hook():
            return False
        text = self._without_ours(self._read())
        if text.strip() != "{}" or self.file.is_symlink():
            self._write(text)
            return True
        self.file.unlink()
        with suppress(OSError):
            self.file.parent.rmdir()
        return True

    def has_hook(self) -> bool:
        text = self._read()
        return _MARK in text and bool(self._entries(text))

    def switched_off(self) -> str:
        """The setting that turns the hook off in this folder, and its file, if there is one."""
        for file in self._dialect.settings_files(Path.cwd()):
            if key := self._dialect.switched_off(json_text.object_in(file)):
                return f"`{key}` in {file}"
        return ""

    def trial(self) -> tuple[bool, str]:
        """Runs the installed hook as its client would. Returns whether it works, and a detail."""
        text = self._read()
        entries = self._entries(text)
        command = entries[0][1]["command"]
        if why := self._why_skipped(text):
            return False, why
        if setting := self.switched_off():
            return False, f"{setting} turns it off"
        if missing := self._dialect.events.keys() - {event for event, _ in entries}:
            return False, f"it is not called for {', '.join(sorted(missing))}; install it again"
        policy = agent = ""
        with suppress(ValueError):
            policy, agent = shlex.split(command)[5:7]
        # A project's settings can come from anyone, so no other command is run.
        right = self._entries_for(policy, agent)
        if any(entry != right.get(event) for event, entry in entries):
            return False, "it was edited, or is another installation's; install it again"
        event = json.dumps(TRIAL)
        done = subprocess.run(command, shell=True, input=event, capture_output=True, text=True)
        if done.stdout.strip() != event:
            return False, done.stderr.strip()
        for (_, event, group, _, index), entry in self._ours(text):
            if why := self._dialect.distrust(self.file, event, (group, index), entry):
                return False, f"it answers, but is skipped: {why}"
        return True, f"{agent} of {policy}"

    def _why_skipped(self, text: str) -> str:
        found = json_text.beyond_json(text).intersection(self._dialect.skips_settings_with)
        if not found:
            return ""
        what = " and ".join(sorted(found))
        return f"it has {what}, so {self._dialect.title} skips the whole file. Take that out"

    def _entries_for(self, policy: str, agent: str) -> dict[str, Json]:
        dialect, command = self._dialect, hook_command(self._dialect, policy, agent)
        return {each: dialect.hook_entry(each, command, _CLIENT_SECONDS) for each in dialect.events}

    def _entries(self, text: str) -> list[tuple[str, Json]]:
        return sorted(((keys[1], entry) for keys, entry in self._ours(text)), key=lambda e: e[0])

    def _ours(self, text: str) -> Iterator[tuple[tuple[Any, ...], Json]]:
        for event, groups in self._parsed(text).get("hooks", {}).items():
            for at, group in enumerate(groups if isinstance(groups, list) else ()):
                entries = group.get("hooks") if isinstance(group, dict) else None
                for index, entry in enumerate(entries if isinstance(entries, list) else ()):
                    if isinstance(entry, dict) and _MARK in str(entry.get("command")):
                        # A matcher keeps the hook from seeing the other tools' calls.
                        narrowed = group.get("matcher") not in (None, "", "*")
                        matcher = {"matcher": group["matcher"]} if narrowed else {}
                        yield ("hooks", event, at, "hooks", index), entry | matcher

    def _without_ours(self, text: str) -> str:
        while found := next(self._ours(text), None):
            keys, hooks = found[0], self._parsed(text)["hooks"]
            groups = hooks[keys[1]]
            # Whatever holds nothing but our entry goes with it.
            for holder, length in ((groups[keys[2]]["hooks"], 3), (groups, 2), (hooks, 1)):
                if len(holder) > 1:
                    break
                keys = keys[:length]
            text = json_text.remove(text, keys)
        return text

    def _parsed(self, text: str) -> Json:
        try:
            settings = json_text.parse(text)
        except (ValueError, RecursionError) as error:
            raise BitjangError(f"{self.file} is not JSON, and is left as it is: {error}") from None
        hooks = settings.get("hooks", {}) if isinstance(settings, dict) else None
        events = self._dialect.events
        if not isinstance(hooks, dict) or any(type(hooks.get(e, [])) is not list for e in events):
            expected = "an object whose `hooks` has a list for each event"
            raise BitjangError(f"{self.file} is not {expected}, and is left as it is")
        result: Json = settings
        return result

    def _read(self) -> str:
        """Empty if there are no settings."""
        try:
            text = self.file.read_bytes().decode()
        except (FileNotFoundError, NotADirectoryError):
            return ""
        except (OSError, UnicodeDecodeError) as error:
            raise BitjangError(f"cannot read {self.file}: {error}") from None
        return text if text.strip() else ""

    def _write(self, text: str) -> None:
        # A running client rereads its settings, so it must never see half of them.
        file = self.file.resolve()
        new = file.with_name(f"{file.name}.{os.getpid()}")
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            new.touch(0o600)
            new.write_bytes(text.encode())
            if file.exists():
                shutil.copymode(file, new)
            new.replace(file)
        except OSError as error:
            raise BitjangError(f"cannot write {self.file}: {error.strerror}") from None
