"""At every entry point, one amount has one approval, and is paid once as it was approved."""

import runpy

import pytest
from support import mcp
from support.frameworks import FRAMEWORKS, Script

from bitjang import Guard

TOOLS = """
    from decimal import Decimal
    from pathlib import Path

    def refund(amount: Decimal) -> str:
        with open(Path(__file__).with_name("paid"), "a") as file:
            print(amount, file=file)
        return "done"
"""
POLICY = """
    version: 1
    tools:
      refund: {%seffect: write, timeout: 20s, approval: always, args: {amount: any}}
    agents:
      main: {tools: [refund]}
"""


def amounts(project):
    """What the model sends. A person approves the one request that the first two make."""
    yield from ("400.0", "400.00")
    with Guard(project.policy, {"refund": lambda amount: None}) as guard:
        [request] = guard.approvals.list()
        guard.approvals.approve(request.id, by="kim")
    yield from ("4E+2", "400")


def assert_paid_once(project):
    statuses = [record["status"] for record in project.records()]
    assert statuses == ["pending", "pending", "ok", "pending"]
    assert (project.folder / "paid").read_text() == "400.0\n"


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_under_a_framework(project, name):
    framework = FRAMEWORKS[name]
    refund = runpy.run_path(str(project.file("tools.py", TOOLS)))["refund"]
    project.file("policy.yaml", POLICY % "")
    script = Script()
    script.turns = (
        [("refund", {"amount": each}, f"c{n}")] for n, each in enumerate(amounts(project))
    )
    with framework.guard(project.policy, "main") as guard:
        framework.run(guard, [refund], script, "Refund it.")
    assert_paid_once(project)


def test_through_the_proxy(project):
    project.file("tools.py", TOOLS)
    servers = f"    servers: {{test: {{command: {mcp.server_command('tools.py')}}}}}\n"
    project.file("policy.yaml", POLICY % "server: test, " + servers)
    with mcp.proxy(project.policy, "main", "test") as client:
        for amount in amounts(project):
            client.call_tool("refund", {"amount": amount})
    assert_paid_once(project)
