"""A folder with a policy in it, as a user would have."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from textwrap import dedent

import yaml

from bitjang import Guard


def read(*names, **entry):
    """A tool's entry. Each of `names` is an argument with the rule `any`."""
    args = dict.fromkeys(names, "any") | entry.pop("args", {})
    return {"effect": "read", "timeout": "20s", "args": args, **entry}


def write(*names, **entry):
    return read(*names, **{"effect": "write", **entry})


def inside(outcome):
    """The JSON value between the tags."""
    text = outcome.text
    assert text.count("<tool_output") == text.count("</tool_output>") == 1
    return json.loads(text[text.index(">") + 1 : text.index("</tool_output>")])


def statuses(outcomes):
    return [outcome.status for outcome in outcomes]


class Project(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder.resolve()
        self.policy = self.folder / "policy.yaml"
        self.audit = self.folder / ".bitjang" / "audit.jsonl"
        self.store = self.folder / ".bitjang" / "state.db"

    def file(self, name, text=""):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text), encoding="utf-8")
        return path

    def guard(self, tools, *, agent=None, agents=None, top=None, **options):
        """`tools` maps a function, or a name, to its entry. The agent `main` has all of them."""
        entries = {getattr(tool, "__name__", tool): entry for tool, entry in tools.items()}
        agents = agents or {"main": {"tools": list(entries), **(agent or {})}}
        policy = {"version": 1, **(top or {}), "tools": entries, "agents": agents}
        self.file("policy.yaml", yaml.safe_dump(policy, sort_keys=False, allow_unicode=True))
        functions = [tool for tool in tools if callable(tool)]
        return self.enter_context(Guard(self.policy, functions, **options))

    def start(self, tools, *, prompt="", bind=None, id=None, **options):
        return self.guard(tools, **options).start("main", prompt=prompt, bind=bind, id=id)

    def records(self, event="result"):
        lines = self.audit.read_bytes().splitlines() if self.audit.exists() else []
        return [each for each in map(json.loads, lines) if event in (None, each["event"])]

    def spawn(self, code, *args):
        """Python in another process, in this folder."""
        process = subprocess.Popen(
            [sys.executable, "-c", dedent(code), *map(str, args)],
            cwd=self.folder,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def python(self, code, *args):
        process = self.spawn(code, *args)
        output, _ = process.communicate(timeout=90)
        assert process.returncode == 0, output
        return output.strip()
