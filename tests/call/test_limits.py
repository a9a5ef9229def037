import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.clock import Clock
from support.project import read, statuses, write

from bitjang import Denied, Guard


def echo(n):
    return n


def calls(run, values, tool="echo"):
    return [run.call(tool, {"n": n}) for n in values]


def test_a_spent_limit_on_calls_halts_the_run(project, run_id):
    run = project.start({echo: read("n")}, agent={"limits": {"calls": 2}}, id=run_id)
    assert run.call("echo", {}).status == "invalid"
    assert statuses(calls(run, range(4))) == ["ok", "ok", "limited", "halted"]
    assert "2 tool calls" in run.halt_reason


def test_a_run_has_a_hundred_calls_by_default_whatever_the_threads(project, run_id):
    run = project.start({echo: write("n")}, id=run_id)
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda n: run.call("echo", {"n": n}), range(120)))
    assert statuses(outcomes).count("ok") == 100


def test_max_calls_limits_one_tool_and_the_run_goes_on(project):
    run = project.start({echo: read("n", max_calls=1)})
    assert statuses(calls(run, range(3))) == ["ok", "limited", "limited"]
    assert not run.halted


def test_a_rate_holds_across_runs_guards_and_tools(project):
    def other(n):
        return n

    tools = {echo: read("n", rate="api"), other: read("n", rate="api")}
    run = project.start(tools, top={"rates": {"api": "2/hour"}})
    assert run.call("echo", {"n": 1}).status == "ok"
    with Guard(project.policy, [echo, other]) as guard:
        outcomes = calls(guard.start("main"), range(2), "other")
    assert statuses(outcomes) == ["ok", "limited"]
    assert "room again in" in outcomes[1].text


def test_iterations_are_for_each_prompt(project):
    run = project.start({echo: read("n")}, agent={"limits": {"iterations": 2}})
    for _ in range(2):
        run.add_prompt("again")
        run.record_turn("m", 1, 1)
        run.record_turn("m", 1, 1)
    assert run.call("echo", {"n": 1}).status == "ok"
    run.record_turn("m", 1, 1)
    assert "iterations" in run.halt_reason


@pytest.mark.parametrize("limits", [{"tokens": 1500}, {"cost": "0.0015 USD"}])
def test_a_meter_needs_turns_and_halts_when_spent(project, limits, run_id):
    prices = {"prices": {"m": {"input": "1 USD", "output": "1 USD"}}}
    run = project.start({echo: read("n")}, agent={"limits": limits}, top=prices, id=run_id)
    unmetered = run.call("echo", {"n": 1})
    assert unmetered.status == "limited" and "record_turn" in unmetered.reason
    run.record_turn("m", 600, 400)
    assert run.call("echo", {"n": 1}).status == "ok"
    run.record_turn("m", 600, 400)
    assert run.halted
    assert [record["cost"] for record in project.records("turn")] == [0.001, 0.001]


@pytest.mark.parametrize(
    ("limits", "turn", "why"),
    [
        ({"cost": "1 USD"}, ("unheard-of", 1, 1), "no price"),
        ({"tokens": 9}, ("m", None, None), "usage"),
    ],
)
def test_a_meter_that_cannot_be_read_halts(project, limits, turn, why):
    run = project.start({echo: read("n")}, agent={"limits": limits})
    run.record_turn(*turn)
    assert why in run.halt_reason


def test_a_negative_count_cannot_refund_tokens(project):
    with pytest.raises(ValueError, match="whole number"):
        project.start({echo: read("n")}).record_turn("m", -5, 0)


def test_duration_counts_only_active_time(project, monkeypatch):
    clock = Clock(monkeypatch)
    guard = project.guard({echo: read("n")}, agent={"limits": {"duration": "1s"}})
    with guard.start("main", id="r") as run:
        assert run.call("echo", {"n": 1}).status == "ok"
    clock.advance(1.1)
    with guard.start("main", id="r") as run:
        assert run.call("echo", {"n": 2}).status == "ok"
        clock.advance(1.1)
        assert run.call("echo", {"n": 3}).status == "limited"
        assert "duration" in run.halt_reason


