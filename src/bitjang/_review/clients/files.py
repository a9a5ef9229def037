"""Finds the servers' entries in a client's configuration file, and which client it is for."""

from __future__ import annotations

import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ..._upstream.messages import member

SUFFIXES = (".json", ".jsonc", ".json5", ".toml", ".code-workspace")
_MAX_BYTES = 50_000_000
# The reader of JSON with comments is slow, and no file that people edit is near this size.
_MAX_COMMENTED = 500_000

Client = Literal["claude", "codex", "gemini", "opencode", "vscode"]
# Cursor, Windsurf, Cline and most others write the form that Claude's clients do.
_PLACES: tuple[tuple[Client, tuple[str, ...]], ...] = (
    ("claude", ("mcpServers",)),
    ("vscode", ("servers",)),
    ("vscode", ("mcp", "servers")),
    ("vscode", ("mcp.servers",)),
    ("vscode", ("settings", "mcp", "servers")),
    ("vscode", ("customizations", "vscode", "mcp", "servers")),
    ("codex", ("mcp_servers",)),
    ("claude", ("context_servers",)),
    ("opencode", ("mcp",)),
)
_SETTINGS_FOLDERS = (".vscode", ".cursor", ".codex", ".gemini", ".zed", ".roo", ".devcontainer")
_PROJECT_FILES = (".mcp.json", "opencode.json", "opencode.jsonc")


class Unreadable(ValueError):
    """Why a file, or one server's entry, cannot be used. It never holds a value of the file."""


@dataclass(slots=True)
class Configuration:
    client: Client = "claude"
    entries: dict[str, Any] = field(default_factory=dict)
    # The folder of the file, and that of the project, if the file belongs to one.
    folder: str = ""
    workspace: str | None = None
    # VS Code's `inputs`, by id.
    inputs: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    # The servers that are turned off outside their own entries.
    disabled: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def read_configuration(file: str) -> Configuration:
    """Raises `Unreadable`."""
    data, path = _parse(file), Path(os.path.abspath(file))
    found = Configuration(folder=str(path.parent), workspace=_workspace_of(path))
    for client, keys in _PLACES:
        entries = member(data, *keys)
        if client == "opencode" and isinstance(entries, dict):
            # Other clients keep their settings under `mcp`.
            entries = {key: each for key, each in entries.items() if _is_server(each)}
        if isinstance(entries, dict) and entries:
            found.client, found.entries = client, dict(entries)
            inputs = _listed(member(data, *keys[:-1], "inputs"))
            found.inputs = {str(each.get("id")): each for each in inputs if isinstance(each, dict)}
            break
    if path.parent.name == ".gemini":
        found.client = "gemini"
    if isinstance(projects := member(data, "projects"), dict) and found.client == "claude":
        _add_project(found, projects)
    found.disabled.update(map(str, _listed(member(data, "mcp", "excluded"))))
    if allowed := _listed(member(data, "mcp", "allowed")):
        found.disabled.update(key for key in found.entries if key not in allowed)
    if not found.entries:
        keys_ = "`mcpServers`, `servers`, `mcp_servers` or `mcp`"
        raise Unreadable(f"{file} has no server under {keys_}")
    return found


def _parse(file: str) -> Any:
    try:
        with open(file, "rb") as stream:
            data = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        raise Unreadable(f"cannot read {file}: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise Unreadable(f"{file} is over the limit of {_MAX_BYTES:,} bytes")
    is_toml = file.lower().endswith(".toml")
    try:
        text = data.decode(json.detect_encoding(data))
        return tomllib.loads(text) if is_toml else _parse_json(text)
    except UnicodeDecodeError:
        raise Unreadable(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise Unreadable(f"{file} is nested too deeply") from None
    except ValueError as error:
        why = str(error).replace("<string>:", "line ")
        raise Unreadable(f"{file} is not {'TOML' if is_toml else 'JSON'}: {why}") from None


def _parse_json(text: str) -> Any:
    try:
        # Claude Code's file holds megabytes of history, which only the standard reader is fit for.
        return json.loads(text)
    except ValueError:
        if len(text) > _MAX_COMMENTED:
            raise
    import json5

    # json5 leaves an escaped emoji as two halves, which the standard reader joins.
    return json.loads(json.dumps(json5.loads(text if text.strip() else "{}")))


def _is_server(entry: object) -> bool:
    return isinstance(entry, dict) and not entry.keys().isdisjoint(("command", "url", "enabled"))


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _workspace_of(file: Path) -> str | None:
    if file.parent.name in _SETTINGS_FOLDERS:
        folder = file.parent.parent
    elif file.name.lower() in _PROJECT_FILES or file.suffix == ".code-workspace":
        folder = file.parent
    else:
        return None
    # A file in the home folder, or among its settings, serves every project.
    return None if Path.home() == folder or ".config" in folder.parts else str(folder)


def _add_project(found: Configuration, projects: Mapping[str, Any]) -> None:
    """Claude Code gives a project the user's servers and its own, and its own win."""
    owners = [key for key, each in projects.items() if member(each, "mcpServers")]
    chosen = next(_enclosing(projects), None)
    if not found.entries and chosen not in owners and owners:
        if len(owners) > 1:
            raise Unreadable(f"run this in the project whose servers you mean: {', '.join(owners)}")
        chosen = owners[0]
        found.notes.append(f"These are the servers of the project {chosen}.")
    found.notes += [
        f"Left out the servers of the project {key}: run this there for them."
        for key in owners
        if key != chosen
    ]
    if chosen is not None:
        if isinstance(own := member(projects[chosen], "mcpServers"), dict):
            found.entries |= own
        found.disabled.update(map(str, _listed(member(projects[chosen], "disabledMcpServers"))))
        is_project = os.path.isdir(chosen) and Path(chosen) != Path.home()
        found.workspace = chosen if is_project else None


def _enclosing(projects: Mapping[str, Any]) -> Iterator[str]:
    """The projects that hold the working folder, the nearest first."""
    by_path = {os.path.realpath(key): key for key in projects if "\0" not in key}
    for folder in (Path.cwd(), *Path.cwd().parents):
        if str(folder) in by_path:
            yield by_path[str(folder)]
