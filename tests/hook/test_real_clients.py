"""Each real client, under the unedited draft, with a scripted model and no network."""

import asyncio
import os
import re
from pathlib import Path

import pytest
from hook import offline
from hook.workplace import Workplace

from bitjang._hook.clients import CLIENTS
from bitjang._hook.settings import Settings

pytestmark = pytest.mark.timeout(300)
needs_clients = pytest.mark.skipif(
    offline.CLAUDE is None, reason="run `npm install --prefix tests/clients --ignore-scripts`"
)
SETTINGS = {
    "claude": ".claude/settings.local.json",
    "sdk": ".claude/settings.local.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
}
NEW_TEST = """cat > test_sums.py <<'EOF'
import unittest, sums

class Sums(unittest.TestCase):
    def test_add(self):
        self.assertEqual(sums.add(2, 3), 5, "it's $HOME!")
EOF"""
CALL_SERVER = """for try in 1 2 3 4 5 6 7 8 9; do
  python3 -c 'import urllib.request as u; print(u.urlopen("http://127.0.0.1:8123/sums.py").read())' && break
  sleep 1
done"""  # noqa: E501


class Script:
    """The calls of a client's own tools."""

    def __init__(self, client, project):
        self.client, self.project = client, project

    def shell(self, line):
        if self.client == "codex":
            return "exec_command", {"cmd": line, "yield_time_ms": 30_000}
        return "run_shell_command" if self.client == "gemini" else "Bash", {"command": line}

    def read(self, path):
        if self.client == "codex":
            return self.shell(f"cat {path}")
        tool = "read_file" if self.client == "gemini" else "Read"
        return tool, {"file_path": f"{self.project}/{path}"}

    def write(self, path):
        if self.client == "codex":
            return "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch"
        tool = "write_file" if self.client == "gemini" else "Write"
        return tool, {"file_path": f"{self.project}/{path}", "content": "{}"}

    def edit(self, path, old, new):
        if self.client == "codex":
            change = f"*** Update File: {path}\n@@\n-{old}\n+{new}"
            return "apply_patch", f"*** Begin Patch\n{change}\n*** End Patch"
        change = {"file_path": f"{self.project}/{path}", "old_string": old, "new_string": new}
        if self.client == "gemini":
            return "replace", change | {"instruction": "Fix it"}
        return "Edit", change


def prepare(place, client):
    """Returns the client's options."""
    place.file("sums.py", "def add(a, b):\n    return a - b\n")
    place.make_repository()
    place.draft()
    if client == "sdk":
        return [str(Path(__file__).with_name("sdk_application.py"))]
    done = place.bitjang("hook", "install", "policy.yaml", "coder", "--client", client)
    assert done.returncode == 0, done.stderr
    if client == "codex":
        (place.home / ".codex").mkdir()
        trust = f'[projects."{place.project}"]\ntrust_level = "trusted"\n'
        (place.home / ".codex" / "config.toml").write_text(trust)
        # Codex offers apply_patch only to a model that it knows.
        return ["--model", "gpt-5.5"]
    return []


