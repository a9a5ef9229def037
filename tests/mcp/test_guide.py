"""The guide's command, policy, configuration and code work as written."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from support.mcp import connect, status_of

from bitjang._policyfile import load

GUIDE = (Path(__file__).parents[2] / "docs/mcp.md").read_text()


def test_the_guide(tmp_path, monkeypatch, capsys):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)
    assert [language for language, _ in blocks] == ["sh", "yaml", "json", "python"]
    command, policy, configuration, code = (text for _, text in blocks)
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path(sys.executable).parent), os.defpath]))
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "-q", "repo"], check=True)
    Path("repo/notes.md").write_text("")

    subprocess.run(command, shell=True, check=True)
    assert load("policy.yaml").tools["git_add"].pin
    Path("policy.yaml").write_text(policy)

    entry = json.loads(configuration.replace("/path/to", str(tmp_path)))["mcpServers"]["bitjang"]
    with connect([entry["command"], *entry["args"]]) as client:
        assert [tool.name for tool in client.list_tools().tools] == ["git_status", "git_add"]
        added = client.call_tool("git_add", {"repo_path": ".", "files": ["notes.md"]})
        assert status_of(added) == ("ok", "yes")

    exec(code, {})
    assert "new file:   notes.md" in capsys.readouterr().out
