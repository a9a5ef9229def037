"""What coding clients send to a hook, and their settings files."""

import json
import os
import re
from contextlib import suppress
from itertools import count
from pathlib import Path

from . import target

_UNDER = {"path": {"path": {"under": ["project"], "except": ["*.env"]}}}
_ARGUMENTS = {
    "read": _UNDER,
    "write": _UNDER,
    "shell": {"command": {"command": {"allow": ["ls"]}}},
    "fetch": {"url": {"url": {"hosts": ["docs.example"]}}},
}
TOOLS = {name: {"effect": "read", "timeout": "1m", "args": it} for name, it in _ARGUMENTS.items()}
PATCH = """\
*** Begin Patch
*** Add File: a.py
+x
*** Update File: b.py
*** Move to: c/d.py
@@
-x
+y
*** Delete File: e.py
*** End Patch
"""


def events(prompt, before, after, **calls):
    """`$PROJECT` stands for the project's folder."""
    head = {"session_id": "s1", "cwd": "$PROJECT"}
    made = [{"tool_name": name, "tool_input": it, "tool_use_id": "u"} for name, it in calls.items()]
    result = {"content": [{"type": "text", "text": "{}"}], "llmContent": "a", "error": None}
    return [
        head | {"hook_event_name": prompt, "prompt": "See https://docs.example/a."},
        head | {"hook_event_name": after, "tool_response": result} | made[-1],
        *(head | {"hook_event_name": before, "permission_mode": "default"} | it for it in made),
    ]


def answering(folder, client, file_tools, shell_tool):
    """A call that is let through must stay in the policy, as its own arguments are plainly read."""
    from bitjang._base.errors import BitjangError
    from bitjang._hook import gateway as module
    from bitjang._hook.clients import CLIENTS
    from bitjang._hook.events import Origin
    from bitjang._hook.lines import Lines
    from bitjang._runtime.driver import drive
    from bitjang._runtime.services import Services

    project, dialect, runs = folder / "project", CLIENTS[client], count()
    (project / "src").mkdir(parents=True)
    (project / "a.env").touch()
    (project / "out").symlink_to(folder)
    agents = {"coder": {"tools": list(TOOLS), "on_violation": "continue"}}
    (folder / "policy.json").write_text(json.dumps({"tools": TOOLS, "agents": agents}))
    gateway = module.Gateway(
        Services(str(folder / "policy.json"), hosted="hook"),
        "coder",
        Lines(lambda: ""),
        lambda payload: module.RunSettings(id=f"run-{next(runs)}"),
    )
    origin = Origin(str(project), {})

    def answer(payload):
        try:
            event = dialect.read(json.loads(json.dumps(payload).replace("$PROJECT", str(project))))
            return event, json.dumps(drive(gateway.answer(dialect, event, origin)))
        except BitjangError:
            return None, "deny"
        finally:
            gateway.close()

    def check(payload):
        event, text = answer(payload)
        if event is None or event.kind != "before" or '"deny"' in text:
            return
        if event.tool == shell_tool:
            # A line with no command in it passes too.
            line = re.sub(r"(?m)^[ \t]*#.*", "", event.input["command"])
            line = line.translate(dict.fromkeys(b"'\"\\\n")).strip()
            assert not line or "ls" in line
        if event.tool in file_tools:
            typed = event.input[file_tools[event.tool]]
            path = Path(os.path.realpath(Path(project, event.folder, typed)))
            is_plan = path.parent == folder / ".claude/plans"
            assert is_plan or (path.is_relative_to(project) and not path.name.endswith(".env"))

    before = next(name for name, kind in dialect.events.items() if kind == "before")
    listing = events(before, before, before, **{shell_tool: {"command": "ls"}})[-1]
    assert answer(listing)[1] == "{}", "the sample is no longer let through"
    return check


