"""A throwaway home and project, and events shaped like those that the clients send."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import suppress
from itertools import count
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

from support.processes import eventually, table

from bitjang._hook.clients import CLIENTS
from bitjang._hook.settings import hook_command

EVENTS = {
    "claude": ("UserPromptSubmit", "PreToolUse", "PostToolUse"),
    "codex": ("UserPromptSubmit", "PreToolUse", "PostToolUse"),
    "gemini": ("BeforeAgent", "BeforeTool", "AfterTool"),
}


def shell(client, line):
    return "run_shell_command" if client == "gemini" else "Bash", {"command": line}


def read(client, path):
    if client == "codex":
        return "view_image", {"path": path}
    return {"claude": "Read", "gemini": "read_file"}[client], {"file_path": path}


def write(client, path, text="new"):
    if client == "codex":
        patch = f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch"
        return "apply_patch", {"command": patch}
    tool = {"claude": "Write", "gemini": "write_file"}[client]
    return tool, {"file_path": path, "content": text}


class Workplace:
    def __init__(self):
        # A socket's path must be short, and pytest's folders are not.
        self.root = Path(tempfile.mkdtemp(prefix="hook-")).resolve()
        self.project, self.home = self.root / "project", self.root / "home"
        for folder in (self.project, self.home, self.root / "tmp"):
            folder.mkdir()
        self.policy = self.project / "policy.yaml"
        self.environment = {
            "HOME": str(self.home),
            "TMPDIR": str(self.root / "tmp"),
            "PATH": os.pathsep.join(["/usr/bin", "/bin", os.path.dirname(shutil.which("node"))]),
            "SHELL": "/bin/bash",
            "USER": "dev",
            "ANTHROPIC_API_KEY": "dummy",
            "ANTHROPIC_BASE_URL": "http://127.0.0.1:9",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # A resident process ends once its socket is gone.
        running = self.residents()
        shutil.rmtree(self.home / ".cache", ignore_errors=True)
        for pid in running:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
                os.kill(pid, signal.SIGTERM)
        eventually(lambda: not self.residents())
        shutil.rmtree(self.root)

    def residents(self):
        mark = f"bitjang._hook.resident {self.root}/"
        return [pid for pid, (_, line) in table().items() if mark in line]

    def file(self, name, text=""):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text))
        return path

    def run(self, command, **options):
        options = {"cwd": self.project, "env": self.environment, "input": "", **options}
        is_line = isinstance(command, str)
        return subprocess.run(command, shell=is_line, capture_output=True, text=True, **options)

    def bitjang(self, *words, **options):
        loopback = 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"'
        offline = ["unshare", "--map-root-user", "--net", "sh", "-c", loopback, "sh"]
        return self.run([*offline, sys.executable, "-m", "bitjang", *words], **options)

    def make_repository(self):
        (self.home / ".gitconfig").write_text("[user]\nname = Dev\nemail = dev@corp.example\n")
        self.file(".gitignore", ".env\n.bitjang\n__pycache__\n")
        self.file(".env", "TOKEN=hunter2hunter2\n")
        assert self.run("git init -q && git add . && git commit -qm Start").returncode == 0

    def draft(self, **variables):
        code = "from bitjang._hook.draft import draft; print(draft('.'), end='')"
        done = self.run([sys.executable, "-c", code], env=self.environment | variables)
        assert done.returncode == 0, done.stderr
        self.policy.write_text(done.stdout)
        return done.stdout

    def records(self, event="result", run=None):
        lines = (self.project / ".bitjang" / "audit.jsonl").read_bytes().splitlines()
        found = (each for each in map(json.loads, lines) if event in (None, each["event"]))
        return [each for each in found if run in (None, each.get("run"))]

    def session(self, client, agent="coder", **variables):
        return ClientSession(self, client, agent, self.environment | variables)


class Answer(NamedTuple):
    """What a client makes of a hook's output."""

    verdict: str
    reason: str
    rewritten: dict | None
    whole: dict


class ClientSession:
    def __init__(self, workplace, client, agent, environment):
        self.workplace, self.client, self.environment = workplace, client, environment
        self.command = hook_command(CLIENTS[client], str(workplace.policy), agent)
        self.id, self._numbers = str(uuid.uuid4()), count()
        self.run = f"{client}-{self.id}"
        self.transcript = workplace.home / f"{self.id}.jsonl"
        self.transcript.write_text('{"type":"session_meta","payload":{"cli_version":"0.177.3"}}\n')

    def send(self, name, **fields):
        event = {"session_id": self.id, "transcript_path": str(self.transcript)}
        event |= {"cwd": str(self.workplace.project), "hook_event_name": name, **fields}
        return self.send_text(json.dumps(event))

    def send_text(self, text):
        done = self.workplace.run(self.command, input=text, env=self.environment)
        if done.returncode:
            # Any other code, or no text, would let some client run the tool.
            assert (done.returncode, done.stdout) == (2, "") and done.stderr
            return Answer("deny", done.stderr, None, {})
        whole = json.loads(done.stdout)
        own = whole.get("hookSpecificOutput", {})
        if self.client == "gemini":
            verdict, rewritten = whole.get("decision", "allow"), own.get("tool_input")
            return Answer(verdict, whole.get("reason", ""), rewritten, whole)
        verdict, reason = (
            own.get("permissionDecision", "allow"),
            own.get("permissionDecisionReason"),
        )
        return Answer(verdict, reason or "", own.get("updatedInput"), whole)

    def prompt(self, text, **fields):
        return self.send(EVENTS[self.client][0], prompt=text, **fields)

    def before(self, tool, given, **fields):
        self.last = {"tool_name": tool, "tool_input": given, **fields}
        if self.client != "gemini":
            self.last.setdefault("tool_use_id", f"call_{next(self._numbers)}")
        return self.send(EVENTS[self.client][1], **self.last)

    def after(self, result="done", call=None):
        response = {"llmContent": result} if self.client == "gemini" else result
        return self.send(EVENTS[self.client][2], **(call or self.last), tool_response=response)

    def call(self, tool, given, **fields):
        """Both events of a call whose tool does nothing."""
        answer = self.before(tool, given, **fields)
        if answer.verdict == "allow":
            self.after()
        return answer

    def line(self, text, **fields):
        """Runs a sandboxed line as the client would."""
        answer = self.before(*shell(self.client, text), **fields)
        assert answer.verdict == "allow" and answer.rewritten, answer
        done = self.workplace.run(answer.rewritten["command"], env=self.environment)
        self.after(done.stdout, self.last | {"tool_input": answer.rewritten})
        return done

    def results(self):
        return self.workplace.records("result", self.run)
