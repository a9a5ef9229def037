"""From an editor's configuration, through `init` and the entry that it prints, to real servers."""

import json
import shutil
import subprocess
import sys

from support.mcp import connect, node_server, status_of, text_of


def without_network():
    """The words that start a command in an empty network namespace, where the kernel allows one."""
    words = ["unshare", "--map-root-user", "--net"]
    works = shutil.which("unshare") and subprocess.run([*words, "true"]).returncode == 0
    return words if works else []


def test_three_real_servers_work_under_an_unedited_draft(tmp_path):
    commands = {
        "git": [sys.executable, "-m", "mcp_server_git"],
        "files": node_server("server-filesystem", "${workspaceFolder}"),
        "everything": node_server("server-everything"),
        "dead": ["false"],
    }
    servers = {name: {"command": words[0], "args": words[1:]} for name, words in commands.items()}
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / ".env").write_text("KEY=1")
    (tmp_path / ".vscode").mkdir()
    (tmp_path / ".vscode/mcp.json").write_text(f'// Mine.\n{{"servers": {json.dumps(servers)},}}')
    offline = without_network()
    init = [*offline, sys.executable, "-m", "bitjang", "init", ".vscode/mcp.json"]
    ran = subprocess.run(init, cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, "Left out dead: " in ran.stderr) == (0, True), ran
    assert "Left out simulate-research-query: it runs only as a task" in ran.stderr
    advice, _, entries = ran.stdout.partition(" with this one entry:\n")
    assert advice.endswith("replace git, files, everything")
    [entry] = json.loads(f"{{{entries}}}").values()

    with connect([*offline, entry["command"], *entry["args"]]) as client:

        def status(tool, **args):
            return status_of(client.call_tool(tool, args))[0]

        assert status("write_file", path="a.txt", content="안녕") == "ok"
        assert status("git_add", repo_path=".", files=["a.txt"]) == "ok"
        assert "new file:   a.txt" in text_of(client.call_tool("git_status", {"repo_path": "."}))
        assert "3" in text_of(client.call_tool("get-sum", {"a": 1, "b": 2}))
        assert status("read_text_file", path=".env") == "denied"
        assert status("write_file", path=".git/hooks/pre-commit", content="") == "denied"
        assert status("gzip-file-as-resource", data="http://127.0.0.1:9/?k=1") == "pending"
