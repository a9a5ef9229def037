"""The decision and the run's state, each against a model too naive to share their mistakes."""

import itertools
import os
from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from support.project import read, write

from bitjang import Denied, Guard

SEGMENTS = ["app", "app-old", "out", "a.env", "a", "..", "."]
DOMAINS = ["corp.example", "xcorp.example", "corp.example.evil.example"]
VALUES = {
    "path": st.lists(st.sampled_from(SEGMENTS), min_size=1, max_size=3).map("/".join),
    "to": st.lists(st.sampled_from(DOMAINS).map("kim@{}".format), max_size=2),
    "n": st.integers(-2, 6) | st.sampled_from(["3", "many"]),
    "mode": st.sampled_from(["r", "w"]),
}


def act(path: str = "a", to: list[str] = (), n: int = 2, mode: str = "r"):
    pass


def test_the_decision_agrees_with_a_naive_model(project):
    folder = str(project.folder)
    project.file("app/a")
    os.symlink(f"{folder}/app-old", f"{folder}/app/out")
    seen = set()

    @settings(max_examples=150)
    @given(
        granted=st.sampled_from([True, True, True, False]),
        listed=st.sets(st.sampled_from(sorted(VALUES)), min_size=2),
        roots=st.lists(st.sampled_from(["app", "app-old"]), min_size=1, unique=True),
        domains=st.lists(st.sampled_from(DOMAINS), min_size=1, unique=True),
        ask_above=st.integers(1, 3),
        calls=st.lists(st.fixed_dictionaries({}, optional=VALUES), min_size=5, max_size=10),
    )
    def agree(granted, listed, roots, domains, ask_above, calls):
        roots = [f"{folder}/{root}" for root in roots]
        rules = {
            "path": {"path": {"under": roots, "except": ["*.env"]}},
            "to": {"email": {"domains": domains}},
            "n": {"number": {"min": 0, "max": 4, "ask_above": ask_above}},
            "mode": {"text": {"one_of": ["r"]}},
        }
        policy = {
            "version": 1,
            "store": str(project.store),
            "tools": {"act": read(args={name: rules[name] for name in sorted(listed)})},
            "agents": {"main": {"tools": ["act"] * granted}},
        }

        def naive(args):
            if not granted or set(args) - listed or args.get("n") == "many":
                return "deny"
            path = os.path.realpath(os.path.join(roots[0], args.get("path", "a")))
            n = int(args.get("n", 2))
            passes = {
                "path": any((path + "/").startswith(root + "/") for root in roots)
                and "a.env" not in path.split("/"),
                "to": all(to.split("@")[1] in domains for to in args.get("to", [])),
                "n": 0 <= n <= 4,
                "mode": args.get("mode", "r") == "r",
            }
            if not all(passes[name] for name in listed):
                return "deny"
            return "ask" if "n" in listed and n > ask_above else "allow"

        with Guard(policy, [act]) as guard:
            run = guard.start("main")
            for args in calls:
                seen.add(naive(args))
                assert run.check("act", args).verdict == naive(args), args

    agree()
    assert seen == {"allow", "ask", "deny"}


AGENTS = {
    "main": {"tools": ["send"], "delegates": ["reader", "worker"]},
    "reader": {"tools": ["page"], "returns": {"type": "boolean"}, "delegates": ["worker"]},
    "worker": {"tools": ["page", "send", "pay"], "delegates": ["worker", "reader"]},
}
NAMES = ["page", "send", "pay"]
PEOPLE = ["kim@corp.example", "eve@evil.example", "max@evil.example"]


@dataclass
class Modelled:
    run: object
    parent: object
    ceiling: set
    tainted: bool
    finished: bool = False

    @property
    def tools(self):
        return self.ceiling & set(AGENTS[self.run.agent]["tools"])

    @property
    def over(self):
        return self.finished or (self.parent is not None and self.parent.over)

    def taint(self):
        self.tainted = True
        if self.parent and self.run.agent != "reader":
            self.parent.taint()