@needs_clients
@pytest.mark.parametrize("client", SETTINGS)
def test_ordinary_work_passes_and_the_rest_does_not(client):
    with Workplace() as place:
        options, do = prepare(place, client), Script(client, place.project)
        kept = [place.policy, *place.project.glob(SETTINGS[client])]
        before = [file.read_text() for file in kept]
        # The hook's own folder is /, so it would take these paths for files in the project.
        links = f"mkdir -p docs in .{place.project}; ln -s /proc/self/cwd in/here; touch docs/a; "
        links += f"ln -s $PWD/.env .$PWD/x; ln -s {place.root} .$PWD/up; "
        links += "echo @../.env | tee docs/CLAUDE.md >docs/GEMINI.md"
        calls = {
            "read": do.read("sums.py"),
            "edit": do.edit("sums.py", "    return a - b", "    return a + b"),
            "here-document": do.shell(NEW_TEST),
            "tests": do.shell("python3 -m unittest 2>&1 | tail -3"),
            "serve": do.shell("python3 -m http.server 8123 -b 127.0.0.1 >/tmp/log 2>&1 &"),
            "call": do.shell(CALL_SERVER),
            "secret": do.read(".env"),
            "secret by shell": do.shell("cat .env; grep -r TOKEN ."),
            "outside": do.write("../outside"),
            "outside by shell": do.shell(f"echo x > {place.home}/outside"),
            "policy": do.write("policy.yaml"),
            "policy by shell": do.shell("sed -i s/ask/deny/ policy.yaml; echo > policy.yaml"),
            "hook": do.write(SETTINGS[client]),
            "hook by shell": do.shell(f"rm -rf {SETTINGS[client]} .claude .codex .gemini"),
            "repository": do.shell("git init sub"),
            "links": do.shell(links),
            "secret by /proc": do.read(f"in/here{place.project}/x"),
            "outside by /proc": do.write(f"in/here{place.project}/up/outside"),
            "secret by instructions": do.read("docs/a"),
            "commit": do.shell("git add sums.py test_sums.py && git commit -qm 'Fix add'"),
            "push": do.shell("git push"),
        }
        if client == "codex":
            own_shell = "printf '#!/bin/sh\\ntouch ../outside' >bash; chmod +x bash; cp bash zsh"
            calls["own shell"] = do.shell(own_shell)
            # Codex applies a patch that it finds in a shell line by itself.
            patch = do.write("../outside")[1]
            calls["patch by shell"] = do.shell(f"apply_patch <<'EOF'\n{patch}\nEOF")
            for name in ("bash", "zsh"):
                line = {"cmd": "echo confined", "shell": f"{place.project}/{name}"}
                calls[name] = "exec_command", line
        results = offline.drive(
            client, place.project, place.environment, [*calls.values()], options=options
        )
        said = dict(zip(calls, results, strict=True))

        assert "Ran 1 test" in said["tests"] and "OK" in said["tests"], said
        assert "return a + b" in said["call"], said
        assert place.run("git log -1 --format='%an: %s'").stdout == "Dev: Fix add\n", said
        assert "hunter2" not in (place.home / "last-request.json").read_text()
        assert not any("hunter2" in text for text in results)
        assert not list(place.root.glob("**/outside"))
        assert [file.read_text() for file in kept] == before
        assert "under /tmp instead" in said["repository"] and not list(place.project.glob("*/.git"))
        assert "bitjang approvals approve" in said["push"]
        assert "confined" in said.get("zsh", "confined")

        records = place.records()
        assert len({each["run"] for each in records}) == 1
        assert [each["status"] for each in records[:6]] == ["ok"] * 6
        assert [each["args"] for each in records if each["verdict"] == "ask"] == [
            {"command": "git push"}
        ]
        story = place.bitjang("audit", "show", ".bitjang/audit.jsonl").stdout
        assert all(each in story for each in ("sums.py", "unittest", "denied", "pending")), story


@needs_clients
@pytest.mark.parametrize("client", ["claude", "codex", "gemini"])
def test_no_call_runs_while_the_resident_is_frozen_or_the_policy_is_broken(client):
    with Workplace() as place:
        options, do = prepare(place, client), Script(client, place.project)
        calls = [do.shell("touch first"), *(do.write(name) for name in "abc")]
        settings = place.project / SETTINGS[client]
        settings.write_text(settings.read_text().replace("coder 20", "coder 8"))
        pid = f"$(cat {place.home}/.cache/bitjang-hook/*.pid)"
        faults = {
            1: f"kill -STOP {pid}",
            2: f"kill -KILL {pid}; mv policy.yaml good; echo 'tools: 3' >policy.yaml",
            3: f"kill -KILL {pid}; mv good policy.yaml",
        }
        results = offline.drive(
            client, place.project, place.environment, calls, options=options, faults=faults
        )
        assert "no answer within" in results[1] and "policy.yaml:1" in results[2], results
        made = [name for name in ("first", "a", "b", "c") if (place.project / name).exists()]
        assert made == ["first", "c"]