def test_a_loop_is_warned_of_then_refused_then_halted(project, run_id):
    outcomes = calls(project.start({echo: read("n")}, id=run_id), [1] * 6)
    assert statuses(outcomes) == ["ok"] * 3 + ["limited"] * 2 + ["halted"]
    warned = ["three times" in o.text.partition("</tool_output>")[2] for o in outcomes[:3]]
    assert warned == [False, False, True]


@pytest.mark.parametrize("period", [2, 3, 4])
def test_a_cycle_is_a_loop(project, period):
    run = project.start({echo: read("n")})
    outcomes = calls(run, list(range(period)) * 3 + [0])
    assert statuses(outcomes) == ["ok"] * 3 * period + ["limited"]
    assert ["fourth round" in o.text for o in outcomes[:-1]] == [False] * 2 * period + [
        True
    ] * period
    assert not run.halted
    assert run.call("echo", {"n": 1}).status == "limited" and run.halted


def test_a_repeated_batch_is_a_loop_and_is_refused_once_before_it_halts(project, driver):
    run = project.start({echo: read("n")})
    batch = [("echo", {"n": n}, None) for n in range(2)]
    rounds = [statuses(driver.batch(run, batch)) for _ in range(4)]
    assert rounds == [["ok", "ok"]] * 3 + [["limited", "limited"]] and not run.halted
    driver.batch(run, batch)
    assert run.halted


def test_paging_and_changing_results_are_no_loop(project):
    counter = itertools.count()

    def tick(n):
        return next(counter)

    def page(n):
        return "the same"

    run = project.start({tick: read("n"), page: read("n")})
    assert set(statuses(calls(run, [1] * 10, "tick") + calls(run, range(30), "page"))) == {"ok"}


def test_polling_is_no_loop_while_it_is_declared(project, monkeypatch):
    clock = Clock(monkeypatch)

    def status(n):
        return "running"

    outcomes = calls(project.start({status: read("n", poll="10m")}), [1] * 20, "status")
    assert set(statuses(outcomes)) == {"ok"} and "fourth round" not in outcomes[-1].text
    run = project.start({status: read("n", poll="50ms")})
    calls(run, [1] * 3, "status")
    clock.advance(0.1)
    assert run.call("status", {"n": 1}).status == "limited"


def test_a_named_run_resumes_in_another_process(project):
    guard = project.guard({echo: read("n")}, agent={"limits": {"calls": 3}})
    code = """
        from bitjang import Guard
        with Guard("policy.yaml", {"echo": lambda n: n}) as guard:
            with guard.start("main", id="r", bind={"t": 1}) as run:
                print(*(run.call("echo", {"n": n}).status for n in range(2)))
    """
    assert project.python(code) == "ok ok"
    assert project.python(code) == "ok limited"
    assert guard.start("main", id="r", bind={"t": 1}).halted
    assert project.store.stat().st_mode & 0o777 == 0o600


def test_a_named_run_keeps_its_agent_and_its_bound_values(project):
    guard = project.guard({echo: read("n")}, agents={"a": {"tools": []}, "b": {"tools": []}})
    guard.start("a", id="r", bind={"tenant": "t1"})
    with pytest.raises(ValueError, match="belongs to"):
        guard.start("b", id="r", bind={"tenant": "t1"})
    for bind in ({"tenant": "t2"}, None):
        with pytest.raises(ValueError, match="bind"):
            guard.start("a", id="r", bind=bind)
    with pytest.raises(Denied, match="no agent"):
        guard.start("c")


def test_the_current_policy_decides_in_a_resumed_run(project):
    assert project.start({echo: read("n")}, id="r").call("echo", {"n": 1}).status == "ok"
    run = project.start({echo: read("n")}, agent={"tools": []}, id="r")
    assert run.call("echo", {"n": 1}).status == "denied"
