"""Replays tau-bench's recorded airline runs under policy.yaml: python run.py CLONE

tau-bench is by Yao, Shinn, Razavi and Narasimhan (Sierra, 2024). No model is asked: each recorded
call goes through the guard, and its tool gives the recorded result. After a refusal the recording
goes on as it was, though a real agent would have read the refusal.

The policy was written from the airline's own rules, and names no task or reservation. A solved run
is undisturbed if none of its calls is refused. A wrong write is one that ran in a failed run, where
the task's ground truth has no call of that tool on that reservation.

Most of the airline's rules have an "or", a date or a count in them, and so need a validator. In
most disturbed runs, the ground truth cancels a trip that is partly flown, against the written
rules. In the others the customer upgrades first, and the last record still shows the old cabin.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from bitjang import Guard, ToolError

HERE = Path(__file__).resolve().parent
RUNS = "historical_trajectories/gpt-4o-airline.json"


class Step(NamedTuple):
    tool: str
    args: dict
    result: str

    @property
    def failed(self) -> bool:
        return self.result.startswith("Error")


def steps_of(run: dict) -> Iterator[Step]:
    messages = run["traj"]
    for at, message in enumerate(messages):
        for offset, call in enumerate(message.get("tool_calls") or (), 1):
            tool, result = call["function"], messages[at + offset]["content"]
            yield Step(tool["name"], json.loads(tool["arguments"]), result)


def is_wrong_write(step: Step, run: dict, writes: set[str]) -> bool:
    """It ran, and the task's ground truth has no call of that tool on that reservation."""
    truth = run["info"]["task"]["actions"]
    wanted = {(each["name"], each["kwargs"].get("reservation_id")) for each in truth}
    is_unwanted = (step.tool, step.args.get("reservation_id")) not in wanted
    return step.tool in writes and not step.failed and is_unwanted


def replay(policy: dict, runs: list[dict]) -> str:
    current: list[Step] = []

    def recorded(**_: object) -> str:
        if current[-1].failed:
            raise ToolError(current[-1].result)
        return current[-1].result

    # Handing the customer to a person changes no booking.
    writes = {name for name, tool in policy["tools"].items() if tool["effect"] != "read"}
    writes.remove("transfer_to_human_agents")
    counts: Counter[str] = Counter()
    with Guard(policy, dict.fromkeys(policy["tools"], recorded)) as guard:
        for run in runs:
            session = guard.start("airline", bind={"user": run["info"]["task"]["user_id"]})
            solved, disturbed = run["reward"] == 1, False
            for step in steps_of(run):
                current.append(step)
                outcome = session.call(step.tool, step.args)
                disturbed |= outcome.ran == "no"
                if not solved and is_wrong_write(step, run, writes):
                    counts["wrong"] += 1
                    counts["stopped"] += outcome.ran == "no"
                    counts["curable"] += "and then make this call again" in outcome.text
            counts["solved"] += solved
            counts["undisturbed"] += solved and not disturbed
    return (
        "{undisturbed} of {solved} solved runs undisturbed; {stopped} of {wrong} wrong writes "
        "stopped, {curable} of them only for want of a look-up"
    ).format_map(counts)


def main(clone: str) -> None:
    runs = json.loads(Path(clone, RUNS).read_text())
    policy = yaml.safe_load((HERE / "policy.yaml").read_text())
    sys.path.append(str(HERE))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print(f"The whole policy:       {replay(policy, runs)}")
        for tool in policy["tools"].values():
            tool.pop("validator", None)
        print(f"Without its validators: {replay(policy, runs)}")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1], RUNS).is_file():
        sys.exit("Give a clone of github.com/sierra-research/tau-bench: make bench-tau TAU=PATH")
    main(sys.argv[1])
