"""How many real shell lines the `command` rule passes. The lines are judged, and never run.

    python bench/shell_lines.py FOLDER [--lines 1000] [--show]

FOLDER holds trajectories of mini-swe-agent (*.traj.json) or SWE-agent (*.traj), at any depth.
"""

import argparse
import json
import random
import re
import sys
from collections import Counter
from pathlib import Path

from bitjang._base.rule import Context, Protected, Violation
from bitjang._rules.command import CommandRule

# What a careful developer would list for a Python project, inside a sandbox.
PROGRAMS = """
    awk basename cat cd chmod cmp cp cut date diff dirname du echo env false file find grep head ls
    make mkdir mv nl od patch printf pwd pytest python python3 read realpath rg rm rmdir sed set
    sleep sort stat tail tee timeout touch tr tree true uniq wc which xargs
"""
GIT = "add apply blame branch checkout commit diff grep log ls-files restore rm show stash status"
RULE = CommandRule(
    allow=[
        *PROGRAMS.split(),
        *(f"git {word}" for word in GIT.split()),
        *("pip list", "pip show", "pip freeze"),
    ],
    ask=["git push", "pip install"],
    otherwise="ask",
    syntax=["redirects", "assignments", "control"],
)
FENCED = re.compile(r"```(?:bash|mswea_bash_command)\s*\n(.*?)\n```", re.DOTALL)


def lines_in(path):
    data = json.loads(path.read_bytes())
    if isinstance(data, dict) and "trajectory" in data:
        yield from (step["action"].strip() for step in data["trajectory"])
        return
    for message in data["messages"] if isinstance(data, dict) else data:
        if message.get("role") != "assistant":
            continue
        if actions := message.get("extra", {}).get("actions"):
            yield from (action["command"] for action in actions)
        # The agent runs nothing from a message with several blocks.
        elif len(blocks := FENCED.findall(str(message.get("content")))) == 1:
            yield blocks[0].strip()


def judge(line):
    context = Context("write", {}, Protected(), str, bool, "/")
    try:
        RULE.check(line, context)
    except Violation as error:
        return "refused", error.message
    return ("asks", context.questions[0]) if context.questions else ("passes", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--lines", type=int, help="judge a random sample of this size")
    parser.add_argument("--show", action="store_true", help="say why each line did not pass")
    options = parser.parse_args()
    files = sorted([*options.folder.rglob("*.traj.json"), *options.folder.rglob("*.traj")])
    lines = [line for path in files for line in lines_in(path)]
    if not lines:
        sys.exit(f"{options.folder} holds no trajectory with a shell line")
    print(
        f"{len(lines):,} lines in {len(files):,} trajectories; {len(RULE.allow)} allowed prefixes"
    )
    lines = random.Random(0).sample(lines, min(options.lines or len(lines), len(lines)))
    counts = Counter()
    for verdict, why in map(judge, lines):
        counts[verdict] += 1
        if why and options.show:
            print(f"  {verdict}: {why}")
    for verdict in ("passes", "asks", "refused"):
        print(f"{verdict:8}{counts[verdict]:7,}  {counts[verdict] / len(lines):.1%}")


if __name__ == "__main__":
    main()
