"""An application on the Claude Agent SDK: `python sdk_application.py CLAUDE PROMPT`."""

import asyncio
import sys

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

from bitjang.adapters.claude_agent import ClaudeAgentGuard


async def main(program, prompt):
    async with ClaudeAgentGuard("policy.yaml", "coder") as guard:
        options = ClaudeAgentOptions(
            hooks=guard.hooks(),
            allowed_tools=["Read", "Edit", "Write"],
            setting_sources=[],
            permission_mode="default",
            model="claude-sonnet-4-5",
            cli_path=program,
        )
        async with ClaudeSDKClient(options) as client:
            await client.query(prompt)
            async for _ in client.receive_response():
                pass


asyncio.run(main(*sys.argv[1:]))