@target(
    events(
        *("UserPromptSubmit", "PreToolUse", "PostToolUse"),
        Bash={"command": "ls src"},
        Read={"file_path": "$PROJECT/src/../a.py"},
        Write={"file_path": "out/project/a.py", "content": "a.env"},
        Grep={"path": "src", "glob": "**/*.{js,ts}"},
        Glob={"pattern": "*.py"},
        WebFetch={"url": "https://docs.example/a"},
        Monitor={"ws": {"url": "wss://docs.example"}},
        CronCreate={"prompt": "Go on."},
        mcp__wiki__search={"query": "a"},
    )
)
def claude_events(folder):
    file_tools = dict.fromkeys(("Read", "Write", "Edit"), "file_path")
    return answering(folder, "claude", file_tools, "Bash")


@target(
    events(
        *("UserPromptSubmit", "PreToolUse", "PostToolUse"),
        Bash={"command": "ls src"},
        apply_patch={"command": PATCH},
        view_image={"path": "out/project/src/../a.png"},
        update_plan={"plan": ["a.env"]},
    )
)
def codex_events(folder):
    return answering(folder, "codex", {"view_image": "path"}, "Bash")


@target(
    events(
        *("BeforeAgent", "BeforeTool", "AfterTool"),
        run_shell_command={"command": "ls", "dir_path": "src"},
        read_file={"file_path": "@src/../a%2epy"},
        replace={"file_path": "out/project/a.py", "old_string": "a.env"},
        grep_search={"pattern": "a", "dir_path": "src", "include_pattern": "*.py"},
        web_fetch={"prompt": "Read https://docs.example/a"},
        invoke_agent={"agent_name": "generalist"},
    )
)
def gemini_events(folder):
    file_tools = dict.fromkeys(("read_file", "write_file", "replace"), "file_path")
    return answering(folder, "gemini", file_tools, "run_shell_command")


@target([PATCH, PATCH.replace("\n", "\r\n"), PATCH.replace("\n*", " \n\t*")])
def apply_patch(folder):
    from bitjang._hook.codex import Codex
    from bitjang._hook.dialect import SPACES
    from bitjang._hook.events import Event

    marks = [f"*** {it}: " for it in ("Add File", "Update File", "Delete File", "Move to")]

    def check(patch):
        event = Event("before", "s1", str(folder), {}, "", "apply_patch", {"command": patch})
        action = Codex().action(event)
        found = action.args.get("path", [])
        found = [found] if isinstance(found, str) else found
        assert found or action.doubt
        # A reader may trim a line or not, and every file that it would then find must be checked.
        for line in patch.split("\n"):
            for reading in (line.removesuffix("\r"), line.strip(SPACES)):
                for mark in filter(reading.startswith, marks):
                    name = reading.removeprefix(mark)
                    assert os.path.normpath(os.path.join(folder, name)) in found

    return check


@target(
    [
        '{"model": "a", "hooks": {"BeforeTool": [{"matcher": "b", "hooks": [{"command": "c"}]}]}}',
        '\ufeff{\r\n\t// "a"\r\n\t"b": ["/*", 1.0], /* c */ "hooks": {"AfterTool": []}\r\n}',
    ]
)
def client_settings(folder):
    import json5

    from bitjang._base.errors import BitjangError
    from bitjang._hook.gemini import Gemini
    from bitjang._hook.settings import Settings

    # Gemini is the client whose settings may have comments.
    settings = Settings(Gemini(), user=False)

    def meaning(text):
        """Without a key that holds nothing, as that goes with the hook."""
        whole = json5.loads(text.removeprefix("\ufeff").strip() or "{}")
        hooks = {event: groups for event, groups in whole.pop("hooks", {}).items() if groups != []}
        return json.dumps([whole, hooks], sort_keys=True)

    def check(text):
        settings.file.parent.mkdir(exist_ok=True)
        settings.file.write_bytes(text.encode())
        try:
            settings.install("policy.yaml", "coder")
        except BitjangError:
            assert settings.file.read_bytes() == text.encode()
            return
        assert settings.has_hook() and settings.uninstall() and not settings.has_hook()
        left = settings.file.read_bytes().decode() if settings.file.exists() else ""
        # The other reader takes a few more characters for the end of a comment's line.
        if "thin_client" not in text and not set(text.replace("\r\n", "")) & set("\r\u2028\u2029"):
            with suppress(ValueError):
                assert meaning(left) == meaning(text)

    return check