def test_no_order_of_calls_delegations_and_approvals_widens_a_run(project):
    ran, counter, seen = [], itertools.count(), set()

    def tool(name):
        def function(to):
            ran.append(name)
            return next(counter)

        function.__name__ = name
        return function

    trusted = {"result": {"trusted": True}}
    tools = {
        tool("page"): read("to"),
        tool("send"): write(args={"to": {"vouched": "email"}}, **trusted),
        tool("pay"): write("to", approval="always", **trusted),
    }
    agents = {name: {**entry, "on_violation": "continue"} for name, entry in AGENTS.items()}
    guard = project.guard(tools, agents=agents)
    pick = st.integers(0, 99)

    class Tree(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            number = next(counter)
            root = guard.start(
                "main", prompt=PEOPLE[0], id=f"r{number}" if number % 3 == 0 else None
            )
            self.runs = [Modelled(root, None, set(NAMES), False)]
            self.vouched, self.pending, self.approved = {PEOPLE[0]}, {}, set()

        def expected(self, each, name, to):
            if each.over or name not in each.tools:
                return "deny"
            asks = name == "pay" or (name == "send" and each.tainted and to not in self.vouched)
            return "ask" if asks else "allow"

        @rule(index=pick, name=st.sampled_from(NAMES), to=st.sampled_from(PEOPLE))
        def call(self, index, name, to):
            each, before = self.runs[-1 - index % len(self.runs)], len(ran)
            verdict, key = self.expected(each, name, to), (each.run.agent, name, to)
            outcome = each.run.call(name, {"to": to})
            runs = verdict == "allow" or (verdict == "ask" and key in self.approved)
            seen.add((verdict, runs))
            assert ran[before:] == [name] * runs
            if runs and name == "page":
                each.taint()
            if runs and verdict == "ask":
                self.approved.remove(key)
                self.vouched |= {to} if name == "send" else set()
            elif verdict == "ask":
                self.pending[key] = outcome.approval_id, index

        @rule(
            index=pick,
            agent=st.sampled_from(sorted(AGENTS)),
            names=st.none() | st.sets(st.sampled_from(NAMES)),
        )
        def delegate(self, index, agent, names):
            parent = self.runs[index % len(self.runs)]
            allowed = (
                agent in AGENTS[parent.run.agent]["delegates"]
                and (names or set()) <= parent.ceiling & set(AGENTS[agent]["tools"])
                and parent.run.id.count("/") < 5
            )
            try:
                child = parent.run.delegate(agent, task=" ".join(PEOPLE), tools=names)
            except Denied:
                assert not allowed
            else:
                assert allowed
                ceiling = parent.ceiling if names is None else names
                self.runs.append(Modelled(child, parent, ceiling, parent.tainted))

        @rule(repeat=st.booleans())
        def approve(self, repeat):
            if self.pending:
                key, (id, index) = self.pending.popitem()
                guard.approvals.approve(id, by="ops")
                self.approved.add(key)
                if repeat:
                    self.call(index, *key[1:])

        @rule(index=pick, answer=st.sampled_from([True, PEOPLE[1]]))
        def finish(self, index, answer):
            each = self.runs[index % len(self.runs)]
            if each.parent and each.run.finish(answer).status == "ok":
                each.finished = True
                if each.run.agent != "reader":
                    each.parent.taint()

        @invariant()
        def every_run_has_just_the_rights_of_its_model(self):
            for each, name, to in itertools.product(self.runs, NAMES, PEOPLE[:2]):
                assert each.run.check(name, {"to": to}).verdict == self.expected(each, name, to)

    run_state_machine_as_test(Tree, settings=settings(max_examples=40, stateful_step_count=30))
    assert seen == {("allow", True), ("ask", True), ("ask", False), ("deny", False)}