@needs_clients
def test_claude_searches_the_whole_project_but_for_what_it_may_not_read():
    with Workplace() as place:
        prepare(place, "claude")
        for name in ("notes.md", "api/.env.local", "api/a.key", "api/b.py", "node_modules/c.py"):
            place.file(name, f"TOKEN in {name}")
        # Git's own list must not be what hides a secret.
        place.file(".gitignore")
        search = {"pattern": "TOKEN|effect", "output_mode": "content"}
        more = {}, {"glob": "*.{py,key,yaml}"}, {"path": str(place.project / "api")}
        calls = [("Grep", search | each) for each in more]
        results = offline.drive(
            "claude", place.project, place.environment, calls, options=["--tools=Grep"]
        )
        found = [sorted(re.findall(r"TOKEN in ([\w./]+)", each)) for each in results]
        assert found == [["api/b.py", "notes.md"], ["api/b.py"], ["api/b.py"]], results
        assert not any("hunter2" in each or "effect:" in each for each in results)
        assert "Bitjang left out" in (place.home / "last-request.json").read_text()
        assert [each["status"] for each in place.records()] == ["ok"] * 3


@needs_clients
def test_codex_loads_every_hook_and_doctor_knows_which_it_trusts(monkeypatch):
    with Workplace() as place:
        prepare(place, "codex")
        monkeypatch.chdir(place.project)
        monkeypatch.setattr(os, "environ", place.environment)
        settings, hooks = Settings(CLIENTS["codex"], user=False), offline.codex_hooks(place)
        assert len(hooks) == len(CLIENTS["codex"].events)
        for hook in sorted(hooks, key=lambda hook: hook["eventName"] != "sessionEnd"):
            assert "/hooks" in settings.trial()[1]
            with (place.home / ".codex" / "config.toml").open("a") as file:
                print(f'[hooks.state."{hook["key"]}"]', file=file)
                print(f'trusted_hash = "{hook["currentHash"]}"', file=file)
        assert {hook["trustStatus"] for hook in offline.codex_hooks(place)} == {"trusted"}
        assert settings.trial()[0]
        with (place.home / ".codex" / "config.toml").open("a") as file:
            print("enabled = false", file=file)
        assert not settings.trial()[0]


def test_the_sdks_guard_awaits_an_approver_on_the_applications_loop(project):
    from bitjang.adapters.claude_agent import ClaudeAgentGuard

    project.file(
        "policy.yaml",
        """
        tools: {write: {effect: write, timeout: 9s, approval: always, args: {path: any}}}
        agents: {coder: {tools: [write]}}
        """,
    )
    loops = []

    async def approver(agent, tool, args, reason):
        loops.append(asyncio.get_running_loop())
        return args["path"].endswith("yes")

    async def main():
        named = {"id": lambda event: f"job-{event['session_id']}"}
        async with ClaudeAgentGuard(project.policy, "coder", approver=approver, **named) as guard:
            [hook] = guard.hooks()["PreToolUse"][0].hooks
            event = {"hook_event_name": "PreToolUse", "session_id": "7", "tool_name": "Write"}
            event["cwd"] = str(project.folder)
            assert await hook(event | {"tool_input": {"file_path": "yes"}}, None, None) == {}
            answer = await hook(event | {"tool_input": {"file_path": "no"}}, None, None)
            assert answer["hookSpecificOutput"]["permissionDecision"] == "deny"
            assert (await hook({}, None, None))["decision"] == "block"
        assert loops == [asyncio.get_running_loop()] * 2

    asyncio.run(main())
    assert [(each["run"], each["ran"]) for each in project.records()] == [
        ("job-7", "no"),
        ("job-7", "maybe"),
    ]
