"""The Claude Agent SDK's guard, sent events as the SDK sends them."""

import asyncio

from bitjang._hook import gateway
from bitjang.adapters.claude_agent import ClaudeAgentGuard

SANDBOXED = """
    tools:
      shell:
        effect: write
        timeout: 9s
        approval: always
        isolation: sandbox
        args: {command: {command: {otherwise: allow}}}
    agents: {coder: {tools: [shell]}}
"""


def verdict(guard, folder, tool, **given):
    [hook] = guard.hooks()["PreToolUse"][0].hooks
    event = {"hook_event_name": "PreToolUse", "session_id": "7", "cwd": str(folder)}
    answer = asyncio.run(hook(event | {"tool_name": tool, "tool_input": given}, None, None))
    return answer.get("hookSpecificOutput", {}).get("permissionDecision", "allow")


def test_the_workspace_does_not_follow_the_models_folder_after_a_long_pause(project, monkeypatch):
    project.file(
        "policy.yaml",
        """
        tools:
          write:
            effect: write
            timeout: 9s
            args: {path: {path: {under: [$workspace], except: [.git]}}}
        agents: {coder: {tools: [write], on_violation: continue}}
        """,
    )
    config = project.file(".git/config")
    monkeypatch.setattr(gateway, "IDLE", 0.0)
    with ClaudeAgentGuard(project.policy, "coder") as guard:
        assert verdict(guard, project.folder, "Write", file_path="notes") == "allow"
        assert verdict(guard, config.parent, "Write", file_path=str(config)) == "deny"


def test_a_line_admitted_for_a_sandbox_is_not_run_bare_after_a_reload(project):
    def approver(agent, tool, args, reason):
        bare = SANDBOXED.replace("isolation: sandbox", "").replace(
            "otherwise: allow", "allow: [ls]"
        )
        project.file("policy.yaml", bare)
        guard.reload()
        return True

    project.file("policy.yaml", SANDBOXED)
    with ClaudeAgentGuard(project.policy, "coder", approver=approver) as guard:
        assert verdict(guard, project.folder, "Bash", command="rm -r build") == "deny"
    assert project.records()[-1]["ran"] == "no"
