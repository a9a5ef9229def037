"""200 runs at once, over tasks, threads and four processes, with calls cancelled at random."""

import collections
import json

from support.project import read, write
from support.trail import assert_verifies

APPLICATION = """
    import asyncio, gc, json, random, sys, threading, time
    from bitjang import Guard

    process, waves = map(int, sys.argv[1:])
    dice = random.Random(process)
    endings, ran = {}, []

    async def look(n):
        await asyncio.sleep(dice.uniform(0, 0.01))

    def change(n):
        ran.append(n)
        time.sleep(dice.uniform(0, 0.005))

    def spend(n):
        pass

    guard = Guard("policy.yaml", [look, change, spend])

    def plan(name):
        ids = [f"{name}-{n}" for n in range(6)]
        return [(tool, {"n": id}, id) for tool, id in zip(["look", "change"] * 3, ids)]

    async def as_task(name):
        async with guard.start("main", id=name if name.endswith("0") else None) as run:
            for tool, args, id in plan(name):
                call = asyncio.ensure_future(run.acall(tool, args, call_id=id))
                await asyncio.sleep(0)
                if dice.random() < 0.3:
                    await asyncio.sleep(dice.uniform(0, 0.005))
                    call.cancel()
                await asyncio.wait([call])
                endings[id] = "cancelled" if call.cancelled() else call.result().status

    def as_thread(name):
        with guard.start("main") as run:
            for tool, args, id in plan(name):
                endings[id] = run.call(tool, args, call_id=id).status
        with guard.start("spender", id="shared") as run:
            for n in range(3):
                id = f"{name}-spend-{n}"
                endings[id] = run.call("spend", {"n": id}, call_id=id).status

    async def wave(number):
        name = f"{process}-{number}"
        threads = [threading.Thread(target=as_thread, args=[f"{name}-t{n}"]) for n in range(10)]
        for thread in threads:
            thread.start()
        await asyncio.gather(*(as_task(f"{name}-a{n}") for n in range(40)))
        for thread in threads:
            await asyncio.to_thread(thread.join)

    for number in range(waves):
        asyncio.run(wave(number))
        report = json.dumps({"endings": endings, "ran": ran})
        endings.clear()
        ran.clear()
        time.sleep(0.1)
        gc.collect()
        print(len(gc.get_objects()), report)
"""


def test_budgets_are_exact_and_each_call_has_one_outcome_and_one_record(project, scale):
    tools = {"look": read("n"), "change": write("n", identity=["n"]), "spend": write("n")}
    agents = {
        "main": {"tools": ["look", "change"], "limits": {"calls": 5}},
        "spender": {"tools": ["spend"], "limits": {"calls": 77}},
    }
    project.file("policy.yaml", json.dumps({"version": 1, "tools": tools, "agents": agents}))
    processes = [project.spawn(APPLICATION, number, 3 * scale) for number in range(4)]
    endings, ran = {}, []
    for process in processes:
        waves = [line.split(" ", 1) for line in process.stdout]
        assert process.wait() == 0
        # One run that was kept would be dozens of objects, and a wave has fifty runs.
        assert int(waves[-1][0]) - int(waves[1][0]) < 1000
        for _, report in waves:
            endings |= json.loads(report)["endings"]
            ran += json.loads(report)["ran"]

    records = project.records()
    assert sorted(record["call_id"] for record in records) == sorted(endings)
    assert len(endings) == 4 * 3 * scale * (50 * 6 + 10 * 3)
    assert all(endings[each["call_id"]] in (each["status"], "cancelled") for each in records)
    assert set(endings.values()) == {"ok", "cancelled", "limited", "halted"}
    started = collections.Counter(each["run"] for each in records if each["ran"] != "no")
    assert started.pop("shared") == 77 and max(started.values()) == 5
    truth = {each["call_id"]: each["ran"] for each in records if each["tool"] == "change"}
    assert len(ran) == len(set(ran)) and all(truth[id] != "no" for id in ran)
    assert {id for id in truth if truth[id] == "yes"} <= set(ran)
    assert_verifies(project.audit)


def test_the_event_loop_goes_on_while_calls_wait_for_the_store(project):
    """The lock is only let go by the loop itself, so a stalled loop would fail every call."""
    tools = {"look": read("n", rate="999/hour")}
    policy = {"version": 1, "tools": tools, "agents": {"main": {"tools": ["look"]}}}
    project.file("policy.yaml", json.dumps(policy))
    code = """
        import asyncio, sqlite3
        from bitjang import Guard

        async def main():
            guard = Guard("policy.yaml", {"look": lambda n: n})
            runs = [guard.start("main", id=f"r{n}" if n % 2 else None) for n in range(50)]
            other = sqlite3.connect(".bitjang/state.db")
            other.execute("BEGIN EXCLUSIVE")
            calls = [asyncio.ensure_future(run.acall("look", {"n": 1})) for run in runs * 2]
            for _ in range(20):
                await asyncio.sleep(0.005)
            assert not any(call.done() for call in calls)
            other.close()
            print(*{outcome.status for outcome in await asyncio.gather(*calls)})

        asyncio.run(main())
    """
    assert project.python(code) == "ok"
