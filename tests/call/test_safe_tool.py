import asyncio
import functools
import json

import pytest

from bitjang import Guard, PolicyError, safe_tool


@pytest.fixture(autouse=True)
def _in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.folder)


def test_each_call_is_a_guarded_run_of_its_own(project):
    @safe_tool(effect="read", timeout="20s", args={"path": {"path": {"under": ["docs"]}}})
    def locate(path: str):
        """Finds a file."""
        return path

    assert locate("../x").status == "denied"
    assert [locate(path="a").value for _ in range(5)] == [str(project.folder / "docs/a")] * 5
    assert locate("a", "b").status == locate("a", path="b").status == locate().status == "invalid"
    assert len({record["run"] for record in project.records()}) == 9
    assert locate.__doc__ == "Finds a file."


def test_an_async_function_is_awaited_and_audited_where_asked(project):
    @safe_tool(effect="write", timeout="20s", args={"n": "any"}, rate="1/hour", audit="log/a.jsonl")
    async def double(n: int):
        return 2 * n

    assert asyncio.run(double("4")).value == 8
    assert asyncio.run(double(5)).status == "limited"
    lines = (project.folder / "log/a.jsonl").read_text().splitlines()
    assert [json.loads(line)["event"] for line in lines] == ["intent", "result", "result"]


@pytest.mark.parametrize(
    ("entry", "problem"),
    [({}, "timeout"), ({"timeout": "1s", "isolation": "process"}, "closure")],
)
def test_a_bad_entry_fails_where_it_is_written(entry, problem):
    def tool():
        pass

    with pytest.raises(PolicyError, match=problem):
        safe_tool(effect="read", **entry)(tool)


def test_it_brings_its_entry_to_a_guard(project):
    @safe_tool(effect="read", timeout="20s", args={"n": {"number": {"max": 3}}})
    def double(n: int):
        return 2 * n

    with Guard({"version": 1, "agents": {"a": {"tools": ["double"]}}}, [double]) as guard:
        run = guard.start("a")
        assert run.call("double", {"n": 3}).value == 6
        assert run.call("double", {"n": 4}).status == "denied"
    assert len(project.records()) == 2


def test_it_runs_in_a_worker(project):
    project.file(
        "decorated.py",
        """
        import os
        from bitjang import safe_tool

        @safe_tool(effect="read", timeout="20s", isolation="process")
        def pid():
            return os.getpid()
        """,
    )
    assert (
        project.python("import os, decorated; print(decorated.pid().unwrap() != os.getpid())")
        == "True"
    )


def test_an_approval_is_found_by_the_next_call(project):
    @safe_tool(effect="write", timeout="20s", approval="always")
    def launch():
        pass

    with Guard({"version": 1}) as guard:
        guard.approvals.approve(launch().approval_id, by="ops")
    assert [launch().status, launch().status] == ["ok", "pending"]


def test_a_guard_does_not_pass_by_an_outer_decorator():
    guarded = safe_tool(effect="read", timeout="20s")(nothing)
    with pytest.raises(PolicyError, match="outermost"):
        Guard({"version": 1}, [functools.wraps(guarded)(lambda: guarded())])


def nothing():
    pass


@pytest.mark.parametrize(
    ("window", "statuses"), [({}, ["error", "error"]), ({"within": "1d"}, ["ok", "limited"])]
)
def test_a_total_holds_or_says_that_it_cannot(window, statuses):
    total = {"sum": "amount", "max": 100} | window

    @safe_tool(effect="write", timeout="20s", args={"amount": "any"}, totals=[total])
    def pay(amount: int):
        return "paid"

    outcomes = pay(90), pay(80)
    assert [each.status for each in outcomes] == statuses
    assert ("give the total a `within`" in outcomes[0].reason) == (not window)
