"""An application whose tools leave a line in a file, so that any process can count what ran."""

import json
from pathlib import Path

from click.testing import CliRunner

from bitjang import Guard
from bitjang._audit import read
from bitjang._cli import main
from bitjang._db import is_postgres


class App:
    def __init__(self, folder, store, *, note=None, limits=None):
        self.effects = Path(folder, "effects.txt")
        self.effects.touch()
        self.store = store
        self.audit = store if is_postgres(store) else str(Path(folder, "logs", "audit.jsonl"))
        self.file = str(Path(folder, "policy.yaml"))
        entry = {"function": "not_here:tool", "timeout": "30s", "args": {"text": "any"}}
        self.policy = {
            "store": store,
            "audit": self.audit,
            "tools": {
                "look": {**entry, "effect": "read"},
                "note": {**entry, "effect": "write", **(note or {})},
            },
            "agents": {
                "clerk": {
                    "tools": ["look", "note"],
                    "delegates": ["helper"],
                    "limits": limits or {"calls": "none"},
                },
                "helper": {"tools": ["look"], "limits": {"calls": "none"}},
            },
        }
        self.save()
        # Imports everything here, so that each forked process need not.
        with self.guard() as guard:
            guard.start("clerk")

    def save(self):
        Path(self.file).write_text(json.dumps(self.policy))

    def guard(self):
        def look(text: str) -> str:
            return text

        def note(text: str) -> str:
            with self.effects.open("a") as effects:
                effects.write(f"{text}\n")
            return "noted"

        return Guard(self.file, [look, note])

    def notes(self):
        return self.effects.read_text().splitlines()

    def records(self, event):
        return [record for record in read([self.audit]) if record["event"] == event]

    def cli(self, command, *words):
        return CliRunner().invoke(main, [*command.split(), self.file, *words])
