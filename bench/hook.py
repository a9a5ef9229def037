"""What the hook adds to a coding agent's calls, beside a trivial Python hook, in one run.

Each command is started through `sh -c`, as the clients do, under the draft of `init --coding`. The
trivial hook parses its event and prints an answer. It runs with `-S`, so that no installed package
slows its start. A sandboxed line is its two hooks and its stand-in, less the time that the same
line takes in a plain shell. The contestants take turns.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from time import perf_counter, sleep

from bitjang._hook.clients import CLIENTS
from bitjang._hook.draft import draft
from bitjang._hook.settings import hook_command

ROUNDS = 60
TRIVIAL = "import json, sys; json.load(sys.stdin); print(json.dumps({}))"
GOALS = {
    "before a read": 1.5,
    "after a read": 1.5,
    "before a write": 1.5,
    "after a write": 1.5,
    "a sandboxed line, added": 4.0,
}


class Client:
    def __init__(self, home: Path) -> None:
        self.project = home / "project"
        self.project.mkdir()
        self.environment = {"HOME": str(home), "PATH": os.defpath}
        self.run("git init -q")
        (self.project / "policy.yaml").write_text(draft(str(self.project)))
        self.hook = hook_command(CLIENTS["claude"], str(self.project / "policy.yaml"), "coder")

    def run(self, command: str, text: str = "") -> tuple[float, str]:
        options = {"cwd": self.project, "env": self.environment, "input": text, "text": True}
        start = perf_counter()
        done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, check=True, **options)
        return perf_counter() - start, done.stdout

    def send(self, command: str, name: str, **fields: object) -> tuple[float, dict]:
        event = {"hook_event_name": name, "session_id": "bench", "cwd": str(self.project), **fields}
        seconds, output = self.run(command, json.dumps(event))
        answer = json.loads(output).get("hookSpecificOutput", {})
        assert answer.get("permissionDecision", "allow") == "allow", answer
        return seconds, answer

    def round(self, number: int) -> dict[str, float]:
        times, result = {}, {"tool_response": "x" * 2_000}
        for kind, more in (("read", {}), ("write", {"content": "x" * 2_000})):
            given = {"file_path": f"src/{number}.py", **more}
            call = {
                "tool_name": kind.title(),
                "tool_input": given,
                "tool_use_id": f"{kind}{number}",
            }
            times[f"before a {kind}"], _ = self.send(self.hook, "PreToolUse", **call)
            times[f"after a {kind}"], _ = self.send(self.hook, "PostToolUse", **call, **result)
        trivial = shlex.join([sys.executable, "-S", "-c", TRIVIAL])
        times["a trivial hook"], _ = self.send(trivial, "PreToolUse", **call)

        line = f"echo {number} | cat"
        call = {"tool_name": "Bash", "tool_input": {"command": line}, "tool_use_id": f"sh{number}"}
        before, answer = self.send(self.hook, "PreToolUse", **call)
        call["tool_input"] = answer["updatedInput"]
        sandboxed, output = self.run(answer["updatedInput"]["command"])
        after, _ = self.send(self.hook, "PostToolUse", **call, tool_response=output)
        plain, expected = self.run(line)
        assert output == expected
        times["a sandboxed line, added"] = before + sandboxed + after - plain
        return times


def main() -> None:
    samples = defaultdict(list)
    with tempfile.TemporaryDirectory() as home:
        client = Client(Path(home).resolve())
        try:
            first = client.round(0)
            for number in range(1, ROUNDS + 1):
                for name, seconds in client.round(number).items():
                    samples[name].append(seconds)
            client.send(client.hook, "SessionEnd")
        finally:
            # The resident process ends once it finds that its socket is gone.
            shutil.rmtree(f"{home}/.cache", ignore_errors=True)
            sleep(2)
    base = statistics.median(samples["a trivial hook"])
    print(f"{'a trivial hook':26} {base * 1e3:7.1f} ms")
    for name, goal in GOALS.items():
        median = statistics.median(samples[name])
        verdict = "met" if median <= goal * base else "MISSED"
        print(f"{name:26} {median * 1e3:7.1f} ms  {median / base:5.2f}x  goal {goal}x: {verdict}")
    print(f"The first event, which starts the resident process: {first['before a read']:.2f} s")
    print(f"The first line, which starts the sandbox: {first['a sandboxed line, added']:.2f} s")


if __name__ == "__main__":
    main()
