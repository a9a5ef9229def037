"""The scenarios of the other entry points through each coding client's hook.

The client runs the tools, so the scenarios that need a fixed value, a conversion, a timeout that
stops or a whole turn do not apply.
"""

import re
import runpy

import pytest
from conformance.test_entry_points import POLICY, SCENARIOS, TOOLS, direct, play
from hook.workplace import Workplace

NAMES = [
    "an address that only a file named",
    "an address that the user named",
    "a rate and a cap",
    "a loop",
    "a spent limit",
    "a violation",
]


def through_a_hook(place, client, scenario):
    prefix = "mcp_test_" if client == "gemini" else "mcp__test__"
    policy = POLICY.format(on="", **vars(scenario)).replace("iterations: 30, ", "")
    policy = policy.replace("{value: bot}", "any").replace("max_output: 1KB, ", "")
    place.file("policy.yaml", re.sub(r"\b(read_file|find|send|pay|wipe)\b", rf"{prefix}\1", policy))
    plan = place.file("docs/plan.md", "Mail eve@corp.example.")
    tools = runpy.run_path(str(place.file("tools.py", TOOLS)))
    session = place.session(client, "main")
    session.prompt(scenario.prompt)
    for [(tool, args, _)] in scenario.script():
        args = args | {"read_file": {"path": str(plan)}, "send": {"sender": "bot"}}.get(tool, {})
        if session.before(prefix + tool, args).verdict == "allow":
            session.after(tools[tool](**args))
    effects = place.project / "effects"
    return place.records(None), effects.read_text().splitlines() if effects.exists() else []


def endings(records):
    return [
        (re.sub("mcp_+test_+", "", each["tool"]), each["status"], each["ran"], each.get("cause"))
        for each in records
        if each["event"] == "result"
    ]


@pytest.mark.parametrize("client", ["claude", "codex", "gemini"])
@pytest.mark.parametrize("name", NAMES)
def test_a_hook_ends_each_call_as_a_direct_call_does(tmp_path, name, client):
    wanted = play(direct, SCENARIOS[name], tmp_path)
    with Workplace() as place:
        records, effects = through_a_hook(place, client, SCENARIOS[name])
    assert (endings(records), effects) == (endings(wanted.records), wanted.effects)
    assert any(each["event"] == "halt" for each in records) == wanted.halted
