"""The draft for every project, kept outside them and installed with --user."""

import pytest
from hook.workplace import Workplace, read, shell, write

from bitjang._hook.draft import draft


@pytest.mark.parametrize("client", ["claude", "codex", "gemini"])
def test_it_guards_each_project_in_which_a_client_starts(client):
    with Workplace() as place:
        place.policy = place.home / "policy.yaml"
        place.policy.write_text(draft(None))
        words = "hook", "install", str(place.policy), "coder", "--client", client, "--user"
        assert place.bitjang(*words).returncode == 0
        place.make_repository()
        place.file(".env.local", "TOKEN=hunter2")
        place.file(".pre-commit-config.yaml")
        session = place.session(client)
        assert session.call(*read(client, "pyproject.toml")).verdict == "allow"
        assert session.call(*write(client, "src/a.py")).verdict == "allow"
        assert session.before(*read(client, "api/.env.local")).verdict == "deny"
        for path in (".mcp.json", ".git/config", ".husky/pre-commit", "a/HEAD", "../home/x"):
            assert session.before(*write(client, path)).verdict == "deny", path
        assert "approve" in session.before(*shell(client, "npm publish")).reason
        assert session.line("touch a && git add -A && git commit -qm More").returncode == 0
        refused = [
            *("cat .env", "cat .env.local", "git init -q sub", "git config core.pager x"),
            *("touch .mcp.json", "touch lefthook.yml", "touch .pre-commit-config.yaml"),
            *("mkdir -p .claude/x", f"cat {place.policy}"),
        ]
        passing = "; ".join(f"{line} >/dev/null 2>&1 && echo {line}" for line in refused)
        assert session.line(passing).stdout == ""
        first, place.project = place.project, place.root / "second"
        place.file("b")
        other = place.session(client)
        assert other.line(f"rm b && test ! -e {first}/a").returncode == 0
        assert other.before(*write(client, f"{first}/a")).verdict == "deny"
